"""Starts a plane: opens, in order, the parts that the container builds."""

import logging
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from wowquery.copying.marker import require_finished
from wowquery.errors import ModelError
from wowquery.repository import Repository
from wowquery.repository.binding import BoundModel, register_code, register_projection
from wowquery.stores.store import Store
from wowquery.wiring.column_copies import add_column_copy
from wowquery.wiring.container import Container, PerStart
from wowquery.wiring.layout import DEFAULT_FILE

logger = logging.getLogger("wowquery")


async def start(container: Container, exits: AsyncExitStack) -> None:
    """Open the stores, their polls, the repositories and the datasets' tables. Closing `exits` stops them.

    Whatever is opened goes on the stack at once, so a start that fails half-way can be undone.
    """
    exits.callback(reset_parts, container)
    stores, repositories = container.stores(), container.repositories()
    # Built now, so that they hear of every append, and a bound which cannot be used stops the start.
    container.permits()
    container.column_stores()
    if not container.settings().stores:
        logger.warning(
            "no store is declared under wow.stores, so data is kept in %s", Path.cwd() / DEFAULT_FILE
        )
    exits.callback(container.handler_threads().close)
    for store in stores.values():
        exits.push_async_callback(store.close)
        await store.open()
    polls = [each.poll for each in container.polls().values()]
    for poll in polls:
        poll.start()
        exits.push_async_callback(poll.stop)
    await _bind_models(repositories)
    for projection in container.projections():
        sources = [each.model for each in projection.sources]
        projection.model = await register_projection(projection.model, sources, projection.store)
    for repository in container.model_repositories():
        await exits.enter_async_context(repository)
    _add_column_copies(container, exits)
    container.tenant_eraser().start(exits)
    for poll in polls:
        poll.wake()
    for table in container.dataset_tables():
        await table.open()
    container.gauges().start(container.observer().has_sdk, exits)


def _add_column_copies(container: Container, exits: AsyncExitStack) -> None:
    query = container.settings().query
    is_kept = query.enabled and container.serves_queries()
    for repository in container.model_repositories():
        if store := container.column_stores().get(repository.model.name):
            add_column_copy(repository, store, query.watch.poll_interval.total_seconds(), is_kept, exits)


async def _bind_models(repositories: Sequence[Repository[Any]]) -> None:
    """Check each model against what its store holds, and give its repository the model as bound to the log.

    All are checked before any repository is opened, so that a start which is refused has built nothing.
    """
    logs: dict[tuple[Store, str], str] = {}
    for repository in repositories:
        store, name = repository.store, repository.model.name
        binding = await BoundModel.find(repository.model, store.logs)
        if not any(store is seen for seen, _ in logs):
            await require_finished(store)
        if (other := logs.setdefault((store, binding.model.stored_name), name)) != name:
            raise ModelError(
                f"{other} and {name} would share the log of {binding.model.stored_name}, as one was renamed "
                "from the other: give the new model another name"
            )
        repository.model = await register_code(repository.model, binding, store)


def reset_parts(container: Container) -> None:
    """Drop the parts that belong to one start, so that the next start builds its own."""
    for provider in container.traverse(types=[PerStart]):
        provider.reset()
