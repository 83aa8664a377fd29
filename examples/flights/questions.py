"""Questions that wowquery and pandas both answer, about flights held as snapshots or as a dataset."""

import math
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import pandas as pd

from examples.flights.records import chosen, data_file
from wowquery import F, Group, RecordReader

NEW_YORK = "America/New_York"

# Rows are sorted by all that is compared of them, so ties cannot show.
LATEST_FIRST = ["dep_delay", "carrier", "flight", "origin", "dest", "distance"]


class Check(NamedTuple):
    question: str
    answer: Any
    expected: Any

    @property
    def agrees(self) -> bool:
        return _same(self.answer, self.expected)


def read_frame(sample: int | None = None) -> pd.DataFrame:
    frame = pd.read_csv(data_file("flights.csv.zip")).iloc[chosen(sample)]
    return frame.assign(time_hour=pd.to_datetime(frame.time_hour, utc=True).dt.tz_convert(NEW_YORK))


@dataclass(frozen=True)
class Questions:
    """`records` sees every carrier. `paths` says where it keeps the file's columns that it has renamed."""

    records: RecordReader[Any]
    frame: pd.DataFrame
    paths: dict[str, str]

    async def checks(self) -> AsyncIterator[Check]:
        for family in (self._counts, self._rows, self._delays):
            async for check in family():
                yield check

    async def _counts(self) -> AsyncIterator[Check]:
        at, frame = self._field, self.frame
        july, august = (datetime(2013, month, 1, tzinfo=ZoneInfo(NEW_YORK)) for month in (7, 8))
        filters = {
            "in all": (F.all(), frame.year == 2013),
            "that never left": (at("dep_delay").is_null(), frame.dep_delay.isna()),
            "from JFK, an hour late": (
                (at("origin") == "JFK") & (at("dep_delay") >= 60),
                (frame.origin == "JFK") & (frame.dep_delay >= 60),
            ),
            "to Chicago or over 2,000 miles": (
                at("dest").in_(["ORD", "MDW"]) | (at("distance") > 2000),
                frame.dest.isin(["ORD", "MDW"]) | (frame.distance > 2000),
            ),
            "not known to be late": (~(at("arr_delay") > 0), ~(frame.arr_delay > 0)),
            "within five minutes": (at("arr_delay").between(-5, 5), frame.arr_delay.between(-5, 5)),
            "on an N5 aircraft": (
                at("tailnum").starts_with("N5"),
                frame.tailnum.str.startswith("N5", na=False),
            ),
            "in July": ((at("time_hour") >= july) & (at("time_hour") < august), frame.month == 7),
        }
        for question, (filter, mask) in filters.items():
            yield Check(f"flights {question}", await self.records.count(filter), int(mask.sum()))

    async def _rows(self) -> AsyncIterator[Check]:
        at, records = self._field, self.records
        late = (at("origin") == "EWR") & (at("dep_delay") > 90)
        sort = [at(LATEST_FIRST[0]).desc(), *(at(column).asc() for column in LATEST_FIRST[1:])]
        matches = self.frame.query("origin == 'EWR' and dep_delay > 90")
        ordered = matches.sort_values(LATEST_FIRST, ascending=[term is not sort[0] for term in sort])
        expected = _plain(ordered[LATEST_FIRST])

        yield Check(
            "the longest delays", self._values(await records.list(late, sort=sort, limit=25)), expected[:25]
        )
        page = await records.paged(late, sort=sort, page=3, size=10)
        yield Check(
            "their third page", [page.total, self._values(page.items)], [len(expected), expected[20:30]]
        )
        first = await records.cursor(late, sort=sort, size=15)
        second = await records.cursor(late, sort=sort, size=15, cursor=first.next_cursor)
        walked = [*first.items, *(second.items if first.next_cursor else [])]
        yield Check("two pages by cursor", self._values(walked), expected[:30])
        yield Check(
            "a stream", self._values([row async for row in records.stream(late, sort=sort)]), expected
        )

    async def _delays(self) -> AsyncIterator[Check]:
        due, frame = self._field("time_hour"), self.frame
        first_days = pd.to_datetime(frame[["year", "month"]].assign(day=1)).dt.tz_localize(NEW_YORK)
        months = first_days.dt.as_unit("ms").astype("int64")
        yield await self._delay_per("carrier", self._field("carrier").terms("key"), frame.carrier)
        yield await self._delay_per("month", due.date_histogram("month", "key", time_zone=NEW_YORK), months)
        yield await self._delay_per(
            "hour", due.date_part("hour-of-day", "key", time_zone=NEW_YORK), frame.hour
        )

    async def _delay_per(self, name: str, group: Group, keys: pd.Series) -> Check:
        leaving, arriving = self._field("dep_delay"), self._field("arr_delay")
        rows = await self.records.aggregate(
            group_by=[group],
            metrics=[F.count(), leaving.avg(), leaving.max(), arriving.sum(), arriving.stddev()],
        )
        groups = self.frame.groupby(keys.rename("key"))
        figures = [
            groups.size(),
            groups.dep_delay.mean(),
            groups.dep_delay.max(),
            groups.arr_delay.sum(min_count=1),
            groups.arr_delay.std(ddof=0),
        ]
        expected = _plain(pd.concat(figures, axis=1, ignore_index=True).reset_index())
        return Check(f"delays per {name}", [list(row.values()) for row in rows], expected)

    def _path(self, column: str) -> str:
        return self.paths.get(column, column)

    def _field(self, column: str) -> Any:
        return F[self._path(column)]

    def _values(self, rows: Iterable[object]) -> list[list[object]]:
        values = attrgetter(*map(self._path, LATEST_FIRST))
        return [list(values(row)) for row in rows]


def _plain(frame: pd.DataFrame) -> list[list[object]]:
    return [[None if pd.isna(value) else value for value in row] for row in frame.itertuples(index=False)]


def _same(ours: object, theirs: object) -> bool:
    """Exactly, but for the last digits of averages and deviations."""
    if isinstance(ours, list) and isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(_same, ours, theirs))
    if isinstance(ours, float) and isinstance(theirs, float):
        return math.isclose(ours, theirs, rel_tol=1e-9, abs_tol=1e-9)
    return ours == theirs
