"""One run of a copy: it checks the target, brings what that lacks, and compares the two stores.

The target's own logs say how far the last run got, so a run that was killed needs no other record.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from wowquery.copying import metadata
from wowquery.copying.commits import CommitCopier, appended_error
from wowquery.copying.log_pair import LogPair
from wowquery.copying.marker import MARKER, CopyFailed, StoredMarker
from wowquery.projections.log_reading import all_heads
from wowquery.projections.multi_stream.erasure import finish_in_log_store
from wowquery.stores.store import Store
from wowquery.stores.values import Head

ShowStep: TypeAlias = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]
"""Takes a step's title and how many positions it has, and gives a function to call with each number done."""

_MOST_PASSES = 5
_RECHECKED = 1000
"""How many of the positions that were checked before a quick run compares again, to recognise the log."""


@dataclass(frozen=True)
class CopyResult:
    """What a copy did, and how the two stores stand after it."""

    copied: int
    """How many commits this run brought."""
    tombstones: int
    """How many erasures and redactions it brought."""
    positions: dict[str, int]
    """The head of each log in the target, by its stored name."""
    subscriptions: list[str]
    behind: int
    """How many commits and tombstones the source has stored since, which the target lacks."""
    source_moved_on: bool
    """Whether the source has changed since in any way, be it only a subscription's checkpoint."""


@contextmanager
def _show_nothing(title: str, total: int) -> Iterator[Callable[[int], None]]:
    yield lambda done: None


