"""The follower of a projection's generation, which knows how far a read needs it to be in each log."""

from collections.abc import Mapping
from typing import Generic

from typing_extensions import TypeVar

from wowquery.projections.follower import Follower
from wowquery.projections.merged_log import has_taken, positions_of
from wowquery.projections.multi_stream.applier import ProjectionApplier
from wowquery.stores.store import Store
from wowquery.stores.values import Checkpoint, Head

A_co = TypeVar("A_co", bound=ProjectionApplier, covariant=True, default=ProjectionApplier)


class ProjectionFollower(Follower[A_co], Generic[A_co]):
    """Follows a projection's sources in the background, and at once when a read waits.

    An append only notes its position here. It is the next read that waits, so no append is slowed.
    """

    def __init__(self, store: Store, applier: A_co, *, follows: bool) -> None:
        super().__init__(store, applier, follows=follows, on_demand=True)
        self.required: dict[str, int] = {}
        """The position in each log that a read must see."""
        self._positions: Mapping[str, int] = {}

    @property
    def is_behind(self) -> bool:
        """Whether it has yet to reach a `required` position."""
        return not has_taken(self._positions, self.required)

    def require(self, log: str, position: int) -> None:
        """Have later reads see a log up to a position. Live queries that it may touch run at once."""
        if position > (known := self.required.get(log, 0)):
            self.required[log] = position
            if self.watchers.may_want(log, known, position):
                self.poll.wake()

    async def refresh(self) -> Head:
        required, known = dict(self.required), self.checkpoint
        head = await super().refresh()
        if self.checkpoint.position < known.position:
            self.applier.note_restore()
        if self.checkpoint.position == head.position and not has_taken(self._positions, required):
            # It has all that the logs hold, so they were restored, and the rest will never come.
            self.required = {log: it for log, it in self.required.items() if it != required.get(log)}
            self.poll.announce()
        return head

    def set_checkpoint(self, checkpoint: Checkpoint) -> None:
        if checkpoint.digest != self.checkpoint.digest:
            self._positions = positions_of(checkpoint)
        super().set_checkpoint(checkpoint)

    async def wait_for_required(self) -> None:
        """As `wait_for_positions`, for those that are `required` now, unless a restore has lost them."""
        required = dict(self.required)
        await self.wait_unless_stopped(
            lambda: self.ready and (has_taken(self._positions, required) or not self.is_behind)
        )

    async def wait_for_positions(self, positions: Mapping[str, int]) -> None:
        """Wait until it is `ready` and has reached a position in each log. Raises `FollowerStopped`."""
        await self.wait_unless_stopped(lambda: self.ready and has_taken(self._positions, positions))
