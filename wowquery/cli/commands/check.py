"""`wowquery check`."""

from collections.abc import Iterator
from contextlib import AsyncExitStack
from typing import Annotated, Any

import typer

from wowquery.cli import options
from wowquery.cli.commands.followers import Names
from wowquery.cli.output import escape_controls, progress_bar, wants_table, write, write_json
from wowquery.cli.project import Project, aggregates_named, override_ddl, require_database
from wowquery.model.aggregate import AggregateType
from wowquery.model.codec.exact import encode_json
from wowquery.repository import Placement
from wowquery.repository.check import ModelCheck, check_model
from wowquery.wiring.factories import placement_of

_MOST_SHOWN = 20


async def check(
    context: typer.Context,
    names: Names = None,
    replay: Annotated[
        bool, typer.Option("--replay", help="Also compare every snapshot with a replay of the log.")
    ] = False,
    format: options.FormatOption = None,
) -> None:
    """Say whether this code can be deployed on the stores. It changes nothing, and exits 1 if not."""
    plane = Project.of(context).plane(follow=False)
    models = aggregates_named(plane, names)
    override_ddl(plane, "none")
    require_database(plane, models)
    stores, layout = plane.container.stores(), plane.container.layout()
    placements = {model: placement_of(layout.aggregates[model.name], stores) for model in models}
    async with AsyncExitStack() as exits:
        for store in dict.fromkeys(store for each in placements.values() for store in each.stores):
            exits.push_async_callback(store.close)
            await store.open()
        checks = [await _check(model, placement, replay) for model, placement in placements.items()]
    if wants_table(format):
        write(
            "".join(f"{escape_controls(line)}\n" for each in checks for line in _lines(each, replay)).encode()
        )
    else:
        write_json(encode_json(checks))
    if not all(each.passed for each in checks):
        raise SystemExit(1)


async def _check(model: AggregateType[Any], placement: Placement, replay: bool) -> ModelCheck:
    with progress_bar(f"Checking {model.name}", "commits") as advance:
        return await check_model(model, placement, replay, lambda done, total: advance(done, total, done))


def _lines(found: ModelCheck, replay: bool) -> Iterator[str]:
    yield f"{found.model}: {'passed' if found.passed else 'FAILED'}"
    if not found.has_log:
        yield "  A start would begin a new log. If the model was renamed, give its former_names."
        return
    start = "would set aside what newer code wrote" if found.has_run else "would not start"
    if found.unreadable:
        yield f"  This code does not read all that is stored. It {start}."
        yield from (f"  - {each}" for each in found.unreadable)
    else:
        yield f"  This code reads all that is stored: {found.commits:,} commit{'s' * (found.commits != 1)}."
    if found.unreadable_by_running_code:
        yield "  The code now running cannot read all that this code writes."
        yield from (f"  - {each}" for each in found.unreadable_by_running_code)
    elif found.others_running:
        yield "  The code now running reads all that this code writes."
    else:
        yield "  No code that reads events in another way has run in the last two minutes."
    yield f"  A start would build {' and '.join(found.rebuilds) or 'nothing'}."
    if found.source_error:
        yield f"  This code would answer no reads: {found.source_error}."
    if found.rereading:
        yield f"  Also, {found.rereading}."
    if found.differing:
        yield f"  Aggregates that differ from a replay, or cannot be replayed: {len(found.differing):,}."
        yield from (f"  - tenant {each.tenant!r}, id {each.id!r}" for each in found.differing[:_MOST_SHOWN])
    elif replay and not found.unreadable:
        yield "  Every aggregate replays, and no snapshot differs."
