"""`NumberedSource`: a ready-made source for any log whose entries have rising numbers, such as a table.

A source's author gives it a `NumberedLog`, and it keeps the positions and notices a restore. Numbers are
often handed out before their transactions commit, so one may be missing for a while or for good. With a
`GapLookup` it goes on past such a gap, and imports the entry if that turns up later.
"""

import asyncio
import secrets
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import timedelta
from hashlib import blake2b
from typing import Final, Generic, NamedTuple, Protocol, TypedDict, TypeVar, runtime_checkable

from wowquery.errors import ModelError, NotCaughtUp, StorageUnavailable
from wowquery.model.schema.keys import MAX_INTEGER, MIN_INTEGER
from wowquery.model.source import EntryCommits, Position, SourceEntry, SourceReplaced, commits_in
from wowquery.sources.errors import SourceTruncated

E = TypeVar("E")
E_contra = TypeVar("E_contra", contravariant=True)

UNKNOWN_WRITER: Final = "*"
"""Stands for an open transaction that may be any of the earlier ones, under another name."""

_MOST_LINGERING = 256
"""How many gaps, the latest, are kept open by `linger` alone."""
_CHECK_WAIT = 2.0
_PAGE = 1000
_DELETED: Final = "deleted"
"""Stored as `era` once the last entry that was read is known to have been deleted."""
_OF_ANOTHER_KIND: Final = "the position that was stored is of another kind of source"


class NumberedLog(Protocol[E]):
    """The log that a `NumberedSource` reads. `E` is the type of its entries, such as a table's rows.

    Each entry has a whole number of its own, which rises with each that is written. Raise
    `StorageUnavailable` if the log cannot be reached, and `ModelError` if it is declared wrongly.
    """

    async def entries(self, low: int, high: int, limit: int) -> Sequence[E]:
        """The first `limit` committed entries with numbers from `low` to `high` inclusive, in order.

        Each argument may be as large as a signed 64-bit integer, and `low` may be negative or above `high`.
        """

    async def last_number(self) -> int | None:
        """The highest number of a committed entry, or `None` if the log is empty."""

    async def commits(self, entries: Sequence[E], run: str) -> Sequence[EntryCommits]:
        """Turn entries into commits: one result for each, in order, and `None` if it is not this model's.

        A plain `Commit` gets its version from the follower, and a list is for an entry of several aggregates.

        The same entries may be given again. `run` is a random id of one pass through the log from its start.
        Drop whatever you cache about the log when it changes, since the log may have been replaced.
        """

    def number(self, entry: E) -> int:
        """An entry's number."""

    def identity(self, entry: E) -> bytes:
        """Bytes that tell an entry from another that has been given its number, such as its id and version.

        They must not change while the entry is in the log. A restore is noticed by them.
        """


@runtime_checkable
class MarksEntries(Protocol[E_contra]):
    """A `NumberedLog` that digests its entries itself, as it does not always go by the same parts of them."""

    def mark(self, entry: E_contra, like: str = "") -> str:
        """Text that stands for an entry's identity. It is made of the same parts as the mark `like`."""


@runtime_checkable
class ChecksAtIntervals(Protocol):
    """A `NumberedLog` that has a check of its entries which is too slow to make at each poll."""

    def expire_checks(self) -> None:
        """Make the check at the next read of entries, as a strong read waits for that."""


class Gap(NamedTuple):
    """A range of numbers, from `low` to `high` inclusive, that were missing when higher ones were read."""

    low: int
    high: int
    until: float
    """The time, in epoch seconds, up to which it stays open even if no writer is left."""
    writers: Sequence[str] | None = None
    """The transactions that were writing at some time after it was first seen."""


class NumbersRead(NamedTuple):
    """All the numbers up to `last`, but for those in the ranges `gaps`, which are still open."""

    last: int
    gaps: Sequence[tuple[int, int]]

    def has(self, number: int) -> bool:
        """Whether the entry with this number, if there is one, has been read."""
        return number <= self.last and not _is_in(self.gaps, number)


class GapLookup(Protocol):
    """Asks a database whether gaps in a log's numbers have been filled, or still may be.

    A gap is closed for good once the transactions that were open after it was first seen have all ended.
    """

    async def writers(self) -> Collection[str]:
        """Names for the open transactions that may have taken a number. Each keeps its name while it is open.

        Give `"*"` for one that may have changed its name, and none if the database cannot tell.
        """

    async def filled(self, gaps: Sequence[Gap], limit: int) -> Sequence[int]:
        """The lowest `limit` numbers within the gaps that are committed now, in order, from one snapshot."""


