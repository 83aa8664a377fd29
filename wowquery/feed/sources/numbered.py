"""The source for any log whose entries are numbered as they are written, and not as they are committed."""

import secrets
import time
from collections.abc import Sequence
from datetime import timedelta
from hashlib import blake2b
from typing import Generic, Protocol, TypedDict, TypeVar

from wowquery.feed.sources.gaps import Gap, Gaps, still_open, without
from wowquery.model.commits import Committed
from wowquery.model.keys import MAX_INTEGER, MIN_INTEGER
from wowquery.model.source import Position, SourceReplaced

E = TypeVar("E")


class NumberedLog(Protocol[E]):
    async def entries(self, low: int, high: int, limit: int) -> Sequence[E]:
        """Those whose numbers are from `low` to `high`, in order."""

    async def last_number(self) -> int | None: ...

    async def commits(self, entries: Sequence[E], run: str) -> Sequence[Committed | None]:
        """One for each entry. What was learnt of the log holds only as long as `run` stays the same."""

    def number(self, entry: E) -> int: ...

    def identity(self, entry: E) -> bytes:
        """Tells it from another entry that has been given its number."""


class _Place(TypedDict):
    run: str
    last: int
    mark: str
    gaps: list[Gap]


class NumberedSource(Generic[E]):
    """Without `gaps`, numbers are committed in order. `linger` keeps a gap open without a writer."""

    def __init__(
        self, log: NumberedLog[E], gaps: Gaps | None = None, linger: timedelta = timedelta()
    ) -> None:
        self._log = log
        self._gaps = gaps
        self._linger = linger.total_seconds()

    async def read(self, after: Position | None, limit: int) -> Sequence[tuple[Committed | None, Position]]:
        place: _Place = _place(after)
        gaps = self._gaps if place["gaps"] else None
        # The order matters. A writer that had ended by the first look has its entry seen by the third, and
        # whatever an entry of the second follows from was committed before it, so the third sees that too.
        writers = await gaps.writers() if gaps else ()
        new = await self._new(place, limit)
        late = await self._late(gaps, place, limit) if gaps else []

        entries = [*late, *new][:limit]
        places: list[_Place] = []
        for entry in late:
            place = {**place, "gaps": without(place["gaps"], self._log.number(entry))}
            places.append(place)
        before = place["gaps"]
        place = {**place, "gaps": still_open(before, writers, time.time())}
        for entry in entries[len(late) :]:
            places.append(place := self._past(place, entry))
        if not entries:
            return [] if place["gaps"] == before else [(None, place)]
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

    async def _new(self, place: _Place, limit: int) -> Sequence[E]:
        if not place["mark"]:
            return await self._log.entries(MIN_INTEGER, MAX_INTEGER, limit)
        last = place["last"]
        entries = await self._log.entries(last, MAX_INTEGER, limit + 1)
        if not entries or self._log.number(entries[0]) != last:
            raise SourceReplaced(f"it no longer has event {last}, which was the last to be copied")
        if self._mark(entries[0]) != place["mark"]:
            raise SourceReplaced(f"its event {last} is not the one that was copied")
        return entries[1:]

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
        return {"run": place["run"], "last": number, "mark": self._mark(entry), "gaps": gaps}

    def _mark(self, entry: E) -> str:
        return blake2b(self._log.identity(entry), digest_size=8).hexdigest()


def _place(position: Position | None) -> _Place:
    if position is None:
        return {"run": secrets.token_hex(4), "last": 0, "mark": "", "gaps": []}
    try:
        gaps = [Gap(*gap) for gap in position["gaps"]]
        return {"run": position["run"], "last": position["last"], "mark": position["mark"], "gaps": gaps}
    except (KeyError, TypeError):
        raise SourceReplaced("the position that was stored is of another kind of source") from None
