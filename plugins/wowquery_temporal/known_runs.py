"""What a follower knows of Temporal's runs, with which it compares what Temporal lists.

The rows are read from the model's imported log. So they are the same in every process and after a restart,
and a run that has not changed gives no commit.
"""

from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple, TypeAlias

from sortedcontainers import SortedList

from wowquery import Commit, Committed
from wowquery.spi.engine import ImportedCommits, Removed
from wowquery_temporal.runs import Run

TimeField: TypeAlias = Literal["StartTime", "CloseTime"]

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Period(NamedTuple):
    """The runs whose start, or whose close, is from `low` up to but not at `high`."""

    field: TimeField
    low: datetime
    high: datetime


class _KnownRun(NamedTuple):
    id: str
    times: dict[TimeField, datetime]


class KnownRuns:
    """The row of each workflow id, and the times of every run, also of those that a later one replaced.

    `roles` says which of `tenant`, `owner` and `space` the runs have.
    """

    def __init__(self, imported: ImportedCommits, roles: Collection[str]) -> None:
        self._imported = imported
        self._roles = roles
        self._position = 0
        self._rows: dict[str, Run] = {}
        self._runs: dict[str, _KnownRun] = {}
        self._run_ids: dict[str, set[str]] = {}
        """Those of each workflow id."""
        self._by_time: dict[TimeField, SortedList[tuple[datetime, str]]] = {
            "StartTime": SortedList(),
            "CloseTime": SortedList(),
        }

    async def catch_up(self) -> bool:
        """Read what any process has added to the imported log, and say whether there was anything."""
        before = self._position
        while commits := await self._imported(self._position):
            for commit, self._position in commits:
                self._apply(commit)
        return self._position != before

    def changes(self, listed: Iterable[Run], gone: Collection[str]) -> list[Commit]:
        """The commits that bring the rows up to the `listed` runs, and remove those whose runs are `gone`."""
        latest = {run.id: run for run in sorted(listed, key=lambda run: run.recency)}
        lost = self._ids_with_rows_of(gone)
        commits: list[Commit] = [self._removal(self._rows[id]) for id in sorted(lost)]
        for run in latest.values():
            row = None if run.id in lost else self._rows.get(run.id)
            if row is not None and (row == run or _is_older(run, row)):
                continue
            # A row starts again in its new scope, so that nothing of its time in the old one goes with it.
            if row is not None and row.scope != run.scope:
                commits.append(self._removal(row))
            if run.scope is not None:
                commits.append(run.commit())
        return commits

    def note(self, listed: Iterable[Run], gone: Collection[str], commits: Iterable[Commit]) -> None:
        """Take in what Temporal listed, once the `changes` that it gave have been imported.

        The rows are set too, since the log lacks those of a tenant that has been erased.
        """
        # The earlier runs of a removed row are forgotten, so that the latest that is left gets the row.
        lost = self._ids_with_rows_of(gone)
        for run_id in [*gone, *(it for id in lost for it in self._run_ids[id])]:
            self._forget(run_id)
        for commit in commits:
            self._apply(commit)
        for run in listed:
            self._remember(run)

    def is_outdated_by(self, run: Run) -> bool:
        """Whether a run's id has a row that differs from it."""
        return self._rows.get(run.id, run) != run

    def count(self, period: Period) -> int:
        """How many runs a period has."""
        return len(self._places(period))

    def run_ids(self, period: Period) -> Iterator[str]:
        """The ids of a period's runs."""
        places = self._places(period)
        return (run_id for _, run_id in self._by_time[period.field].islice(places.start, places.stop))

    def split(self, period: Period, share: float) -> list[Period]:
        """A period in two parts, with about this share of its runs in the first. Whole if it cannot be."""
        if places := self._places(period):
            cut = whole_milliseconds(self._by_time[period.field][places[int(len(places) * share)]][0])
            if self.count(first := period._replace(high=cut)):
                return [first, period._replace(low=cut)]
        return [period]

    def _places(self, period: Period) -> range:
        times = self._by_time[period.field]
        return range(times.bisect_left((period.low, "")), times.bisect_left((period.high, "")))

    def _ids_with_rows_of(self, run_ids: Collection[str]) -> set[str]:
        rows = (self._rows.get(self._runs[it].id) for it in run_ids if it in self._runs)
        return {row.id for row in rows if row is not None and row.seen.run_id in run_ids}

    def _removal(self, row: Run) -> Removed:
        return Removed(row.id, (), tenant=row.commit().tenant)

    def _apply(self, commit: Commit) -> None:
        id = str(commit.id)
        if isinstance(commit, Committed) and commit.erased:
            if (row := self._rows.pop(id, None)) is not None:
                self._forget(row.seen.run_id)
            return
        scope = {role: value for role in self._roles if isinstance(value := getattr(commit, role), str)}
        self._rows[id] = run = Run(id, scope, commit.events[0])
        self._remember(run)

    def _remember(self, run: Run) -> None:
        seen = run.seen
        known = self._runs.setdefault(seen.run_id, _KnownRun(run.id, {}))
        self._run_ids.setdefault(run.id, set()).add(seen.run_id)
        times: dict[TimeField, datetime | None] = {"StartTime": seen.start_time, "CloseTime": seen.close_time}
        for field, time in times.items():
            if time is not None and field not in known.times:
                known.times[field] = time
                self._by_time[field].add((time, seen.run_id))

    def _forget(self, run_id: str) -> None:
        if (known := self._runs.pop(run_id, None)) is not None:
            self._run_ids[known.id].remove(run_id)
            if not self._run_ids[known.id]:
                del self._run_ids[known.id]
            for field, time in known.times.items():
                self._by_time[field].remove((time, run_id))


def whole_milliseconds(time: datetime) -> datetime:
    """A time as the bound of a query, which every visibility store then compares alike."""
    return time - timedelta(microseconds=time.microsecond % 1000)


def _is_older(run: Run, row: Run) -> bool:
    """Whether a run came before the row's, or is the row's as a replica had it before it closed."""
    if run.seen.run_id == row.seen.run_id:
        return run.seen.close_time is None and row.seen.close_time is not None
    return run.recency <= row.recency
