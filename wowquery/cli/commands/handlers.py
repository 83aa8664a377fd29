"""`wowquery ask`, `start` and `signal`: ask a named query, and start or signal a workflow's run."""

from typing import Annotated, Any, cast

import msgspec
import typer

from wowquery.cli import options
from wowquery.cli.output import OutputFormat, wants_table, write, write_json
from wowquery.cli.project import Project, aggregate_named, require_database
from wowquery.handlers.arguments import json_arguments
from wowquery.model.aggregate import AggregateType
from wowquery.model.codec.exact import encode_json
from wowquery.model.commits import Receipt
from wowquery.plane import CommitOptions

Id = Annotated[str, typer.Argument(metavar="ID", help="The id of the aggregate or run.")]
Arguments = Annotated[
    str,
    typer.Argument(
        metavar="[ARGS]", help="A JSON object by name, @FILE, or - for standard input.", show_default=False
    ),
]
Tenant = Annotated[str | None, typer.Option(metavar="NAME", help="Its tenant.")]
RequestId = Annotated[str | None, typer.Option(metavar="ID", help="Makes it safe to run the command again.")]
Operator = Annotated[str | None, typer.Option(metavar="NAME", help="Who did it.")]


async def ask(
    context: typer.Context,
    name: options.ModelName,
    id: Id,
    query: Annotated[str, typer.Argument(metavar="QUERY", help="Its name. __query_types lists them.")],
    args: Arguments = "{}",
    tenant: Tenant = None,
    reject: Annotated[
        str | None, typer.Option(metavar="WHEN", help="not-open, or not-completed-cleanly.")
    ] = None,
    strong: options.Strong = False,
    unbounded: options.Unbounded = False,
    format: options.FormatOption = None,
) -> None:
    """Ask an aggregate or a workflow's run a named query."""
    plane, arguments = Project.of(context).make_plane(), json_arguments(options.read_json(args))
    model = aggregate_named(plane, name)
    require_database(plane, [model])
    async with plane:
        access = options.trusted_access(plane.gateway, tenant, strong, unbounded)
        with options.suggesting_tenant(tenant):
            reply = (
                await plane.container.named_queries()
                .prepare(model, id, query, arguments, access)
                .json(reject)
            )
    if wants_table(format) and reply.startswith(b'"'):
        write(msgspec.json.decode(reply).removesuffix("\n").encode() + b"\n")
    else:
        write_json(reply)


async def start(
    context: typer.Context,
    name: options.ModelName,
    id: Id,
    args: Arguments = "{}",
    tenant: Tenant = None,
    owner: Annotated[str | None, typer.Option(metavar="NAME", help="Its owner.")] = None,
    space: Annotated[str | None, typer.Option(metavar="NAME", help="Its space.")] = None,
    request_id: RequestId = None,
    operator: Operator = None,
    format: options.FormatOption = None,
) -> None:
    """Start a run of a workflow."""
    plane, arguments = Project.of(context).make_plane(), json_arguments(options.read_json(args))
    model = aggregate_named(plane, name)
    keywords = _commit_options(
        tenant=tenant, owner=owner, space=space, request_id=request_id, operator=operator
    )
    async with plane:
        with options.suggesting_tenant(tenant):
            receipt = await plane.start(model, id, arguments, **keywords)
            _write_receipt(receipt, "start", model, id, format)


async def signal(
    context: typer.Context,
    name: options.ModelName,
    id: Id,
    signal: Annotated[str, typer.Argument(metavar="SIGNAL", help="Its name.")],
    args: Arguments = "{}",
    tenant: Tenant = None,
    request_id: RequestId = None,
    operator: Operator = None,
    format: options.FormatOption = None,
) -> None:
    """Send a signal to a run of a workflow."""
    plane, arguments = Project.of(context).make_plane(), json_arguments(options.read_json(args))
    model = aggregate_named(plane, name)
    require_database(plane, [model])
    keywords = _commit_options(tenant=tenant, request_id=request_id, operator=operator)
    async with plane:
        with options.suggesting_tenant(tenant):
            receipt = await plane.signal(model, id, signal, arguments, **keywords)
            _write_receipt(receipt, "signal", model, id, format)


def _commit_options(**keywords: str | None) -> CommitOptions:
    """The commit options that were given, so that the others keep their defaults."""
    return cast(CommitOptions, {name: value for name, value in keywords.items() if value is not None})


def _write_receipt(
    receipt: Receipt, what: str, model: AggregateType[Any], id: str, format: OutputFormat | None
) -> None:
    if wants_table(format):
        done = f"{model.engine} stored the {what}" if model.engine else f"Stored version {receipt.version}"
        write(f"{done} of {model.name} {id!r}.\n".encode())
    else:
        write_json(encode_json(receipt))
