"""The kit's tests of who sees what: tenants, owners, spaces, deletion and sensitive values."""

from dataclasses import dataclass
from typing import Annotated, Any

from wowquery import AggregateType, Commit, F, Sensitive
from wowquery.testing.kit.harness import Harness, Refused, case, outcome
from wowquery.testing.kit.orders import Cancelled, Paid, Placed, order_type, orders
from wowquery.testing.kit.tables import cursor_rows, ids, tuples

S = F.state


@dataclass(frozen=True)
class Person:
    """A state with a sensitive field."""

    phone: Annotated[str, Sensitive(keep_suffix=4)]


@dataclass(frozen=True)
class PhoneChanged:
    """An event with a sensitive field."""

    new_number: str


people = AggregateType(
    "kit.person", state=Person, events=[PhoneChanged], evolve=lambda _, event: Person(event.new_number)
)


def _owned(harness: Harness) -> list[Commit]:
    return [
        Commit("a1", [Placed(1)], tenant=harness.tenant, owner="a", space=1),
        Commit("a2", [Placed(2)], tenant=harness.tenant, owner="a", space=2),
        Commit("b1", [Placed(1)], tenant=harness.tenant, owner="b", space=1),
        Commit("none", [Placed(1)], tenant=harness.tenant),
        Commit("none", [Placed(1)], tenant=f"{harness.tenant}x"),
    ]


async def _expect_visible(harness: Harness, reader: Any, expected: list[str]) -> None:
    """Check which of the aggregates of `_owned` a reader sees."""
    every = ["a1", "a2", "b1", "none"]
    snapshots, events = reader.snapshots(orders.name), reader.events(orders.name)
    await harness.expect("snapshots", ids(snapshots.list()), expected)
    await harness.expect("count", snapshots.count(), len(expected))
    await harness.expect("events", ids(events.list(F.aggregate_ids(every))), expected)
    assert [id for id in every if await snapshots.history(id)] == expected


