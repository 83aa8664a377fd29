"""`wowquery status`, `rebuild` and `follow`: inspect, rebuild and run what keeps snapshots up to date."""

import asyncio
import signal
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

import typer

from wowquery.cli import options
from wowquery.cli.failures import CommandError
from wowquery.cli.output import (
    escape_controls,
    print_message,
    progress_bar,
    show_logs,
    wants_table,
    write,
    write_json,
)
from wowquery.cli.project import Project, aggregates_named, require_database
from wowquery.model.codec.exact import encode_json
from wowquery.plane import QueryPlane


@dataclass(frozen=True)
class RebuildReport:
    """What `rebuild` did for one model. Its fields are the JSON output, and its `str` is the text output."""

    model: str
    commits: int
    pruned: list[str]
    """The generations that were dropped."""
    set_aside: int
    """How many aggregates are set aside."""

    def __str__(self) -> str:
        rebuilt = f"Rebuilt {self.model} from {self.commits:,} commit{'s' * (self.commits != 1)}."
        rebuilt += f" Set aside: {self.set_aside:,}. `wowquery status` says why." * bool(self.set_aside)
        return " ".join([rebuilt, *(f"Dropped {generation}." for generation in self.pruned)])


async def status(
    context: typer.Context, names: options.ModelNames = None, format: options.FormatOption = None
) -> None:
    """Show each model's commits, position, lag and last error, and its subscriptions."""
    plane = Project.of(context).make_plane(follow=False)
    models = aggregates_named(plane, names)
    require_database(plane, models)
    async with plane:
        by_model = await plane.status()
    statuses = [by_model[model.name] for model in models]
    if wants_table(format):
        from wowquery.cli.display.reports import show_status

        show_status(statuses)
    else:
        write_json(encode_json(statuses))


async def rebuild(
    context: typer.Context,
    names: options.ModelNames = None,
    prune: Annotated[
        bool, typer.Option("--prune", help="Then drop the generations that nothing uses.")
    ] = False,
    reread: Annotated[
        bool, typer.Option("--reread", help="First import a followed log again from its source.")
    ] = False,
    format: options.FormatOption = None,
) -> None:
    """Replay the log beside the live snapshots, then swap them."""
    plane = Project.of(context).make_plane(follow=False)
    models = aggregates_named(plane, names)
    require_database(plane, models)
    try:
        async with plane:
            reports = [await _rebuild(plane, model.name, prune, reread) for model in models]
    except asyncio.CancelledError:
        interrupt = KeyboardInterrupt()
        interrupt.add_note("The live snapshots still answer. Run it again to go on from where it stopped.")
        raise interrupt from None
    if wants_table(format):
        write("".join(f"{escape_controls(str(it))}\n" for it in reports).encode())
    else:
        write_json(encode_json(reports))
    if any(it.set_aside for it in reports):
        raise SystemExit(1)


async def follow(context: typer.Context) -> None:
    """Run the followers and subscriptions, and nothing else, until SIGINT or SIGTERM."""
    plane = Project.of(context).make_plane(follow=True, delivers=True)
    if not (models := aggregates_named(plane, None)):
        raise CommandError("there is nothing to follow: every model is a dataset")
    show_logs()
    following = asyncio.create_task(_follow(plane, ", ".join(model.name for model in models)))
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: following.get_loop().call_soon_threadsafe(following.cancel))
    with suppress(asyncio.CancelledError):
        await following
    print_message("Stopped.")


async def _rebuild(plane: QueryPlane, name: str, prune: bool, reread: bool) -> RebuildReport:
    with progress_bar(f"Rebuilding {name}", "commits") as update_progress:
        await plane.rebuild(
            name, reread=reread, on_progress=lambda position, head: update_progress(position, head, position)
        )
    status = (await plane.status())[name]
    pruned = await plane.prune(name) if prune and not status.set_aside else []
    return RebuildReport(name, status.commits, pruned, status.set_aside_total)


async def _follow(plane: QueryPlane, names: str) -> None:
    print_message(f"Catching up with {names}.")
    async with plane:
        if followers := plane.container.subscriptions().followers:
            print_message(f"Delivering to {', '.join(it.applier.declared.name for it in followers)}.")
        print_message("Following. Stop with Ctrl-C or SIGTERM.")
        await asyncio.Event().wait()
