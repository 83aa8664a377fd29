"""The kit's tests of erasure, which must reach the log and every generation."""

from wowquery import Commit, F
from wowquery.projections.generations import generations_of
from wowquery.testing.kit.harness import Harness, case
from wowquery.testing.kit.orders import Added, Order, Placed, order_type, orders
from wowquery.testing.kit.stored import stored_records
from wowquery.testing.kit.tables import ids


class ErasureCases:
    """The tests that this module adds to `StoreContract`."""

    @case
    async def test_an_erased_aggregate_is_in_no_generation_and_no_rebuild(self, harness: Harness) -> None:
        harness.isolate()
        tenant, former = harness.tenant, order_type(revision=2)
        commits = [("gone", Placed(1, "secret")), ("kept", Placed(2)), ("gone", Added(1))]
        plane, store = await harness.plane(orders), await harness.store()
        await plane.append_all(orders, [Commit(id, [event], tenant=tenant) for id, event in commits])
        retired = await harness.plane(former)
        # Snapshots and event records are built apart, and each is awaited by a strong read of its own.
        built = harness.reader(retired).strong()
        assert (await built.snapshots(former).count(), await built.events(former).count()) == (2, 3)
        await retired.close()
        await plane.erase(orders, "gone", tenant=tenant)
        for _ in ("after the erasure", "after a rebuild"):
            snapshots, events = harness.reader(plane).snapshots(orders), harness.reader(plane).events(orders)
            assert await ids(snapshots.list(F.deletion("all"))) == await ids(events.list()) == ["kept"]
            assert await ids(snapshots.list(F.state.status == "OPEN")) == ["kept"]
            assert (
                await snapshots.get("gone", version=1)
                is await plane.load(orders, "gone", tenant=tenant)
                is None
            )
            log = [(commit.id, commit.version) async for commit, _ in plane.commits(orders)]
            assert log == [("kept", 1), ("gone", 0)]
            for model in (orders, former):
                for generation in generations_of(model, harness.log_url is None):
                    (record,) = await stored_records(await store.views.view(generation))
                    assert b'"kept"' in record
            await plane.rebuild(orders)

    @case
    async def test_an_erasure_says_whether_there_was_anything_to_erase(self, harness: Harness) -> None:
        plane, tenant = await harness.plane(orders), harness.tenant
        receipt = await plane.append(orders, "o", [Placed(1)], tenant=tenant)
        assert await plane.erase(orders, "mistyped", tenant=tenant) is False
        assert await plane.erase(orders, "o", tenant=f"{tenant}-mistyped") is False
        assert [each async for each in plane.commits(orders, after=receipt.position)] == []
        assert [await plane.erase(orders, "o", tenant=tenant) for _ in range(2)] == [True, False]

    @case
    async def test_an_erased_id_starts_afresh(self, harness: Harness) -> None:
        erasing, writing, tenant = await harness.plane(orders), await harness.plane(orders), harness.tenant
        for total in (1, 2):
            await writing.append(orders, "o", [Placed(total)], tenant=tenant, request_id=total, owner="ann")
            await writing.append(orders, "o", [Added(1)], tenant=tenant)
            await erasing.erase(orders, "o", tenant=tenant)
        await writing.append(orders, "o", [Placed(3)], tenant=tenant, request_id="r", expected_version=0)
        for plane in (erasing, writing):
            (row,) = await harness.reader(plane).snapshots(orders).list()
            assert (row.version, row.owner_id, row.state) == (1, None, Order("OPEN", 3))
            assert await harness.reader(plane).events(orders).count() == 1

    @case
    async def test_a_request_that_is_repeated_after_an_erasure_stores_nothing(self, harness: Harness) -> None:
        erasing, writing, tenant = await harness.plane(orders), await harness.plane(orders), harness.tenant
        first = await writing.append(orders, "o", [Placed(1, "secret")], tenant=tenant, request_id="r")
        for _ in ("as it is", "once the id was used and erased again"):
            await erasing.erase(orders, "o", tenant=tenant)
            assert (
                await writing.append(orders, "o", [Placed(1, "secret")], tenant=tenant, request_id="r")
                == first
            )
            repeat = Commit("o", [Placed(1, "secret")], tenant=tenant, request_id="r", expected_version=0)
            assert await writing.append_all(orders, [repeat]) == (0, 1)
            assert await erasing.load(orders, "o", tenant=tenant) is None
            assert (await writing.append(orders, "o", [Placed(2)], tenant=tenant)).version == 1
