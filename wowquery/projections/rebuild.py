"""Rebuilds a model's generations from its log, while the live ones go on answering.

`Rebuild` does it once. `SetAsideRecovery` starts one by itself when commits that were set aside can be
applied after all.
"""

import asyncio
import random
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from uuid import uuid4

from wowquery.errors import StorageFailed, StorageUnavailable, WowError
from wowquery.projections.applier import RebuildableApplier
from wowquery.projections.follower import Follower
from wowquery.projections.generations import drop_generation, retry_while_in_use
from wowquery.projections.polling import HEARTBEAT, Poll, logger, run_concurrently
from wowquery.projections.set_aside import SetAsideEntry
from wowquery.stores.values import Generation

_STAGED_SUFFIX = "r"
"""A staged generation's id is the live one's with this added."""
_ATTEMPTS = 8
_RESERVE_FOR = 1.0
"""Seconds for which a promotion reserves the log. Appends wait this long if it is killed just then."""
FIRST_PAUSE, LONGEST_PAUSE = 1.0, 300.0
"""Seconds between the tries of what is set aside."""
MOST_FAILED_REBUILDS = 3
"""Rebuilds in a row that may fail to help. Code that fails only at times would cause them without end."""
_SAMPLE_SIZE = 16


class Rebuild:
    """Builds a staged generation for each live one, and then promotes it in the live one's place.

    It goes on from the staged generations of an earlier rebuild that was cut short.
    """

    def __init__(
        self, live: Sequence[Follower[RebuildableApplier]], on_progress: Callable[[int, int], None]
    ) -> None:
        self._live = live
        self._remaining = list(live)
        self._on_progress = on_progress
        self._done = dict.fromkeys(live, 0)
        self._reported = 0

    async def run(self, *, gives_way: bool = False) -> None:
        """Rebuild all the generations.

        If another rebuild promotes one first, this one starts again, or with `gives_way`, leaves the rest to
        the other.
        """
        heartbeat = Poll(f"heartbeat of the rebuild of {self._live[0].name}", self._touch, HEARTBEAT)
        heartbeat.start()
        heartbeat.wake()
        try:
            for attempt in range(1, _ATTEMPTS + 1):
                epochs = await self._epochs()
                try:
                    await self._build_and_promote()
                    break
                except StorageFailed:
                    # Another rebuild's promotion takes the staged generation away, and raises the epoch.
                    if attempt == _ATTEMPTS or await self._epochs() == epochs:
                        raise
                    if gives_way:
                        break
        finally:
            await heartbeat.stop()

    async def _touch(self) -> None:
        """Note that the staged generations are in use, so that they are not pruned."""
        for live in self._live:
            await live.store.views.touch([_staged_generation(live)])

    async def _epochs(self) -> list[int]:
        return [(await live.view.checkpoint()).epoch for live in self._live]

    async def _build_and_promote(self) -> None:
        remaining = list(self._remaining)
        # All are opened before any reports progress, which is the mean of theirs.
        every_staged = await run_concurrently(map(self._stage, remaining))
        await run_concurrently(staged.catch_up() for staged in every_staged)
        for staged, live in zip(every_staged, remaining, strict=True):
            await retry_while_in_use(
                live.store, f"swap the tables of {live.name}", partial(self._promote, staged, live)
            )
            self._remaining.remove(live)
            await live.catch_up()

    async def _stage(self, live: Follower[RebuildableApplier]) -> Follower[RebuildableApplier]:
        """Open a staged generation. One left from before is dropped if it has stopped or is recoverable."""
        staged = await self._open(live)
        if staged.checkpoint.error is not None or await find_recoverable(staged):
            await drop_generation(live.store, live.view.generation.model, staged.view.generation.id)
            staged = await self._open(live)
        staged.on_progress = partial(self._report, live)
        self._done[live] = staged.position
        return staged

    async def _open(self, live: Follower[RebuildableApplier]) -> Follower[RebuildableApplier]:
        view = await live.store.views.view(_staged_generation(live))
        staged = Follower(live.store, live.applier.for_staged(view), follows=True)
        await staged.open()
        return staged

    async def _promote(
        self, staged: Follower[RebuildableApplier], live: Follower[RebuildableApplier]
    ) -> bool:
        """Try once to put a staged generation in the live one's place.

        Appends pause meanwhile, or the staged one might never be level with the live one.
        """
        holder = uuid4().hex
        await staged.catch_up()
        if not await live.applier.pause_appends(holder, _RESERVE_FOR):
            return False
        try:
            await staged.catch_up()
            return await live.store.views.promote(staged.view.generation, live.view.generation)
        finally:
            with suppress(WowError):
                await live.applier.pause_appends(holder, 0)

    def _report(self, live: Follower[RebuildableApplier], done: int, head: int) -> None:
        """Report the mean progress of all the generations, whenever it has risen."""
        self._done[live] = done
        position = min(sum(self._done.values()) // len(self._live), head)
        if position > self._reported:
            self._reported = position
            self._on_progress(position, head)


def _staged_generation(live: Follower[RebuildableApplier]) -> Generation:
    return replace(live.view.generation, id=live.view.generation.id + _STAGED_SUFFIX)


class SetAsideRecovery:
    """A background task that brings set-aside aggregates back, once the same code can apply their commits.

    It tries a sample of them, with growing pauses, and rebuilds the generations in which one succeeds.
    """

    def __init__(self, followers: Sequence[Follower[RebuildableApplier]]) -> None:
        self._model = followers[0].name
        self.poll = Poll(f"recovery of what is set aside of {self._model}", self._pass)
        self._followers = followers
        self._pause = FIRST_PAUSE
        self._last_tried = time.monotonic()
        self._failed_rebuilds = 0
        for follower in followers:
            follower.set_aside.on_entries = self.poll.wake
        self.poll.wake()

    async def _pass(self) -> None:
        affected = [each for each in self._followers if each.set_aside.entries]
        if not affected or self._failed_rebuilds == MOST_FAILED_REBUILDS:
            return
        if time.monotonic() - self._last_tried > 2 * LONGEST_PAUSE:
            self._pause = FIRST_PAUSE
        try:
            await self._rebuild_if_recoverable([each for each in affected if each.ready])
        except Exception as error:
            logger.warning("what is set aside of %s could not be tried again", self._model, exc_info=error)
        self._last_tried = time.monotonic()
        await asyncio.sleep(self._pause)
        self._pause = min(self._pause * 2, LONGEST_PAUSE)
        self.poll.wake()

    async def _rebuild_if_recoverable(self, affected: Sequence[Follower[RebuildableApplier]]) -> None:
        recoverable = {each: entry for each in affected if (entry := await find_recoverable(each))}
        if not recoverable:
            return
        logger.warning("rebuilding %s, as commits that were set aside can now be applied", self._model)
        expected = {each: each.set_aside.entries.keys() - {entry.key} for each, entry in recoverable.items()}
        await Rebuild(list(recoverable), lambda *_: None).run(gives_way=True)
        for follower in recoverable:
            await follower.refresh()
            await follower.set_aside.update()
        helped = all(each.set_aside.entries.keys() <= keys for each, keys in expected.items())
        self._failed_rebuilds = 0 if helped else self._failed_rebuilds + 1
        if self._failed_rebuilds == MOST_FAILED_REBUILDS:
            logger.error(
                "%s is no longer rebuilt by itself, as its code fails only at times: mend that, or run "
                "`wowquery rebuild %s`",
                *(self._model, self._model),
            )


async def find_recoverable(follower: Follower[RebuildableApplier]) -> SetAsideEntry | None:
    """Try a sample of a generation's set-aside aggregates, and return one that a rebuild would bring back.

    The sample covers as many different reasons for failure as it can.
    """
    # This brings the list up to the checkpoint, even during a build.
    await follower.set_aside.entries_at((), follower.checkpoint)
    entries = list(follower.set_aside.entries.values())
    drawn = random.sample(entries, min(len(entries), _SAMPLE_SIZE * _SAMPLE_SIZE))
    by_reason = {entry.reason: entry for entry in drawn}
    for entry in list(dict.fromkeys([*by_reason.values(), *drawn]))[:_SAMPLE_SIZE]:
        try:
            if await follower.applier.can_apply(entry):
                return entry
        except (StorageUnavailable, StorageFailed):
            raise
        except WowError:
            continue
    return None
