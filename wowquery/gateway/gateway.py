"""The door to the read path, for the readers and for transports."""

from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from msgspec import structs

from wowquery.admission import Permits
from wowquery.errors import AggregateNotFound, DatasetNotFound, MalformedQuery, NotFound, nearest
from wowquery.gateway.answers import Answer
from wowquery.gateway.counts import CountCache
from wowquery.gateway.entries import Entrance, Entry, Scope, uncut
from wowquery.gateway.explain import Explanation, explain
from wowquery.gateway.path import ReadPath
from wowquery.gateway.served import Served, ServedDataset, serve_dataset, serve_repository
from wowquery.gateway.states import AggregateRead
from wowquery.gateway.streams import StreamChunk, stream
from wowquery.gateway.watch import Watch
from wowquery.gateway.watchers import Watchers
from wowquery.language.parsing import parse_query
from wowquery.language.queries import ListQuery, Query
from wowquery.model.aggregate import ModelRef, name_of
from wowquery.model.caller import Caller
from wowquery.model.identifiers import Identifier
from wowquery.model.schema.shapes import RecordKind
from wowquery.planning.access import Access
from wowquery.planning.descriptor import describe
from wowquery.planning.planner import Chunk
from wowquery.repository import Repository
from wowquery.settings import WowProperties

if TYPE_CHECKING:
    from wowquery.telemetry.observer import Observer

Document: TypeAlias = Query | Mapping[str, Any] | bytes | str
"""A query: parsed, as a mapping, or as JSON text."""


class Gateway:
    """`execute` is all that a simple transport needs. One that offers more finds what is `served`, has the
    `entrance` admit its caller, and passes both to the other methods."""

    def __init__(
        self,
        repositories: Sequence[Repository[Any]],
        datasets: Sequence[ServedDataset],
        permits: Mapping[str, Permits],
        settings: WowProperties,
        counts: CountCache | None,
        clock: Callable[[], datetime],
        observer: "Observer",
    ) -> None:
        self.entrance = Entrance(settings.query.entry_policy())
        self.path = ReadPath(settings.query, counts, clock, observer)
        self.watchers = Watchers(settings.query.watch, clock)
        self._properties = settings.query
        every = [
            served
            for repository in repositories
            for served in serve_repository(repository, permits, settings)
        ]
        every += [serve_dataset(dataset, settings) for dataset in datasets]
        self._served = {(served.name, served.declared.schema.kind): served for served in every}

    async def execute(
        self,
        model: ModelRef,
        query: Document,
        caller: Caller,
        entry: Entry | None = None,
        *,
        records: Literal["snapshot", "events"] = "snapshot",
        scope: Scope | None = None,
        strong: bool = False,
    ) -> Answer:
        """Run a query for a caller, within the budget of its entry. `records` means nothing to a dataset."""
        served = self.records(model, records)
        access = self.entrance.admit(served.declared, caller, entry, scope)
        return await self.answer(served, query, structs.replace(access, strong=strong))

    def records(self, model: ModelRef, kind: Literal["snapshot", "events"]) -> Served:
        """Those of an aggregate type, or the dataset of that name."""
        name = name_of(model)
        return self._served.get((name, "dataset")) or self.served(name, kind)

    def served(self, model: ModelRef, kind: RecordKind) -> Served:
        name = name_of(model)
        if found := self._served.get((name, kind)):
            return found
        what, error = (
            ("dataset", DatasetNotFound) if kind == "dataset" else ("aggregate type", AggregateNotFound)
        )
        known = [each for each, its_kind in self._served if its_kind == kind]
        hint = f": the nearest is {near}" if (near := nearest(name, known)) else ""
        raise error(f"this plane has no {what} {name[:100]!r}{hint}")

    async def answer(self, served: Served, query: Document, access: Access) -> Answer:
        answer = await self.path.run(served, _parsed(query), access)
        if answer.kind == "single" and not answer.size:
            raise NotFound(f"no record of {served.name} matches")
        return answer

    def stream(
        self, served: Served, query: Document, access: Access, after: str | None = None, patient: bool = True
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
            self.path,
            served,
            Chunk(parsed, self._properties.stream.chunk_size, after),
            uncut(access),
            patient,
        )

    def watch(self, served: Served, query: Document, access: Access) -> AsyncGenerator[Answer, None]:
        """The answer now, then each that differs, until the plane closes. A `single` may have no record."""
        # A replica may not have the write that woke the watch, and nothing would wake it again.
        fresh = structs.replace(uncut(access), fresh=True)
        return Watch(self.path, self.watchers, served, _parsed(query), fresh).answers()

    def aggregate(self, model: ModelRef, id: Identifier, access: Access) -> AggregateRead:
        """For `get` and `history`."""
        snapshots, events = self.served(model, "snapshot"), self.served(model, "events")
        return AggregateRead(self.path, snapshots, events, id, access, self._properties.state.max_replay)

    async def explain(self, served: Served, query: Document, access: Access) -> Explanation:
        return await explain(self.path, served, _parsed(query), access)

    def describe(self, served: Served, access: Access) -> dict[str, Any]:
        served.require_enabled()
        return describe(served.declared, access)


def _parsed(query: Document) -> Query:
    return query if isinstance(query, Query) else parse_query(query)
