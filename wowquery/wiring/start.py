"""Opens what the container builds."""

import logging
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from wowquery.errors import ModelError
from wowquery.gateway.targets import OpenDataset
from wowquery.model.dataset import Dataset
from wowquery.repository import Repository
from wowquery.repository.binding import BoundModel, register_code
from wowquery.stores.store import Store
from wowquery.wiring.container import Container, PerStart
from wowquery.wiring.layout import DEFAULT_FILE

logger = logging.getLogger("wowquery")


async def start(container: Container, exits: AsyncExitStack) -> None:
    """Whatever is opened goes on the stack at once, so a start that fails half-way can be undone."""
    exits.callback(forget, container)
    stores, repositories = container.stores(), container.repositories()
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
    for repository in repositories:
        await exits.enter_async_context(repository)
    for poll in polls:
        poll.wake()
    for model in container.models():
        if isinstance(model, Dataset):
            records = await stores[container.layout().datasets[model.name]].tables.table(model)
            container.datasets().append(OpenDataset(model, records, container.dataset_permits()))
    container.gauges().start(container.observer().has_sdk, exits)


async def _bind_models(repositories: Sequence[Repository[Any]]) -> None:
    """All before any is opened, so that a start which is refused has built nothing."""
    logs: dict[tuple[Store, str], str] = {}
    for repository in repositories:
        store, name = repository.store, repository.model.name
        binding = await BoundModel.find(repository.model, store.logs)
        if (other := logs.setdefault((store, binding.model.stored_name), name)) != name:
            raise ModelError(
                f"{other} and {name} would share the log of {binding.model.stored_name}, as one was renamed "
                "from the other: give the new model another name"
            )
        repository.model = await register_code(repository.model, binding, store)


def forget(container: Container) -> None:
    """Have the next start build parts of its own."""
    for provider in container.traverse(types=[PerStart]):
        provider.reset()
