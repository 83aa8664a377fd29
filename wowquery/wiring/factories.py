"""The container's factories for the parts that take more than one constructor call. None does I/O."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from wowquery.admission import Permits, store_permits
from wowquery.errors import SettingsError
from wowquery.gateway.targets import OpenDataset
from wowquery.http.authentication import Resolver
from wowquery.model.aggregate import AggregateType, Model
from wowquery.model.dataset import Dataset
from wowquery.model.projection import Projection
from wowquery.projections.store_poll import StorePoll
from wowquery.repository import Placement, ProjectionRepository, Repository
from wowquery.settings import StoreProperties, WowProperties, bind_options
from wowquery.stores.roles import Records
from wowquery.stores.store import Store, StoreContext
from wowquery.subscriptions.declaration import DELIVERS
from wowquery.subscriptions.registry import Subscriptions
from wowquery.wiring.layout import StoreLayout, StoreNames
from wowquery.wiring.plugins import Plugins


def build_stores(
    settings: WowProperties,
    layout: StoreLayout,
    plugins: Plugins,
    clients: Mapping[str, Any],
    query_clients: Mapping[str, Any],
) -> dict[str, Store]:
    """Each store that a model uses, by name and not yet open. The settings of the others are checked too."""
    for name in {*clients, *query_clients} - layout.stores.keys():
        raise SettingsError(
            f"a client was handed in for the store {name!r}: declare wow.stores.{name}.url too"
        )
    stores = {}
    for name, properties in layout.stores.items():
        store_type = plugins.store_type(name, properties.scheme)
        context = store_context(settings, name, properties, store_type)
        if name in layout.used_stores:
            stores[name] = store_type(
                replace(context, client=clients.get(name), query_client=query_clients.get(name))
            )
    return stores


def store_context(
    settings: WowProperties, name: str, properties: StoreProperties, store_type: type[Store]
) -> StoreContext:
    """What a store is built from: its own settings, its plugin's, and those of `wow` that it leaves unset."""
    return StoreContext(
        name,
        properties,
        properties.ddl or settings.ddl,
        bind_options(properties, store_type.options_type),
        write_timeout=(properties.write_timeout or settings.write_timeout).total_seconds(),
    )


def build_permits(settings: WowProperties, stores: Mapping[str, Store]) -> dict[str, Permits]:
    """Each store's query permits, sized by its settings and its pool, and listening to its appends."""
    permits = {}
    for name, store in stores.items():
        permits[name] = store_permits(name, settings.query, store.context.properties, store.pool)
        store.context.append_listeners.append(permits[name].record_append)
    return permits


def build_token_resolver(settings: WowProperties) -> Resolver:
    """The resolver that finds an HTTP request's caller from its JWT."""
    # Imported here, because PyJWT loads cryptography, which only a server has a use for.
    from wowquery.http.tokens import TokenResolver

    return TokenResolver(settings.http.jwt)


def build_polls(settings: WowProperties, stores: Mapping[str, Store]) -> dict[str, StorePoll]:
    """For each store, the poll that notices what other processes write to it."""
    interval = settings.query.watch.poll_interval.total_seconds()
    return {name: StorePoll(store, interval) for name, store in stores.items()}


def placement_of(names: StoreNames, stores: Mapping[str, Store]) -> Placement:
    """The stores of one aggregate type, given their names."""
    return Placement(stores[names.log], stores[names.snapshots], stores[names.events], names.tenant)


def build_repositories(
    settings: WowProperties,
    models: Sequence[Model],
    layout: StoreLayout,
    stores: Mapping[str, Store],
    polls: Mapping[str, StorePoll],
    clock: Callable[[], datetime],
    one_off: bool,
) -> list[Repository[Any]]:
    """A repository, not yet open, for each aggregate type among the models."""
    repositories = []
    for model in models:
        if isinstance(model, AggregateType) and not isinstance(model, Projection):
            placement = placement_of(layout.aggregates[model.name], stores)
            interval = settings.query.watch.poll_interval.total_seconds()
            repositories.append(
                Repository(
                    model,
                    placement,
                    polls,
                    clock,
                    interval,
                    settings.max_commit_size,
                    follow=settings.follow,
                    one_off=one_off,
                )
            )
    return repositories


def build_projections(
    settings: WowProperties,
    models: Sequence[Model],
    layout: StoreLayout,
    stores: Mapping[str, Store],
    polls: Mapping[str, StorePoll],
    repositories: Sequence[Repository[Any]],
) -> list[ProjectionRepository[Any]]:
    """A repository, not yet open, for each projection among the models."""
    by_name = {each.model.name: each for each in repositories}
    return [
        ProjectionRepository(
            model,
            [by_name[source.name] for source in model.sources],
            placement_of(layout.aggregates[model.name], stores),
            polls,
            follow=settings.follow,
        )
        for model in models
        if isinstance(model, Projection)
    ]


def build_subscriptions(
    settings: WowProperties,
    models: Sequence[Model],
    repositories: Sequence[Repository[Any]],
    polls: Mapping[str, StorePoll],
) -> Subscriptions:
    """What runs the plane's subscriptions. As with followers, `wow.follow` says whether this process does."""
    return Subscriptions(models, repositories, polls, delivers=DELIVERS.get(settings.follow))


class DatasetTable:
    """A dataset's table in its store. Like a repository, it is built with no I/O, and opened at the start."""

    records: Records
    """Set by `open`."""

    def __init__(self, dataset: Dataset[Any], store: Store) -> None:
        self.dataset = dataset
        self._store = store

    async def open(self) -> None:
        self.records = await self._store.tables.table(self.dataset)


def build_dataset_tables(
    models: Sequence[Model], layout: StoreLayout, stores: Mapping[str, Store]
) -> list[DatasetTable]:
    """A table, not yet open, for each dataset among the models."""
    return [
        DatasetTable(model, stores[layout.datasets[model.name]])
        for model in models
        if isinstance(model, Dataset)
    ]


def build_datasets(tables: Sequence[DatasetTable], permits: Permits) -> list[OpenDataset]:
    """The datasets as the gateway takes them. Their tables must be open."""
    return [OpenDataset(table.dataset, table.records, permits) for table in tables]
