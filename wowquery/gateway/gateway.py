"""The `Gateway`: the one door to the read path, for the readers, HTTP, named queries and the catalog."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

from msgspec import UNSET, UnsetType, structs

from wowquery.admission import Permits
from wowquery.errors import AggregateNotFound, DatasetNotFound, MalformedQuery, NotFound, nearest
from wowquery.gateway.aggregate_read import AggregateRead
from wowquery.gateway.answers import Answer
from wowquery.gateway.authorization import Authorizer, EntryKind, Scope, audit, without_default_limit
from wowquery.gateway.count_cache import CountCache
from wowquery.gateway.explain import Explanation, explain
from wowquery.gateway.live_queries import LiveQueries, LiveQuery
from wowquery.gateway.read_path import ReadPath
from wowquery.gateway.store_calls import with_timeout
from wowquery.gateway.streams import StreamChunk, stream
from wowquery.gateway.targets import OpenDataset, QueryTarget, dataset_target, lacks_log, repository_targets
from wowquery.language.parsing import parse_query
from wowquery.language.queries import ListQuery, Query
from wowquery.model.aggregate import ModelRef, name_of
from wowquery.model.caller import Caller
from wowquery.model.identifiers import Identifier
from wowquery.model.schema.shapes import RecordKind
from wowquery.planning.access import Access
from wowquery.planning.descriptor import describe
from wowquery.planning.planner import ChunkQuery
from wowquery.repository import ModelRepository
from wowquery.settings import WowProperties

if TYPE_CHECKING:
    from wowquery.telemetry.observer import Observer

T = TypeVar("T")

QueryDocument: TypeAlias = Query | Mapping[str, Any] | bytes | str
"""A query: parsed, as a mapping, or as JSON text."""


class Gateway:
    """Runs every read of a plane, with its scope, budget, permit and masks.

    `execute` is all that a simple transport needs. One that offers more takes three steps: it finds the
    `target` to read, gets an `Access` from `authorize`, and passes both to `answer`, `stream`, `watch` or
    another method.
    """

    def __init__(
        self,
        repositories: Sequence[ModelRepository[Any]],
        datasets: Sequence[OpenDataset],
        permits: Mapping[str, Permits],
        settings: WowProperties,
        counts: CountCache | None,
        clock: Callable[[], datetime],
        observer: "Observer",
    ) -> None:
        fixed_tenant_models = frozenset(each.model.name for each in repositories if each.tenant)
        self._authorizer = Authorizer(settings.query, fixed_tenant_models)
        self._path = ReadPath(settings.query, counts, clock, observer)
        self._live_queries = LiveQueries(settings.query.watch, clock)
        self._properties = settings.query
        targets = repository_targets(repositories, permits, settings)
        targets += [dataset_target(dataset, settings) for dataset in datasets]
        self._targets = {(target.name, target.declared_rules.schema.kind): target for target in targets}

    async def execute(
        self,
        model: ModelRef,
        query: QueryDocument,
        caller: Caller,
        entry: EntryKind | None = None,
        *,
        records: Literal["snapshot", "events"] = "snapshot",
        scope: Scope | None = None,
        strong: bool = False,
    ) -> Answer:
        """Run a query for a caller, within the budget of its `entry`.

        Pass `entry="http"` for any query from outside the process. `records` chooses between an aggregate
        type's snapshots and its events, and means nothing to a dataset.
        """
        target = self.target_or_dataset(model, records)
        access = self.authorize(target, caller, entry, scope)
        return await self.answer(target, query, structs.replace(access, strong=strong))

    def target(self, model: ModelRef, kind: RecordKind) -> QueryTarget:
        """Find a model's snapshots, event records or dataset rows, or raise that there is no such model."""
        name = name_of(model)
        if found := self._targets.get((name, kind)):
            return found
        if kind == "events" and (snapshots := self._targets.get((name, "snapshot"))):
            raise lacks_log(snapshots, "events")
        what, error = (
            ("dataset", DatasetNotFound) if kind == "dataset" else ("aggregate type", AggregateNotFound)
        )
        known = [each for each, its_kind in self._targets if its_kind == kind]
        hint = f": the nearest is {near}" if (near := nearest(name, known)) else ""
        raise error(f"this plane has no {what} {name[:100]!r}{hint}")

    def targets_of(self, model: ModelRef) -> list[QueryTarget]:
        """Return all that a model has: snapshots and event records, a projection's snapshots, or rows."""
        return [target for (name, _), target in self._targets.items() if name == name_of(model)]

    def has_log(self, model: ModelRef) -> bool:
        """Say whether a model has commits of its own, as an aggregate type does and a projection does not."""
        return (name_of(model), "events") in self._targets

    def target_or_dataset(self, model: ModelRef, kind: Literal["snapshot", "events"]) -> QueryTarget:
        """Find the dataset of that name, or else the aggregate type's records of that `kind`."""
        name = name_of(model)
        return self._targets.get((name, "dataset")) or self.target(name, kind)

    def authorize(
        self,
        target: QueryTarget,
        caller: Caller,
        entry: EntryKind | None,
        scope: Scope | None = None,
        claimed_tenant: str | None = None,
        models: frozenset[str] | None = None,
    ) -> Access:
        """Work out what a transport's caller may read of a target, or raise `Forbidden`.

        `scope` is what a `cross_scope` caller asks for in place of its own. `claimed_tenant` is a tenant that
        nothing has authenticated, such as a header's. `models` names those that the transport serves, if not
        all: references lead to no other.
        """
        return self._authorizer.authorize(target.declared_rules, caller, entry, scope, claimed_tenant, models)

    def caller_access(self, caller: Caller) -> Access:
        """Return a caller's in-process access, which holds for every target."""
        return self._authorizer.caller_access(caller)

    def trusted_access(self, tenant: Identifier | UnsetType = UNSET) -> Access:
        """Return trusted code's access to one tenant, or to all."""
        return self._authorizer.trusted_access(tenant)

    def unbounded(self, access: Access) -> Access:
        """Lift the budget from a trusted access. Only `wow.query.unbounded-timeout` is left."""
        return self._authorizer.unbounded(access)

    def revealed(self, access: Access) -> Access:
        """Let a trusted access see `display` values unmasked."""
        return self._authorizer.revealed(access)

    def run(self, target: QueryTarget, query: Query, access: Access) -> Awaitable[Answer]:
        """Run a parsed query. A `single` that matches nothing gives an answer with no record."""
        return self._path.run(target, query, access)

    async def answer(self, target: QueryTarget, query: QueryDocument, access: Access) -> Answer:
        """Parse and run a query. A `single` that matches nothing raises `NotFound`."""
        answer = await self._path.run(target, _as_query(query), access)
        if answer.kind == "single" and not answer.size:
            raise NotFound(f"no record of {target.name} matches")
        return answer

    def stream(
        self,
        target: QueryTarget,
        query: QueryDocument,
        access: Access,
        after: str | None = None,
        always_wait: bool = True,
    ) -> AsyncGenerator[StreamChunk, None]:
        """Run a `list` beyond the list limits, from its start or `after` a position, in one chunk or more.

        The first chunk may be refused as `Busy`. With `always_wait`, later ones wait for a permit however
        long that takes.
        """
        parsed = _as_query(query)
        if not isinstance(parsed, ListQuery):
            raise MalformedQuery.at(
                "kind", "invalid-request", f"only a list is streamed, not a {parsed.kind}"
            )
        return stream(
            self._path,
            target,
            ChunkQuery(parsed, self._properties.stream.chunk_size, after),
            without_default_limit(access),
            always_wait,
        )

    def watch(
        self, target: QueryTarget, query: QueryDocument, access: Access
    ) -> AsyncGenerator[Answer, None]:
        """Run a live query: yield the answer now, then each that differs, until the plane closes.

        The answer to a `single` may have no record.
        """
        # A replica may not have the write that woke the watch, and nothing would wake it again.
        fresh = structs.replace(without_default_limit(access), fresh=True)
        return LiveQuery(self._path, self._live_queries, target, _as_query(query), fresh).answers()

    def read_aggregate(self, model: ModelRef, id: Identifier, access: Access) -> AggregateRead:
        """Return an object that reads one aggregate by its id: its state, or its history."""
        snapshots = self.target(model, "snapshot")
        events = self._targets.get((snapshots.name, "events"))
        return AggregateRead(self._path, snapshots, events, id, access, self._properties.state.max_replay)

    async def explain(self, target: QueryTarget, query: QueryDocument, access: Access) -> Explanation:
        """Say how a query would run, without running it."""
        return await explain(self._path, target, _as_query(query), access)

    def describe(self, target: QueryTarget, access: Access) -> dict[str, Any]:
        """Return the descriptor: the target's fields, and what this access may do with each."""
        target.require_enabled()
        if any(each.disabled for each in target.snapshots_by_model.values()):
            enabled = frozenset(name for name, each in target.snapshots_by_model.items() if not each.disabled)
            access = structs.replace(
                access, models=enabled if access.models is None else enabled & access.models
            )
        return describe(target.declared_rules, access)

    def with_timeout(
        self, target: QueryTarget, access: Access, work: Callable[[], Awaitable[T]]
    ) -> Awaitable[T]:
        """Await work that is part of a read, such as a handler, within the budget's timeout."""
        return with_timeout(target, access, work)

    def audit(self, target: QueryTarget, access: Access) -> None:
        """Log on `wowquery.audit` that a handler was shown unmasked values. A query logs itself."""
        audit(access, target.rules)

    @property
    def live_query_count(self) -> int:
        """How many live queries are open."""
        return len(self._live_queries)

    def close(self) -> None:
        """End the live queries, as the plane closes."""
        self._live_queries.close()


def _as_query(query: QueryDocument) -> Query:
    return query if isinstance(query, Query) else parse_query(query)
