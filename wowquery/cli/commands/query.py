"""`wowquery query` and `explain`: run a JSON query and show or export its answer, or show its plan."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from enum import StrEnum
from typing import Annotated

import typer
from msgspec import structs

from wowquery.cli import options
from wowquery.cli.output import print_message, progress_bar, wants_table, write_json
from wowquery.cli.project import Project, model_named, require_database
from wowquery.cli.tabular import answer_columns, answer_rows, page_footer, write_csv, write_json_lines
from wowquery.errors import InvalidQuery
from wowquery.gateway.answers import Answer
from wowquery.gateway.gateway import Gateway
from wowquery.gateway.targets import QueryTarget
from wowquery.language.queries import ListQuery, Query, RecordQuery
from wowquery.model.codec.exact import encode_json
from wowquery.planning.access import Access

_PREVIEW_ROWS = 50
"""Rows in the table of a list that names no limit."""


class QueryFormat(StrEnum):
    """The values of `--format` for `query`, which can also export."""

    TABLE = "table"
    JSON = "json"
    JSONL = "jsonl"
    CSV = "csv"


async def query(
    context: typer.Context,
    name: options.ModelName,
    text: options.QueryText = "{}",
    events: options.Events = False,
    tenant: options.Tenant = None,
    bodies: options.Bodies = False,
    strong: options.Strong = False,
    unbounded: options.Unbounded = False,
    format: Annotated[
        QueryFormat | None,
        typer.Option(
            help="A table on a terminal, else JSON. jsonl and csv export any number of rows.",
            case_sensitive=False,
        ),
    ] = None,
) -> None:
    """Run a query, and show or export its answer."""
    parsed, plane = options.read_query(text), Project.of(context).make_plane()
    model = model_named(plane, name)
    require_database(plane, [model])
    async with plane:
        gateway = plane.gateway
        target = options.query_target(gateway, model, events)
        access = options.trusted_access(gateway, tenant, strong, unbounded, bodies)
        if format in (QueryFormat.JSONL, QueryFormat.CSV):
            await _export(gateway, target, parsed, access, format)
        elif wants_table(format):
            await _show_table(gateway, target, parsed, access)
        else:
            write_json((await _answer(gateway, target, parsed, access)).json())
        if isinstance(parsed, RecordQuery):
            options.warn_of_hidden_bodies(target, access)


async def explain(
    context: typer.Context,
    name: options.ModelName,
    text: options.QueryText = "{}",
    events: options.Events = False,
    tenant: options.Tenant = None,
    bodies: options.Bodies = False,
    strong: options.Strong = False,
    unbounded: options.Unbounded = False,
    format: options.FormatOption = None,
) -> None:
    """Show how a query would run, and the index that would speed it up."""
    parsed, plane = options.read_query(text), Project.of(context).make_plane()
    model = model_named(plane, name)
    require_database(plane, [model])
    async with plane:
        gateway = plane.gateway
        access = options.trusted_access(gateway, tenant, strong, unbounded, bodies)
        explanation = await gateway.explain(options.query_target(gateway, model, events), parsed, access)
    if wants_table(format):
        from wowquery.cli.display.reports import show_explanation

        show_explanation(explanation)
    else:
        write_json(encode_json(explanation))


async def _answer(gateway: Gateway, target: QueryTarget, parsed: Query, access: Access) -> Answer:
    """Run the query, and tell the user how to get more rows if the budget refuses it or cuts it short."""
    try:
        answer = await gateway.answer(target, parsed, access)
    except InvalidQuery as error:
        if isinstance(parsed, ListQuery) and any("max-list-size" in it.message for it in error.violations):
            error.add_note("--format jsonl and --format csv export any number of rows.")
        raise
    if answer.truncated:
        print_message(f"More rows match: {access.setting('default-list-size')} cut the list short.")
    return answer


async def _show_table(gateway: Gateway, target: QueryTarget, parsed: Query, access: Access) -> None:
    """Show the answer as a table. A list with no limit fetches one extra row, to learn if more match."""
    from wowquery.cli.display.answers import show_answer

    preview = None
    if isinstance(parsed, ListQuery) and parsed.limit is None and access.budget.max_list_size > _PREVIEW_ROWS:
        preview, parsed = _PREVIEW_ROWS, structs.replace(parsed, limit=_PREVIEW_ROWS + 1)
    show_answer(parsed, target, await _answer(gateway, target, parsed, access), preview)


async def _export(
    gateway: Gateway, target: QueryTarget, parsed: Query, access: Access, format: QueryFormat
) -> None:
    """Write the answer's rows as JSON Lines or CSV, a chunk at a time."""
    written = 0
    with progress_bar("Exporting", "rows", beside_output=True) as update_progress:
        async with aclosing(_chunks(gateway, target, parsed, access)) as chunks:
            async for chunk in chunks:
                rows = answer_rows(chunk)
                if format is QueryFormat.JSONL:
                    write_json_lines(rows)
                elif rows or not written:
                    write_csv(rows, answer_columns(parsed, target), header=not written)
                written += len(rows)
                update_progress(written, None, written)


async def _chunks(
    gateway: Gateway, target: QueryTarget, parsed: Query, access: Access
) -> AsyncGenerator[Answer, None]:
    """Stream a list in chunks. Any other answer is one chunk."""
    if isinstance(parsed, ListQuery):
        async with aclosing(gateway.stream(target, parsed, access)) as chunks:
            async for chunk in chunks:
                yield chunk
    else:
        yield (answer := await _answer(gateway, target, parsed, access))
        if (footer := page_footer(parsed, answer)) is not None:
            print_message(footer)
