"""The answer to a query of any kind.

Records as a table that fits the terminal.

A grouped answer, with a bar for each group.

An aggregate's commits, each with what it changed.
"""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from itertools import zip_longest

from rich.bar import Bar
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from wowquery.cli.display.console import (
    cell,
    column_cells,
    console,
    counted,
    is_number,
    new_table,
    note,
    plain,
    show,
)
from wowquery.cli.tabular import (
    JsonRow,
    OutputColumn,
    answer_columns,
    answer_rows,
    group_columns,
    page_footer,
    total_text,
)
from wowquery.gateway.answers import Answer
from wowquery.gateway.targets import QueryTarget
from wowquery.language.aggregation import DateHistogramGroup, Group
from wowquery.language.queries import AggregateQuery, CountQuery, PagedQuery, Query, RecordQuery, SingleQuery
from wowquery.model.codec.exact import decode_json
from wowquery.model.identifiers import DEFAULT_TENANT

_LEADING = ("tenantId", "aggregateId", "version", "commitTime", "state", "events")


def show_answer(query: Query, target: QueryTarget, answer: Answer, preview: int | None = None) -> None:
    """Only the first `preview` rows are shown."""
    rows = [decode_json(row) for row in answer_rows(answer)[:preview]]
    if isinstance(query, CountQuery):
        show(plain(total_text(answer)))
    elif isinstance(query, AggregateQuery):
        show(*(_groups_table(query, rows) if rows else [note("No groups")]))
    elif isinstance(query, SingleQuery):
        show(_record_table(answer_columns(query, target), rows[0]))
    else:
        show(*(_listed(query, target, rows) if rows else ()))
        if len(rows) < answer.size:
            show(note(f'The first {len(rows)} rows. For more, give a "limit", or --format jsonl or csv.'))
        elif not isinstance(query, PagedQuery):
            show(note(counted(len(rows), "row")))
        if (footer := page_footer(query, answer)) is not None:
            show(note(footer), wrap=False)


def _listed(query: Query, target: QueryTarget, rows: Sequence[JsonRow]) -> Iterator[RenderableType]:
    """With no projection, the state comes before the system fields, and those that say nothing go."""
    columns = answer_columns(query, target)
    if target.rules.schema.kind == "dataset" or (isinstance(query, RecordQuery) and query.projection):
        return records_table(columns, rows)
    if target.rules.schema.kind == "events":
        rows = [row | {"events": ", ".join(_event_names(row))} for row in rows]
    telling = [
        column
        for column in columns
        if column.path[0] == "state"
        or any(column.of(row) not in (None, False, DEFAULT_TENANT) for row in rows)
    ]
    return records_table(sorted(telling, key=lambda column: column.path[0] not in _LEADING), rows)


_WIDEST = 40
_NARROWEST_BAR = 8
_GAP = 2


class FittedTable:
    """Columns that do not fit are left out, and named, since Rich would squeeze them away without a word."""

    def __init__(self) -> None:
        self._table = new_table()
        self._room = console.width + _GAP
        self._columns: list[Sequence[RenderableType]] = []
        self._left_out: list[str] = []

    def add(self, name: str, texts: Sequence[Text], *, right: bool) -> None:
        """Long cells wrap."""
        header = plain(name)
        width = max(header.cell_len, min(max(text.cell_len for text in texts), _WIDEST))
        if self._columns and width + _GAP > self._room:
            self._left_out.append(name)
            return
        self._table.add_column(header, justify="right" if right else "left", overflow="fold", max_width=width)
        self._columns.append(texts)
        self._room -= width + _GAP

    def add_bars(self, name: str, bars: Sequence[RenderableType]) -> None:
        """They take what room is left, and only repeat a column."""
        if self._room >= _NARROWEST_BAR + _GAP:
            self._table.add_column(note(name), max_width=self._room - _GAP)
            self._columns.append(bars)

    def parts(self) -> Iterator[RenderableType]:
        for line in zip(*self._columns, strict=True):
            self._table.add_row(*line)
        yield self._table
        if self._left_out:
            yield note(f"No room for {counted(len(self._left_out), 'column')}: {', '.join(self._left_out)}")


