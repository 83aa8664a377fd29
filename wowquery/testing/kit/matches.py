"""Tables of filters, and answers cut down to their ids."""

from collections.abc import Awaitable, Mapping, Sequence
from typing import Any

from wowquery import F
from wowquery.language.filters import Filter
from wowquery.language.nodes import Sort
from wowquery.language.parsing import parse_query
from wowquery.spi.store import Feature
from wowquery.testing.kit.bench import Bench
from wowquery.testing.kit.specimens import Specimen

_MOST_PAGES = 100


class Matches:
    """States by id, and filters, built or in JSON, each with the ids that it matches."""

    def __init__(
        self,
        states: Mapping[str, Specimen],
        *cases: tuple[Filter | Mapping[str, Any], str],
        needs: Feature | None = None,
    ) -> None:
        self._states = states
        self._cases = cases
        self._needs = needs

    async def check(self, bench: Bench) -> None:
        mine = await bench.seeded(self._states)
        assert {row.aggregate_id: row.state for row in await mine.list()} == self._states
        for given, expected in self._cases:
            filter = (
                parse_query({"kind": "list", "filter": given}).filter if isinstance(given, Mapping) else given
            )
            await bench.expect(filter, ids(mine.list(filter)), sorted(expected.split()), self._needs)


async def ids(rows: Awaitable[Sequence[Any]]) -> list[str]:
    return [row.aggregate_id for row in await rows]


async def pages(reader: Any, sort: Sequence[Sort], size: int, filter: Filter | None = None) -> list[Any]:
    """Every row, by following a cursor to its end."""
    rows: list[Any] = []
    cursor = None
    for _ in range(_MOST_PAGES):
        page = await reader.cursor(F.all() if filter is None else filter, sort=sort, size=size, cursor=cursor)
        rows += page.items
        if (cursor := page.next_cursor) is None:
            break
    return rows


async def walked(reader: Any, sort: Sequence[Sort], size: int) -> list[str]:
    return await ids(pages(reader, sort, size))
