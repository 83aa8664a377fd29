"""The kit's tests of erasure and redaction, which must reach the log and every generation."""

from dataclasses import replace

from msgspec import structs

from wowquery import Commit, F, NotUnique
from wowquery.projections.generations import generations_of
from wowquery.testing.kit.harness import Harness, Refused, case, unique
from wowquery.testing.kit.ledger import (
    Assigned,
    Charged,
    Step,
    as_rows,
    bills,
    folded,
    refunds,
    statements,
    take_step,
)
from wowquery.testing.kit.orders import Added, Order, Placed, order_type, orders
from wowquery.testing.kit.stored import stored_records
from wowquery.testing.kit.tables import ids


def _without_secret(event: object) -> object:
    return Placed(event.total + 10, "redacted") if isinstance(event, Placed) else event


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

    @case
    async def test_a_redaction_rewrites_the_log_in_place_and_reaches_every_generation(
        self, harness: Harness
    ) -> None:
        harness.isolate()
        tenant, former = harness.tenant, order_type(revision=2)
        plane, other = await harness.plane(orders), await harness.plane(former)
        first = Commit("o", [Placed(1, "secret")], tenant=tenant, owner="ann", request_id="r")
        later = [Commit(id, [Added(1)], tenant=tenant) for id in 70 * ["o"]]
        await plane.append_all(orders, [first, Commit("kept", [Placed(2)], tenant=tenant), *later])
        assert await harness.reader(other).strong().events(former).count() == 72
        log = plane.container.repositories()[0].log
        before = await log.read(0, 100)

        assert await plane.redact(orders, "o", _without_secret, tenant=tenant) is True
        *after, tombstone = await log.read(0, 100)
        assert [structs.replace(it, events=b"") for it in after] == [
            structs.replace(it, events=b"") for it in before
        ]
        assert tombstone.is_redaction
        for reader in plane.api.trusted(tenant=tenant), other.api.trusted(tenant=tenant).strong():
            snapshots, events = reader.snapshots(orders), reader.events(orders)
            rows = [(it.aggregate_id, it.version, it.state.total) for it in await snapshots.list()]
            assert sorted(rows) == [("kept", 1, 2), ("o", 71, 81)]
            past = await snapshots.get("o", version=66)
            assert past is not None
            assert (past.owner_id, past.state.total) == ("ann", 76)
            assert await events.count() == 72
        store = await harness.store()
        for generation in (
            it for model in (orders, former) for it in generations_of(model, harness.log_url is None)
        ):
            assert b"secret" not in b"".join(await stored_records(await store.views.view(generation)))
        assert await other.append_all(former, [first]) == (0, 1)
        assert (await other.append(former, "o", [Added(1)], tenant=tenant)).version == 72
        assert await plane.redact(orders, "mistyped", _without_secret, tenant=tenant) is False

    @case
    async def test_a_redaction_moves_what_it_fed_to_the_rows_that_it_now_feeds(
        self, harness: Harness
    ) -> None:
        plane, tenant = await harness.plane(bills, refunds, statements), harness.tenant
        rows = plane.api.trusted(tenant=tenant).snapshots(statements)
        steps: list[Step] = [
            (bills, Commit("1", [Assigned(("old", "shared")), Charged(1)], tenant=tenant)),
            (refunds, Commit("2", [Assigned(("shared", "other")), Charged(2)], tenant=tenant)),
            (bills, Commit("1", [Charged(4)], tenant=tenant)),
        ]
        for step in steps:
            await take_step(plane, step)
        await harness.expect("at first", rows.count(), 3)
        renamed = Assigned(("other", "new"))
        await plane.redact(bills, "1", lambda it: renamed if isinstance(it, Assigned) else it, tenant=tenant)
        steps[0] = bills, replace(steps[0][1], events=[renamed, Charged(1)])
        assert as_rows(await rows.list()) == folded(steps)
        await plane.erase(bills, "1", tenant=tenant)
        assert as_rows(await rows.list()) == folded(steps[1:2])

    @case
    async def test_a_redaction_frees_a_unique_value_and_takes_only_a_free_one(self, harness: Harness) -> None:
        model, tenant = order_type(unique=[["state.note"]]), harness.tenant
        harness.isolate()
        plane, clash = await harness.plane(model), Refused(NotUnique.code)
        await plane.append_all(model, [Commit(id, [Placed(1, id)], tenant=tenant) for id in "ab"])
        await plane.redact(model, "a", _without_secret, tenant=tenant)
        await harness.expect("redacted", plane.redact(model, "b", _without_secret, tenant=tenant), clash)
        for note in ("redacted", "b"):
            await harness.expect(note, plane.append(model, "c", [Placed(1, note)], tenant=tenant), clash)
        await plane.append(model, "c", [Placed(1, "a")], tenant=tenant)
        await plane.erase_tenant(tenant)
        await plane.append(model, "d", [Placed(1, "a")], tenant=tenant)

    @case
    async def test_an_erased_tenant_is_gone_from_every_log_and_no_other_is(self, harness: Harness) -> None:
        harness.isolate()
        tenant, kept = harness.tenant, [f"{harness.tenant}\0", unique()]
        plane, undeclaring = await harness.plane(orders, bills), await harness.plane(orders)
        for name in (tenant, *kept):
            placed = [Commit(id, [Placed(1)], tenant=name, request_id="r") for id in "ab"]
            await plane.append_all(orders, placed)
            await plane.append(bills, "a", [Charged(1)], tenant=name, request_id="r")
        assert await plane.api.trusted().strong().snapshots(bills).count() == 3
        await plane.close()

        assert [await undeclaring.erase_tenant(tenant) for _ in range(2)] == [3, 0]
        store = await harness.store()
        for model, left in (orders, 4), (bills, 2):
            snapshots, _ = generations_of(model, harness.log_url is None)
            assert len(await stored_records(await store.views.view(snapshots))) == left
        plane = await harness.plane(orders, bills)
        await plane.append(bills, "a", [Charged(1)], tenant=tenant, request_id="r")
        await plane.append(orders, "a", [Placed(1)], tenant=tenant, request_id="r")
        for model in (orders, bills):
            events = await plane.api.trusted().strong().events(model).list()
            assert {it.tenant_id for it in events} == {*kept}
