"""The kit's tests of the methods of `Logs` and `Log`, called directly. Two stores stand for two processes."""

import asyncio
from dataclasses import replace as copy_with

import pytest
from msgspec.structs import replace

from wowquery import Receipt
from wowquery.spi.store import (
    DEFAULT_TENANT,
    Checkpoint,
    CommitHeader,
    Head,
    HistorySnapshot,
    Inline,
    Write,
)
from wowquery.testing.kit.harness import Harness, case
from wowquery.testing.kit.processes import open_process, plain, two_processes
from wowquery.testing.kit.stored import (
    LIVE,
    TENANT,
    advance,
    changes,
    checkpoint_without_epoch,
    commit,
    event_record,
    records_of,
    set_aside,
    snapshot,
    stored_records,
    tombstone,
)

_MOST_SECONDS = 60


class LogRoleCases:
    """The tests that this module adds to `StoreContract`."""

    @case
    async def test_a_description_is_replaced_only_if_it_is_as_it_was_read_and_needs_no_log(
        self, harness: Harness
    ) -> None:
        if harness.log_url is not None:
            pytest.skip("the store holds only copies")
        harness.isolate()
        both = mine, theirs = [(await harness.store()).logs for _ in range(2)]
        name, large = LIVE.model, b'"%b"' % (b"x" * 3_000_000)
        assert (await mine.has_log(name), await mine.description(name)) == (False, None)
        assert not await mine.replace_description(name, b"0", b"1")
        before = None
        for offers in ([b"1", b"2", b"3", b"4"], [b"5", b"6", b"7", b"8"], [large], [b"{}"]):
            racing = [both[n % 2].replace_description(name, before, it) for n, it in enumerate(offers)]
            [before] = [it for it, won in zip(offers, await asyncio.gather(*racing), strict=True) if won]
            assert await theirs.description(name) == before
        assert not await mine.replace_description(name, None, b"1")
        assert (await mine.description("kit.another"), await mine.has_log(name)) == (None, False)
        await theirs.log(name)
        assert [await mine.has_log(each) for each in (name, "kit.another")] == [True, False]

    @case
    async def test_a_write_stores_commits_head_and_rows(self, harness: Harness) -> None:
        mine, theirs = await two_processes(harness)
        log, commits = theirs.log, (commit(1, "b", 1, "r"), commit(2, "a", 1, "r"), commit(3, "b", 2))
        b1, a1, b2 = commits
        assert (await log.head(), await log.size(), list(await log.read(0, 9))) == (Head(), 0, [])
        written = await mine.append(*commits, source=(None, b'{"at":7}'))
        head, checkpoints = (
            Head(3, 0, b'{"at":7}'),
            [await it.checkpoint() for it in (mine.snapshots, mine.events)],
        )
        assert written is not None
        assert (written.head, list(written.checkpoints)) == (head, checkpoints)
        assert (
            await checkpoint_without_epoch(theirs.snapshots)
            == await checkpoint_without_epoch(theirs.events)
            == Checkpoint(3, "m3")
        )
        assert (await log.head(), list(await theirs.logs.heads([LIVE.model])), await log.size()) == (
            head,
            [head],
            3,
        )
        assert [plain(await log.read(*span)) for span in ((0, 9), (1, 1), (3, 9))] == [
            [b1, a1, b2],
            [a1],
            [],
        ]
        headers = [CommitHeader(it.position, *it.key, it.version, it.time) for it in commits]
        assert [list(await log.headers(*span)) for span in ((0, 9), (1, 1), (3, 9), (0, 0))] == [
            headers,
            headers[1:2],
            [],
            [],
        ]
        spans = (0, 9), (0, 1), (1, 9)
        assert [plain(await log.history(b1.key, *span)) for span in spans] == [[b1, b2], [b1], [b2]]
        assert plain(await log.histories(("", "", 0), 3, 9)) == [a1, b1, b2]
        assert plain(await log.histories(("", "", 0), 2, 9)) == [a1, b1]
        assert [plain(await log.histories((*it.key, 1), 3, 1)) for it in (a1, b1)] == [[b1], [b2]]
        assert [await log.first_after(b1.key, time) for time in (-(2**62), 1, 3)] == [1, 2, None]
        loaded = await log.load(theirs.snapshots, [b1.key, (TENANT, "none")])
        assert (loaded.head, loaded.checkpoint, loaded.records) == (
            head,
            checkpoints[0],
            {b1.key: snapshot(b2).record},
        )
        assert (await log.load(theirs.snapshots, [])).head == head
        assert plain(await log.requests([(TENANT, "a", "r"), (TENANT, "b", "R"), ("other", "b", "r")])) == [
            a1
        ]
        assert await stored_records(theirs.events) == records_of(*map(event_record, commits))
        await theirs.logs.probe()

    @case
    async def test_a_write_is_refused_only_if_one_of_its_aggregates_has_moved(self, harness: Harness) -> None:
        mine, theirs = await two_processes(harness)
        await theirs.append(commit(1, "a"))
        assert not await mine.append(commit(2, "b"), commit(3, "a"), seen=0)
        assert await mine.append(commit(2, "b"), seen=0)
        await theirs.append(tombstone(3, "a"))
        for version in (1, 2):
            assert not await mine.append(commit(4, "a", version), seen=2)
        assert await mine.append(commit(4, "b", 2), seen=2)
        assert plain(await theirs.log.read(0, 9)) == [commit(2, "b"), tombstone(3, "a"), commit(4, "b", 2)]
        assert await stored_records(theirs.events) == records_of(
            event_record(commit(2, "b")), event_record(commit(4, "b", 2))
        )

    @case
    async def test_of_racing_writes_one_gets_each_version_and_none_a_place_twice(
        self, harness: Harness
    ) -> None:
        both = await two_processes(harness)
        for turn in range(10):
            seen = 5 * turn
            rivals = [it.append(commit(seen + 1, "hot", turn + 1)) for it in both * 2]
            others = [it.append(commit(seen + 1, f"{turn}-{n}")) for n, it in enumerate(both * 2)]
            outcomes = await asyncio.gather(*rivals, *others)
            assert sorted(it.head.position for it in outcomes if it) == list(range(seen + 1, seen + 6))
            assert all(outcomes[4:])
        assert (
            (await both[0].snapshots.checkpoint()).position == len(await stored_records(both[0].events)) == 50
        )

    @case
    async def test_rows_are_stored_only_in_a_generation_that_is_level_with_the_log(
        self, harness: Harness
    ) -> None:
        mine, _ = await two_processes(harness)
        first, second, epoch = commit(1, "a"), commit(2, "b"), (await mine.snapshots.checkpoint()).epoch
        for each, expected in ((first, epoch + 1), (second, epoch)):
            write = mine.write(each)
            write.inline = [write.inline[0]._replace(epoch=expected), write.inline[1]]
            written = await mine.send(write)
            assert written is not None
            assert list(written.checkpoints) == [None, await mine.events.checkpoint()]
        assert (await checkpoint_without_epoch(mine.snapshots), await stored_records(mine.snapshots)) == (
            Checkpoint(),
            [],
        )
        await advance(mine.snapshots, first)
        assert await stored_records(mine.events) == records_of(event_record(first))
        before = await mine.snapshots.checkpoint()
        await mine.snapshots.advance(
            before, replace(before, position=2, cursor="[]"), changes(mine.snapshots, [])
        )
        written = await mine.append(commit(3, "c"))
        assert written is not None
        assert written.checkpoints[0] is None

    @case
    async def test_a_write_spans_logs_and_the_store_has_one_order(self, harness: Harness) -> None:
        mine, theirs = await two_processes(harness)
        others = [await open_process(harness, "kit.another", each.store) for each in (mine, theirs)]
        await mine.append(commit(1, "a"))
        await others[1].append(commit(1, "a"))
        assert not await mine.logs.write(
            [mine.write(commit(2, "b")), others[0].write(commit(1, "a"))], "writer"
        )
        assert [head.position for head in await mine.logs.heads(["kit.another", LIVE.model])] == [1, 1]
        # Given in opposite orders, which must not deadlock.
        there = [mine.write(commit(2, "b")), others[0].write(commit(2, "b"))]
        back = [others[1].write(commit(2, "c")), theirs.write(commit(2, "c"))]
        assert all(await asyncio.gather(mine.logs.write(there, "one"), theirs.logs.write(back, "two")))
        own = [each.sequence for each in await mine.log.read(0, 9)]
        other = [each.sequence for each in await others[0].log.read(0, 9)]
        assert 0 < own[0] < other[0] < own[1] == other[1] < own[2] == other[2]
        mark = await theirs.logs.high_water_mark([LIVE.model, "kit.another"])
        await mine.append(commit(4, "d"))
        assert own[2] <= mark < (await mine.log.read(3, 1))[0].sequence

    @case
    async def test_a_reservation_refuses_others_until_it_is_used_given_up_or_over(
        self, harness: Harness
    ) -> None:
        mine, theirs = await two_processes(harness)
        assert await theirs.log.reserve("them", 0)
        assert await mine.log.reserve("me", 600)
        assert not await theirs.log.reserve("them", 600)
        assert not await theirs.log.reserve("them", 0)
        assert not await theirs.append(commit(1, "a"))
        assert await mine.send(mine.write(commit(1, "a")), "me")
        assert await theirs.append(commit(2, "b"))
        assert [await mine.log.reserve("me", seconds) for seconds in (600, 600, 0)] == [True] * 3
        assert await theirs.append(commit(3, "c"))
        assert await mine.log.reserve("me", 0.05)
        async with asyncio.timeout(_MOST_SECONDS):
            while not await theirs.append(commit(4, "d")):  # noqa: ASYNC110
                await asyncio.sleep(0.02)

    @case
    async def test_a_tombstone_replaces_an_aggregate_in_the_log_and_every_generation(
        self, harness: Harness
    ) -> None:
        mine, theirs = await two_processes(harness)
        log, other = mine.log, await theirs.store.views.view(copy_with(mine.snapshots.generation, id="other"))
        gone, kept = commit(1, "gone", 1, "r"), commit(2, "kept")
        write = mine.write(gone, kept)
        write.inline[0].changes.history = [
            HistorySnapshot(gone.key, 64, b"64"),
            HistorySnapshot(gone.key, 128, b"x"),
        ]
        await mine.send(write)
        assert [await theirs.snapshots.history_snapshot(gone.key, it) for it in (63, 127, 128)] == [
            None,
            b"64",
            b"x",
        ]
        if (
            found := await theirs.snapshots.history_snapshots([gone.key, kept.key, ("t", "gone")])
        ) is not None:
            assert sorted(found, key=lambda it: it.version) == write.inline[0].changes.history
        await advance(other, gone)
        await set_aside(other, gone)
        before = await other.checkpoint()
        await mine.append(tombstone(3, "gone"), erased_requests={"d1": Receipt(1, 1)})
        assert not await advance(other, kept, before=before)
        assert (await stored_records(other), await mine.snapshots.history_snapshot(gone.key, 999)) == (
            [],
            None,
        )
        assert not await other.set_aside(0)
        assert await stored_records(mine.events) == records_of(event_record(kept))
        assert not await log.requests([(TENANT, "gone", "r")])
        last, anew = tombstone(4, "gone"), commit(5, "gone", 1, "r")
        written = await mine.append(last, anew, erased_requests={"d1": Receipt(9, 9), "d2": Receipt(2, 2)})
        assert written is not None
        assert (written.head, written.checkpoints[0]) == (Head(5, 4), await mine.snapshots.checkpoint())
        assert await log.erased_requests(["d1", "d2", "d3"]) == {"d1": Receipt(1, 1), "d2": Receipt(2, 2)}
        assert (plain(await log.read(0, 9)), await log.size()) == ([kept, last, anew], 2)
        assert [plain(await log.tombstones(after, 9)) for after in (0, 4)] == [[last], []]
        assert [plain(await log.history(gone.key, after, 9)) for after in (-1, 0)] == [[last, anew], [anew]]
        assert plain(await log.histories(("", "", 0), 9, 9)) == [anew, kept]
        assert await mine.snapshots.load([gone.key]) == {gone.key: snapshot(anew).record}

    @case
    async def test_a_log_says_whether_it_has_a_named_tenant(self, harness: Harness) -> None:
        mine, _ = await two_processes(harness)
        assert not await mine.log.has_named_tenant()
        # One name sorts before the default tenant, and one after it.
        steps = [
            (DEFAULT_TENANT, commit(1, "a"), False),
            ("!", commit(2, "a"), True),
            ("!", tombstone(3, "a"), False),
            ("z", commit(4, "a"), True),
        ]
        for tenant, stored, expected in steps:
            await mine.append(replace(stored, tenant=tenant))
            assert await mine.log.has_named_tenant() == expected

    @case
    async def test_a_followed_log_may_repeat_request_ids_and_mark_its_tombstones(
        self, harness: Harness
    ) -> None:
        mine, _ = await two_processes(harness)
        await mine.append(commit(1, "a", 1, "r"), commit(2, "a", 2, "r"))
        marked = replace(tombstone(4, "a"), request_id="mark", operator="elsewhere")
        anew = commit(5, "a", 1, "r"), commit(6, "a", 2, "r")
        # The commit before the tombstone is left out, and its position with it.
        write = mine.write(commit(3, "unused"), marked, *anew)
        write.commits = write.commits[1:]
        write.inline = [Inline(each.view, changes(each.view, write.commits)) for each in write.inline]
        assert await mine.send(write)
        assert plain(await mine.log.requests([(TENANT, "a", "mark")])) == [marked]
        for seen, source, stored in ((6, b"1", False), (5, None, False), (6, None, True)):
            assert bool(await mine.send(Write(mine.log, seen, source=(source, b"7")))) == stored
        assert (plain(await mine.log.read(0, 9)), await mine.log.head()) == (
            [marked, *anew],
            Head(6, 4, b"7"),
        )
        assert await stored_records(mine.events) == records_of(*map(event_record, anew))
