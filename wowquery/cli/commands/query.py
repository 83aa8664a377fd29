"""`wowquery query`.

`wowquery explain`.
"""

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

_PREVIEW = 50
"""Rows in the table of a list that names no limit."""


class QueryFormat(StrEnum):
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
    asked, plane = options.read_query(text), Project.of(context).plane()
    model = model_named(plane, name)
    require_database(plane, [model])
    async with plane:
        gateway = plane.gateway
        target = options.query_target(gateway, model, events)
        access = options.trusted_access(gateway, tenant, strong, unbounded, bodies)
        if format in (QueryFormat.JSONL, QueryFormat.CSV):
            await _export(gateway, target, asked, access, format)
        elif wants_table(format):
            await _draw(gateway, target, asked, access)
        else:
            write_json((await _answer(gateway, target, asked, access)).json())
        if isinstance(asked, RecordQuery):
            options.warn_of_hidden_bodies(target, access)


async def _answer(gateway: Gateway, target: QueryTarget, asked: Query, access: Access) -> Answer:
    try:
        answer = await gateway.answer(target, asked, access)
    except InvalidQuery as error:
        if isinstance(asked, ListQuery) and any("max-list-size" in it.message for it in error.violations):
            error.add_note("--format jsonl and --format csv export any number of rows.")
        raise
    if answer.truncated:
        print_message(f"More rows match: {access.setting('default-list-size')} cut the list short.")
    return answer


async def _draw(gateway: Gateway, target: QueryTarget, asked: Query, access: Access) -> None:
    from wowquery.cli.display.answers import show_answer

    preview = None
    if isinstance(asked, ListQuery) and asked.limit is None and access.budget.max_list_size > _PREVIEW:
        preview, asked = _PREVIEW, structs.replace(asked, limit=_PREVIEW + 1)
    show_answer(asked, target, await _answer(gateway, target, asked, access), preview)


async def _export(
    gateway: Gateway, target: QueryTarget, asked: Query, access: Access, format: QueryFormat
) -> None:
    written = 0
    with progress_bar("Exporting", "rows", beside_output=True) as advance:
        async with aclosing(_chunks(gateway, target, asked, access)) as chunks:
            async for chunk in chunks:
                rows = answer_rows(chunk)
                if format is QueryFormat.JSONL:
                    write_json_lines(rows)
                elif rows or not written:
                    write_csv(rows, answer_columns(asked, target), header=not written)
                written += len(rows)
                advance(written, None, written)


async def _chunks(
    gateway: Gateway, target: QueryTarget, asked: Query, access: Access
) -> AsyncGenerator[Answer, None]:
    if isinstance(asked, ListQuery):
        async with aclosing(gateway.stream(target, asked, access)) as chunks:
            async for chunk in chunks:
                yield chunk
    else:
        yield (answer := await _answer(gateway, target, asked, access))
        if (footer := page_footer(asked, answer)) is not None:
            print_message(footer)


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
    asked, plane = options.read_query(text), Project.of(context).plane()
    model = model_named(plane, name)
    require_database(plane, [model])
    async with plane:
        gateway = plane.gateway
        access = options.trusted_access(gateway, tenant, strong, unbounded, bodies)
        explanation = await gateway.explain(options.query_target(gateway, model, events), asked, access)
    if wants_table(format):
        from wowquery.cli.display.reports import show_explanation

        show_explanation(explanation)
    else:
        write_json(encode_json(explanation))