class Counter(Protocol):
    """What hands out a log's numbers, such as a database sequence.

    It tells a newest entry that was deleted, which leaves the counter as it is, from one that a restore took,
    which sets the counter back.
    """

    @property
    def restart_id(self) -> str:
        """Text that changes whenever entries may have been lost and their numbers skipped, as in a failover.

        It is the value as of the last read of the log, and a constant if that cannot happen.
        """

    async def last_issued(self) -> tuple[int | None, str]:
        """The highest number that will never be given again, or `None` if unknown, and `restart_id` now."""


class _NumberedPosition(TypedDict):
    """A `NumberedSource`'s position. It is stored as JSON, under these names."""

    run: str
    """A random id of this pass through the log from its start."""
    first: str
    """The digest of the first entry that was read."""
    era: str
    """The counter's `restart_id` when the last entry was seen."""
    last: int
    """The highest number that was read."""
    mark: str
    """The digest of the entry with that number, or empty at the start."""
    gaps: list[Gap]
    entry: int
    """The number of the entry that was read last, which is below `last` if it filled a gap."""
    count: int | None
    """How many entries were read. A position that storage format 1 began has `None`."""
    made: int | None
    """How many commits were made of them, or `None` likewise."""


class NumberedSource(Generic[E]):
    """A `Source`, and a `Rereadable` one, over a log whose entries are numbered as they are written.

    Give it to a model as its `source`, or yield it from a `Connector`.

    - `gaps` is needed if a number can be committed after a higher one. Without it, such an entry is missed.
    - `linger` keeps a gap open for this long even if no open transaction could fill it.
    - `counter` lets the newest entry be deleted once it is imported. Without it, that passes for a restore.
    """

    def __init__(
        self,
        log: NumberedLog[E],
        gaps: GapLookup | None = None,
        linger: timedelta = timedelta(),
        counter: Counter | None = None,
    ) -> None:
        self._log = log
        self._gaps = gaps
        self._linger = linger.total_seconds()
        self._counter = counter
        self._mark = log.mark if isinstance(log, MarksEntries) else self._mark_identity
        self.expire_checks = log.expire_checks if isinstance(log, ChecksAtIntervals) else lambda: None

    async def check(self, model: str) -> None:
        """Try one read, and raise `ModelError`, naming `model`, if the log is declared wrongly.

        A connector calls it, so that a mistake refuses the start. A log that is away or slow is no mistake.
        """
        try:
            with suppress(StorageUnavailable, TimeoutError):
                async with asyncio.timeout(_CHECK_WAIT):
                    await self._log.entries(1, 0, 1)
        except ModelError as error:
            raise ModelError(f"{model} cannot follow its source: {error}") from error

    async def read(self, after: Position | None, limit: int) -> Sequence[SourceEntry]:
        """Read up to `limit` commits after a position: first those that have filled gaps, then new ones.

        Raises `SourceReplaced` if the log was restored or renumbered.
        """
        start = at = _parse(after)
        gaps = self._gaps if at["gaps"] else None
        # The order of these three reads matters. A writer that had ended before `writers` was read has its
        # entry in `late`. And whatever an entry of `new` follows from was committed before it, so `late` has
        # that too.
        writers = await gaps.writers() if gaps else ()
        new, restart_id = await self._entries_after(at, limit)
        at = {**at, "era": restart_id}
        late = await self._late_entries(gaps, at, limit) if gaps else []

        entries = [*late, *new][:limit]
        # Before the marks, which may go by what the log has read of the entries.
        commits = await self._log.commits(entries, at["run"]) if entries else ()
        positions: list[_NumberedPosition] = []
        for entry in late:
            number = self._log.number(entry)
            at = {
                **at,
                "gaps": _without_number(at["gaps"], number),
                "entry": number,
                "count": _count_plus_one(at),
            }
            positions.append(at)
        at = {**at, "gaps": _still_open(at["gaps"], writers, time.time())}
        for entry in entries[len(late) :]:
            positions.append(at := self._position_after(at, entry))
        if not entries:
            return [] if at == start or not at["mark"] else [(None, at)]
        read = list(zip(commits, positions, strict=True))
        if (made := start["made"]) is not None:
            for given, position in read:
                position["made"] = made = made + len(commits_in(given))
        return read

    async def head(self) -> Position:
        """The number of the log's last entry, or 0."""
        return await self._log.last_number() or 0

    async def reached(self, position: Position, head: Position) -> bool:
        """Whether `position` is at or past `head`, with no gap before that which has since been filled."""
        at = _parse(position)
        gaps = [gap for gap in at["gaps"] if gap.low <= head]
        return at["last"] >= head and not (gaps and self._gaps and await self._gaps.filled(gaps, 1))

    async def lag(self, position: Position | None) -> int:
        """How many numbers lie after a position, plus the entries that have since filled its gaps."""
        at = _parse(position)
        late = await self._gaps.filled(at["gaps"], MAX_INTEGER) if self._gaps and at["gaps"] else ()
        return max((await self._log.last_number() or 0) - at["last"], 0) + len(late)

    def has_passed(self, position: Position, entry: Position) -> bool:
        """Whether a follower at `position` has read the entry that came with the position `entry`."""
        try:
            number = entry.get("entry", entry["last"])
            return number <= position["last"] and not _is_in(position["gaps"], number)
        except (AttributeError, KeyError, TypeError):
            raise SourceReplaced(_OF_ANOTHER_KIND) from None

    def numbers_read(self, position: Position | None) -> NumbersRead:
        """The numbers of the entries that a follower at `position` has read."""
        at = _parse(position)
        return NumbersRead(at["last"], [(gap.low, gap.high) for gap in at["gaps"]])

    async def verify(self, position: Position) -> None:
        """Raise what `read` would if the position is not one of this log's."""
        await self._entries_after(_parse(position), 1)

    async def has_beginning(self, position: Position) -> bool:
        """Whether the log's oldest entry is still the first that was read on the way to `position`."""
        oldest = await self._log.entries(MIN_INTEGER, MAX_INTEGER, 1)
        return bool(oldest) and self._has_mark(oldest[0], _parse(position)["first"])

    async def is_whole(self, position: Position) -> bool:
        """Whether the log still has every entry that was read on the way to `position`. It reads them all."""
        at, found, low = _parse(position), 0, MIN_INTEGER
        unseen, lowest = {at["first"], at["mark"]}, at["last"]
        while entries := await self._log.entries(low, at["last"], _PAGE):
            unseen = {mark for mark in unseen if not any(self._has_mark(it, mark) for it in entries)}
            lowest = min(lowest, self._log.number(entries[0]))
            found, low = found + len(entries), self._log.number(entries[-1]) + 1
        # With no count, a number that was never used cannot be told from an entry that was deleted.
        return not unseen and found >= (at["count"] or at["last"] - lowest + 1)

    def number(self, entry: Position) -> int:
        """The number of the entry that came with the position `entry`."""
        number: int = entry["entry"]
        return number

    def is_late(self, entry: Position, others: Sequence[Position]) -> bool:
        """Whether a higher number was read before an entry, by its follower or by those at `others`."""
        return any(position["last"] > entry["entry"] for position in (entry, *others))

    async def commit_at(self, number: int, entry: Position) -> EntryCommits:
        """What the log makes of an earlier entry than `entry`, or `None` if that has been deleted."""
        entries = await self._log.entries(number, number, 1)
        return (await self._log.commits(entries, entry["run"]))[0] if entries else None

    async def made_other_commits(self, position: Position, other: Position) -> bool:
        """Whether two followers have read the same entries, and made different numbers of commits of them.

        What the one at `position` has found in the other's gaps is left out.
        """
        at, theirs = _parse(position), _parse(other)
        if (
            at["last"] != theirs["last"]
            or at["count"] is None
            or at["made"] is None
            or theirs["made"] is None
        ):
            return False
        late = (
            await self._late_entries(self._gaps, theirs, MAX_INTEGER) if self._gaps and theirs["gaps"] else []
        )
        late = [it for it in late if not _is_in(at["gaps"], self._log.number(it))]
        made = sum(len(commits_in(it)) for it in await self._log.commits(late, at["run"])) if late else 0
        return at["count"] - len(late) == theirs["count"] and at["made"] - made != theirs["made"]

    async def _entries_after(self, at: _NumberedPosition, limit: int) -> tuple[Sequence[E], str]:
        """The entries after a position, once the log is seen to be the same, and the `era` to store."""
        if not at["mark"]:
            return await self._log.entries(MIN_INTEGER, MAX_INTEGER, limit), self._restart_id
        last = at["last"]
        entries = await self._log.entries(last, MAX_INTEGER, limit + 1)
        if entries and self._log.number(entries[0]) == last:
            if not self._has_mark(entries[0], at["mark"]):
                raise await self._replaced_error(at, f"its event {last} is not the one that was imported")
            return entries[1:], self._restart_id
        if not await self._was_deleted(at, entries):
            raise await self._replaced_error(
                at, f"it no longer has event {last}, which was the last to be imported"
            )
        return entries[:limit], _DELETED

    async def _was_deleted(self, at: _NumberedPosition, later: Sequence[E]) -> bool:
        """Whether the last entry that was read, which is gone, was deleted and not lost in a restore.

        A restore keeps the oldest entries and sets the counter back. A purge does neither.
        """
        if any(self._has_mark(entry, mark) for entry in later for mark in (at["first"], at["mark"])):
            return False
        issued, restart_id = await self._counter.last_issued() if self._counter else (None, "")
        if issued is not None and issued >= at["last"] and at["era"] in (restart_id, _DELETED):
            return True
        goes_on = bool(later) if issued is None else issued >= at["last"]
        return goes_on and not await self._log.entries(MIN_INTEGER, at["last"], 1)

    async def _replaced_error(self, at: _NumberedPosition, evidence: str) -> NotCaughtUp:
        """The error for a replaced log. A plain rebuild reimports it only if it still has its beginning."""
        if await self.has_beginning(at):
            return SourceReplaced(evidence)
        return SourceTruncated(
            f"{evidence}, and its first event has gone too, so it was replaced, or purged and its numbers "
            "may be given again"
        )

    async def _late_entries(self, gaps: GapLookup, at: _NumberedPosition, limit: int) -> list[E]:
        """The entries that have filled a position's gaps, in order."""
        numbers = await gaps.filled(at["gaps"], limit)
        late: list[E] = []
        for gap in at["gaps"] if numbers else ():
            if wanted := {number for number in numbers if gap.low <= number <= gap.high}:
                # Only these: an entry committed since may follow from another that this read lacks.
                entries = await self._log.entries(min(wanted), max(wanted), MAX_INTEGER)
                late += [entry for entry in entries if self._log.number(entry) in wanted]
        return late

    def _position_after(self, at: _NumberedPosition, entry: E) -> _NumberedPosition:
        """The position after a new entry, with a gap for any numbers that were skipped."""
        number, gaps = self._log.number(entry), at["gaps"]
        if self._gaps is not None and number > at["last"] + 1:
            gaps = [*gaps, Gap(at["last"] + 1, number - 1, time.time() + self._linger)]
        digest = self._mark(entry)
        return {
            "run": at["run"],
            "first": at["first"] or digest,
            "era": self._restart_id,
            "last": number,
            "mark": digest,
            "gaps": gaps,
            "entry": number,
            "count": _count_plus_one(at),
            "made": at["made"],
        }

    @property
    def _restart_id(self) -> str:
        return self._counter.restart_id if self._counter else ""

    def _has_mark(self, entry: E, mark: str) -> bool:
        return self._mark(entry, mark) == mark

    def _mark_identity(self, entry: E, like: str = "") -> str:
        return digest_of(self._log.identity(entry))


