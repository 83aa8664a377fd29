"""Opens what the container builds."""

import logging
from contextlib import AsyncExitStack
from pathlib import Path

from wowquery.gateway.served import ServedDataset
from wowquery.model.dataset import Dataset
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
    for repository in repositories:
        await exits.enter_async_context(repository)
    for poll in polls:
        poll.wake()
    for model in container.models():
        if isinstance(model, Dataset):
            records = await stores[container.layout().datasets[model.name]].tables.table(model)
            container.datasets().append(ServedDataset(model, records, container.dataset_permits()))
    container.gauges().start(container.observer().has_sdk, exits)


def forget(container: Container) -> None:
    """Have the next start build parts of its own."""
    for provider in container.traverse(types=[PerStart]):
        provider.reset()
