"""Numbers that a log has passed over. Each may have been rolled back, or may yet be committed.

The source for any log whose entries are numbered as they are written, and not as they are committed.
"""

import asyncio
import secrets
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import timedelta
from hashlib import blake2b
from typing import Final, Generic, NamedTuple, Protocol, TypedDict, TypeVar

from wowquery.errors import ModelError, NotCaughtUp, StorageUnavailable
from wowquery.model.commits import Committed
from wowquery.model.schema.keys import MAX_INTEGER, MIN_INTEGER
from wowquery.model.source import Position, SkippedCommit, SourceEntry, SourceReplaced

UNKNOWN_WRITER: Final = "*"
"""A writer that may be any of the earlier ones under another name."""

_MOST_LINGERING = 256


class Gap(NamedTuple):
    low: int
    high: int
    until: float
    """The time, in epoch seconds, up to which it stays open even if no writer is left."""
    writers: Sequence[str] | None = None
    """The transactions that were writing at some time after it was first seen."""


class Gaps(Protocol):
    """What a database knows about gaps."""

    async def writers(self) -> Collection[str]:
        """The open transactions that may have drawn a number."""

    async def filled(self, gaps: Sequence[Gap], limit: int) -> Sequence[int]:
        """The lowest numbers within the gaps that are committed now, in order, from one snapshot."""


def without(gaps: Sequence[Gap], number: int) -> list[Gap]:
    parts = []
    for gap in gaps:
        if gap.low <= number <= gap.high:
            parts += [gap._replace(high=number - 1), gap._replace(low=number + 1)]
        else:
            parts.append(gap)
    return [gap for gap in parts if gap.low <= gap.high]


def still_open(gaps: Sequence[Gap], writers: Collection[str], now: float) -> list[Gap]:
    """Of gaps that were found empty after `writers` was taken, those that may yet be filled."""
    kept: list[Gap] = []
    lingering = 0
    for gap in reversed(gaps):
        if gap.writers is None and writers:
            kept.append(gap._replace(writers=sorted(writers)))
        elif gap.writers and (UNKNOWN_WRITER in writers or any(it in writers for it in gap.writers)):
            kept.append(gap)
        elif now < gap.until and lingering < _MOST_LINGERING:
            lingering += 1
            kept.append(gap)
    return kept[::-1]


E = TypeVar("E")

_CHECK_WAIT = 2.0
_PAGE = 1000
_DELETED: Final = "deleted"
"""In the place of an era: the last entry that was copied is known to have been deleted."""
_OF_ANOTHER_KIND: Final = "the position that was stored is of another kind of source"


class NumberedLog(Protocol[E]):
    async def entries(self, low: int, high: int, limit: int) -> Sequence[E]:
        """Those whose numbers are from `low` to `high`, in order."""

    async def last_number(self) -> int | None: ...

    async def commits(self, entries: Sequence[E], run: str) -> Sequence[Committed | SkippedCommit | None]:
        """One for each entry. What was learnt of the log holds only as long as `run` stays the same."""

    def number(self, entry: E) -> int: ...

    def identity(self, entry: E) -> bytes:
        """Tells it from another entry that has been given its number."""


class Counter(Protocol):
    """What gives out a log's numbers. It tells an entry that was deleted from one that a restore took."""

    @property
    def era(self) -> str:
        """As of the last read. It changes whenever entries may have been lost and their numbers skipped."""

    async def drawn(self) -> tuple[int | None, str]:
        """The highest number that will never be given again, if that is known, and the era now."""


class _Place(TypedDict):
    run: str
    first: str
    """The mark of the first entry."""
    era: str
    last: int
    mark: str
    gaps: list[Gap]
    entry: int
    """The number of the entry that was read last, which is below `last` if it filled a gap."""
    count: int | None
    """Of the entries that were read. A position that format 1 began has none."""


