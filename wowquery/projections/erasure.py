"""Removes erased aggregates from a model's copies, the generations in other stores than the log's.

It works from the log's tombstones, so any process can finish an erasure that was cut short.
"""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial

from msgspec.structs import replace

from wowquery.errors import PlaneClosed
from wowquery.projections.log_reading import BATCH_SIZE, LogReplaced, read_after_checkpoint
from wowquery.stores.roles import Log
from wowquery.stores.store import Store
from wowquery.stores.values import GenerationInfo


async def take_every_step(steps: Iterable[Callable[[], Awaitable[None]]]) -> None:
    """Take the steps of an erasure in turn. One that fails holds up no other, and is raised at the end."""
    failure = None
    for step in steps:
        try:
            await step()
        except PlaneClosed:
            raise
        except Exception as error:
            failure = failure or error
    if failure is not None:
        raise failure


class CopyEraser:
    """Applies one log's tombstones to every generation in the stores that hold its copies.

    The log's own store is only scrubbed: there a tombstone and its removals are one write. If the
    generations `may_be_of_other_logs` of the same name, one that does not fit this log is left alone.
    """

    def __init__(
        self,
        model: str,
        log: Log,
        log_store: Store,
        copies: Sequence[Store],
        *,
        may_be_of_other_logs: bool = False,
    ) -> None:
        self._may_be_of_other_logs = may_be_of_other_logs
        self._model = model
        self._log = log
        self._log_store = log_store
        self._removed_up_to = dict.fromkeys(copies, 0)

    async def finish(self, erased: int) -> None:
        """Remove and scrub, in every store, all that was erased up to the position `erased`.

        A store that fails delays no other. Its error is raised at the end.
        """

        async def finish_in(store: Store) -> None:
            await self.remove_from(store, erased)
            await store.views.scrub(self._model, erased)

        await take_every_step([partial(finish_in, it) for it in (self._log_store, *self._removed_up_to)])

    async def remove_from(self, store: Store, erased: int) -> bool:
        """Apply the tombstones up to `erased` to every generation in a store, even of code that no longer
        runs.

        Returns False if there was nothing to do: it was done before, or this is the log's store.
        """
        if self._removed_up_to.get(store, erased) == erased:
            return False
        # Repeat until no generation is behind, since a rebuild may promote rows that were yet to be erased.
        while any(
            [
                await self._remove_from_generation(store, it, erased)
                for it in await store.views.generations(self._model)
            ]
        ):
            pass
        self._removed_up_to[store] = erased
        return True

    async def _remove_from_generation(self, store: Store, generation: GenerationInfo, erased: int) -> bool:
        """Apply the tombstones that one generation has not passed. Returns whether it was behind."""
        checkpoint = generation.checkpoint
        after = passed = checkpoint.erased_up_to
        shift = 0
        try:
            await read_after_checkpoint(self._model, self._log, checkpoint, await self._log.head(), 1)
        except LogReplaced:
            if self._may_be_of_other_logs:
                return False
            # Its positions are those of the log before a restore, so it has passed no tombstone of this log.
            # They are all shifted past its checkpoint, or the store would skip them.
            after, shift = 0, passed
        while after < erased and (tombstones := await self._log.tombstones(after, BATCH_SIZE)):
            shifted = [replace(each, position=each.position + shift) for each in tombstones]
            await store.views.erase(self._model, generation.id, shifted)
            after = tombstones[-1].position
        return not shift and after > passed
