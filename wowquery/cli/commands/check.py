"""`wowquery check`: reports whether this code can be deployed on the data that the stores hold."""

from collections.abc import Iterator
from contextlib import AsyncExitStack
from typing import Annotated, Any

import typer

from wowquery.cli import options
from wowquery.cli.output import escape_controls, progress_bar, wants_table, write, write_json
from wowquery.cli.project import Project, aggregates_named, override_ddl, require_database
from wowquery.model.aggregate import AggregateType
from wowquery.model.codec.exact import encode_json
from wowquery.repository import Placement
from wowquery.repository.check import ModelCheck, check_model
from wowquery.wiring.factories import placement_of

_MAX_AGGREGATES_SHOWN = 20


async def check(
    context: typer.Context,
    names: options.ModelNames = None,
    replay: Annotated[
        bool, typer.Option("--replay", help="Also compare every snapshot with a replay of the log.")
    ] = False,
    format: options.FormatOption = None,
) -> None:
    """Say whether this code can be deployed on the stores. It changes nothing, and exits 1 if not."""
    plane = Project.of(context).make_plane(follow=False)
    models = aggregates_named(plane, names)
    override_ddl(plane, "none")
    require_database(plane, models)
    stores, layout = plane.container.stores(), plane.container.layout()
    placements = {model: placement_of(layout.aggregates[model.name], stores) for model in models}
    # Only the stores are opened: to open the plane would write to them.
    async with AsyncExitStack() as exits:
        for store in dict.fromkeys(store for each in placements.values() for store in each.stores):
            exits.push_async_callback(store.close)
            await store.open()
        checks = [
            await _check_with_progress(model, placement, replay) for model, placement in placements.items()
        ]
    if wants_table(format):
        write(
            "".join(
                f"{escape_controls(line)}\n" for each in checks for line in _report_lines(each, replay)
            ).encode()
        )
    else:
        write_json(encode_json(checks))
    if not all(each.passed for each in checks):
        raise SystemExit(1)


async def _check_with_progress(model: AggregateType[Any], placement: Placement, replay: bool) -> ModelCheck:
    with progress_bar(f"Checking {model.name}", "commits") as update_progress:
        return await check_model(
            model, placement, replay, lambda done, total: update_progress(done, total, done)
        )


def _report_lines(outcome: ModelCheck, replay: bool) -> Iterator[str]:
    """The outcome of one model's check, in words."""
    yield f"{outcome.model}: {'passed' if outcome.passed else 'FAILED'}"
    if outcome.is_projection:
        yield from (f"  - {each}" for each in outcome.unreadable)
        yield from _build_lines(outcome, replay)
        return
    if not outcome.has_log:
        yield "  A start would begin a new log. If the model was renamed, give its former_names."
        return
    start = "would set aside what newer code wrote" if outcome.has_run else "would not start"
    if outcome.unreadable:
        yield f"  This code does not read all that is stored. It {start}."
        yield from (f"  - {each}" for each in outcome.unreadable)
    else:
        commits = outcome.commits
        yield f"  This code reads all that is stored: {commits:,} commit{'s' * (commits != 1)}."
    if outcome.duplicates:
        yield "  Values that must be unique are not:"
        yield from (f"  - {each}" for each in outcome.duplicates)
    if outcome.unreadable_by_running_code:
        yield "  The code now running cannot read all that this code writes."
        yield from (f"  - {each}" for each in outcome.unreadable_by_running_code)
    elif outcome.others_running:
        yield "  The code now running reads all that this code writes."
    else:
        yield "  No code that reads events in another way has run in the last two minutes."
    yield from _build_lines(outcome, replay)


def _build_lines(outcome: ModelCheck, replay: bool) -> Iterator[str]:
    """What a start would build, and what a replay has found."""
    yield f"  A start would build {' and '.join(outcome.rebuilds) or 'nothing'}."
    if outcome.source_error:
        yield f"  This code would answer no reads: {outcome.source_error}."
    if outcome.rereading:
        yield f"  Also, {outcome.rereading}."
    if outcome.differing:
        yield f"  Aggregates that differ from a replay, or cannot be replayed: {len(outcome.differing):,}."
        yield from (
            f"  - tenant {each.tenant!r}, id {each.id!r}"
            for each in outcome.differing[:_MAX_AGGREGATES_SHOWN]
        )
    elif replay and not outcome.unreadable:
        yield "  Every aggregate replays, and no snapshot differs."
