"""Wakes those live queries of a generation whose tenants, or aggregates, have been written."""

import asyncio
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from contextvars import Context
from typing import TypeAlias

from wowquery.errors import WowError
from wowquery.model.commits import AggregateKey
from wowquery.projections.recent_writes import RecentWrites, only_commits_between
from wowquery.stores.roles import View
from wowquery.stores.values import Checkpoint

Wake: TypeAlias = Callable[[], None]
Interest: TypeAlias = tuple[str | None, str | None]
"""The tenant and id of the aggregates that a query reads. `None` stands for any."""

_ANY: Interest = None, None


class Watchers:
    """The live queries that wait for a change of one generation. Each is woken once, and then removed.

    They are indexed by their interests, so a write costs the same however many others there are.
    """

    def __init__(self, view: View, writes: RecentWrites) -> None:
        self._view = view
        self._writes = writes
        self._interests: dict[Wake, set[Interest]] = {}
        self._by_interest: dict[Interest, dict[Wake, None]] = {}
        self._latest = Checkpoint()
        self._told = Checkpoint()
        """The checkpoint up to which they have been told of every write."""
        self._reading: asyncio.Task[None] | None = None
        """Finds out what was written after `_told`, when this process does not know."""

    def __len__(self) -> int:
        return len(self._interests)

    def add(self, wake: Wake, interests: Iterable[Interest]) -> None:
        """Have `wake` called at the next change that could touch these aggregates."""
        if not self._interests:
            self._told = self._latest
        own = self._interests.setdefault(wake, set())
        for tenant, id in interests:
            own.add(interest := (tenant, None if self._writes.is_merged else id))
            self._by_interest.setdefault(interest, {})[wake] = None

    def discard(self, wake: Wake) -> None:
        """Stop waiting, if it still does."""
        for interest in self._interests.pop(wake, ()):
            del self._by_interest[interest][wake]
            if not self._by_interest[interest]:
                del self._by_interest[interest]
        if self._reading is not None and not self._interests:
            self._reading.cancel()
            self._reading = None

    def note_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Wake those that the writes up to the follower's new checkpoint could touch, now or soon."""
        self._latest = checkpoint
        if not self._interests or checkpoint == self._told:
            return
        written = self._writes.known_between(self._told, checkpoint)
        if written is not None or not only_commits_between(self._told, checkpoint):
            self._tell(checkpoint, written)
            return
        self._wake([*self._by_interest.get(_ANY, ())])
        if self._interests and self._reading is None:
            self._reading = asyncio.create_task(self._read(), name="wowquery watchers", context=Context())

    def may_want(self, log: str, after: int, up_to: int) -> bool:
        """Whether any may want these commits of a projection's log, which are then worth folding at once."""
        if not self._interests:
            return False
        written = self._writes.keys_at(log, after, up_to)
        if written is None or _ANY in self._by_interest:
            return True
        return any((tenant, None) in self._by_interest for tenant, _ in written)

    def wake_all(self) -> None:
        """Wake every one, whatever it reads."""
        self._wake([*self._interests])

    async def settle(self) -> None:
        """Wait until all that the checkpoints so far call for have been woken."""
        # The read under way may be for an earlier checkpoint. The one after it is not.
        for _ in range(2):
            if self._reading is not None:
                await asyncio.wait([self._reading])

    async def _read(self) -> None:
        told, noted, written = self._told, self._latest, None
        reached = noted
        try:
            with suppress(WowError):
                if noted.position < told.position:
                    # Either the store was restored, or that checkpoint was read just before a write.
                    reached = await self._view.checkpoint()
                written = await self._writes.between(told, reached)
        finally:
            if self._reading is asyncio.current_task():
                self._reading = None
                if self._told == told:
                    self._tell(reached, written)
                self.note_checkpoint(reached if self._latest is noted else self._latest)

    def _tell(self, checkpoint: Checkpoint, written: Collection[AggregateKey] | None) -> None:
        self._told = checkpoint
        if written is None:
            self.wake_all()
            return
        for tenant, id in written:
            for interest in (tenant, None), (tenant, id), (None, id), _ANY:
                if interest in self._by_interest:
                    self._wake([*self._by_interest[interest]])

    def _wake(self, watchers: Iterable[Wake]) -> None:
        for wake in watchers:
            self.discard(wake)
            wake()
