"""The arguments and options that several commands take, and the functions that interpret them."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from msgspec import UNSET, structs

from wowquery.cli.output import OutputFormat, print_message
from wowquery.errors import AggregateNotFound, MalformedQuery, NotFound, WowError
from wowquery.gateway.gateway import Gateway
from wowquery.gateway.targets import QueryTarget
from wowquery.language.parsing import parse_query
from wowquery.language.parsing.faults import ParseFaults, describe_type
from wowquery.language.parsing.text import parse_json
from wowquery.language.queries import Query
from wowquery.model.aggregate import AggregateType, Model
from wowquery.planning.access import Access

ModelName = Annotated[str, typer.Argument(metavar="MODEL", help="The model's name, such as shop.order.")]
ModelNames = Annotated[
    list[str] | None,
    typer.Argument(metavar="MODEL", help="Every aggregate type, unless some are named."),
]
QueryText = Annotated[
    str,
    typer.Argument(
        metavar="QUERY", help="JSON, @FILE, or - for standard input. A list by default.", show_default=False
    ),
]
Events = Annotated[bool, typer.Option("--events", help="Query the commits instead of the snapshots.")]
Tenant = Annotated[str | None, typer.Option(metavar="NAME", help="Read just this tenant.")]
Strong = Annotated[bool, typer.Option("--strong", help="See every write committed so far, or fail.")]
Unbounded = Annotated[bool, typer.Option("--unbounded", help="Lift the budget's limits.")]
Bodies = Annotated[
    bool, typer.Option("--bodies", help="Show and query event bodies, though they may hold secrets.")
]
FormatOption = Annotated[
    OutputFormat | None,
    typer.Option("--format", help="A table on a terminal, else JSON.", case_sensitive=False),
]


def read_json(given: str) -> Any:
    """Decode an argument that is JSON text, `@FILE`, or `-` for standard input."""
    text: str | bytes = given
    if given == "-":
        text = sys.stdin.buffer.read()
    elif given.startswith("@"):
        text = Path(given[1:]).expanduser().read_bytes()
    try:
        return parse_json(text)
    except ParseFaults as faults:
        error = faults.error()
        if text is given and Path(given[:200]).suffix == ".json":
            error.add_note(f"To read a file, write @{given}")
        raise error from None


def read_query(given: str) -> Query:
    """Parse the QUERY argument. Its `kind` is `list` unless it says otherwise."""
    document = read_json(given)
    if not isinstance(document, dict):
        raise MalformedQuery(f'a query is an object, such as {{"limit": 10}}, not {describe_type(document)}')
    document.setdefault("kind", "list")
    return parse_query(document)


def trusted_access(
    gateway: Gateway, tenant: str | None, strong: bool, unbounded: bool, bodies: bool = False
) -> Access:
    """A trusted reader's access, as `--tenant`, `--strong`, `--unbounded` and `--bodies` adjust it."""
    access = gateway.trusted_access(UNSET if tenant is None else tenant)
    access = gateway.unbounded(access) if unbounded else access
    return structs.replace(access, strong=strong, without_bodies=not bodies)


def warn_of_hidden_bodies(target: QueryTarget, access: Access) -> None:
    """Tell the user of `--bodies`, if event records were read without their bodies."""
    if target.declared_rules.schema.kind == "events" and not target.masker(access).bodies:
        print_message(
            f"Event bodies are left out, as those of {target.name} may hold secrets: --bodies shows them."
        )


def query_target(gateway: Gateway, model: Model, events: bool) -> QueryTarget:
    """What a query on a model reads: its event records with `--events`, else its snapshots or rows."""
    if events:
        return gateway.target(model, "events")
    return gateway.target(model, "snapshot" if isinstance(model, AggregateType) else "dataset")


@contextmanager
def suggesting_tenant(tenant: str | None) -> Iterator[None]:
    """Add a note about `--tenant` to an error that may come from its being left out."""
    try:
        yield
    except WowError as error:
        is_required = any(it.code == "tenant-required" for it in error.violations)
        # Not the other kinds of `NotFound`: no tenant would find a missing dataset or named query.
        if tenant is None and (is_required or type(error) in (NotFound, AggregateNotFound)):
            error.add_note("If it belongs to a tenant, give --tenant.")
        raise
