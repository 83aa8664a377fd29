"""`wowquery state`: shows an aggregate's commits with what each changed, or its state at one point."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Annotated, Any

import typer

from wowquery.cli import options
from wowquery.cli.failures import CommandError
from wowquery.cli.output import print_message, wants_table, write_json
from wowquery.cli.project import Project, aggregate_named, require_database
from wowquery.cli.tabular import JsonRow
from wowquery.errors import InvalidQuery, NotFound
from wowquery.gateway.aggregate_read import AggregateRead
from wowquery.language.queries import SingleQuery
from wowquery.model.codec.exact import decode_json, encode_json

_COMPARED_FIELDS = ("state", "ownerId", "spaceId", "deleted")


async def state(
    context: typer.Context,
    name: options.ModelName,
    id: Annotated[str, typer.Argument(metavar="ID", help="The aggregate's id.")],
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="The aggregate's tenant.")] = None,
    from_version: Annotated[int, typer.Option(min=1, metavar="N", help="Start the timeline here.")] = 1,
    to_version: Annotated[int | None, typer.Option(min=1, metavar="N", help="End the timeline here.")] = None,
    version: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Just the state at a version.")
    ] = None,
    at: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Just the state at an ISO 8601 time, or epoch milliseconds."),
    ] = None,
    include: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME,...", help="Just the state, with the targets of these references."),
    ] = None,
    bodies: options.Bodies = False,
    strong: options.Strong = False,
    unbounded: options.Unbounded = False,
    format: options.FormatOption = None,
) -> None:
    """Show an aggregate's timeline: each commit, and what it changed."""
    names = tuple(name for each in include or () for name in each.split(","))
    has_range = from_version > 1 or to_version is not None
    if (version is not None) + (at is not None) + has_range > 1:
        raise CommandError("give only one of --version, --at, and --from-version with --to-version")
    if names and has_range:
        raise CommandError("--include is for one state, not a timeline: drop --from-version and --to-version")
    plane = Project.of(context).make_plane()
    model = aggregate_named(plane, name)
    require_database(plane, [model])
    which = f"{name} {id!r}" + ("" if tenant is None else f" in tenant {tenant!r}")
    async with plane:
        gateway = plane.gateway
        access = options.trusted_access(gateway, tenant, strong, unbounded, bodies)
        read = gateway.read_aggregate(model, id, access)
        with options.suggesting_tenant(tenant):
            if has_range or (version is None and at is None and not names and gateway.has_log(model)):
                commits = await _read_timeline(read, from_version, to_version)
                if commits is None:
                    raise NotFound(f"there is no {which}")
                _show_timeline(commits, wants_table(format))
                if not wants_table(format):
                    options.warn_of_hidden_bodies(gateway.target(model, "events"), access)
            elif (answer := await read.get(version, at, None, names)) is None:
                when = f" at {at or f'version {version}'}" if at or version else ""
                raise NotFound(f"there is no {which}{when}")
            elif wants_table(format):
                from wowquery.cli.display.answers import show_answer

                show_answer(SingleQuery(include=names), gateway.target(model, "snapshot"), answer)
            else:
                write_json(answer.json())


async def _read_timeline(read: AggregateRead, first: int, last: int | None) -> list[JsonRow] | None:
    """Read the commits in a range of versions, with their changes. `None` if there is no such aggregate.

    The read starts one commit early, to know what the first one changed.
    """
    try:
        history = await read.history(max(first - 1, 1), last, None)
    except InvalidQuery as error:
        if any(it.code == "size-out-of-range" for it in error.violations):
            error.add_note("Choose a part with --from-version and --to-version, or give --unbounded.")
        raise
    if history is None:
        return None
    if history.truncated:
        print_message("There are more commits: see them with --from-version, or give --unbounded.")
    return [
        commit
        for commit in _with_changes(decode_json(history.json())["commits"])
        if commit["version"] >= first
    ]


def _with_changes(commits: Sequence[JsonRow]) -> Iterator[JsonRow]:
    """Add to each commit its `changes` from the one before. The states are masked, so no secret shows."""
    before: JsonRow = {"deleted": False}
    for commit in commits:
        changes = [
            change for name in _COMPARED_FIELDS for change in _changes(name, before.get(name), commit[name])
        ]
        yield commit | {"changes": changes}
        before = commit


def _changes(path: str, before: Any, after: Any) -> Iterator[JsonRow]:
    """Each value at or below a path that differs, with its own path."""
    if isinstance(after, dict) and after and isinstance(before, dict | None):
        old = before or {}
        for name in old | after:
            yield from _changes(f"{path}.{name}", old.get(name), after.get(name))
    elif isinstance(before, list) and isinstance(after, list):
        for index, pair in enumerate(zip_longest(before, after)):
            yield from _changes(f"{path}.{index}", *pair)
    elif before != after:
        yield {"path": path, "before": before, "after": after}


def _show_timeline(commits: list[JsonRow], table: bool) -> None:
    if table:
        from wowquery.cli.display.answers import timeline_table
        from wowquery.cli.display.console import show

        show(timeline_table(commits))
    else:
        write_json(encode_json({"commits": commits}))
