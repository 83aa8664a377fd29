"""Carries a log's tombstones to its copies. Any process can, so an erasure that was cut short is finished."""

from collections.abc import Sequence

from msgspec.structs import replace

from wowquery.projections.log_reading import BATCH_SIZE, LogReplaced, read_after_checkpoint
from wowquery.stores.roles import Log
from wowquery.stores.store import Store
from wowquery.stores.values import GenerationInfo


class Erasures:
    """The log's own store needs none of this: there a tombstone and its removals are one write."""

    def __init__(self, model: str, log: Log, log_store: Store, copies: Sequence[Store]) -> None:
        self.finished = 0
        """The position of the last tombstone whose aggregate is known to be gone from every store."""
        self._model = model
        self._log = log
        self._log_store = log_store
        self._removed = dict.fromkeys(copies, 0)

    async def finish(self, erased: int) -> None:
        """Leave nothing anywhere of what was erased up to a position. A store that fails delays no other."""
        failure = None
        for store in (self._log_store, *self._removed):
            try:
                await self.remove_from(store, erased)
                await store.views.scrub(self._model, erased)
            except Exception as error:
                failure = failure or error
        if failure is not None:
            raise failure
        self.finished = erased

    async def remove_from(self, store: Store, erased: int) -> bool:
        """From every generation in a store, also those of code that no longer runs. False if it was done."""
        if self._removed.get(store, erased) == erased:
            return False
        # Until a listing finds none behind, since a swap may move rows that were yet to be erased.
        while any(
            [await self._remove(store, it, erased) for it in await store.views.generations(self._model)]
        ):
            pass
        self._removed[store] = erased
        return True

    async def _remove(self, store: Store, generation: GenerationInfo, erased: int) -> bool:
        """Whether it was behind."""
        checkpoint = generation.checkpoint
        after = passed = checkpoint.erased_up_to
        shift = 0
        try:
            await read_after_checkpoint(self._model, self._log, checkpoint, await self._log.head(), 1)
        except LogReplaced:
            # Its positions are those of the log before a restore, so it has passed none of these.
            after, shift = 0, passed
        while after < erased and (tombstones := await self._log.tombstones(after, BATCH_SIZE)):
            shifted = [replace(each, position=each.position + shift) for each in tombstones]
            await store.views.erase(self._model, generation.id, shifted)
            after = tombstones[-1].position
        return not shift and after > passed
