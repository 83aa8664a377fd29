"""The source that keeps a model's rows up with Temporal's visibility store.

That store has no feed of changes, shows each a little late, and does not say when a run's search attributes
last changed. So each *pass* does three things, none of which reads more for there being more runs:

- It lists the runs that started or closed since shortly before the last pass.
- It lists the next page of the open runs, to find search attributes that have changed.
- Now and then it compares counts, and halves each period whose count differs until it is short enough to
  list. That finds the runs that were deleted, and those that showed too late for the first step.

No query holds any text of a user's: only the workflow's type, an attribute's name, times and run ids.
"""

import asyncio
import random
import secrets
import time
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cachetools import TTLCache
from temporalio.api.workflowservice.v1 import CountWorkflowExecutionsRequest, ListWorkflowExecutionsRequest
from temporalio.service import RPCError

from wowquery import Commit, ModelError, StorageUnavailable, WowError
from wowquery.model.source import Position
from wowquery.spi.engine import ImportedCommits
from wowquery_temporal.connection import Connection, is_invalid
from wowquery_temporal.known_runs import EPOCH, KnownRuns, Period, TimeField, whole_milliseconds
from wowquery_temporal.runs import Run, RunReader

_PAGE_SIZE = 1000
_PASSES_PER_COUNT = 10
_FEW_RUNS = 50
"""A period with no more runs than this is listed rather than halved."""
_MOST_EXPECTED = 100
_OPEN = "ExecutionStatus = 'Running'"
_TIME_FIELDS: tuple[TimeField, ...] = "CloseTime", "StartTime"


class Pace(NamedTuple):
    """How often a listing asks Temporal, how far back it looks, and how many open runs it reads again."""

    interval: timedelta
    overlap: timedelta
    sweep: int


class _Page(NamedTuple):
    """A step that lists one page of the runs that meet a condition."""

    condition: str
    token: bytes = b""
    is_sweep: bool = False
    """The next page is left for the next pass."""
    unlisted: frozenset[str] = frozenset()
    """The known runs that meet the condition, and have been on no page yet."""


@dataclass
class _Outcome:
    """What one step found. It counts only once its `commits` have been imported."""

    next_steps: Sequence[_Page | Period] = ()
    listed: Sequence[Run] = ()
    gone: Collection[str] = ()
    sweep_token: bytes | None = None
    commits: list[Commit] = field(default_factory=list)