class ScopeCases:
    """The tests that this module adds to `StoreContract`."""

    @case
    async def test_no_read_reaches_another_tenant(self, harness: Harness) -> None:
        plane, mine = await harness.plane(orders), harness.tenant
        others = [mine.upper(), f"{mine} ", f"{mine}y"]
        commits = [Commit("o", [Placed(2)], tenant=tenant) for tenant in others]
        await plane.append_all(orders, [*commits, Commit("o", [Placed(1)], tenant=mine)])
        wide = F.match_all() | F.tenant_id(others[0])
        for records in (harness.reader(plane).snapshots(orders), harness.reader(plane).events(orders)):
            reads = {
                "first": [await records.first(wide)],
                "list": await records.list(wide),
                "paged": (await records.paged(wide)).items,
                "cursor": await cursor_rows(records, [], 1, wide),
                "stream": [row async for row in records.stream(wide)],
            }
            assert {kind: [row.tenant_id for row in rows] for kind, rows in reads.items()} == {
                kind: [mine] for kind in reads
            }
            assert (await records.paged(wide)).total == await records.count(wide) == 1
            assert await tuples(records.aggregate(wide, metrics=[F.count()])) == [(1,)]
            assert await records.list(F.tenant_id(others[0])) == []
        snapshots = harness.reader(plane).snapshots(orders)
        assert (await snapshots.get("o")).state.total == 1
        assert [step.state.total for step in await snapshots.history("o")] == [1]

    @case
    async def test_a_trusted_reader_pages_across_tenants_by_key(self, harness: Harness) -> None:
        plane = await harness.plane(orders)
        keys = [(harness.tenant + end, id) for end in ("", "B", "a") for id in ("B", "a", "é")]
        await plane.append_all(orders, [Commit(id, [Placed(1)], tenant=tenant) for tenant, id in keys[::-1]])
        everyone = harness.current(plane.api.trusted()).snapshots(orders)
        for sort, expected in (([], keys), ([S.status.desc()], keys[::-1])):
            rows = await cursor_rows(everyone, sort, 2, F.tenantId.starts_with(harness.tenant))
            assert [(row.tenant_id, row.aggregate_id) for row in rows] == expected

    @case
    async def test_owners_and_spaces_narrow_a_reader(self, harness: Harness) -> None:
        plane = await harness.plane(orders)
        scopes: dict[str, dict[str, Any]] = {
            "a1": {"owner": "a", "space": 1},
            "a2": {"owner": "a", "space": 2, "operator": "clerk"},
            "b1": {"owner": "b", "space": 1},
            "none": {},
        }
        commits = [Commit(id, [Placed(1)], tenant=harness.tenant, **scope) for id, scope in scopes.items()]
        await plane.append_all(orders, commits)
        for scope, filter, expected in (
            ({"owner": "a"}, F.match_all(), "a1 a2"),
            ({"space": 1}, F.match_all(), "a1 b1"),
            ({"owner": "a", "space": 1}, F.match_all() | F.owner_id("b"), "a1"),
            ({"owner": "A"}, F.match_all(), ""),
            ({}, ~F.owner_id("a"), "b1 none"),
            ({}, F.space_id(2) | F.ownerId.is_null(), "a2 none"),
            ({}, F.operator.id == "clerk", "a2"),
            ({}, F.operator.is_null(), "a1 b1 none"),
        ):
            found = ids(harness.reader(plane, **scope).snapshots(orders).list(filter))
            await harness.expect((scope, filter), found, expected.split())

    @case
    async def test_a_reader_of_unowned_aggregates_sees_those_and_its_own(self, harness: Harness) -> None:
        plane = await harness.plane(orders)
        await plane.append_all(orders, _owned(harness))
        for scope, expected in (
            ({"owner": "a"}, "a1 a2 none"),
            ({"owner": "b", "space": 1}, "b1"),
            ({"owner": "c"}, "none"),
            ({}, "none"),
        ):
            await _expect_visible(harness, harness.reader(plane, unowned=True, **scope), expected.split())

    @case
    async def test_a_policy_only_narrows(self, harness: Harness) -> None:
        writer = await harness.plane(orders)
        await writer.append_all(orders, _owned(harness))
        for ownership, scope, expected in (
            ("owner", {}, "a1 b1 none"),
            ("owner", {"owner": "a"}, "a1"),
            ("owner", {"owner": "a", "unowned": True}, "a1 none"),
            ("owner", {"space": 2}, ""),
            ("none", {"owner": "a"}, "a1 b1 none"),
            ("none", {"owner": "a", "space": 1}, "a1 b1"),
        ):
            plane = await harness.plane(order_type(ownership=ownership, policy=lambda _: S.total < 2))
            await _expect_visible(harness, harness.reader(plane, **scope), expected.split())

    @case
    async def test_deletion_hides_until_it_is_asked_for_or_undone(self, harness: Harness) -> None:
        plane = await harness.plane(orders)
        lives: dict[str, list[object]] = {"kept": [], "gone": [Cancelled()], "back": [Cancelled(), Paid()]}
        commits = [Commit(id, [it], tenant=harness.tenant) for id in lives for it in [Placed(1), *lives[id]]]
        await plane.append_all(orders, commits)
        mine = harness.reader(plane).snapshots(orders)
        for filter, expected in (
            (F.match_all(), "back kept"),
            (F.deletion("deleted"), "gone"),
            (F.deletion("all") & (S.status == "OPEN"), "gone kept"),
            (F.deleted == True, "gone"),  # noqa: E712
        ):
            await harness.expect(filter, ids(mine.list(filter)), expected.split())
        await harness.expect("count", mine.count(), 2)
        await harness.expect("sum", tuples(mine.aggregate(metrics=[S.total.sum()])), [(2,)])
        await harness.expect("get", mine.get("gone"), None)

    @case
    async def test_no_caller_gets_or_probes_a_sensitive_value(self, harness: Harness) -> None:
        plane = await harness.plane(people)
        await plane.append(people, "p", [PhoneChanged("5550001234")], tenant=harness.tenant)
        snapshots, events = harness.reader(plane).snapshots(people), harness.reader(plane).events(people)
        assert (await snapshots.first()).state.phone == "******1234"
        answers = [await events.list(), await events.query({"kind": "list"}), await snapshots.history("p")]
        assert all(answers)
        assert "555000" not in repr(answers)
        await harness.expect("the state", snapshots.count(S.phone == "5"), Refused("protected-comparison"))
        probe = F.events.element_match(F.body.new_number.starts_with("555"))
        assert isinstance(await outcome(events.count(probe)), Refused)