def records_table(columns: Sequence[OutputColumn], rows: Sequence[JsonRow]) -> Iterator[RenderableType]:
    made = FittedTable()
    for column in columns:
        values = [column.of(row) for row in rows]
        texts = column_cells(values)
        for text in texts:
            text.truncate(_WIDEST, overflow="ellipsis")
        made.add(column.name, texts, right=any(map(is_number, values)))
    return made.parts()


def _record_table(columns: Sequence[OutputColumn], row: JsonRow) -> Table:
    """One record, whole, a field to a line."""
    made = new_table("field", "value")
    for column in columns:
        made.add_row(plain(column.name), cell(column.of(row)))
    return made


_BAR_WIDTH = 30
# How much of an ISO time names a period. Hours and less keep it all: their offset tells two of them apart.
_PERIOD_LENGTHS = {"year": 4, "quarter": 7, "month": 7, "week": 10, "day": 10}


def _groups_table(query: AggregateQuery, rows: Sequence[JsonRow]) -> Iterator[RenderableType]:
    made, numeric = FittedTable(), []
    for column, group in zip_longest(group_columns(query), query.group_by):
        values = [column.of(row) for row in rows]
        if right := any(map(is_number, values)):
            numeric.append(column.name)
        made.add(column.name, column_cells(values) if group is None else _keys(group, values), right=right)
    if alias := _barred(query, numeric):
        made.add_bars(alias, list(bars([row[alias] for row in rows])))
    return made.parts()


def _barred(query: AggregateQuery, numeric: Sequence[str]) -> str | None:
    """The metric that the groups are sorted by, or else the first."""
    metrics = [metric.alias for metric in query.metrics if query.group_by and metric.alias in numeric]
    return next((it for it in (*(sort.field for sort in query.sort), *metrics) if it in metrics), None)


def bars(values: Sequence[int | Decimal | None]) -> Iterator[Bar]:
    """They grow from zero, to the left for a negative value."""
    numbers = [Decimal(value or 0) for value in values]
    low, high = min(*numbers, Decimal(0)), max(*numbers, Decimal(0))
    for number in numbers:
        begin, end = (float((edge - low) / (high - low or 1)) for edge in sorted((Decimal(0), number)))
        yield Bar(1, begin, end, width=_BAR_WIDTH, color="red" if number < 0 else "cyan")


def _keys(group: Group, keys: Sequence[object]) -> list[Text]:
    if isinstance(group, DateHistogramGroup) and (length := _PERIOD_LENGTHS.get(group.unit)):
        keys = [key.isoformat()[:length] if isinstance(key, datetime) else key for key in keys]
    return [cell(key) for key in keys]


_TIME, _OPERATOR = OutputColumn(("commitTime",), UTC), OutputColumn(("operator", "id"))


def timeline_table(commits: Sequence[JsonRow]) -> RenderableType:
    if not commits:
        return note("No commits in that range")
    made = new_table("version", "time", "events", "changes", right=[0])
    made.columns[1].no_wrap = True
    for commit in commits:
        events = [plain(name, "bold") for name in _event_names(commit)]
        if operator := _OPERATOR.of(commit):
            events.append(note(f"by {operator}"))
        changes = [_change(**change) for change in commit["changes"]] or [note("none that shows")]
        made.add_row(
            cell(commit["version"]), cell(_TIME.of(commit)), *map(Text("\n").join, (events, changes))
        )
    return made


def _event_names(commit: JsonRow) -> list[str]:
    return [event["name"].rpartition(".")[2] for event in commit["events"]]


def _change(path: str, before: object, after: object) -> Text:
    was = () if before is None else (cell(before), note(" → "))
    return Text.assemble(note(f"{path} "), *was, cell(after))
