"""`JoinedRead`: runs a statement that follows references.

A `$lookup` runs a query for each record, which is slow for many. So unless the statement has few records of
its own, the other side of each join is fetched first, from the same snapshot, and put into the pipeline.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import bson
from bson import Timestamp

from wowquery import QueryFailed
from wowquery.spi.plan import (
    ALWAYS,
    AnyReferrer,
    AnyTarget,
    Bindings,
    Condition,
    Field,
    Link,
    Select,
    Statement,
    equalities,
    may_be_refused,
)
from wowquery.stores.shared.indexes import in_index_order
from wowquery.stores.shared.references import (
    ID,
    SemiJoin,
    joins_by_scanning,
    narrowing_parts,
    other_side,
    pinned_tenant,
)
from wowquery_mongo.compiler.joins import (
    FetchedSide,
    Reads,
    fields_by_link,
    ids_term,
    paired,
    projection_of,
    reads_of,
    semi_joins_in,
)
from wowquery_mongo.compiler.matches import JoinedCollection, PipelineTarget, match_stages
from wowquery_mongo.compiler.selects import is_sorted_before_joins
from wowquery_mongo.compiler.terms import Term, when
from wowquery_mongo.connection import MongoConnection
from wowquery_mongo.documents import Document, Pipeline
from wowquery_mongo.indexes import RecordIndexes
from wowquery_mongo.locator import CollectionLocator

FEW_RECORDS = 100
"""Up to this many records of its own, a statement looks up each one's references."""
MAX_FETCHED = 50_000
"""The most records that are fetched for one join."""
_MAX_BYTES = 6 << 20
"""The most that one pipeline holds of them. A page has its filter twice, in a command of 16 MB at most."""
_MAX_TARGET_BYTES = 1000
_KEY = "key"

BuildPipeline: TypeAlias = Callable[[PipelineTarget], Pipeline]


class JoinSide(NamedTuple):
    """What a join needs of one model's generation."""

    locator: CollectionLocator
    indexes: RecordIndexes


