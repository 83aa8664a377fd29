"""Aggregates that are kept in memory, because their fold would otherwise replay the log."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from wowquery.model.commits import AggregateKey
from wowquery.projections.aggregate import Aggregate
from wowquery.projections.spilling import SpillingLru

_COPIES = 2
"""One for the writer and one for queries, so that the two do not make each other replay again and again."""


class AggregateCache:
    """Whoever takes a copy has it alone, on any thread, and gives it back only if it is still sound."""

    def __init__(self, *, spills: bool) -> None:
        self.epoch: int | None = None
        """That of the generation when it was last seen. An erasure raises it."""
        self._spills = spills
        self._copies = SpillingLru[AggregateKey, list[Aggregate]](spills=spills)

    def take(self, key: AggregateKey, fits: Callable[[Aggregate], bool]) -> Aggregate | None:
        """The newest copy that fits."""
        copies = self._copies.take(key) or []
        found = next((copy for copy in copies if fits(copy)), None)
        self._put(key, [copy for copy in copies if copy is not found])
        return found

    def keep(self, key: AggregateKey, aggregate: Aggregate, epoch: int | None) -> None:
        """`epoch` is the one from before the aggregate's commits were read, as it may be erased since."""
        if epoch == self.epoch:
            copies = [replace(aggregate, commit=None, encoded=None), *(self._copies.take(key) or ())]
            self._put(key, sorted(copies, key=lambda copy: -copy.position)[:_COPIES])

    def observe(self, epoch: int, erased: Iterable[AggregateKey] | None = None) -> None:
        """A new epoch empties the cache, unless it is known to come from erasing just these aggregates."""
        if erased is None and epoch != self.epoch:
            self._copies = SpillingLru(spills=self._spills)
        for key in erased or ():
            self._copies.take(key)
        self.epoch = epoch

    def _put(self, key: AggregateKey, copies: list[Aggregate]) -> None:
        if copies:
            self._copies.put(key, copies, sum(len(copy.state) for copy in copies), copies[0].version)