class StoreCopy:
    """Copies one open store to another: call `run`, and then `finish_erasures`. Errors are `CopyFailed`.

    A `quick` run does not compare again what an earlier one has checked.
    """

    def __init__(
        self, source: Store, target: Store, *, quick: bool = False, show: ShowStep = _show_nothing
    ) -> None:
        self._source = source
        self._target = target
        self._quick = quick
        self._show = show
        self._pairs: dict[str, LogPair] = {}
        self._positions: dict[str, int] = {}
        """The target's heads."""
        self._copier = CommitCopier(target, self._pairs, self._positions)
        self._descriptions: dict[str, bytes] = {}
        self._subscriptions: dict[str, metadata.SubscriptionContent] = {}
        """These two are the source's, as the last pass found them."""

    async def run(self) -> CopyResult:
        """Bring what the target lacks and check it. A target with other data is refused before any write."""
        await self._check_source()
        marker = await StoredMarker.read(self._target)
        await marker.require_no_running_copy()
        await self._check_target(marker)
        before = dict(self._positions)
        async with marker.copying():
            for _ in range(_MOST_PASSES):
                await self._copy_pass()
                # Until a new tombstone is there too, the target has what the source has been told to forget.
                if not await self._lacks_tombstones():
                    break
            await self._check_result(before)
            await marker.change(unfinished=False, checked=self._positions)
        return await self.result()

    async def finish_erasures(self) -> None:
        """Remove what was erased or redacted from the target's files, and from its projections."""
        for name, pair in self._pairs.items():
            if erased := (await pair.target.head()).erased:
                await self._target.views.scrub(name, erased)
                await finish_in_log_store(self._target, name, pair.target)

    async def result(self) -> CopyResult:
        """What the run did, and whether the source has moved on by now."""
        behind = self._positions_behind(await all_heads(self._source.logs))
        moved_on = (
            behind > 0
            or await metadata.read_subscriptions(self._source) != self._subscriptions
            or await _descriptions_of(self._source) != self._descriptions
        )
        positions = dict(sorted(self._positions.items()))
        return CopyResult(
            self._copier.commits,
            self._copier.tombstones,
            positions,
            sorted(self._subscriptions),
            behind,
            moved_on,
        )

    async def _check_source(self) -> None:
        """Raise if the source is empty, or is itself a part of a copy."""
        if not any(head.position for head in (await all_heads(self._source.logs)).values()):
            raise CopyFailed(
                "the source holds no commits, so there is nothing to copy: check its URL and prefix"
            )
        if (await StoredMarker.read(self._source)).value.unfinished:
            raise CopyFailed(
                "an earlier copy into the source has not finished, so commits may be missing from it: let "
                "that one finish, or run it again. To take the source as it is, run that one with --abandon"
            )

    async def _check_target(self, marker: StoredMarker) -> None:
        """Raise unless the target is another store, and holds only what the source has or had."""
        found = {
            name: it.position for name, it in (await all_heads(self._target.logs)).items() if it.position
        }
        heads = await all_heads(self._source.logs)
        for name, position in found.items():
            if name not in heads:
                raise _other_data_error(f"it has a log of {name}, which the source does not have")
            if position > heads[name].position:
                ends = f"ends at position {position:,}, and the source's at {heads[name].position:,}"
                raise _other_data_error(f"its log of {name} {ends}")
            await self._open(name)
        for name in await self._source.logs.names():
            # A projection's position is the sum of those in its logs.
            end = found.get(name, 0) if name in heads else sum(found.values())
            if any(it.checkpoint.position > end for it in await self._target.views.generations(name)):
                raise _other_data_error(
                    f"it has snapshots of {name} that were built from another store's log"
                )
        self._positions.update(found)
        may_be_source = marker.value.id == (await StoredMarker.read(self._source)).value.id
        # A target that may be the source is refused either way, so the ends of its logs will do to say why.
        checked = found if may_be_source else marker.value.checked if self._quick else {}
        starts = {name: max(min(end, checked.get(name, 0)) - _RECHECKED, 0) for name, end in found.items()}
        if difference := await self._compare("Checking the target", starts):
            raise _other_data_error(difference)
        if found and may_be_source:
            raise CopyFailed("the target is the source itself, or a backup of it: give an empty store")

    async def _compare(self, title: str, starts: Mapping[str, int]) -> str | None:
        """Say where the target's logs differ from the source's past these positions, if they do."""
        total = sum([position - starts.get(name, 0) for name, position in self._positions.items()])
        with self._show(title, total) as advance:
            for name, position in self._positions.items():
                pair, start = self._pairs[name], starts.get(name, 0)
                found = await pair.first_difference(start, position, advance)
                if found := found or (start and await pair.first_difference_in_redacted(start, position)):
                    return f"its log of {name} differs from the source's at position {found:,}"
        return None

    async def _copy_pass(self) -> None:
        """Bring the target up to the source's present high-water mark."""
        source, target = self._source, self._target
        # Checkpoints and heads are read before the mark, so that none is ahead of the commits that come.
        self._subscriptions = await metadata.read_subscriptions(source)
        while True:
            heads = await all_heads(source.logs)
            mark = await source.logs.high_water_mark(list(heads))
            if (await all_heads(source.logs)).keys() == heads.keys():
                break
        # Descriptions are read after it and stored first, so no value arrives without its Sensitive mark.
        self._descriptions = await _descriptions_of(source)
        for name, description in self._descriptions.items():
            await metadata.copy_description(target, name, description, has_log=name in heads)
        for name in heads:
            await self._open(name)
        with self._show("Copying", self._positions_behind(heads)) as advance:
            await self._copier.copy_up_to(mark, advance)
        for name, pair in self._pairs.items():
            position, latest = self._positions[name], await pair.source.head()
            head = latest if latest.position == position else heads[name]
            await metadata.copy_source_position(target, pair, position, head.source)
            await metadata.copy_erased_requests(target, pair, position)
        await metadata.write_subscriptions(target, self._subscriptions)

    async def _lacks_tombstones(self) -> bool:
        heads = await all_heads(self._source.logs)
        return any(heads[name].erased > position for name, position in self._positions.items())

    async def _check_result(self, before: Mapping[str, int]) -> None:
        """Compare all that this run has written, given the target's heads before it."""
        if found := await self._compare("Checking", before):
            raise CopyFailed(f"the target failed the check, as {found}: copy to an empty store")
        for name, head in (await all_heads(self._target.logs)).items():
            if head.position != self._positions.get(name, 0):
                raise appended_error(name)

    def _positions_behind(self, heads: Mapping[str, Head]) -> int:
        return sum([max(it.position - self._positions.get(name, 0), 0) for name, it in heads.items()])

    async def _open(self, name: str) -> None:
        """Open a log on both sides, which creates it in the target."""
        if name not in self._pairs:
            logs = [await store.logs.log(name) for store in (self._source, self._target)]
            self._pairs[name] = LogPair(name, *logs)
            self._positions.setdefault(name, 0)


async def _descriptions_of(store: Store) -> dict[str, bytes]:
    found = {name: await store.logs.description(name) for name in await store.logs.names() if name != MARKER}
    return {name: description for name, description in found.items() if description is not None}


def _other_data_error(evidence: str) -> CopyFailed:
    return CopyFailed(
        f"the target holds other data, as {evidence}. Nothing was written: give an empty store, or one that "
        "only copies of this source have written to"
    )
