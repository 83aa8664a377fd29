import asyncio
import traceback
from contextlib import aclosing

import httpx
import pytest

from tests.accounts import Deposited, accounts_with, balances, eventually, plane_on
from tests.sources.lists import BRIEFLY, NO_POLLS, QUICK_POLLS, ListSource, deposit
from wowquery import Caller, Committed, F, ModelError, NotCaughtUp, PlaneClosed, StorageUnavailable
from wowquery.testing import memory_plane


@pytest.mark.parametrize("follow", [True, False])
async def test_every_kind_of_strong_read_fetches_what_the_source_has(planes, follow):
    source = ListSource()
    async with planes(source.model, follow=follow) as plane:
        strong = plane.api.trusted().strong()
        rows, events = strong.snapshots(source.model), strong.events(source.model)

        async def version_by(read):
            source.entries += [deposit("a", len(source.entries) // 2 + 1), None]
            return await read

        assert (await version_by(rows.get("a"))).version == 1
        assert (await version_by(rows.first())).version == 2
        assert (await version_by(rows.list()))[0].version == 3
        assert (await version_by(rows.paged())).items[0].version == 4
        assert (await version_by(rows.cursor())).items[0].version == 5
        assert await version_by(events.count()) == 6
        assert await version_by(events.count()) == 7
        assert await version_by(rows.aggregate(metrics=[F.state.balance.sum("sum")])) == [{"sum": 8}]
        assert len(await version_by(rows.history("a"))) == 9
        assert (await version_by(rows.get("a", version=10))).version == 10
        assert await version_by(balances(plane, source.model)) == {"a": 11}
        assert (await version_by(plane.load(source.model, "a"))).version == 12


async def test_a_strong_read_over_http_fetches_what_the_source_has():
    source = ListSource(deposit("a", 1, tenant="t"))
    async with memory_plane([source.model], overrides={"wow": {"query": NO_POLLS}}) as plane:
        app = plane.asgi(caller=lambda request: Caller(tenant="t"))
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://app") as client:
            await client.get("/bank/account/a/state")
            source.entries.append(deposit("a", 2, 41, tenant="t"))
            answer = await client.get("/bank/account/a/state", headers={"Wow-Consistency": "strong"})
            assert '"balance":42' in answer.text


async def test_a_read_that_waits_for_a_version_wakes_the_follower():
    source = ListSource(deposit("a", 1))
    async with memory_plane([source.model], overrides={"wow": {"query": NO_POLLS}}) as plane:
        await balances(plane, source.model)
        source.entries.append(deposit("a", 2))
        assert (await plane.api.trusted().snapshots(source.model).get("a", min_version=2)).version == 2


async def test_a_strong_read_is_not_answered_by_a_pass_that_began_before_it():
    class Slow(ListSource):
        async def read(self, after, limit):
            entries = await super().read(after, limit)
            await answer.wait()
            return entries

    source, answer = Slow(), asyncio.Event()
    async with memory_plane([source.model], overrides={"wow": {"query": NO_POLLS}}) as plane:
        while not source.reads:
            await asyncio.sleep(0)
        source.entries.append(deposit("a", 1))
        read = asyncio.create_task(balances(plane, source.model))
        await asyncio.sleep(0.01)
        answer.set()
        assert await read == {"a": 1}


async def test_reads_are_refused_until_it_has_first_caught_up(planes):
    source = ListSource(deposit("a", 1))
    source.open.clear()
    async with planes(source.model, BRIEFLY) as plane:
        with pytest.raises(NotCaughtUp, match="did not catch up"):
            await plane.api.trusted().snapshots(source.model).count()
        assert await plane.api.trusted().stale().snapshots(source.model).count() == 0
    source.open.set()
    async with planes(source.model) as plane:
        assert await plane.api.trusted().snapshots(source.model).count() == 1


async def test_what_was_written_while_no_follower_ran_appears_once_one_starts(planes):
    source = ListSource(*(deposit(number, 1) for number in range(5)))
    async with planes(source.model, BRIEFLY, follow=False) as idle:
        rows = idle.api.trusted().snapshots(source.model)
        with pytest.raises(NotCaughtUp):
            await rows.count()
        status = (await idle.status())[source.model.name]
        assert (status.commits, status.lag, status.source.lag, status.error) == (0, 5, 5, None)
        async with planes(source.model):

            async def all_there():
                try:
                    return await rows.count() == 5
                except NotCaughtUp:
                    return False

            await eventually(all_there)


@pytest.mark.parametrize(
    ("bad", "named"),
    [
        (Committed("bad", ["text"], version=1), "id 'bad', version 1: .*str is not one of the events"),
        (KeyError("secret"), "reading it raised KeyError$"),
    ],
    ids=["encode", "read"],
)
async def test_a_bad_event_stops_every_process_until_it_is_mended(planes, bad, named):
    source = ListSource(*(deposit(number, 1) for number in range(37)), bad, deposit("later", 1))
    model = source.model
    async with planes(model) as plane, planes(model, QUICK_POLLS, follow=False) as other:
        for each in (plane, other):
            with pytest.raises(NotCaughtUp, match=named):
                await each.api.trusted().snapshots(model).count()
            status = (await each.status())[model.name]
            assert (status.commits, status.source.position) == (37, 37)
            assert "stopped following" in status.error
        with pytest.raises(NotCaughtUp, match=named):
            await plane.rebuild(model)
        assert await plane.api.trusted().stale().snapshots(model).count() == 37
        source.entries[37] = deposit("mended", 1)
        assert len(await balances(plane, model)) == len(await balances(other, model)) == 39
        assert (await other.status())[model.name].error is None


async def test_a_caller_is_not_told_whose_commit_stopped_it():
    source = ListSource(deposit("a", 2, tenant="rival"))
    async with memory_plane([source.model]) as plane:
        with pytest.raises(NotCaughtUp, match="has stopped") as caught:
            await plane.api.of(Caller(tenant="mine")).snapshots(source.model).count()
    assert "rival" not in str(caught.value)


@pytest.mark.parametrize("failure", [KeyError, OSError])
async def test_logs_and_causes_get_the_place_of_a_failure_but_not_its_text(caplog, failure):
    source = ListSource(failure("secret"))
    async with memory_plane([source.model]) as plane:
        with pytest.raises((NotCaughtUp, StorageUnavailable)) as caught:
            await plane.load(source.model, "a")

        async def is_logged():
            return caplog.text

        await eventually(is_logged)
    for text in (caplog.text, "".join(traceback.format_exception(caught.value))):
        assert "raise entry" in text
        assert "secret" not in text


async def test_a_watch_follows_the_source_within_its_scope(planes):
    source = ListSource(deposit("a", 1, tenant="x"))
    async with (
        planes(source.model, QUICK_POLLS) as plane,
        planes(source.model, QUICK_POLLS, follow=False) as other,
    ):
        rows = other.api.of(Caller(tenant="x")).snapshots(source.model)
        async with aclosing(rows.watch({"kind": "count"})) as answers:
            assert (await anext(answers))["count"] == 1
            source.entries += [deposit("b", 1, tenant="y"), deposit("c", 1, tenant="x")]
            assert (await anext(answers))["count"] == 2
            source.entries.append(deposit("a", 2, tenant="y", former_tenant="x"))
            assert (await anext(answers))["count"] == 1
            source.entries.append(deposit("c", 3, tenant="x"))
            with pytest.raises(NotCaughtUp, match="has stopped"):
                await anext(answers)
        assert (await plane.status())[source.model.name].error


async def test_closing_ends_whatever_waits_for_the_source(planes):
    source = ListSource(deposit("a", 1))
    model = source.model
    async with planes(model) as plane:
        await balances(plane, model)
        source.open.clear()
        waits = [
            plane.api.trusted().strong().snapshots(model).count(),
            plane.api.trusted().snapshots(model).get("a", min_version=2),
            plane.load(model, "a"),
            plane.rebuild(model),
            plane.status(),
        ]
        ends = asyncio.gather(*waits, return_exceptions=True)
        await asyncio.sleep(0.05)
    assert [type(end) for end in await ends] == [PlaneClosed] * len(waits)


async def test_erasing_the_aggregate_that_stopped_it_lets_it_go_on():
    source = ListSource(deposit("a", 1), deposit("a", 3), deposit("b", 1))
    async with memory_plane([source.model]) as plane:
        with pytest.raises(NotCaughtUp):
            await balances(plane, source.model)
        await plane.erase(source.model, "a")
        assert await balances(plane, source.model) == {"b": 1}


async def test_while_the_source_is_away_only_strong_reads_fail():
    source = ListSource(deposit("a", 1))
    async with memory_plane([source.model], overrides={"wow": {"query": BRIEFLY}}) as plane:
        await plane.load(source.model, "a")
        source.entries.append(ConnectionRefusedError())
        with pytest.raises(StorageUnavailable, match=r"source of bank\.account is unavailable"):
            await balances(plane, source.model)
        assert await plane.api.trusted().snapshots(source.model).count() == 1
        assert "unavailable" in (await plane.status())[source.model.name].error
        source.entries[1] = deposit("a", 2)
        assert (await plane.load(source.model, "a")).version == 2


@pytest.mark.parametrize("last", [None, deposit("a", 3)], ids=["idle", "stopped"])
async def test_a_follower_with_nothing_to_import_writes_nothing(last):
    source = ListSource(deposit("a", 1), last)
    async with memory_plane([source.model], overrides={"wow": {"query": QUICK_POLLS}}) as plane:
        [repository] = plane.container.repositories()

        async def has_polled():
            return source.reads >= reads + 20

        reads = 0
        await eventually(has_polled)
        head, reads = await repository.log.head(), source.reads
        await eventually(has_polled)
        assert await repository.log.head() is head


async def test_a_source_that_lacks_a_method_is_refused_at_the_start():
    with pytest.raises(ModelError, match="read, head and reached"):
        await memory_plane([accounts_with(source=[Deposited(1)])]).open()


async def test_a_load_finds_what_another_process_imported_before_any_poll(tmp_path):
    source = ListSource(deposit("a", 1))
    async with plane_on(tmp_path, source.model, follow=False, query=NO_POLLS) as plane:
        async with plane_on(tmp_path, source.model) as importing:
            await importing.load(source.model, "a")
        assert (await plane.load(source.model, "a")).version == 1
