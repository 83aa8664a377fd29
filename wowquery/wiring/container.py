"""The dependency-injector container, which says what each part of a plane is built from, and when."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any, Self, TypeVar

from dependency_injector.containers import DeclarativeContainer
from dependency_injector.providers import Factory, Object, Provider, Selector, Singleton

from wowquery.admission import dataset_permits, handler_permits
from wowquery.api.query_api import QueryApi
from wowquery.catalog.entries import CatalogDirectory
from wowquery.gateway.count_cache import CountCache
from wowquery.gateway.gateway import Gateway
from wowquery.handlers.named_queries import NamedQueryRunner
from wowquery.handlers.thread_permits import HandlerThreads
from wowquery.http.app_state import AppState
from wowquery.model.aggregate import Model
from wowquery.repository.tenant_erasure import TenantEraser
from wowquery.settings import WowProperties, load_settings
from wowquery.telemetry.gauges import Gauges
from wowquery.telemetry.observer import Observer
from wowquery.wiring.column_copies import build_column_stores
from wowquery.wiring.discovery import discover_models, discover_settings
from wowquery.wiring.factories import (
    build_dataset_tables,
    build_datasets,
    build_permits,
    build_polls,
    build_projections,
    build_repositories,
    build_stores,
    build_subscriptions,
    build_token_resolver,
)
from wowquery.wiring.layout import assign_stores
from wowquery.wiring.plugins import Plugins

T = TypeVar("T")


@dataclass(frozen=True)
class WiringCondition:
    """A setting that must be on for an optional part to be built. It may need another to be on too."""

    key: str
    is_on: Callable[[WowProperties], bool]
    needs: Self | None = None

    def unmet(self, settings: WowProperties) -> str | None:
        """Why the condition does not hold, or `None` if it does."""
        if self.needs is not None and (reason := self.needs.unmet(settings)):
            return reason
        return None if self.is_on(settings) else f"{self.key} is off"

    def __call__(self, settings: WowProperties) -> str:
        """The branch that a `Selector` takes."""
        return "off" if self.unmet(settings) else "on"


QUERIES = WiringCondition("wow.query.enabled", lambda it: it.query.enabled)
COUNT_CACHE = WiringCondition(
    "wow.query.count-cache.enabled", lambda it: it.query.count_cache.enabled, QUERIES
)
TOKENS = WiringCondition("wow.http.jwt", lambda it: it.http.jwt.configured, QUERIES)
FOLLOWERS = WiringCondition("wow.follow", lambda it: it.follow)


class PerStart(Singleton[T]):
    """A singleton that lives from one start of the plane to the next stop, when it is reset."""


def _when(
    condition: WiringCondition, settings: Provider[WowProperties], part: Provider[Any]
) -> Provider[Any]:
    """A provider of `part` if the condition holds, and of `None` if it does not."""
    return Selector(Factory(condition, settings), on=part, off=Object(None))


class Container(DeclarativeContainer):
    """Builds the parts of one plane from its settings. Override any provider before the plane opens.

    An optional part is `None` unless its condition holds. The container opens nothing: `start` does that.
    """

    # What the application or the command line gives.
    given_models: Provider[Sequence[Model] | None] = Object(None)
    settings_loader: Provider[Callable[..., WowProperties]] = Object(load_settings)
    clock: Provider[Callable[[], datetime]] = Object(partial(datetime.now, UTC))
    clients: Provider[Mapping[str, Any]] = Object({})
    """The application's own engines and clients, by the store's name."""
    query_clients: Provider[Mapping[str, Any]] = Object({})
    """As `clients`, for stores whose queries have a pool of their own."""
    one_off = Object(False)
    """Whether the process runs just one command. If so, its code does not decide how a source is read."""
    serves_queries = Object(True)
    """Whether the process goes on answering queries. If not, it fills no column copy."""

    # What is worked out once from those.
    settings = Singleton(discover_settings, settings_loader, given_models)
    models = Singleton(discover_models, settings, given_models)
    layout = Singleton(assign_stores, settings, models)
    plugins = Singleton(Plugins)
    catalog = Singleton(CatalogDirectory, settings.provided.catalog.directory)

    # The stores and the write path.
    stores = PerStart(build_stores, settings, layout, plugins, clients, query_clients)
    polls = PerStart(build_polls, settings, stores)
    repositories = PerStart(build_repositories, settings, models, layout, stores, polls, clock, one_off)
    projections = PerStart(build_projections, settings, models, layout, stores, polls, repositories)
    model_repositories = PerStart(operator.concat, repositories, projections)
    """Those of the aggregate types, and then those of the projections."""
    subscriptions = PerStart(build_subscriptions, settings, models, repositories, polls)
    tenant_eraser = PerStart(TenantEraser, repositories, stores, polls, clock, settings.provided.follow)
    dataset_tables = PerStart(build_dataset_tables, models, layout, stores)

    # The read path. `datasets`, and `gateway` with all that uses it, can be built only after `start`.
    permits = PerStart(build_permits, settings, stores)
    column_stores = PerStart(build_column_stores, layout, stores, permits)
    dataset_permits = PerStart(dataset_permits, settings.provided.query)
    datasets = PerStart(build_datasets, dataset_tables, dataset_permits)
    count_cache = _when(COUNT_CACHE, settings, PerStart(CountCache, settings.provided.query.count_cache))
    observer = PerStart(Observer, settings.provided.query.slow_threshold)
    gateway = _when(
        QUERIES,
        settings,
        PerStart(Gateway, model_repositories, datasets, permits, settings, count_cache, clock, observer),
    )
    handler_permits = PerStart(handler_permits, settings.provided.query)
    handler_threads = PerStart(HandlerThreads, handler_permits)
    gauges = PerStart(
        Gauges, model_repositories, permits, dataset_permits, handler_permits, count_cache, subscriptions
    )
    named_queries = _when(QUERIES, settings, PerStart(NamedQueryRunner, gateway, handler_threads))
    api = _when(QUERIES, settings, PerStart(QueryApi, gateway, named_queries, catalog))
    token_resolver = _when(TOKENS, settings, PerStart(build_token_resolver, settings))
    routes = _when(
        QUERIES,
        settings,
        Factory(AppState, gateway, named_queries, catalog, models, settings, token_resolver),
    )
    """Built for each `plane.asgi`, with its `caller` and `models`."""
