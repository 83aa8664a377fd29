"""The answer to a query of any kind."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from wowquery.cli.columns import Row, columns_of, rows_of
from wowquery.cli.display.console import counted, note, plain, show
from wowquery.cli.display.groups import groups
from wowquery.cli.display.records import record, records
from wowquery.cli.display.timeline import event_names
from wowquery.gateway.answers import Answer
from wowquery.gateway.served import Served
from wowquery.language.queries import AggregateQuery, CountQuery, PagedQuery, Query, RecordQuery, SingleQuery
from wowquery.model.exact import decode_json
from wowquery.model.identifiers import DEFAULT_TENANT

_LEADING = ("tenantId", "aggregateId", "version", "commitTime", "state", "events")


def show_answer(query: Query, served: Served, answer: Answer, preview: int | None = None) -> None:
    """Only the first `preview` rows are shown."""
    rows = [decode_json(row) for row in rows_of(answer)[:preview]]
    if isinstance(query, CountQuery):
        show(plain(_total(answer)))
    elif isinstance(query, AggregateQuery):
        show(groups(query, rows) if rows else note("No groups"))
    elif isinstance(query, SingleQuery):
        show(record(columns_of(query, served), rows[0]))
    else:
        show(
            *(_listed(query, served, rows) if rows else ()),
            *_footer(query, answer, len(rows)),
        )
        if answer.next_cursor is not None:
            show(plain(f'Next page: "cursor": "{answer.next_cursor}"'), wrap=False)


def _listed(query: Query, served: Served, rows: Sequence[Row]) -> Iterator[RenderableType]:
    """With no projection, the state comes before the system fields, and those that say nothing go."""
    columns = columns_of(query, served)
    if served.rules.schema.kind == "dataset" or (isinstance(query, RecordQuery) and query.projection):
        return records(columns, rows)
    if served.rules.schema.kind == "events":
        rows = [row | {"events": ", ".join(event_names(row))} for row in rows]
    telling = [
        column
        for column in columns
        if column.path[0] == "state"
        or any(column.of(row) not in (None, False, DEFAULT_TENANT) for row in rows)
    ]
    return records(sorted(telling, key=lambda column: column.path[0] not in _LEADING), rows)


def _footer(query: Query, answer: Answer, shown: int) -> Iterator[RenderableType]:
    if shown < answer.size:
        yield note(f'The first {shown} rows. For more, give a "limit", or --format jsonl or csv.')
    elif isinstance(query, PagedQuery):
        total = "" if answer.total is None else f" of {_total(answer)}"
        yield note(f"Page {query.pagination.index}: {counted(shown, 'row')}{total}")
    else:
        yield note(counted(shown, "row"))


def _total(answer: Answer) -> str:
    return f"{'' if answer.exact else 'more than '}{answer.total:,}"