class RunListing:
    """A `Source` whose commits say what each workflow id's latest run is now.

    A position has `since`, the time from which the next pass looks for starts and closes. Within a pass it
    also has `entry`, which no other position has. So a step whose commits another process got ahead of is
    noticed, and is taken again.
    """

    def __init__(
        self, model: str, connection: Connection, reader: RunReader, workflow_type: str, pace: Pace
    ) -> None:
        self._name = model
        self._connection = connection
        self._reader = reader
        self._pace = pace
        self._selection = f"WorkflowType = '{workflow_type}'"
        if tenant := reader.scope.get("tenant"):
            self._selection += f" AND `{tenant}` IS NOT NULL"
        self._lock = asyncio.Lock()
        self._unchecked = sorted({*reader.scope.values(), *reader.types})
        """The declared search attributes that Temporal is not yet known to have."""
        self._checking = asyncio.Lock()
        self._expected: TTLCache[str, None] = TTLCache(
            _MOST_EXPECTED, (pace.overlap + pace.interval).total_seconds()
        )
        self._position: Position | None = None
        self._since: datetime | None = None
        """Later than the position's, after passes that found nothing to store."""
        self._next_since = EPOCH
        self._steps: deque[_Page | Period] = deque()
        self._outcome: _Outcome | None = None
        self._entries: list[tuple[Commit | None, Position]] = []
        """Those that have been given, and are not known to be imported."""
        self._sweep_token = b""
        self._passes = 0
        self._due_at = 0.0
        self._failure: WowError | None = None

    def compare_with(self, imported: ImportedCommits) -> None:
        """As `WorkflowEngine.compare_with`."""
        self._known = KnownRuns(imported, self._reader.scope)

    async def read(self, after: Position | None, limit: int) -> Sequence[tuple[Commit | None, Position]]:
        """As `Source.read`. Between passes it asks nothing, and repeats how the last one ended."""
        async with self._lock:
            self._move_to(after)
            # A reimport drops the rows while the position stays at the start.
            if after is None and await self._known.catch_up():
                self._start_again()
            if not self._entries and time.monotonic() >= self._due_at:
                await self._go_on()
            if self._failure is not None:
                raise self._failure.with_traceback(None)
            return self._entries[:limit]

    async def head(self) -> Position:
        """As `Source.head`. Temporal has no such place."""
        return {}

    async def reached(self, position: Position, head: Position) -> bool:
        """Whether the position is at the end of a pass."""
        return "entry" not in position

    def has_passed(self, position: Position, entry: Position) -> bool:
        """As `Rereadable.has_passed`. Any run may have been listed before."""
        return True

    async def verify(self, position: Position) -> None:
        """As `Rereadable.verify`. The counts mend a listing whose server was restored."""

    async def has_beginning(self, position: Position) -> bool:
        """As `Rereadable.has_beginning`. The listing keeps nothing that Temporal has lost.

        A reimport asks this before it drops the rows, so a mistyped attribute leaves them as they are.
        """
        await self._require_attributes()
        return True

    async def is_whole(self, position: Position) -> bool:
        """As `Rereadable.is_whole`."""
        return True

    def _expect_change(self, run_id: str) -> None:
        """List a run in the next few passes, as its search attributes have changed or may be about to."""
        self._expected[run_id] = None

    async def _require_attributes(self) -> None:
        """Raise `ModelError` for a declared search attribute that Temporal lacks, as it would seem unset.

        Each is tried in a count, once, since to list them takes an operator's rights.
        """
        async with self._checking:
            while self._unchecked:
                name = self._unchecked[0]
                query = f"`{name}` IS NULL AND StartTime < {_literal(EPOCH)}"
                with self._connection.translating():
                    try:
                        await self._count_where(query)
                    except RPCError as error:
                        if not is_invalid(error):
                            raise
                        raise ModelError(
                            f"{self._name} declares the search attribute {name}, which Temporal's namespace "
                            "lacks: check its spelling, or run `temporal operator search-attribute create`"
                        ) from error
                del self._unchecked[0]

    def _move_to(self, position: Position | None) -> None:
        """Find out from the stored position what has become of the entries that were given."""
        if position == self._position:
            return
        self._position, given = position, [it for _, it in self._entries]
        if position in given:
            del self._entries[: given.index(position) + 1]
            if not self._entries:
                self._finish_step()
            return
        self._entries, self._outcome = [], None
        if position is not None and position["since"] is not None:
            self._since = max(self._since or EPOCH, datetime.fromisoformat(position["since"]))
        elif position is None or self._since is not None:
            self._start_again()

    def _start_again(self) -> None:
        """Have the next pass list every run, as a reimport has begun."""
        self._entries, self._outcome, self._since, self._due_at = [], None, None, 0.0
        self._steps.clear()

    async def _go_on(self) -> None:
        """Take steps until one gives entries, or the pass ends or fails."""
        self._failure = None
        await self._known.catch_up()
        if not self._steps:
            self._plan_pass()
        try:
            await self._require_attributes()
            with self._connection.translating():
                while self._steps and not self._entries:
                    await self._take_step()
        except WowError as error:
            self._failure = error
            self._rest()
            if not isinstance(error, StorageUnavailable):
                self._steps.clear()
                self._sweep_token = b""

    def _plan_pass(self) -> None:
        self._next_since = whole_milliseconds(datetime.now(UTC) - self._pace.overlap)
        if self._since is None:
            self._steps.append(_Page(""))
            return
        since = _literal(self._since)
        # Some servers take an open run to close at the end of time.
        changed = [f"StartTime >= {since}", f"(CloseTime >= {since} AND ExecutionStatus != 'Running')"]
        if run_ids := ", ".join(f"'{it}'" for it in self._expected):
            changed.append(f"RunId IN ({run_ids})")
        self._steps.append(_Page(f"({' OR '.join(changed)})"))
        if self._reader.scope or self._reader.types:
            # The first pass reads them all, as no process may have followed for a long time.
            self._steps.append(_Page(_OPEN, self._sweep_token, is_sweep=self._passes > 0))
        if self._passes % _PASSES_PER_COUNT == 0:
            # Cut anywhere, so that a run too many and a run too few do not hide each other for good.
            periods = (Period(it, EPOCH, self._next_since) for it in _TIME_FIELDS)
            self._steps.extend(part for it in periods for part in self._known.split(it, random.random()))

    async def _take_step(self) -> None:
        step = self._steps[0]
        self._outcome = outcome = await (self._list(step) if isinstance(step, _Page) else self._count(step))
        outcome.commits = self._known.changes(outcome.listed, outcome.gone)
        since, mark = self._since and self._since.isoformat(), secrets.token_hex(6)
        self._entries = [
            (commit, {"since": since, "entry": f"{mark}-{number}"})
            for number, commit in enumerate(outcome.commits)
        ]
        is_last = len(self._steps) == 1 and not outcome.next_steps
        if is_last and (self._entries or self._position is None or "entry" in self._position):
            self._entries.append((None, {"since": self._next_since.isoformat()}))
        if not self._entries:
            self._finish_step()

    def _finish_step(self) -> None:
        outcome, self._outcome = self._outcome, None
        assert outcome is not None
        self._known.note(outcome.listed, outcome.gone, outcome.commits)
        if outcome.sweep_token is not None:
            self._sweep_token = outcome.sweep_token
        self._steps.popleft()
        self._steps.extendleft(reversed(outcome.next_steps))
        if not self._steps:
            self._since, self._passes = self._next_since, self._passes + 1
            self._rest()

    def _rest(self) -> None:
        self._due_at = time.monotonic() + self._pace.interval.total_seconds()

    async def _list(self, page: _Page) -> _Outcome:
        request = ListWorkflowExecutionsRequest(
            query=self._query(page.condition),
            page_size=self._pace.sweep if page.is_sweep else _PAGE_SIZE,
            next_page_token=page.token,
        )
        response = await self._connection.read("list_workflow_executions", request)
        listed, token = [self._reader.run_of(it) for it in response.executions], response.next_page_token
        if page.is_sweep:
            return _Outcome(listed=listed, sweep_token=token)
        unlisted = page.unlisted - {run.seen.run_id for run in listed}
        if token:
            return _Outcome([page._replace(token=token, unlisted=unlisted)], listed)
        return _Outcome(listed=listed, gone=unlisted)

    async def _count(self, period: Period) -> _Outcome:
        condition = f"{period.field} >= {_literal(period.low)} AND {period.field} < {_literal(period.high)}"
        count = await self._count_where(self._query(condition))
        if not (difference := abs(count - self._known.count(period))):
            return _Outcome()
        if count > max(_FEW_RUNS, 10 * difference) and len(halves := self._known.split(period, 0.5)) > 1:
            return _Outcome(halves)
        return _Outcome([_Page(condition, unlisted=frozenset(self._known.run_ids(period)))])

    async def _count_where(self, query: str) -> int:
        request = CountWorkflowExecutionsRequest(query=query)
        return int((await self._connection.read("count_workflow_executions", request)).count)

    def _query(self, condition: str) -> str:
        return f"{self._selection} AND {condition}" if condition else self._selection


def _literal(time: datetime) -> str:
    return f"'{time.isoformat()}'"