class JoinedRead:
    """One run of a statement whose filter has been through `with_semi_joins`."""

    _connection: MongoConnection
    _located: Mapping[CollectionLocator, PipelineTarget]
    _time: Timestamp | None

    def __init__(self, own: JoinSide, statement: Statement, bindings: Bindings) -> None:
        self._own = own
        self._others: Mapping[str, JoinSide] = {
            it.model: bindings.joined[it.model].side for it in statement.joined
        }
        self._statement = statement
        self._bindings = bindings

    def scans(self) -> bool:
        """Whether it reads all of a tenant's records of a model, for want of an index."""
        others = {model: side.indexes for model, side in self._others.items()}
        return joins_by_scanning(self._own.indexes, others, self._statement)

    async def run(self, pipeline: BuildPipeline, *, rows_only: bool) -> list[Document]:
        """The pipeline's documents. With `rows_only`, those are a select's rows and nothing else.

        It runs again if a rebuild has replaced one of the collections. That is always checked, since a
        dropped collection reads as empty, as if it had no targets.
        """
        while True:
            target = await self._locate()
            try:
                found = await self._among_first(target, pipeline) if rows_only else None
                if found is None:
                    found = await self._query(target, pipeline(await self._with_all_fetched(target)))
            except QueryFailed:
                if not await self._was_replaced():
                    raise
            else:
                if not await self._was_replaced():
                    return found

    async def prepare(self) -> tuple[MongoConnection, PipelineTarget]:
        """The connection that the statement would run on, and its pipeline's target."""
        target = await self._locate()
        return self._connection, await self._with_all_fetched(target)

    async def _locate(self) -> PipelineTarget:
        """Find the collections, and the server that has them all."""
        statement, own = self._statement, self._own.locator
        locators = dict.fromkeys([own, *(side.locator for side in self._others.values())])
        found = {locator: await locator.target(self._bindings.fresh) for locator in locators}
        connections = [connection for connection, _ in found.values()]
        self._connection = next((each for each in connections if each.is_primary), connections[0])
        self._located = {locator: target for locator, (_, target) in found.items()}
        self._time = None
        joined = {
            each.model: JoinedCollection(
                self._located[self._others[each.model].locator].collection, each.where
            )
            for each in statement.joined
        }
        return self._located[own]._replace(joined=joined)

    async def _among_first(self, target: PipelineTarget, pipeline: BuildPipeline) -> list[Document] | None:
        """A select's rows, if its first few records give them all, which saves fetching many referrers."""
        select, values = self._statement, self._bindings.values
        if not isinstance(select, Select) or select.limit is None or not is_sorted_before_joins(select):
            return None
        if values[select.limit] > FEW_RECORDS or not in_index_order(
            self._own.indexes, select.where, select.order
        ):
            return None
        for node in semi_joins_in([select.where]):
            link, tenant = node.link, pinned_tenant(select.where)
            where = other_side(link, target.joined[link.model].visible, node.condition, tenant)
            if isinstance(node, AnyReferrer) and not await self._has_few(
                self._others[link.model], target.across(link), where
            ):
                found = await self._query(target, pipeline(target._replace(first_records=FEW_RECORDS + 1)))
                return found if len(found) == values[select.limit] else None
        return None

    async def _with_all_fetched(self, target: PipelineTarget) -> PipelineTarget:
        return await self._with_fetched(self._own, target, self._statement.where, reads_of(self._statement))

    async def _was_replaced(self) -> bool:
        return await CollectionLocator.was_any_replaced(self._located, self._connection.is_primary)

    async def _query(self, target: PipelineTarget, pipeline: Pipeline) -> list[Document]:
        return await self._connection.query(target.collection, pipeline, self._bindings.timeout, self._time)

    async def _with_fetched(
        self, side: JoinSide, target: PipelineTarget, where: Condition, reads: Reads
    ) -> PipelineTarget:
        """The target of a pipeline, with the other sides of as many of its joins as fit."""
        reads = where, *reads
        # Arithmetic that can fail must see only the records that a match is joined to.
        joins: dict[Link | SemiJoin, Sequence[Field]] = {
            node: () for node in semi_joins_in(reads) if not may_be_refused(node)
        }
        joins.update(fields_by_link(reads).items())
        if not joins or await self._has_few(side, target, where):
            return target
        slot = pinned_tenant(where)
        tenant = None if slot is None else self._bindings.values[slot]
        self._time = self._time or await self._connection.snapshot_time(target.collection, tenant)
        fetched, room = {}, _MAX_BYTES
        for join, fields in joins.items():
            found = await self._fetch(target, join, fields, slot)
            if found is not None and (size := len(bson.encode(found._asdict()))) <= room:
                fetched[join], room = found, room - size
        return target._replace(fetched=fetched)

    async def _has_few(self, side: JoinSide, target: PipelineTarget, where: Condition) -> bool:
        """Whether an index shows that few records can meet a filter."""
        if ID.steps in equalities(where):
            return True
        if (indexed := narrowing_parts(side.indexes, where)) is None:
            return False
        beyond: Pipeline = [{"$skip": FEW_RECORDS}, {"$limit": 1}, {"$project": {"_id": 0, "tenantId": 1}}]
        return not await self._query(target, [*match_stages(indexed, self._bindings.values, target), *beyond])

    async def _fetch(
        self, target: PipelineTarget, join: Link | SemiJoin, fields: Sequence[Field], tenant: int | None
    ) -> FetchedSide | None:
        """The other side of a join, or `None` if it is too large."""
        link, condition = (join, ALWAYS) if isinstance(join, Link) else (join.link, join.condition)
        where = other_side(link, target.joined[link.model].visible, condition, tenant)
        other = await self._with_fetched(self._others[link.model], target.across(link), where, fields)
        are_paired = link.same_tenant and tenant is None
        stages = match_stages(where, self._bindings.values, other, reads=fields)
        found = await self._query(
            other, [*stages, *_fetch_stages(join, fields, are_paired), {"$limit": MAX_FETCHED + 1}]
        )
        if len(found) > MAX_FETCHED or not all(found):
            return None
        keys = [each.pop(_KEY) for each in found]
        return FetchedSide(keys, are_paired, found if fields else ())


def _fetch_stages(join: Link | SemiJoin, fields: Sequence[Field], are_paired: bool) -> Pipeline:
    """The stages that give each record's key and fields, or an empty document if those are large."""

    def key(id_: Term) -> Term:
        return paired(id_) if are_paired else id_

    if isinstance(join, Link | AnyTarget):
        small = when({"$lte": [{"$bsonSize": "$$ROOT"}, _MAX_TARGET_BYTES]}, "$$ROOT", {})
        keys: Pipeline = [{"$project": projection_of(fields) | {_KEY: key("$aggregateId")}}]
        return [*keys, {"$replaceWith": small}] if fields else keys
    return [
        {"$project": {"tenantId": 1, _KEY: ids_term(join.link)}},
        {"$unwind": f"${_KEY}"},
        {"$group": {"_id": key(f"${_KEY}")}},
        {"$match": {"_id": {"$ne": None}}},
        {"$project": {"_id": 0, _KEY: "$_id"}},
    ]
