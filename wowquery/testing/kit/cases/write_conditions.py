"""The kit's tests of what a `Write` may ask for beside its commits: guards, exact positions and claims."""

import asyncio
from dataclasses import replace as copy_with

import pytest
from msgspec.structs import replace

from wowquery import Receipt, StorageFailed
from wowquery.spi.store import REDACTION, Changes, Head, StoredCommit, Write
from wowquery.testing.kit.harness import Harness, case
from wowquery.testing.kit.processes import (
    Process,
    claiming,
    exact,
    follow,
    holders,
    open_process,
    plain,
    two_processes,
)
from wowquery.testing.kit.stored import (
    LIVE,
    TENANT,
    commit,
    event_record,
    records_of,
    snapshot,
    stored_records,
    tombstone,
)

_ROUNDS = 4
_AHEAD_OF_CLOCKS = 2**62 + 2**60


def _redaction(position: int, id: str) -> StoredCommit:
    return replace(tombstone(position, id), version=REDACTION)


class WriteConditionCases:
    """The tests that this module adds to `StoreContract`."""

    @case
    async def test_a_guard_refuses_a_write_as_its_own_aggregates_do_even_in_a_race(
        self, harness: Harness
    ) -> None:
        both = mine, theirs = await two_processes(harness)
        a, b = (TENANT, "a"), (TENANT, "b")
        await theirs.append(commit(1, "a"))
        assert not await mine.append(commit(2, "c"), seen=0, guards=[b, a])
        assert await mine.append(commit(2, "c"), seen=0, guards=[b, ("other", "a")])
        await theirs.append(tombstone(3, "a"))
        before = await mine.snapshots.checkpoint()
        alone = [await mine.send(Write(mine.log, seen, guards=[a])) for seen in (2, 3)]
        assert [it and it.head for it in alone] == [None, Head(3, 3)]
        assert await mine.snapshots.checkpoint() == before
        for turn in range(_ROUNDS):
            # Each rival writes one aggregate and guards those of the others.
            seen, ids = (await mine.log.head()).position, [f"{turn}-{n}" for n in range(4)]
            guards = [(TENANT, id) for id in ids]
            rivals = [
                it.append(commit(seen + 1, id), guards=guards) for it, id in zip(both * 2, ids, strict=True)
            ]
            apart = [it.append(commit(seen + 1, f"{turn}+{n}"), guards=[b]) for n, it in enumerate(both)]
            stored = list(map(bool, await asyncio.gather(*rivals, *apart)))
            assert (sum(stored[:4]), stored[4:]) == (1, [True, True])

    @case
    async def test_a_guard_in_one_log_refuses_a_write_to_another_in_either_order(
        self, harness: Harness
    ) -> None:
        mine, theirs = await two_processes(harness)
        ours, yours = [await open_process(harness, "kit.another", each.store) for each in (mine, theirs)]
        for turn in range(_ROUNDS):
            here, there = [head.position for head in await mine.logs.heads([LIVE.model, "kit.another"])]
            id, guards = str(turn), [(TENANT, str(turn))]
            one = [mine.write(commit(here + 1, id)), Write(ours.log, there, guards=guards)]
            two = [yours.write(commit(there + 1, id)), Write(theirs.log, here, guards=guards)]
            stored = await asyncio.gather(mine.logs.write(one, "one"), theirs.logs.write(two, "two"))
            assert sum(map(bool, stored)) == 1
        assert await mine.log.size() + await ours.log.size() == _ROUNDS

    @case
    async def test_a_redaction_puts_commits_back_at_their_positions_and_sequences(
        self, harness: Harness
    ) -> None:
        mine, theirs = await two_processes(harness)
        log, key, kept = theirs.log, (TENANT, "a"), commit(4, "kept")
        for each in (commit(1, "a"), tombstone(2, "a"), commit(3, "a", 1, "r"), kept, commit(5, "a", 2)):
            await mine.append(each)
        before, (erasure, *old) = await mine.snapshots.checkpoint(), await log.history(key, -1, 9)
        for head in (5, 6):
            new = [replace(each, events=commit(10 * head + each.version, "a").events) for each in old]
            last = _redaction(head + 1, "a")
            assert not await mine.send(exact(mine, head - 1, erasure, *new, replace(last, position=head)))
            written = await mine.send(exact(mine, head, erasure, *new, last))
            assert written is not None
            assert written.head == await log.head() == Head(head + 1, head + 1)
            assert list(written.checkpoints) == [
                await it.checkpoint() for it in (theirs.snapshots, theirs.events)
            ]
            first, *rest = await log.history(key, -2, 9)
            assert (plain([first]), rest) == ([last], [erasure, *new])
            assert first.sequence > new[-1].sequence
            assert list(await log.history(key, -1, 9)) == rest
            assert list(await log.tombstones(0, 9)) == [erasure, first]
            assert plain(await log.read(0, 9)) == plain([erasure, new[0], kept, new[1], last])
            assert plain(await log.histories(("", "", 0), 9, 9)) == plain([*new, kept])
            assert (await log.size(), list(await log.requests([(*key, "r")]))) == (3, new[:1])
            assert await stored_records(theirs.events) == records_of(*map(event_record, [*new, kept]))
            assert await theirs.snapshots.load([key]) == {key: snapshot(new[1]).record}
            assert not await theirs.append(commit(head + 2, "a", 3), seen=head)
        assert (await theirs.snapshots.checkpoint()).epoch > before.epoch
        assert await theirs.append(commit(8, "a", 3))
        assert await theirs.append(tombstone(9, "a"))
        assert plain(await log.read(0, 9)) == [kept, tombstone(9, "a")]

    @case
    async def test_an_exact_write_keeps_gaps_and_sequences_and_later_writes_pass_them(
        self, harness: Harness
    ) -> None:
        both = mine, theirs = await two_processes(harness)
        early = await open_process(harness, "kit.early", theirs.store)
        # A migration leaves negative sequences, and another store's may be far ahead of this one's.
        sequences = {2: -(10**18), 3: 7, 7: _AHEAD_OF_CLOCKS}
        copied = [replace(commit(at, f"c{at}"), sequence=sequence) for at, sequence in sequences.items()]
        assert await mine.send(exact(mine, 0, copied[0]))
        assert await mine.send(exact(mine, 2, *copied[1:]))
        assert (list(await theirs.log.read(0, 9)), await theirs.log.head()) == (copied, Head(7))
        assert await theirs.logs.high_water_mark([LIVE.model]) >= _AHEAD_OF_CLOCKS
        late, last = await open_process(harness, "kit.late", theirs.store), _AHEAD_OF_CLOCKS
        for process in (early, theirs, late):
            seen = (await process.log.head()).position
            # Only an exact write keeps a sequence.
            await process.append(replace(commit(seen + 1, "new"), sequence=1))
            [stored] = await process.log.read(seen, 9)
            assert stored.sequence > last
            last = stored.sequence
        for seen in range(8, 8 + _ROUNDS):
            rivals = [
                it.send(exact(it, seen, commit(seen + 1, f"{seen}-{n}"))) for n, it in enumerate(both * 2)
            ]
            assert sum(map(bool, await asyncio.gather(*rivals))) == 1

    @case
    async def test_a_store_lists_its_logs_and_their_erased_requests(self, harness: Harness) -> None:
        if harness.log_url is not None:
            pytest.skip("the store holds only copies")
        harness.isolate()
        store = await harness.store()
        logs = store.logs
        assert list(await logs.names()) == []
        log, other = await logs.log("kit.b"), await logs.log("kit.b1")
        for name in ("kit.b", "kit.C"):
            await logs.replace_description(name, None, b"{}")
        await store.views.view(LIVE)
        assert list(await logs.names()) == ["kit.C", "kit.b", "kit.b1"]
        receipts = {
            digest: Receipt(n, n + 1) for n, digest in enumerate(["B", "a" * 32, "ab", "b", "c" * 32])
        }
        writes = [
            Write(log, 0, erased_requests=receipts),
            Write(other, 0, erased_requests={"aa": Receipt(1, 1)}),
        ]
        assert await logs.write(writes, "writer")
        listed = list(receipts.items())
        for after, limit, expected in (
            ("", 9, listed),
            ("B", 2, listed[1:3]),
            ("ac", 9, listed[3:]),
            ("d", 9, []),
        ):
            assert list((await log.all_erased_requests(after, limit)).items()) == expected

    @case
    async def test_claims_are_replaced_erased_promoted_and_dropped_with_the_rows(
        self, harness: Harness
    ) -> None:
        mine, theirs = await two_processes(harness, has_claims=True)
        live, views = theirs.snapshots, mine.store.views
        await mine.send(claiming(mine.write(commit(1, "a"), commit(2, "b")), a="xy", b="yz"))
        assert await holders(live) == {"x": "a", "y": "ab", "z": "b"}
        assert (await holders(live, "y"), await holders(live, "")) == ({"y": "ab"}, {})
        await mine.send(claiming(mine.write(commit(3, "a", 2)), a="xw"))
        assert await holders(live) == {"w": "a", "x": "a", "y": "b", "z": "b"}
        await mine.send(claiming(mine.write(commit(4, "b", 2)), b=()))
        staged = await views.view(copy_with(live.generation, id="staged"))
        assert await follow(staged, 2, a="uv", b="v", c="w")
        assert await follow(staged, 4, a="uz", c=())
        stale = replace(await staged.checkpoint(), position=3)
        assert not await staged.advance(stale, stale, Changes(claims={(TENANT, "a"): "y"}))
        assert (await holders(live), await holders(staged)) == (
            {"w": "a", "x": "a"},
            {"u": "a", "v": "b", "z": "a"},
        )
        # Code that knows of no claims erases them too.
        unaware = await views.view(copy_with(live.generation, id="unaware", has_claims=False))
        assert await mine.send(Write(mine.log, 4, [tombstone(1, "a")]))
        await views.scrub(LIVE.model, 5)
        assert [await holders(it) for it in (live, staged, unaware)] == [{}, {"v": "b"}, {}]
        assert await follow(live, 5, d="x")
        assert await follow(staged, 5)
        assert await views.promote(staged.generation, live.generation)
        assert await holders(live) == {"v": "b"}
        assert not await theirs.send(claiming(theirs.write(commit(6, "c")), "v", c="v"))
        assert await theirs.send(claiming(theirs.write(commit(6, "c")), "x", c="x"))
        assert await holders(await views.view(staged.generation)) == {}
        assert await views.drop(LIVE.model, live.generation.id)
        assert not await theirs.send(claiming(theirs.write(commit(7, "d")), "y", d="y"))
        with pytest.raises(StorageFailed):
            await holders(live)
        assert await holders(await views.view(live.generation)) == {}

    @case
    async def test_a_write_takes_only_claims_that_are_free_or_that_it_replaces(
        self, harness: Harness
    ) -> None:
        mine, theirs = await two_processes(harness, has_claims=True)
        assert await theirs.send(claiming(theirs.write(commit(1, "a"), commit(2, "b")), "xy", a="x", b="y"))
        assert not await mine.send(claiming(mine.write(commit(3, "c")), "zx", c="zx"))
        assert await mine.send(claiming(mine.write(commit(3, "a", 2), commit(4, "b", 2)), "xy", a="y", b="x"))
        assert await mine.send(claiming(mine.write(tombstone(5, "a"), commit(6, "c")), "y", a=(), c="y"))
        assert not await mine.send(claiming(mine.write(tombstone(7, "b"), commit(8, "d")), "y", b=(), d="y"))
        assert await holders(theirs.snapshots) == {"x": "b", "y": "c"}
        other_epoch = claiming(mine.write(commit(7, "d")), "z", d="z")
        other_epoch.inline = [other_epoch.inline[0]._replace(epoch=2**50)]
        assert not await mine.send(other_epoch)
        # Other code's append leaves the generation behind, and with claims that it does not know of.
        assert await theirs.send(Write(theirs.log, 6, [commit(1, "e")]))
        assert not await mine.send(claiming(mine.write(commit(8, "d")), "z", d="z"))
        assert await mine.send(claiming(mine.write(commit(8, "b", 3)), b=()))
        assert (await holders(theirs.snapshots), await mine.log.head()) == ({"x": "b", "y": "c"}, Head(8, 5))

    @case
    async def test_of_racing_writes_and_followers_one_gets_each_claim(self, harness: Harness) -> None:
        both = mine, theirs = await two_processes(harness, has_claims=True)

        async def take(process: Process, id: str, digest: str) -> bool:
            write = process.write(commit(1, id))
            return bool(await process.send(claiming(write, [digest], **{id: [digest]})))

        for turn in range(_ROUNDS):
            ids = [f"{turn}-{n}" for n in range(6)]
            digests = [f"hot{turn}"] * 4 + ids[4:]
            stored = await asyncio.gather(*map(take, both * 3, ids, digests))
            assert (sum(stored[:4]), stored[4:]) == (1, [True, True])
            assert await holders(mine.snapshots, digests[:1]) == {digests[0]: ids[stored.index(True)]}
            # A follower brings the generation level, with a claim, just as a write asks for that claim.
            seen, late = (await mine.log.head()).position, f"late{turn}"
            await theirs.send(Write(theirs.log, seen, [commit(1, late)]))
            racing = follow(theirs.snapshots, seen + 1, **{late: [late]}), take(mine, f"{turn}-x", late)
            assert list(await asyncio.gather(*racing)) == [True, False]
