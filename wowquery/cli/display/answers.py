"""The answer to a query of any kind."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from wowquery.cli.columns import Row, columns_of, page_footer, rows_of, total_of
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
        show(plain(total_of(answer)))
    elif isinstance(query, AggregateQuery):
        show(*(groups(query, rows) if rows else [note("No groups")]))
    elif isinstance(query, SingleQuery):
        show(record(columns_of(query, served), rows[0]))
    else:
        show(*(_listed(query, served, rows) if rows else ()))
        if len(rows) < answer.size:
            show(note(f'The first {len(rows)} rows. For more, give a "limit", or --format jsonl or csv.'))
        elif not isinstance(query, PagedQuery):
            show(note(counted(len(rows), "row")))
        if (footer := page_footer(query, answer)) is not None:
            show(note(footer), wrap=False)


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
