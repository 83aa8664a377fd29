"""The door to the read path, for the readers and for transports."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from msgspec import UNSET, UnsetType, structs

from wowquery.admission import Permits
from wowquery.errors import AggregateNotFound, DatasetNotFound, MalformedQuery, NotFound, nearest
from wowquery.gateway.aggregate_read import AggregateRead
from wowquery.gateway.answers import Answer
from wowquery.gateway.authorization import Authorizer, EntryKind, Scope, without_default_limit
from wowquery.gateway.count_cache import CountCache
from wowquery.gateway.explain import Explanation, explain
from wowquery.gateway.live_queries import LiveQueries, LiveQuery
from wowquery.gateway.read_path import ReadPath
from wowquery.gateway.streams import StreamChunk, stream
from wowquery.gateway.targets import OpenDataset, QueryTarget, serve_dataset, serve_repository
from wowquery.language.parsing import parse_query
from wowquery.language.queries import ListQuery, Query
from wowquery.model.aggregate import ModelRef, name_of
from wowquery.model.caller import Caller
from wowquery.model.identifiers import Identifier
from wowquery.model.schema.shapes import RecordKind
from wowquery.planning.access import Access
from wowquery.planning.descriptor import describe
from wowquery.planning.planner import ChunkQuery
from wowquery.repository import Repository
from wowquery.settings import WowProperties

if TYPE_CHECKING:
    from wowquery.telemetry.observer import Observer

QueryDocument: TypeAlias = Query | Mapping[str, Any] | bytes | str
"""A query: parsed, as a mapping, or as JSON text."""


class Gateway:
    """`execute` is all that a simple transport needs. One that offers more finds what is `served`, has the
    `entrance` admit its caller, and passes both to the other methods."""

    def __init__(
        self,
        repositories: Sequence[Repository[Any]],
        datasets: Sequence[OpenDataset],
        permits: Mapping[str, Permits],
        settings: WowProperties,
        counts: CountCache | None,
        clock: Callable[[], datetime],
        observer: "Observer",
    ) -> None:
        self._authorizer = Authorizer(settings.query.entry_policy())
        self._path = ReadPath(settings.query, counts, clock, observer)
        self._live_queries = LiveQueries(settings.query.watch, clock)
        self._properties = settings.query
        every = [
            served
            for repository in repositories
            for served in serve_repository(repository, permits, settings)
        ]
        every += [serve_dataset(dataset, settings) for dataset in datasets]
        self._served = {(served.name, served.declared_rules.schema.kind): served for served in every}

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
        """Run a query for a caller, within the budget of its entry. `records` means nothing to a dataset."""
        served = self.target_or_dataset(model, records)
        access = self.authorize(served, caller, entry, scope)
        return await self.answer(served, query, structs.replace(access, strong=strong))

    def target_or_dataset(self, model: ModelRef, kind: Literal["snapshot", "events"]) -> QueryTarget:
        """Those of an aggregate type, or the dataset of that name."""
        name = name_of(model)
        return self._served.get((name, "dataset")) or self.target(name, kind)

    def target(self, model: ModelRef, kind: RecordKind) -> QueryTarget:
        name = name_of(model)
        if found := self._served.get((name, kind)):
            return found
        what, error = (
            ("dataset", DatasetNotFound) if kind == "dataset" else ("aggregate type", AggregateNotFound)
        )
        known = [each for each, its_kind in self._served if its_kind == kind]
        hint = f": the nearest is {near}" if (near := nearest(name, known)) else ""
        raise error(f"this plane has no {what} {name[:100]!r}{hint}")

    def authorize(
        self,
        served: QueryTarget,
        caller: Caller,
        entry: EntryKind | None,
        scope: Scope | None = None,
        claimed_tenant: str | None = None,
    ) -> Access:
        return self._authorizer.admit(served.declared_rules, caller, entry, scope, claimed_tenant)

    def caller_access(self, caller: Caller) -> Access:
        return self._authorizer.in_process(caller)

    def trusted_access(self, tenant: Identifier | UnsetType = UNSET) -> Access:
        return self._authorizer.trusted(tenant)

    def unbounded(self, access: Access) -> Access:
        return self._authorizer.unbounded(access)

    def revealed(self, access: Access) -> Access:
        return self._authorizer.revealed(access)

    @property
    def live_query_count(self) -> int:
        return len(self._live_queries)

    def close(self) -> None:
        self._live_queries.close()

    def run(self, served: QueryTarget, query: Query, access: Access) -> Awaitable[Answer]:
        return self._path.run(served, query, access)

    async def answer(self, served: QueryTarget, query: QueryDocument, access: Access) -> Answer:
        answer = await self._path.run(served, _parsed(query), access)
        if answer.kind == "single" and not answer.size:
            raise NotFound(f"no record of {served.name} matches")
        return answer

    def stream(
        self,
        served: QueryTarget,
        query: QueryDocument,
        access: Access,
        after: str | None = None,
        patient: bool = True,
    ) -> AsyncGenerator[StreamChunk, None]:
        """A `list` beyond the list limits, from its start or after a position, in one chunk or more.

        Unless `patient`, a later chunk may be refused as `Busy`, as the first may.
        """
        parsed = _parsed(query)
        if not isinstance(parsed, ListQuery):
            raise MalformedQuery.at(
                "kind", "invalid-request", f"only a list is streamed, not a {parsed.kind}"
            )
        return stream(
            self._path,
            served,
            ChunkQuery(parsed, self._properties.stream.chunk_size, after),
            without_default_limit(access),
            patient,
        )

    def watch(
        self, served: QueryTarget, query: QueryDocument, access: Access
    ) -> AsyncGenerator[Answer, None]:
        """The answer now, then each that differs, until the plane closes. A `single` may have no record."""
        # A replica may not have the write that woke the watch, and nothing would wake it again.
        fresh = structs.replace(without_default_limit(access), fresh=True)
        return LiveQuery(self._path, self._live_queries, served, _parsed(query), fresh).answers()

    def read_aggregate(self, model: ModelRef, id: Identifier, access: Access) -> AggregateRead:
        """For `get` and `history`."""
        snapshots, events = self.target(model, "snapshot"), self.target(model, "events")
        return AggregateRead(self._path, snapshots, events, id, access, self._properties.state.max_replay)

    async def explain(self, served: QueryTarget, query: QueryDocument, access: Access) -> Explanation:
        return await explain(self._path, served, _parsed(query), access)

    def describe(self, served: QueryTarget, access: Access) -> dict[str, Any]:
        served.require_enabled()
        return describe(served.declared_rules, access)


def _parsed(query: QueryDocument) -> Query:
    return query if isinstance(query, Query) else parse_query(query)
