"""Draws answers for a terminal: lists, single records, groups with bars, and an aggregate's timeline."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from itertools import zip_longest

from rich.bar import Bar
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from wowquery.cli.display.console import (
    MAX_COLUMN_WIDTH,
    FittedTable,
    cell,
    column_cells,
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

_LEADING_FIELDS = ("tenantId", "aggregateId", "version", "commitTime", "state", "events", "refs")
_BAR_WIDTH = 30
# How much of an ISO time names a period. Hours and less keep it all: their offset tells two of them apart.
_PERIOD_LENGTHS = {"year": 4, "quarter": 7, "month": 7, "week": 10, "day": 10}
_TIME, _OPERATOR = OutputColumn(("commitTime",), UTC), OutputColumn(("operator", "id"))


def show_answer(query: Query, target: QueryTarget, answer: Answer, preview: int | None = None) -> None:
    """Show an answer in the form that suits its query. Of a list, only the first `preview` rows are shown."""
    rows = [decode_json(row) for row in answer_rows(answer)[:preview]]
    if isinstance(query, CountQuery):
        show(plain(total_text(answer)))
    elif isinstance(query, AggregateQuery):
        show(*(_groups_table(query, rows) if rows else [note("No groups")]))
    elif isinstance(query, SingleQuery):
        show(_record_table(answer_columns(query, target), rows[0]))
    else:
        show(*(_list_table(query, target, rows) if rows else ()))
        if len(rows) < answer.size:
            show(note(f'The first {len(rows)} rows. For more, give a "limit", or --format jsonl or csv.'))
        elif not isinstance(query, PagedQuery):
            show(note(counted(len(rows), "row")))
        if (footer := page_footer(query, answer)) is not None:
            show(note(footer), wrap=False)


def _list_table(query: Query, target: QueryTarget, rows: Sequence[JsonRow]) -> Iterator[RenderableType]:
    """The table of a list's rows.

    With no projection, the id, version and state come first, and system fields that are empty or at their
    default in every row are left out. Of an included target only the state is shown, and of a list of them
    the ids.
    """
    columns = answer_columns(query, target)
    if target.rules.schema.kind == "dataset" or (isinstance(query, RecordQuery) and query.projection):
        return records_table(columns, rows)
    if target.rules.schema.kind == "events":
        rows = [row | {"events": ", ".join(_event_names(row))} for row in rows]
    rows = [row | {"refs": _with_ids_for_lists(row["refs"])} if "refs" in row else row for row in rows]
    informative = [column for column in columns if _is_informative(column, rows)]
    return records_table(sorted(informative, key=lambda column: column.path[0] not in _LEADING_FIELDS), rows)


def _is_informative(column: OutputColumn, rows: Sequence[JsonRow]) -> bool:
    match column.path:
        case ("state", *_) | ("refs", _) | ("refs", _, "state", *_):
            return True
        case ("refs", *_):
            return False
    return any(column.value_in(row) not in (None, False, DEFAULT_TENANT) for row in rows)


def _with_ids_for_lists(refs: JsonRow) -> JsonRow:
    return {
        name: [each and each["aggregateId"] for each in targets] if isinstance(targets, list) else targets
        for name, targets in refs.items()
    }


def records_table(columns: Sequence[OutputColumn], rows: Sequence[JsonRow]) -> Iterator[RenderableType]:
    """A table with a line for each record. Long cells are cut, and columns that do not fit are left out."""
    table = FittedTable()
    for column in columns:
        values = [column.value_in(row) for row in rows]
        texts = column_cells(values)
        for text in texts:
            text.truncate(MAX_COLUMN_WIDTH, overflow="ellipsis")
        table.add(column.name, texts, right=any(map(is_number, values)))
    return table.parts()


def _record_table(columns: Sequence[OutputColumn], row: JsonRow) -> Table:
    """A table of one whole record, with a line for each field."""
    table = new_table("field", "value")
    for column in columns:
        table.add_row(plain(column.name), cell(column.value_in(row)))
    return table


def _groups_table(query: AggregateQuery, rows: Sequence[JsonRow]) -> Iterator[RenderableType]:
    """A table with a line for each group, and a bar chart of one metric."""
    table, numeric = FittedTable(), []
    for column, group in zip_longest(group_columns(query), query.group_by):
        values = [column.value_in(row) for row in rows]
        if right := any(map(is_number, values)):
            numeric.append(column.name)
        table.add(
            column.name, column_cells(values) if group is None else _key_cells(group, values), right=right
        )
    if alias := _charted_metric(query, numeric):
        table.add_bars(alias, list(bars([row[alias] for row in rows])))
    return table.parts()


def _charted_metric(query: AggregateQuery, numeric: Sequence[str]) -> str | None:
    """The metric that gets bars: the one that the groups are sorted by, or else the first."""
    metrics = [metric.alias for metric in query.metrics if query.group_by and metric.alias in numeric]
    return next((it for it in (*(sort.field for sort in query.sort), *metrics) if it in metrics), None)


def bars(values: Sequence[int | Decimal | None]) -> Iterator[Bar]:
    """A bar for each value, on one scale. Bars grow from zero, to the left for a negative value."""
    numbers = [Decimal(value or 0) for value in values]
    low, high = min(*numbers, Decimal(0)), max(*numbers, Decimal(0))
    for number in numbers:
        begin, end = (float((edge - low) / (high - low or 1)) for edge in sorted((Decimal(0), number)))
        yield Bar(1, begin, end, width=_BAR_WIDTH, color="red" if number < 0 else "cyan")


def _key_cells(group: Group, keys: Sequence[object]) -> list[Text]:
    """The cells of a group key. A period of a day or more is shown by its date alone."""
    if isinstance(group, DateHistogramGroup) and (length := _PERIOD_LENGTHS.get(group.unit)):
        keys = [key.isoformat()[:length] if isinstance(key, datetime) else key for key in keys]
    return [cell(key) for key in keys]


def timeline_table(commits: Sequence[JsonRow]) -> RenderableType:
    """A table of an aggregate's commits, each with its events and what it changed."""
    if not commits:
        return note("No commits in that range")
    table = new_table("version", "time", "events", "changes", right=[0])
    table.columns[1].no_wrap = True
    for commit in commits:
        events = [plain(name, "bold") for name in _event_names(commit)]
        if operator := _OPERATOR.value_in(commit):
            events.append(note(f"by {operator}"))
        changes = [_change_text(**change) for change in commit["changes"]] or [note("none that shows")]
        table.add_row(
            cell(commit["version"]), cell(_TIME.value_in(commit)), *map(Text("\n").join, (events, changes))
        )
    return table


def _event_names(commit: JsonRow) -> list[str]:
    return [event["name"].rpartition(".")[2] for event in commit["events"]]


def _change_text(path: str, before: object, after: object) -> Text:
    was = () if before is None else (cell(before), note(" → "))
    return Text.assemble(note(f"{path} "), *was, cell(after))
