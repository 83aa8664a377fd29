"""`wowquery migrate`."""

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
from wowquery.repository import Repository

_REDRAW = 0.1


@dataclass(frozen=True)
class MigrationReport:
    migrated: list[str]
    """The stores that held an older format."""
    commits: dict[str, int]
    """By model."""

    def lines(self) -> Iterator[str]:
        for store in self.migrated:
            yield f"Migrated wow.stores.{store}."
        if not self.migrated:
            yield "No store held an older format."
        for model, commits in self.commits.items():
            yield f"{model} is ready, with {commits:,} commit{'s' * (commits != 1)}."


async def migrate(context: typer.Context, format: options.FormatOption = None) -> None:
    """Migrate the stores and build their tables and copies, whatever wow.ddl says."""
    plane = Project.of(context).plane(follow=True)
    models_of(plane)
    override_ddl(plane, "auto")
    show_logs()
    try:
        with progress_bar("Migrating", "commits") as advance, _listening() as migrations:
            showing = asyncio.create_task(_show(advance, migrations, plane.container.repositories()))
            try:
                commits = await _build(plane)
            finally:
                showing.cancel()
    except asyncio.CancelledError:
        interrupt = KeyboardInterrupt()
        interrupt.add_note("Run it again to go on from where it stopped.")
        raise interrupt from None
    outcome = MigrationReport(migrations.stores, commits)
    if wants_table(format):
        write("".join(f"{escape_controls(line)}\n" for line in outcome.lines()).encode())
    else:
        write_json(encode_json(outcome))


async def _build(plane: QueryPlane) -> dict[str, int]:
    async with plane:
        repositories = plane.container.repositories()
        for repository in repositories:
            for follower in repository.followers:
                await follower.catch_up()
        return {each.model.name: await each.log.size() for each in repositories}


class _Migrations(logging.Handler):
    """What the stores log of their migrations."""

    def __init__(self) -> None:
        super().__init__()
        self.stores: list[str] = []
        self.progress = 0, 0

    def emit(self, record: logging.LogRecord) -> None:
        if (store := getattr(record, "store", None)) and store not in self.stores:
            self.stores.append(store)
        self.progress = getattr(record, "progress", self.progress)


@contextmanager
def _listening() -> Iterator[_Migrations]:
    logger, handler = logging.getLogger("wowquery.migration"), _Migrations()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield handler
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


async def _show(
    advance: UpdateProgress, migrations: _Migrations, repositories: Sequence[Repository[Any]]
) -> None:
    """The bar is of the log that is being migrated, and then of the generations that have been opened."""
    while True:
        done, total = migrations.progress
        if done == total:
            opened = [each.followers for each in repositories if each.followers]
            done = sum(sum(it.position for it in followers) // len(followers) for followers in opened)
            total = sum(followers[0].head for followers in opened)
        advance(done, total or None, done)
        await asyncio.sleep(_REDRAW)
