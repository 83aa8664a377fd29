"""The kit's tests of appends, alone and from two processes, and the reads that must see them."""

import asyncio
from collections.abc import Awaitable
from decimal import Decimal
from typing import Any

from wowquery import Commit, F, InvalidCommit, Masked, Receipt
from wowquery.testing.kit.harness import Harness, Refused, case, outcome
from wowquery.testing.kit.orders import Added, Broken, Order, Paid, Placed, orders
from wowquery.testing.kit.specimens import Became, Specimen, specimens
from wowquery.testing.kit.tables import ids

_MOST_SECONDS = 60

UNFIT: list[tuple[str, Any]] = [
    ("real", float("nan")),
    ("number", 2**70),
    ("divisor", "7"),
    ("text", Masked("***")),
    ("amount", Decimal("1" * 35)),
]


class WriteCases:
    """The tests that this module adds to `StoreContract`."""

    @case
    async def test_once_any_process_names_a_tenant_it_cannot_be_left_out(self, harness: Harness) -> None:
        harness.isolate()
        plane, other = await harness.plane(orders), await harness.plane(orders)
        for each in (plane, other, plane):
            await each.append(orders, "default", [Placed(1)])
        await other.append(orders, "o", [Placed(1)], tenant=harness.tenant)
        for each in (plane, other):
            for call in (
                each.append(orders, "o", [Placed(2)]),
                each.load(orders, "o"),
                each.erase(orders, "o"),
            ):
                await harness.expect("no tenant", call, Refused("wow.commit.invalid"))
            snapshots = harness.current(each.api.trusted()).snapshots(orders)
            for read in (snapshots.get("o"), snapshots.history("o")):
                await harness.expect("no tenant", read, Refused("tenant-required"))
        assert (await plane.append(orders, "default", [Added(1)], tenant="(0)")).version == 4

    @case
    async def test_of_two_processes_that_append_one_version_one_wins(self, harness: Harness) -> None:
        planes, tenant = [await harness.plane(orders), await harness.plane(orders)], harness.tenant
        await planes[0].append(orders, "o", [Placed(0)], tenant=tenant, expected_version=0)
        for version in range(1, 6):
            rivals = (
                it.append(orders, "o", [Added(1)], tenant=tenant, expected_version=version) for it in planes
            )
            outcomes = await asyncio.gather(*map(outcome, rivals))
            assert outcomes.count(Refused("wow.commit.version-conflict")) == 1, outcomes
        for plane in planes:
            assert (await harness.reader(plane).snapshots(orders).first()).state.total == 5

    @case
    async def test_concurrent_appends_are_each_stored_once_and_in_order(self, harness: Harness) -> None:
        planes, tenant = [await harness.plane(orders), await harness.plane(orders)], harness.tenant
        start = (await planes[0].append(orders, "o", [Placed(0)], tenant=tenant)).position

        async def add_five(plane: Any) -> list[Receipt]:
            return [await plane.append(orders, "o", [Added(1)], tenant=tenant) for _ in range(5)]

        receipts = [it for some in await asyncio.gather(*map(add_five, planes * 4)) for it in some]
        expected = [Receipt(count + 1, start + count) for count in range(1, 41)]
        assert sorted(receipts, key=lambda receipt: receipt.position) == expected
        log = [Receipt(commit.version, at) async for commit, at in planes[1].commits(orders, after=start)]
        assert log == expected
        assert (await harness.reader(planes[0]).snapshots(orders).first()).state.total == 40
        assert await harness.reader(planes[1]).events(orders).count() == 41

    @case
    async def test_an_append_that_fails_in_evolve_fails_alone(self, harness: Harness) -> None:
        plane, tenant = await harness.plane(orders), harness.tenant
        await plane.append(orders, "o", [Placed(0)], tenant=tenant)
        batch = ((Added(1),), (Added(10), Broken(True)), (Added(100), Broken(False)), (Added(1000),))
        appends = (plane.append(orders, "o", events, tenant=tenant) for events in batch)
        first, raised, forgot, last = await asyncio.gather(*appends, return_exceptions=True)
        assert isinstance(first, Receipt)
        assert last == Receipt(3, first.position + 1)
        assert all(isinstance(it, InvalidCommit) and "Broken" in str(it) for it in (raised, forgot))
        await outcome(plane.append(orders, "o", [Broken(True)], tenant=tenant))
        strong = harness.reader(plane).strong()
        assert (await strong.snapshots(orders).first()).state.total == 1001
        assert await strong.events(orders).count() == 3

    @case
    async def test_a_value_that_cannot_be_held_is_refused_by_name_and_alone(self, harness: Harness) -> None:
        plane = await harness.plane(specimens)
        states = {
            "before": Specimen(),
            **{name: Specimen(**{name: it}) for name, it in UNFIT},
            "after": Specimen(),
        }
        appends = (
            plane.append(specimens, id, [Became(it)], tenant=harness.tenant) for id, it in states.items()
        )
        _, *refusals, _ = await asyncio.gather(*appends, return_exceptions=True)
        for (name, _), refusal in zip(UNFIT, refusals, strict=True):
            assert isinstance(refusal, InvalidCommit)
            assert name in str(refusal)
        assert await ids(harness.reader(plane).snapshots(specimens).list()) == ["after", "before"]

    @case
    async def test_a_request_id_is_remembered_by_every_process(self, harness: Harness) -> None:
        first, second = await harness.plane(orders), await harness.plane(orders)

        def append(plane: Any, id: str, total: int) -> Awaitable[Any]:
            return outcome(plane.append(orders, id, [Placed(total)], tenant=harness.tenant, request_id="r"))

        receipt = await append(first, "o", 1)
        assert await append(second, "o", 1) == receipt
        assert await append(second, "o", 2) == Refused("wow.commit.request-conflict")
        assert await append(second, "O", 2) == Receipt(1, receipt.position + 1)
        again = [Commit(id, [Placed(1)], tenant=harness.tenant, request_id="r") for id in ("o", "p", "p")]
        assert await first.append_all(orders, again) == (1, 2)

    @case
    async def test_identifiers_are_only_ever_text(self, harness: Harness) -> None:
        plane = await harness.plane(orders)
        names = ["'; --", '"', "$id", "%", "a/b", "a:b", "a\\b", "a\x01", "x" * 512, "😀"]
        commits = [
            Commit(it, [Placed(1)], tenant=harness.tenant, owner=it, space=it, operator=it, request_id=it)
            for it in names
        ]
        await plane.append_all(orders, commits)
        assert await ids(harness.reader(plane).snapshots(orders).list()) == sorted(names)
        for name in names:
            row = await harness.reader(plane, owner=name, space=name).snapshots(orders).get(name)
            assert (row.aggregate_id, row.operator.id) == (name, name)
        # Joined by a separator, these two keys would be one.
        for tenant, id in ((f"{harness.tenant}:x", "y"), (harness.tenant, "x:y")):
            await plane.append(orders, id, [Placed(1)], tenant=tenant, expected_version=0)
        assert await harness.reader(plane, tenant=f"{harness.tenant}:x").snapshots(orders).count() == 1

    @case
    async def test_a_cached_count_includes_what_another_process_did(self, harness: Harness) -> None:
        counting, writing, tenant = await harness.plane(orders), await harness.plane(orders), harness.tenant
        mine, is_open = harness.reader(counting).snapshots(orders), F.state.status == "OPEN"
        for id, event, expected in (
            ("a", Placed(1), 1),
            ("b", Placed(1), 2),
            ("c", Placed(1), 3),
            ("a", Paid(), 2),
        ):
            await writing.append(orders, id, [event], tenant=tenant)
            assert [await mine.count(is_open), await mine.count(is_open)] == [expected, expected]
        assert await harness.reader(counting, owner="ann").snapshots(orders).count(is_open) == 0
        await writing.erase(orders, "b", tenant=tenant)
        assert await mine.count(is_open) == 1

    @case
    async def test_a_strong_read_is_never_stale(self, harness: Harness) -> None:
        writing, reading = await harness.plane(orders), await harness.plane(orders)
        mine = harness.reader(reading).strong().snapshots(orders)
        for total in range(20):
            await writing.append(orders, "o", [Placed(total)], tenant=harness.tenant)
            assert (await mine.first(F.state.status == "OPEN")).state == Order("OPEN", total)

    @case
    async def test_a_follower_that_starts_late_needs_no_further_write(self, harness: Harness) -> None:
        harness.isolate()
        writing = await harness.plane(orders, follow=False)
        for id in range(5):
            await writing.append(orders, id, [Placed(1)], tenant=harness.tenant)
        following = await harness.plane(orders)
        eventual = following.api.trusted().stale().snapshots(orders)
        async with asyncio.timeout(_MOST_SECONDS):
            while len(await eventual.list()) < 5:  # noqa: ASYNC110
                await asyncio.sleep(0.02)
        assert await ids(eventual.list()) == list("01234")
