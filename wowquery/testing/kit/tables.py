"""Tables of filters and of aggregations with their right answers, and short forms of answers to compare."""

import math
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, TypeAlias

from wowquery import F
from wowquery.language.aggregation import Group, Metric
from wowquery.language.filters import Filter
from wowquery.language.nodes import Sort
from wowquery.language.parsing import parse_query
from wowquery.spi.store import Feature
from wowquery.testing.kit.harness import Harness, Refused
from wowquery.testing.kit.specimens import Specimen

_MOST_PAGES = 100


class FilterTable:
    """Some states by id, and filters, built or in JSON, each with the ids that it matches."""

    def __init__(
        self,
        states: Mapping[str, Specimen],
        *cases: tuple[Filter | Mapping[str, Any], str],
        needs: Feature | None = None,
    ) -> None:
        self._states = states
        self._cases = cases
        self._needs = needs

    async def check(self, harness: Harness) -> None:
        mine = await harness.seeded(self._states)
        assert {row.aggregate_id: row.state for row in await mine.list()} == self._states
        for given, expected in self._cases:
            filter = (
                parse_query({"kind": "list", "filter": given}).filter if isinstance(given, Mapping) else given
            )
            await harness.expect(filter, ids(mine.list(filter)), sorted(expected.split()), self._needs)


async def ids(rows: Awaitable[Sequence[Any]]) -> list[str]:
    """The aggregate ids of an answer's rows."""
    return [row.aggregate_id for row in await rows]


async def cursor_rows(
    reader: Any, sort: Sequence[Sort], size: int, filter: Filter | None = None
) -> list[Any]:
    """Every row, by following a cursor to its end."""
    rows: list[Any] = []
    cursor = None
    for _ in range(_MOST_PAGES):
        page = await reader.cursor(F.all() if filter is None else filter, sort=sort, size=size, cursor=cursor)
        rows += page.items
        if (cursor := page.next_cursor) is None:
            break
    return rows


async def cursor_ids(reader: Any, sort: Sequence[Sort], size: int) -> list[str]:
    """The ids of every row, by following a cursor to its end."""
    return await ids(cursor_rows(reader, sort, size))


AggregateArguments: TypeAlias = Mapping[str, Any]

TOO_MANY_DIGITS = Refused("too-many-digits")


@dataclass(frozen=True)
class Approximately:
    """Equals any number that is as near as stores must agree."""

    number: float

    def __eq__(self, other: object) -> bool:
        return isinstance(other, int | float | Decimal) and math.isclose(
            other, self.number, rel_tol=1e-9, abs_tol=1e-9
        )


@dataclass(frozen=True)
class _SameDigits:
    number: int | float | Decimal

    def __eq__(self, other: object) -> bool:
        return repr(other) == repr(self.number)


def same_digits(value: Any) -> Any:
    """For a number, a value that equals only a number of the same type with the same digits."""
    return _SameDigits(value) if isinstance(value, int | float | Decimal) else value


def by(*parts: Group | Metric, **more: Any) -> AggregateArguments:
    """The arguments of `aggregate`: groups, then metrics, which are a count if there are none."""
    groups = [part for part in parts if isinstance(part, Group)]
    return {"group_by": groups, "metrics": parts[len(groups) :] or [F.count()], **more}


class AggregationTable:
    """Some states, and aggregations, each with its rows as tuples."""

    def __init__(
        self,
        states: Sequence[Specimen],
        *cases: tuple[AggregateArguments, Sequence[tuple[Any, ...]] | Refused],
    ) -> None:
        self._states = {f"s{index}": state for index, state in enumerate(states)}
        self._cases = cases

    async def check(self, harness: Harness) -> None:
        mine = await harness.seeded(self._states)
        for asked, expected in self._cases:
            await harness.expect(asked, tuples(mine.aggregate(**asked)), expected)


async def tuples(rows: Awaitable[Sequence[Mapping[str, Any]]]) -> list[tuple[Any, ...]]:
    """An aggregation's rows, without their aliases."""
    return [tuple(row.values()) for row in await rows]
