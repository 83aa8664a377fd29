"""Builds the parts of which there is one for each store or model."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any

from wowquery.admission import Permits, store_permits
from wowquery.errors import SettingsError
from wowquery.http.authentication import Resolver
from wowquery.model.aggregate import AggregateType, Model
from wowquery.projections.store_poll import StorePoll
from wowquery.repository import Placement, Repository
from wowquery.settings import AggregateProperties, WowProperties, bind_options
from wowquery.stores.store import Store, StoreContext
from wowquery.wiring.layout import Layout, StoreNames
from wowquery.wiring.plugins import Plugins


class AppendMeter:
    """Takes a store's reports to its permits, which can only be sized once the store is built."""

    def __init__(self) -> None:
        self.permits: Mapping[str, Permits] = {}

    def record(self, store: str, seconds: float, waited: bool) -> None:
        if store in self.permits:
            self.permits[store].record_append(seconds, waited)


def build_stores(
    settings: WowProperties,
    layout: Layout,
    plugins: Plugins,
    clients: Mapping[str, Any],
    query_clients: Mapping[str, Any],
    meter: AppendMeter,
) -> dict[str, Store]:
    for name in {*clients, *query_clients} - layout.stores.keys():
        raise SettingsError(
            f"a client was handed in for the store {name!r}: declare wow.stores.{name}.url too"
        )
    stores = {}
    for name, properties in layout.stores.items():
        store_type = plugins.store_type(name, properties.scheme)
        context = StoreContext(
            name,
            properties,
            properties.ddl or settings.ddl,
            bind_options(properties, store_type.options_type),
            clients.get(name),
            query_clients.get(name),
            partial(meter.record, name),
            (properties.write_timeout or settings.write_timeout).total_seconds(),
        )
        if name in layout.used:
            stores[name] = store_type(context)
    return stores


def build_permits(
    settings: WowProperties, stores: Mapping[str, Store], meter: AppendMeter
) -> Mapping[str, Permits]:
    meter.permits = {
        name: store_permits(name, settings.query, store.context.properties, store.pool)
        for name, store in stores.items()
    }
    return meter.permits


def build_tokens(settings: WowProperties) -> Resolver:
    # Imported here, because PyJWT loads cryptography, which only a server has a use for.
    from wowquery.http.tokens import TokenResolver

    return TokenResolver(settings.http.jwt)


def build_polls(settings: WowProperties, stores: Mapping[str, Store]) -> dict[str, StorePoll]:
    interval = settings.query.watch.poll_interval.total_seconds()
    return {name: StorePoll(store, interval) for name, store in stores.items()}


def placement_of(names: StoreNames, stores: Mapping[str, Store], tenant: str | None = None) -> Placement:
    return Placement(stores[names.log], stores[names.snapshots], stores[names.events], tenant)


def build_repositories(
    settings: WowProperties,
    models: Sequence[Model],
    layout: Layout,
    stores: Mapping[str, Store],
    polls: Mapping[str, StorePoll],
    clock: Callable[[], datetime],
    one_off: bool,
) -> list[Repository[Any]]:
    repositories = []
    for model in models:
        if isinstance(model, AggregateType):
            tenant = settings.aggregates.get(model.name, AggregateProperties()).tenant
            placement = placement_of(layout.aggregates[model.name], stores, tenant)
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