def digest_of(identity: bytes) -> str:
    """The mark that a position keeps of an entry's identity."""
    return blake2b(identity, digest_size=8).hexdigest()


def _parse(position: Position | None) -> _NumberedPosition:
    """A stored position in today's form, or for `None` the one at the start."""
    if position is None:
        run = secrets.token_hex(4)
        return _NumberedPosition(
            run=run, first="", era="", last=0, mark="", gaps=[], entry=0, count=0, made=0
        )
    try:
        run, first, restart_id, last, digest = (
            position[key] for key in ("run", "first", "era", "last", "mark")
        )
        gaps = [Gap(*gap) for gap in position["gaps"]]
        entry, count, made = position.get("entry", last), position.get("count"), position.get("made")
        return _NumberedPosition(
            run=run,
            first=first,
            era=restart_id,
            last=last,
            mark=digest,
            gaps=gaps,
            entry=entry,
            count=count,
            made=made,
        )
    except (KeyError, TypeError):
        raise SourceReplaced(_OF_ANOTHER_KIND) from None


def _count_plus_one(at: _NumberedPosition) -> int | None:
    return None if at["count"] is None else at["count"] + 1


def _is_in(gaps: Sequence[Gap | tuple[int, int]], number: int) -> bool:
    """Whether a number is in one of the gaps, which are plain lists in a position that was stored."""
    return any(gap[0] <= number <= gap[1] for gap in gaps)


def _without_number(gaps: Sequence[Gap], number: int) -> list[Gap]:
    """The gaps without one number, which may split one in two."""
    parts = []
    for gap in gaps:
        if gap.low <= number <= gap.high:
            parts += [gap._replace(high=number - 1), gap._replace(low=number + 1)]
        else:
            parts.append(gap)
    return [gap for gap in parts if gap.low <= gap.high]


def _still_open(gaps: Sequence[Gap], writers: Collection[str], now: float) -> list[Gap]:
    """The gaps that may yet be filled. They were found empty after `writers` was read."""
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
