"""The conditions under which optional parts are wired.

What is built from what.
"""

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
from wowquery.gateway.targets import OpenDataset
from wowquery.handlers.named_queries import NamedQueryRunner
from wowquery.handlers.thread_permits import HandlerThreads
from wowquery.http.app_state import AppState
from wowquery.model.aggregate import Model
from wowquery.settings import WowProperties, load_settings
from wowquery.telemetry.gauges import Gauges
from wowquery.telemetry.observer import Observer
from wowquery.wiring.discovery import discover_models, discover_settings
from wowquery.wiring.factories import (
    AppendMeter,
    build_permits,
    build_polls,
    build_repositories,
    build_stores,
    build_tokens,
)
from wowquery.wiring.layout import lay_out
from wowquery.wiring.plugins import Plugins


@dataclass(frozen=True)
class Condition:
    """A switch among the settings, which may depend on another."""

    key: str
    read: Callable[[WowProperties], bool]
    needs: Self | None = None

    def unmet(self, settings: WowProperties) -> str | None:
        """Why the part is not wired, if it is not."""
        if self.needs is not None and (reason := self.needs.unmet(settings)):
            return reason
        return None if self.read(settings) else f"{self.key} is off"

    def __call__(self, settings: WowProperties) -> str:
        return "off" if self.unmet(settings) else "on"


QUERIES = Condition("wow.query.enabled", lambda it: it.query.enabled)
COUNT_CACHE = Condition("wow.query.count-cache.enabled", lambda it: it.query.count_cache.enabled, QUERIES)
TOKENS = Condition("wow.http.jwt", lambda it: it.http.jwt.configured, QUERIES)
FOLLOWERS = Condition("wow.follow", lambda it: it.follow)


T = TypeVar("T")


class PerStart(Singleton[T]):
    """A part that lives from a start to the next stop."""


def _when(condition: Condition, settings: Provider[WowProperties], part: Provider[Any]) -> Provider[Any]:
    return Selector(Factory(condition, settings), on=part, off=Object(None))


class Container(DeclarativeContainer):
    """Binds the settings, and builds each part whose condition holds. Any provider can be overridden.

    It opens nothing: `start` does, on an exit stack.
    """

    given_models: Provider[Sequence[Model] | None] = Object(None)
    settings_loader: Provider[Callable[..., WowProperties]] = Object(load_settings)
    clock: Provider[Callable[[], datetime]] = Object(partial(datetime.now, UTC))
    clients: Provider[Mapping[str, Any]] = Object({})
    """The application's own engines and clients, by the store's name."""
    query_clients: Provider[Mapping[str, Any]] = Object({})

    settings = Singleton(discover_settings, settings_loader, given_models)
    models = Singleton(discover_models, settings, given_models)
    layout = Singleton(lay_out, settings, models)
    plugins = Singleton(Plugins)
    catalog = Singleton(CatalogDirectory, settings.provided.catalog.directory)

    append_meter = PerStart(AppendMeter)
    stores = PerStart(build_stores, settings, layout, plugins, clients, query_clients, append_meter)
    polls = PerStart(build_polls, settings, stores)
    one_off = Object(False)
    """The process runs one command, so its code does not decide how a source is read."""
    repositories = PerStart(build_repositories, settings, models, layout, stores, polls, clock, one_off)

    permits = PerStart(build_permits, settings, stores, append_meter)
    dataset_permits = PerStart(dataset_permits, settings.provided.query)
    datasets: Provider[list[OpenDataset]] = PerStart(list)
    """Filled by `start`, since a table has to be opened."""
    count_cache = _when(COUNT_CACHE, settings, PerStart(CountCache, settings.provided.query.count_cache))
    observer = PerStart(Observer, settings.provided.query.slow_threshold)
    gateway = _when(
        QUERIES,
        settings,
        PerStart(Gateway, repositories, datasets, permits, settings, count_cache, clock, observer),
    )
    handler_permits = PerStart(handler_permits, settings.provided.query)
    handler_threads = PerStart(HandlerThreads, handler_permits)
    gauges = PerStart(Gauges, repositories, permits, dataset_permits, handler_permits, count_cache)
    named_queries = _when(QUERIES, settings, PerStart(NamedQueryRunner, gateway, handler_threads))
    api = _when(QUERIES, settings, PerStart(QueryApi, gateway, named_queries, catalog))
    token_resolver = _when(TOKENS, settings, PerStart(build_tokens, settings))
    routes = _when(
        QUERIES,
        settings,
        Factory(AppState, gateway, named_queries, catalog, models, settings, token_resolver),
    )
    """Built for each `plane.asgi`, with its `caller` and `models`."""