class NumberedSource(Generic[E]):
    """Without `gaps`, numbers are committed in order. `linger` keeps a gap open without a writer."""

    def __init__(
        self,
        log: NumberedLog[E],
        gaps: Gaps | None = None,
        linger: timedelta = timedelta(),
        counter: Counter | None = None,
    ) -> None:
        self._log = log
        self._gaps = gaps
        self._linger = linger.total_seconds()
        self._counter = counter

    async def check(self, model: str) -> None:
        """Refuse a mistake now, but not a log that is away."""
        try:
            with suppress(StorageUnavailable, TimeoutError):
                async with asyncio.timeout(_CHECK_WAIT):
                    await self._log.entries(1, 0, 1)
        except ModelError as error:
            raise ModelError(f"{model} cannot follow its source: {error}") from error

    async def read(self, after: Position | None, limit: int) -> Sequence[SourceEntry]:
        start = place = _place(after)
        gaps = self._gaps if place["gaps"] else None
        # The order matters. A writer that had ended by the first look has its entry seen by the third, and
        # whatever an entry of the second follows from was committed before it, so the third sees that too.
        writers = await gaps.writers() if gaps else ()
        new, era = await self._new(place, limit)
        place = {**place, "era": era}
        late = await self._late(gaps, place, limit) if gaps else []

        entries = [*late, *new][:limit]
        places: list[_Place] = []
        for entry in late:
            number = self._log.number(entry)
            place = {**place, "gaps": without(place["gaps"], number), "entry": number, "count": _more(place)}
            places.append(place)
        place = {**place, "gaps": still_open(place["gaps"], writers, time.time())}
        for entry in entries[len(late) :]:
            places.append(place := self._past(place, entry))
        if not entries:
            return [] if place == start or not place["mark"] else [(None, place)]
        return list(zip(await self._log.commits(entries, place["run"]), places, strict=True))

    async def head(self) -> Position:
        return await self._log.last_number() or 0

    async def reached(self, position: Position, head: Position) -> bool:
        place = _place(position)
        gaps = [gap for gap in place["gaps"] if gap.low <= head]
        return place["last"] >= head and not (gaps and self._gaps and await self._gaps.filled(gaps, 1))

    async def lag(self, position: Position | None) -> int:
        place = _place(position)
        late = await self._gaps.filled(place["gaps"], MAX_INTEGER) if self._gaps and place["gaps"] else ()
        return max((await self._log.last_number() or 0) - place["last"], 0) + len(late)

    def has_passed(self, position: Position, entry: Position) -> bool:
        try:
            number = entry.get("entry", entry["last"])
            return number <= position["last"] and not any(it[0] <= number <= it[1] for it in position["gaps"])
        except (AttributeError, KeyError, TypeError):
            raise SourceReplaced(_OF_ANOTHER_KIND) from None

    async def verify(self, position: Position) -> None:
        await self._new(_place(position), 1)

    async def has_beginning(self, position: Position) -> bool:
        oldest = await self._log.entries(MIN_INTEGER, MAX_INTEGER, 1)
        return bool(oldest) and self._mark(oldest[0]) == _place(position)["first"]

    async def is_whole(self, position: Position) -> bool:
        place, found, low = _place(position), 0, MIN_INTEGER
        unseen, lowest = {place["first"], place["mark"]}, place["last"]
        while entries := await self._log.entries(low, place["last"], _PAGE):
            unseen.difference_update(map(self._mark, entries))
            lowest = min(lowest, self._log.number(entries[0]))
            found, low = found + len(entries), self._log.number(entries[-1]) + 1
        # With no count, a number that was never used cannot be told from an entry that was deleted.
        return not unseen and found >= (place["count"] or place["last"] - lowest + 1)

    async def _new(self, place: _Place, limit: int) -> tuple[Sequence[E], str]:
        """The entries after a place, once the log is seen to be the same, and the era of the place."""
        if not place["mark"]:
            return await self._log.entries(MIN_INTEGER, MAX_INTEGER, limit), self._era
        last = place["last"]
        entries = await self._log.entries(last, MAX_INTEGER, limit + 1)
        if entries and self._log.number(entries[0]) == last:
            if self._mark(entries[0]) != place["mark"]:
                raise await self._replaced(place, f"its event {last} is not the one that was copied")
            return entries[1:], self._era
        if not await self._was_deleted(place, entries):
            raise await self._replaced(
                place, f"it no longer has event {last}, which was the last to be copied"
            )
        return entries[:limit], _DELETED

    async def _was_deleted(self, place: _Place, later: Sequence[E]) -> bool:
        """A restore keeps the oldest entries and sets the counter back. A purge does neither."""
        if any(self._mark(entry) in (place["first"], place["mark"]) for entry in later):
            return False
        drawn, era = await self._counter.drawn() if self._counter else (None, "")
        if drawn is not None and drawn >= place["last"] and place["era"] in (era, _DELETED):
            return True
        goes_on = bool(later) if drawn is None else drawn >= place["last"]
        return goes_on and not await self._log.entries(MIN_INTEGER, place["last"], 1)

    async def _replaced(self, place: _Place, sign: str) -> NotCaughtUp:
        """A plain rebuild drops the copy only if the source still has its beginning."""
        if await self.has_beginning(place):
            return SourceReplaced(sign)
        return NotCaughtUp(
            f"{sign}, and its first event has gone too, so it was replaced, or purged and its numbers may be "
            "given again: `wowquery rebuild <model> --reread` copies it anew, and drops all that it lacks"
        )

    async def _late(self, gaps: Gaps, place: _Place, limit: int) -> list[E]:
        numbers = await gaps.filled(place["gaps"], limit)
        late: list[E] = []
        for gap in place["gaps"] if numbers else ():
            if wanted := {number for number in numbers if gap.low <= number <= gap.high}:
                # One that was committed since may follow from another that this read does not have.
                entries = await self._log.entries(min(wanted), max(wanted), MAX_INTEGER)
                late += [entry for entry in entries if self._log.number(entry) in wanted]
        return late

    def _past(self, place: _Place, entry: E) -> _Place:
        number, gaps = self._log.number(entry), place["gaps"]
        if self._gaps is not None and number > place["last"] + 1:
            gaps = [*gaps, Gap(place["last"] + 1, number - 1, time.time() + self._linger)]
        mark = self._mark(entry)
        return {
            "run": place["run"],
            "first": place["first"] or mark,
            "era": self._era,
            "last": number,
            "mark": mark,
            "gaps": gaps,
            "entry": number,
            "count": _more(place),
        }

    @property
    def _era(self) -> str:
        return self._counter.era if self._counter else ""

    def _mark(self, entry: E) -> str:
        return blake2b(self._log.identity(entry), digest_size=8).hexdigest()


def _place(position: Position | None) -> _Place:
    if position is None:
        run = secrets.token_hex(4)
        return _Place(run=run, first="", era="", last=0, mark="", gaps=[], entry=0, count=0)
    try:
        run, first, era, last, mark = (position[key] for key in ("run", "first", "era", "last", "mark"))
        gaps = [Gap(*gap) for gap in position["gaps"]]
        entry, count = position.get("entry", last), position.get("count")
        return _Place(
            run=run, first=first, era=era, last=last, mark=mark, gaps=gaps, entry=entry, count=count
        )
    except (KeyError, TypeError):
        raise SourceReplaced(_OF_ANOTHER_KIND) from None


def _more(place: _Place) -> int | None:
    return None if place["count"] is None else place["count"] + 1
