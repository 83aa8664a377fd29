"""The Hypothesis strategy for a random test, and the forms in which its answers are compared."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

from wowquery.language.parsing import parse_query
from wowquery.language.queries import AggregateQuery
from wowquery.testing.kit.generators.queries import APPROXIMATE, Document, QueryGenerator, queries
from wowquery.testing.kit.generators.states import state_generators
from wowquery.testing.kit.specimens import Specimen
from wowquery.testing.kit.tables import TOO_MANY_DIGITS, Approximately, same_digits

_MOST_PAGES = 10


class Example(NamedTuple):
    """One random test: some states by id, and queries about them."""

    states: dict[str, Specimen]
    queries: list[Document]
    small_numbers: bool


@st.composite
def examples(draw: st.DrawFn) -> Example:
    """The strategy for an `Example`."""
    generator = draw(state_generators(draw(st.randoms(use_true_random=True))))
    return Example(generator.states(), queries(QueryGenerator(generator)), generator.small_numbers)


def seeded(count: int) -> settings:
    """Hypothesis settings for the same examples on every run. None is shrunk, which on a server takes
    minutes.
    """
    return settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


async def answer(reader: Any, query: Document, id: str = "aggregateId") -> Any:
    """Run a JSON query, and give ids in place of records. A cursor is followed to its end."""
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


def tolerant(query: Document, expected: Any, *, small_numbers: bool = True) -> Any:
    """The expected answer, with the room that stores have: in floats, and to refuse long arithmetic."""
    if not small_numbers and "'binary'" in repr(query):
        return _OrRefused(tolerant(query, expected))
    if query["kind"] != "aggregate":
        return expected
    return [{alias: _figure(alias, value) for alias, value in row.items()} for row in expected]


def _figure(alias: str, value: Any) -> Any:
    return (
        Approximately(value)
        if isinstance(value, float) and alias.startswith(APPROXIMATE)
        else same_digits(value)
    )
