"""The follower of a projection's generation, which knows how far a read needs it to be in each log."""

from collections.abc import Mapping
from typing import Generic

from typing_extensions import TypeVar

from wowquery.projections.follower import Follower
from wowquery.projections.merged_log import has_taken, positions_of
from wowquery.projections.multi_stream.applier import ProjectionApplier
from wowquery.stores.store import Store
from wowquery.stores.values import Checkpoint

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
        """Have later reads see a log up to a position. A live query is answered again at once."""
        if position > self.required.get(log, 0):
            self.required[log] = position
            if self.watchers:
                self.poll.wake()

    def set_checkpoint(self, checkpoint: Checkpoint) -> None:
        if self.checkpoint.error is not None and checkpoint.epoch != self.checkpoint.epoch:
            # It was rebuilt, perhaps from logs that were restored, and so are shorter.
            self.required = {}
        if checkpoint.digest != self.checkpoint.digest:
            self._positions = positions_of(checkpoint)
        super().set_checkpoint(checkpoint)

    async def wait_for_positions(self, positions: Mapping[str, int]) -> None:
        """Wait until it is `ready` and has reached a position in each log. Raises `FollowerStopped`."""
        await self.wait_unless_stopped(lambda: self.ready and has_taken(self._positions, positions))
