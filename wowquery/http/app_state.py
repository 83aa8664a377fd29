"""What an ASGI application holds from a start of its plane to the next stop."""

from collections.abc import Sequence
from typing import Any

from cachetools import LRUCache

from wowquery.catalog.entries import CatalogDirectory
from wowquery.errors import AggregateNotFound, DatasetNotFound, ModelError
from wowquery.gateway import Gateway
from wowquery.gateway.targets import QueryTarget, lacks_log
from wowquery.handlers.named_queries import NamedQueryRunner
from wowquery.http.authentication import Resolver, choose_resolver
from wowquery.http.connection import Disconnects
from wowquery.http.event_streams import EventStreams
from wowquery.http.health import HealthCheck
from wowquery.model.aggregate import Model, ModelRef, name_of
from wowquery.model.schema.shapes import RecordKind
from wowquery.settings import WowProperties


class AppState:
    """The parts of an open plane that the routes use, and the models that one application serves.

    `declared` is every model of the plane, and `tokens` the resolver that the settings describe. `caller` and
    `models` are the arguments of `plane.asgi`.
    """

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
        self.resolver = choose_resolver(caller, tokens, settings.query)
        self.uses_tokens = self.resolver is tokens
        self.disconnects = Disconnects()
        self.streams = EventStreams(settings.query.stream.max_hold)
        self.openapi_documents = LRUCache[Any, dict[str, Any]](8)
        """The OpenAPI documents that have been made, by what they describe."""
        self.targets = {
            (model.name.replace(".", "/"), target.declared_rules.schema.kind): target
            for model in _served_models(declared, models)
            for target in gateway.targets_of(model)
        }
        """What can be queried, by the model's `<context>/<name>` and the kind of record."""
        self.models = None if models is None else frozenset(each.name for each in self.targets.values())
        """The names of the models that are served, if not all are. References lead to no other."""
        self.health = HealthCheck(self.targets.values())

    def find_target(self, path: str, kind: RecordKind) -> QueryTarget:
        """Return the target at a URL's `<context>/<name>`, or raise why there is none."""
        if found := self.targets.get((path, kind)):
            return found
        if kind == "events" and (snapshots := self.targets.get((path, "snapshot"))):
            raise lacks_log(snapshots, "events")
        if kind == "dataset":
            raise DatasetNotFound(f"no dataset is served at {path[:100]!r}: GET /wow/dataset lists them")
        raise AggregateNotFound(f"no aggregate type is served at {path[:100]!r}: GET /wow/openapi lists them")


def _served_models(declared: Sequence[Model], wanted: Sequence[ModelRef] | None) -> Sequence[Model]:
    if wanted is None:
        return declared
    known = {model.name: model for model in declared}
    names = [name_of(each) for each in wanted]
    if unknown := [name for name in names if name not in known]:
        raise ModelError(f"{unknown[0]} is not one of this plane's models: {', '.join(known)}")
    return [known[name] for name in names]
