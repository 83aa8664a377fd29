"""Whole examples, and their answers in a form that can be compared."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

from wowquery.language.parsing import parse_query
from wowquery.language.queries import AggregateQuery
from wowquery.testing.kit.generating.queries import APPROXIMATE, Document, queries
from wowquery.testing.kit.generating.states import worlds
from wowquery.testing.kit.groups import TOO_MANY_DIGITS, About, spelt
from wowquery.testing.kit.specimens import Specimen

_MOST_PAGES = 10


class Example(NamedTuple):
    states: dict[str, Specimen]
    queries: list[Document]
    tame: bool


@st.composite
def examples(draw: st.DrawFn) -> Example:
    world = draw(worlds(draw(st.randoms(use_true_random=True))))
    return Example(world.population(), queries(world), world.tame)


def seeded(count: int) -> settings:
    """The same examples on every run. They are not shrunk, which on a server would take minutes."""
    return settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


async def answer(reader: Any, query: Document, id: str = "aggregateId") -> Any:
    """With ids in place of records, and groups as Python's values. A cursor is followed to its end."""
    if isinstance(parsed := parse_query(query), AggregateQuery):
        parts = ("filter", "elements", "group_by", "metrics", "sort", "limit")
        return await reader.aggregate(**{name: getattr(parsed, name) for name in parts})
    found = await reader.query(query)
    match query["kind"]:
        case "list":
            return _ids(found, id)
        case "paged":
            return _ids(found["list"], id), found["total"]
        case "cursor":
            pages = [_ids(found["list"], id)]
            while found["nextCursor"] is not None and len(pages) < _MOST_PAGES:
                found = await reader.query({**query, "cursor": found["nextCursor"]})
                pages.append(_ids(found["list"], id))
            return pages
    return found


def _ids(records: list[Document], id: str) -> list[str]:
    return [record[id] for record in records]


@dataclass(frozen=True)
class _OrRefused:
    expected: Any

    def __eq__(self, other: object) -> bool:
        return other in (TOO_MANY_DIGITS, self.expected)


def tolerant(query: Document, expected: Any, *, tame: bool = True) -> Any:
    """The answer, with as much room as stores are allowed: in floats, and to refuse long arithmetic."""
    if not tame and "'binary'" in repr(query):
        return _OrRefused(tolerant(query, expected))
    if query["kind"] != "aggregate":
        return expected
    return [{alias: _figure(alias, value) for alias, value in row.items()} for row in expected]


def _figure(alias: str, value: Any) -> Any:
    return About(value) if isinstance(value, float) and alias.startswith(APPROXIMATE) else spelt(value)
