"""Lays out a query's answer as rows and columns, and exports the rows as JSON Lines or CSV.

`display` draws its tables from the same columns. The CSV is escaped so that no spreadsheet takes a cell for a
formula.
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
from wowquery.language.queries import AggregateQuery, CountQuery, PagedQuery, Projection, Query, RecordQuery
from wowquery.language.zones import zone
from wowquery.model.codec.exact import decode_json, encode_json
from wowquery.model.schema.keys import instant_of
from wowquery.model.schema.shapes import ListOf, Object, Scalar, Shape
from wowquery.planning.unchecked_paths import find_field

JsonRow: TypeAlias = dict[str, Any]

# What spreadsheets take for the start of a formula, in its full-width forms too.
_SIGN = r"[=+\-@\uff1d\uff0b\uff0d\uff20]"
_FORMULA = re.compile(rf"[\t\r\n]|[\s\x00]*{_SIGN}")
# A spreadsheet that splits rows at semicolons or tabs ignores our quotes, so a cell may start after either.
_BEFORE_FORMULA = re.compile(rf'[;\t\r\n](?=(?:[^\S\t\r\n]|["\x00])*{_SIGN})')


@dataclass(frozen=True)
class OutputColumn:
    """One column of a table or a CSV export: the path of its value in each row's JSON."""

    path: tuple[str, ...]
    zone: tzinfo | None = None
    """Set if its values are epoch milliseconds, which are given as times in this zone."""

    @property
    def name(self) -> str:
        return ".".join(self.path)

    def value_in(self, row: JsonRow) -> Any:
        """This column's value in a row, or `None` if the row lacks it."""
        value: Any = row
        for member in self.path:
            value = value.get(member) if isinstance(value, dict) else None
        if self.zone is not None and isinstance(value, int):
            return instant_of(value * 1000).astimezone(self.zone)
        return value


def answer_columns(query: Query, target: QueryTarget) -> list[OutputColumn]:
    """The columns of a query's answer.

    They come from the query and the schema, so they are known before the first row, and are the same with no
    rows.
    """
    if isinstance(query, CountQuery):
        return [OutputColumn(("count",)), OutputColumn(("exact",))]
    if isinstance(query, AggregateQuery):
        return group_columns(query)
    columns = [*_leaf_columns((), target.rules.schema.root)]
    for name in query.include:
        reference = target.rules.schema.references[name]
        shape = target.snapshots_by_model[reference.target].rules.schema.root
        # A list of targets is one cell, as any other list is.
        columns += _leaf_columns(("refs", name), ListOf(shape) if reference.many else shape)
    return _projected_columns(dict.fromkeys(columns), query, target)


def group_columns(query: AggregateQuery) -> list[OutputColumn]:
    """The columns of a grouped answer: one for each group key, then one for each metric."""
    return [
        OutputColumn((part.alias,), zone(part.time_zone) if isinstance(part, DateHistogramGroup) else None)
        for part in (*query.group_by, *query.metrics)
    ]


def answer_rows(answer: Answer) -> list[bytes]:
    """An answer's rows, each as JSON. A count is one row."""
    if answer.kind == "count":
        return [answer.json()]
    if answer.kind == "aggregate":
        return [bytes(group) for group in msgspec.json.decode(answer.json(), type=list[msgspec.Raw])]
    return answer.records()


def page_footer(query: Query, answer: Answer) -> str | None:
    """The line below a page that gives its number and the total, or the next cursor, if there is one."""
    if isinstance(query, PagedQuery):
        total = "" if answer.total is None else f" of {total_text(answer)}"
        return f"Page {query.pagination.index}: {answer.size:,} row{'s' * (answer.size != 1)}{total}"
    return None if answer.next_cursor is None else f'Next page: "cursor": "{answer.next_cursor}"'


def total_text(answer: Answer) -> str:
    """An answer's total in words, such as `1,200` or `more than 10,000`."""
    return f"{'' if answer.exact else 'more than '}{answer.total:,}"


def _leaf_columns(path: tuple[str, ...], shape: Shape) -> Iterator[OutputColumn]:
    """A column for each field of a shape, with nested objects flattened."""
    if isinstance(shape, Object) and not shape.recursive and shape.members:
        for name, member in shape.members.items():
            yield from _leaf_columns((*path, name), member)
    else:
        yield OutputColumn(path, UTC if isinstance(shape, Scalar) and shape.millis else None)


def _projected_columns(
    columns: Iterable[OutputColumn], query: RecordQuery, target: QueryTarget
) -> list[OutputColumn]:
    """The columns that a query's projection keeps, in the order of its `include`.

    Those of an included target follow, unless the projection names some of them.
    """
    rules, projection = target.rules, query.projection or Projection()

    def segments(paths: Sequence[str]) -> list[tuple[object, ...]]:
        found = filter(None, (find_field(rules, rules.root, path) for path in paths))
        return [("refs", *names, *field.segments) if names else field.segments for names, field in found]

    excluded = segments(projection.exclude)
    kept = [it for it in columns if not any(it.path[: len(path)] == path for path in excluded)]
    if not projection.include:
        return kept
    wanted = segments(projection.include)
    wanted += [("refs", name) for name in query.include if ("refs", name) not in (it[:2] for it in wanted)]
    return list(
        dict.fromkeys(it for path in wanted for it in kept if it.path[: len(path)] == path[: len(it.path)])
    )


def write_json_lines(rows: Sequence[bytes]) -> None:
    """Write JSON rows to standard output, one to a line."""
    write(b"\n".join([*rows, b""]))


def write_csv(rows: Sequence[bytes], columns: Sequence[OutputColumn], *, header: bool) -> None:
    """Write JSON rows to standard output as CSV. Only the first chunk of an export has a `header`."""
    text = io.StringIO()
    writer = csv.writer(text)
    if header:
        writer.writerow(_csv_cell(column.name) for column in columns)
    writer.writerows(_csv_row([column.value_in(row) for column in columns]) for row in map(decode_json, rows))
    write(text.getvalue().encode())


def _csv_row(values: Sequence[Any]) -> list[Any]:
    cells = [_csv_cell(value) for value in values]
    # A spreadsheet that does not split at commas reads the row `-5,1+cmd` as one formula. A leading space
    # makes that text, and leaves -5 a number in one that does.
    if cells and _is_negative(cells[0]) and any(isinstance(cell, str) for cell in cells):
        cells[0] = f" {cells[0]}"
    return cells


def _is_negative(cell: object) -> bool:
    return isinstance(cell, int | Decimal) and str(cell).startswith("-")


def _csv_cell(value: Any) -> Any:
    """A value as it is written in CSV, with anything that could start a formula escaped."""
    if isinstance(value, str):
        text = _BEFORE_FORMULA.sub(r"\g<0>'", value)
        return f"'{text}" if _FORMULA.match(value) else text
    if isinstance(value, datetime):
        return value.isoformat(timespec="milliseconds")
    if isinstance(value, (bool, list, dict)):
        # JSON escapes tabs and line breaks itself. Escaping a semicolon too does not change the value.
        return _BEFORE_FORMULA.sub(r"\\u003b", encode_json(value).decode())
    return value
