"""`wowquery migrate`: brings the stores to this release's format, and builds every generation.

Opening the plane does the migration. The command learns what happened from the stores' log records.
"""

import asyncio
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import typer

from wowquery.cli import options
from wowquery.cli.output import (
    UpdateProgress,
    escape_controls,
    progress_bar,
    show_logs,
    wants_table,
    write,
    write_json,
)
from wowquery.cli.project import Project, models_of, override_ddl
from wowquery.model.codec.exact import encode_json
from wowquery.plane import QueryPlane
from wowquery.repository import ModelRepository

_REDRAW_SECONDS = 0.1


@dataclass(frozen=True)
class MigrationReport:
    """What `migrate` did. Its fields are the JSON output, and its `lines` are the text output."""

    migrated: list[str]
    """The stores that held an older format."""
    commits: dict[str, int]
    """How many commits each model has."""

    def lines(self) -> Iterator[str]:
        for store in self.migrated:
            yield f"Migrated wow.stores.{store}."
        if not self.migrated:
            yield "No store held an older format."
        for model, commits in self.commits.items():
            yield f"{model} is ready, with {commits:,} commit{'s' * (commits != 1)}."


async def migrate(context: typer.Context, format: options.FormatOption = None) -> None:
    """Migrate the stores and build their tables and copies, whatever wow.ddl says."""
    plane = Project.of(context).make_plane(follow=True)
    models_of(plane)
    override_ddl(plane, "auto")
    show_logs()
    try:
        with (
            progress_bar("Migrating", "commits") as update_progress,
            _listening_to_migrations() as migrations,
        ):
            redrawing = asyncio.create_task(
                _redraw_progress(update_progress, migrations, plane.container.model_repositories())
            )
            try:
                commits = await _open_and_catch_up(plane)
            finally:
                redrawing.cancel()
    except asyncio.CancelledError:
        interrupt = KeyboardInterrupt()
        interrupt.add_note("Run it again to go on from where it stopped.")
        raise interrupt from None
    report = MigrationReport(migrations.stores, commits)
    if wants_table(format):
        write("".join(f"{escape_controls(line)}\n" for line in report.lines()).encode())
    else:
        write_json(encode_json(report))


async def _open_and_catch_up(plane: QueryPlane) -> dict[str, int]:
    """Open the plane, catch up every follower, and return the number of commits of each model."""
    async with plane:
        repositories = plane.container.model_repositories()
        for repository in repositories:
            for follower in repository.followers:
                await follower.catch_up()
        return {each.model.name: await each.size() for each in repositories}


class _MigrationListener(logging.Handler):
    """Collects from log records which stores are migrated, and how far the current migration is."""

    def __init__(self) -> None:
        super().__init__()
        self.stores: list[str] = []
        self.progress = 0, 0

    def emit(self, record: logging.LogRecord) -> None:
        if (store := getattr(record, "store", None)) and store not in self.stores:
            self.stores.append(store)
        self.progress = getattr(record, "progress", self.progress)


@contextmanager
def _listening_to_migrations() -> Iterator[_MigrationListener]:
    logger, handler = logging.getLogger("wowquery.migration"), _MigrationListener()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield handler
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


async def _redraw_progress(
    update_progress: UpdateProgress,
    migrations: _MigrationListener,
    repositories: Sequence[ModelRepository[Any]],
) -> None:
    """Keep the bar up to date: first with the log that is being migrated, then with the followers."""
    while True:
        done, total = migrations.progress
        if done == total:
            opened = [each.followers for each in repositories if each.followers]
            done = sum(sum(it.position for it in followers) // len(followers) for followers in opened)
            total = sum(followers[0].head for followers in opened)
        update_progress(done, total or None, done)
        await asyncio.sleep(_REDRAW_SECONDS)
