"""What `Log` promises. Two stores stand for two processes."""

import asyncio

import pytest
from msgspec.structs import replace

from wowquery.spi import DEFAULT_TENANT, Changes, Checkpoint, Head, Log, StoredCommit, View
from wowquery.testing.kit.bench import Bench, case
from wowquery.testing.kit.rows import LIVE, TENANT, changes, commit, generation, held, snapshot, tombstone

_PATIENCE = 60


async def _opened(bench: Bench) -> tuple[Log, View]:
    if bench.log_url is not None:
        pytest.skip("the store holds only copies")
    store = await bench.store()
    return await store.logs.log(LIVE.model), await store.views.view(LIVE)


async def _append(log: Log, view: View, *commits: StoredCommit) -> None:
    async with log.transaction(view) as transaction:
        await transaction.commit(commits, Head(commits[-1].position), changes(*commits))


class LogRoleCases:
    @case
    async def test_a_transaction_stores_commits_head_and_rows_or_nothing(self, bench: Bench) -> None:
        bench.isolate()
        log, view = await _opened(bench)
        commits = a1, b1, a2 = commit(1, "a", 1, "r"), commit(2, "b", 1, "r"), commit(3, "a", 2)
        async with log.transaction(view) as transaction:
            assert (transaction.head, transaction.checkpoint) == (Head(), Checkpoint())
        assert (await log.head(), await log.size(), list(await log.read(0, 9))) == (Head(), 0, [])
        async with log.transaction(view) as transaction:
            await transaction.commit(commits, Head(3, b'{"at":7}'), changes(*commits))
        log, view = await _opened(bench)
        assert (await log.head(), await log.size()) == (Head(3, b'{"at":7}'), 3)
        assert [list(await log.read(*span)) for span in ((0, 9), (1, 1), (3, 9))] == [[a1, b1, a2], [b1], []]
        assert [list(await log.history(a1.key, *span)) for span in ((0, 9), (0, 1), (1, 9))] == [
            [a1, a2],
            [a1],
            [a2],
        ]
        async with log.transaction(view) as transaction:
            assert (transaction.head, transaction.checkpoint) == (Head(3, b'{"at":7}'), Checkpoint(3, "m3"))
            assert list(await transaction.read(1, 9)) == [b1, a2]
            assert list(await transaction.history(a1.key)) == [a1, a2]
            assert await transaction.load([a1.key, (TENANT, "none")]) == {a1.key: snapshot(a2).record}
            wanted = [(TENANT, "a", "r"), (TENANT, "b", "R"), ("other", "b", "r")]
            assert list(await transaction.requests(wanted)) == [a1]

    @case
    async def test_the_lock_holds_against_another_process_and_a_cancel_frees_it(self, bench: Bench) -> None:
        bench.isolate()
        (mine, my_view), (theirs, their_view) = await _opened(bench), await _opened(bench)
        entered = asyncio.Event()

        async def hold() -> None:
            async with theirs.transaction(their_view) as transaction:
                assert (transaction.head.position, transaction.checkpoint.position) == (1, 1)
                entered.set()
                await asyncio.Event().wait()

        async with asyncio.timeout(_PATIENCE), asyncio.TaskGroup() as tasks:
            async with mine.transaction(my_view) as transaction:
                impatient, rival = tasks.create_task(hold()), tasks.create_task(hold())
                await asyncio.sleep(0.1)
                impatient.cancel()
                await transaction.commit([commit(1, "a")], Head(1), changes(commit(1, "a")))
            await entered.wait()
            rival.cancel()
            await _append(mine, my_view, commit(2, "b"))
            await _append(theirs, their_view, commit(3, "c"))
        assert await mine.size() == 3

    @case
    async def test_a_tombstone_replaces_an_aggregate_in_the_log_and_every_generation(
        self, bench: Bench
    ) -> None:
        bench.isolate()
        log, view = await _opened(bench)
        other = await (await bench.store()).views.view(generation("other"))
        gone, kept = commit(1, "gone", 1, "r"), commit(2, "kept")
        await _append(log, view, gone, kept)
        await other.advance(0, changes(gone))
        await _append(log, view, tombstone(3, "gone"))
        assert (await held(other.snapshots), await held(other.events)) == ([], [])
        assert (await other.checkpoint()).epoch > 0
        async with log.transaction(view) as transaction:
            assert not await transaction.requests([(TENANT, "gone", "r")])
        last, anew = tombstone(4, "gone"), commit(5, "gone", 1, "r")
        await _append(log, view, last, anew)
        assert (list(await log.read(0, 9)), await log.size()) == ([kept, last, anew], 2)
        assert list(await log.history(gone.key, -1, 9)) == [last, anew]
        assert list(await log.history(gone.key, 0, 9)) == [anew]
        assert await view.load([gone.key]) == {gone.key: snapshot(anew).record}

    @case
    async def test_a_log_says_whether_it_has_a_named_tenant(self, bench: Bench) -> None:
        bench.isolate()
        log, view = await _opened(bench)
        assert not await log.has_named_tenant()
        # One name sorts before the default tenant, and one after it.
        steps = [
            (DEFAULT_TENANT, commit(1, "a"), False),
            ("!", commit(2, "a"), True),
            ("!", tombstone(3, "a"), False),
            ("z", commit(4, "a"), True),
        ]
        for tenant, stored, expected in steps:
            await _append(log, view, replace(stored, tenant=tenant))
            async with log.transaction(view) as transaction:
                assert await transaction.has_named_tenant() == expected
            assert await log.has_named_tenant() == expected

    @case
    async def test_a_copied_log_may_repeat_request_ids_and_mark_its_tombstones(self, bench: Bench) -> None:
        bench.isolate()
        log, view = await _opened(bench)
        await _append(log, view, commit(1, "a", 1, "r"), commit(2, "a", 2, "r"))
        marked = replace(tombstone(4, "a"), request_id="mark", operator="elsewhere")
        anew = commit(5, "a", 1, "r"), commit(6, "a", 2, "r")
        async with log.transaction(view) as transaction:
            await transaction.commit([commit(3, "a", 3), marked, *anew], Head(6), changes(marked, *anew))
        async with log.transaction(view) as transaction:
            assert list(await transaction.requests([(TENANT, "a", "mark")])) == [marked]
            await transaction.commit([], Head(6, b"7"), Changes((), (), (), 6, "m6"))
        assert (list(await log.read(0, 9)), await log.head()) == ([marked, *anew], Head(6, b"7"))
        assert await view.load([marked.key]) == {marked.key: snapshot(anew[1]).record}
