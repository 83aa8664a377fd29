"""An answer as rows and columns, for tables and for CSV.

Rows as JSON Lines or CSV, written chunk by chunk.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from decimal import Decimal
from typing import Any, TypeAlias

import msgspec

from wowquery.cli.output import write
from wowquery.gateway.answers import Answer
from wowquery.gateway.targets import QueryTarget
from wowquery.language.aggregation import DateHistogramGroup
from wowquery.language.queries import AggregateQuery, CountQuery, PagedQuery, Projection, Query
from wowquery.language.zones import zone
from wowquery.model.codec.exact import decode_json, encode_json
from wowquery.model.schema.keys import instant_of
from wowquery.model.schema.shapes import Object, Scalar, Shape
from wowquery.planning.fields import resolve

JsonRow: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class OutputColumn:
    path: tuple[str, ...]
    zone: tzinfo | None = None
    """Set if its values are epoch milliseconds, which are given as times in this zone."""

    @property
    def name(self) -> str:
        return ".".join(self.path)

    def of(self, row: JsonRow) -> Any:
        value: Any = row
        for member in self.path:
            value = value.get(member) if isinstance(value, dict) else None
        if self.zone is not None and isinstance(value, int):
            return instant_of(value * 1000).astimezone(self.zone)
        return value


def answer_columns(query: Query, target: QueryTarget) -> list[OutputColumn]:
    """They come from the schema, so they are known before the first row and are the same with no rows."""
    if isinstance(query, CountQuery):
        return [OutputColumn(("count",)), OutputColumn(("exact",))]
    if isinstance(query, AggregateQuery):
        return group_columns(query)
    return _projected(_leaves((), target.rules.schema.root), query.projection or Projection(), target)


def group_columns(query: AggregateQuery) -> list[OutputColumn]:
    return [
        OutputColumn((part.alias,), zone(part.time_zone) if isinstance(part, DateHistogramGroup) else None)
        for part in (*query.group_by, *query.metrics)
    ]


def answer_rows(answer: Answer) -> list[bytes]:
    """Each as JSON. A count is one row."""
    if answer.kind == "count":
        return [answer.json()]
    if answer.kind == "aggregate":
        return [bytes(group) for group in msgspec.json.decode(answer.json(), type=list[msgspec.Raw])]
    return answer.records()


def page_footer(query: Query, answer: Answer) -> str | None:
    """What a page's rows do not say: that there may be others."""
    if isinstance(query, PagedQuery):
        total = "" if answer.total is None else f" of {total_text(answer)}"
        return f"Page {query.pagination.index}: {answer.size:,} row{'s' * (answer.size != 1)}{total}"
    return None if answer.next_cursor is None else f'Next page: "cursor": "{answer.next_cursor}"'


def total_text(answer: Answer) -> str:
    return f"{'' if answer.exact else 'more than '}{answer.total:,}"


def _leaves(path: tuple[str, ...], shape: Shape) -> Iterator[OutputColumn]:
    if isinstance(shape, Object) and not shape.recursive and shape.members:
        for name, member in shape.members.items():
            yield from _leaves((*path, name), member)
    else:
        yield OutputColumn(path, UTC if isinstance(shape, Scalar) and shape.millis else None)


def _projected(
    columns: Iterable[OutputColumn], projection: Projection, target: QueryTarget
) -> list[OutputColumn]:
    def segments(paths: Sequence[str]) -> list[tuple[object, ...]]:
        return [tuple(resolve(target.rules.root, path, True).segments) for path in paths]

    excluded = segments(projection.exclude)
    kept = [it for it in columns if not any(it.path[: len(path)] == path for path in excluded)]
    if not projection.include:
        return kept
    wanted = segments(projection.include)
    return list(
        dict.fromkeys(it for path in wanted for it in kept if it.path[: len(path)] == path[: len(it.path)])
    )


# What spreadsheets take for the start of a formula, in its full-width forms too.
_SIGN = r"[=+\-@\uff1d\uff0b\uff0d\uff20]"
_FORMULA = re.compile(rf"[\t\r\n]|[\s\x00]*{_SIGN}")
# Split at semicolons or tabs, a row has its quotes in the middle of cells, where they hold nothing together.
_BEFORE_FORMULA = re.compile(rf'[;\t\r\n](?=(?:[^\S\t\r\n]|["\x00])*{_SIGN})')


def write_json_lines(rows: Sequence[bytes]) -> None:
    write(b"\n".join([*rows, b""]))


def write_csv(rows: Sequence[bytes], columns: Sequence[OutputColumn], *, header: bool) -> None:
    text = io.StringIO()
    writer = csv.writer(text)
    if header:
        writer.writerow(_cell(column.name) for column in columns)
    writer.writerows(_row([column.of(row) for column in columns]) for row in map(decode_json, rows))
    write(text.getvalue().encode())


def _row(values: Sequence[Any]) -> list[Any]:
    cells = [_cell(value) for value in values]
    # Unless it is split at commas, `-5,1+cmd` is one cell. A space makes that text, and leaves -5 a number.
    if cells and _is_negative(cells[0]) and any(isinstance(cell, str) for cell in cells):
        cells[0] = f" {cells[0]}"
    return cells


def _is_negative(cell: object) -> bool:
    return isinstance(cell, int | Decimal) and str(cell).startswith("-")


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        text = _BEFORE_FORMULA.sub(r"\g<0>'", value)
        return f"'{text}" if _FORMULA.match(value) else text
    if isinstance(value, datetime):
        return value.isoformat(timespec="milliseconds")
    if isinstance(value, (bool, list, dict)):
        # Of the separators only a semicolon stands bare in JSON, and its escape keeps the value.
        return _BEFORE_FORMULA.sub(r"\\u003b", encode_json(value).decode())
    return value
