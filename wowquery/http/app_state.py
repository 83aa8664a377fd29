"""What one application serves, from a start of its plane to the next stop."""

from collections.abc import Sequence
from typing import Any

from cachetools import LRUCache

from wowquery.catalog.entries import CatalogDirectory
from wowquery.errors import AggregateNotFound, DatasetNotFound, ModelError
from wowquery.gateway import Gateway
from wowquery.gateway.targets import QueryTarget
from wowquery.handlers.named_queries import NamedQueryRunner
from wowquery.http.authentication import Resolver, chosen_resolver
from wowquery.http.event_streams import EventStreams
from wowquery.http.health import Health
from wowquery.model.aggregate import Model, ModelRef, name_of
from wowquery.model.dataset import Dataset
from wowquery.model.schema.shapes import RecordKind
from wowquery.settings import WowProperties


class AppState:
    def __init__(
        self,
        gateway: Gateway,
        named_queries: NamedQueryRunner,
        folder: CatalogDirectory,
        declared: Sequence[Model],
        settings: WowProperties,
        tokens: Resolver | None,
        *,
        caller: Resolver | None,
        models: Sequence[ModelRef] | None,
    ) -> None:
        self.gateway = gateway
        self.named_queries = named_queries
        self.folder = folder
        self.settings = settings
        self.resolver = chosen_resolver(caller, tokens, settings.query)
        self.takes_tokens = self.resolver is tokens
        self.streams = EventStreams(settings.query.stream.max_hold)
        self.documents = LRUCache[Any, dict[str, Any]](8)
        """The OpenAPI documents that have been made, by what they describe."""
        self.served = {
            (model.name.replace(".", "/"), kind): gateway.target(model, kind)
            for model in _chosen(declared, models)
            for kind in _kinds(model)
        }
        """By `<context>/<name>` and kind."""
        self.health = Health(self.served.values())

    def find(self, path: str, kind: RecordKind) -> QueryTarget:
        if found := self.served.get((path, kind)):
            return found
        if kind == "dataset":
            raise DatasetNotFound(f"no dataset is served at {path[:100]!r}: GET /wow/dataset lists them")
        raise AggregateNotFound(f"no aggregate type is served at {path[:100]!r}: GET /wow/openapi lists them")


def _chosen(declared: Sequence[Model], wanted: Sequence[ModelRef] | None) -> Sequence[Model]:
    if wanted is None:
        return declared
    known = {model.name: model for model in declared}
    names = [name_of(each) for each in wanted]
    if unknown := [name for name in names if name not in known]:
        raise ModelError(f"{unknown[0]} is not one of this plane's models: {', '.join(known)}")
    return [known[name] for name in names]


def _kinds(model: Model) -> tuple[RecordKind, ...]:
    return ("dataset",) if isinstance(model, Dataset) else ("snapshot", "events")
