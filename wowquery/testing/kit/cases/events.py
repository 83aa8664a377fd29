"""The kit's tests of queries of event records, which are scoped by each aggregate's current snapshot."""

from collections.abc import Awaitable, Sequence
from typing import Any

from wowquery import Commit, F, QueryPlane
from wowquery.spi.store import Feature
from wowquery.testing.kit.harness import Harness, Refused, case
from wowquery.testing.kit.orders import Added, Cancelled, Paid, Placed, orders
from wowquery.testing.kit.specimens import utc
from wowquery.testing.kit.tables import by, cursor_rows, tuples

_PAID, _ADDED = F.name == "kit.order.Paid", F.name == "kit.order.Added"

FILTERS = [
    (F.match_all(), "a1 a2 a3 b1 b2"),
    (F.aggregate_id("a") & (F.version > 1), "a2 a3"),
    (F.events.element_match(_PAID), "a3"),
    (~F.events.element_match(_ADDED), "a1 b1 b2"),
    (F.events.element_match(_ADDED & (F.body.amount > 5)), "a2"),
    (F.events.element_match(_PAID & (F.body.amount == 3)), ""),
    (F.events.element_match(F.body.total.exists()), "a1 b1"),
    (F.events.element_match(F.body.note.contains("GIFT", ignore_case=True)), "b1"),
    (F.events[1].name == "kit.order.Paid", "a3"),
    (F.request_id == "r-1", "a2"),
    (F.operator.id == "clerk", "a3"),
    (F.owner_id("ann"), "a1 a2"),
    ((F.owner_id == "ann") | F.owner_id.is_null(), "a1 a2"),
    (F.commit_time.between(utc("2025-01-01T11:00"), utc("2025-01-01T12:00")), "a2 b1"),
]
ORDERS = [
    ([], "a1 a2 a3 b1 b2"),
    ([F.commit_time.desc()], "b2 a3 a2 b1 a1"),
    ([F.version.desc()], "a3 b2 a2 b1 a1"),
    ([F.request_id.desc(), F.aggregate_id.asc()], "a2 a1 a3 b1 b2"),
]
GROUPS = [
    (by(F.aggregate_id.terms(), F.version.last()), [("a", 3), ("b", 2)]),
    (
        by(F.name.terms(), F.body.amount.sum(), elements=[F.events.elements(_PAID | _ADDED)]),
        [("kit.order.Added", 11), ("kit.order.Paid", None)],
    ),
    (by(F.commit_time.date_part("hour-of-day")), [(10, 1), (11, 1), (12, 1), (13, 2)]),
]


async def _seeded(harness: Harness) -> QueryPlane:
    """Order a passes from ann to bob. Order b is cat's, and is deleted."""

    def commit(id: str, hour: int, *events: object, **more: Any) -> Commit:
        return Commit(id, events, tenant=harness.tenant, time=utc(f"2025-01-01T{hour}:00"), **more)

    plane = await harness.plane(orders)
    commits = [
        commit("a", 10, Placed(10), owner="ann"),
        commit("b", 11, Placed(20, "a gift"), owner="cat"),
        commit("a", 12, Added(1), Added(7), request_id="r-1"),
        commit("a", 13, Added(3), Paid(), owner="bob", operator="clerk"),
        commit("b", 13, Cancelled()),
    ]
    await plane.append_all(orders, commits)
    return plane


async def _commits(rows: Awaitable[Sequence[Any]]) -> list[str]:
    return [f"{row.aggregate_id}{row.version}" for row in await rows]


class EventCases:
    """The tests that this module adds to `StoreContract`."""

    @case
    async def test_event_records_answer_every_kind_of_query(self, harness: Harness) -> None:
        events = harness.reader(await _seeded(harness)).events(orders)
        for filter, expected in FILTERS:
            await harness.expect(filter, _commits(events.list(filter)), expected.split())
            await harness.expect((filter, "count"), events.count(filter), len(expected.split()))
        for sort, expected in ORDERS:
            await harness.expect(sort, _commits(cursor_rows(events, sort, 2)), expected.split())
        for asked, rows in GROUPS:
            await harness.expect(asked, tuples(events.aggregate(**asked)), rows)
        page = await events.paged(page=2, size=2)
        assert page.total == 5
        assert [event.body for event in page.items[0].events] == [Added(3), Paid()]

    @case
    async def test_a_new_owner_sees_all_of_an_aggregate_and_the_old_one_none(self, harness: Harness) -> None:
        plane = await _seeded(harness)
        joins = Feature.JOIN not in await harness.lacks(orders)
        for owner, expected in (("ann", []), ("bob", ["a1", "a2", "a3"]), ("cat", ["b1", "b2"])):
            reader = harness.reader(plane, owner=owner)
            events, named = reader.events(orders), F.aggregate_ids(["a", "b"])
            await harness.expect(owner, _commits(events.list(named)), expected)
            await harness.expect((owner, "count"), events.count(named), len(expected))
            counted = tuples(events.aggregate(named, metrics=[F.count()]))
            await harness.expect((owner, "aggregate"), counted, [(len(expected),)])
            unnamed = _commits(events.list())
            await harness.expect(
                (owner, "no ids"), unnamed, expected if joins else Refused("aggregate-required")
            )
        ann, bob = (harness.reader(plane, owner=owner).snapshots(orders) for owner in ("ann", "bob"))
        assert [await ann.get("a"), await ann.get("a", version=1)] == [None, None]
        assert await ann.history("a") == []
        assert [step.version for step in await bob.history("a")] == [1, 2, 3]
