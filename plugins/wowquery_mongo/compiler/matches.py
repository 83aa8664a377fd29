"""Compiles the stages that begin every pipeline: they filter the records, and join others to them."""

from collections.abc import Mapping, Sequence
from itertools import filterfalse
from typing import Any, NamedTuple

from wowquery.spi.plan import (
    ALWAYS,
    NEVER,
    AllOf,
    AnyReferrer,
    AnyTarget,
    Condition,
    Field,
    In,
    Link,
    SnapshotMatches,
    may_be_refused,
)
from wowquery.stores.shared.indexes import conjuncts
from wowquery.stores.shared.references import ID, SemiJoin, refers_to_any
from wowquery_mongo.compiler.conditions import filter_of, predicate
from wowquery_mongo.compiler.joins import (
    FetchedSide,
    Reads,
    fields_by_link,
    ids_term,
    keys_for,
    own_key_term,
    position_in,
    projection_of,
    semi_joins_in,
)
from wowquery_mongo.compiler.terms import Term, TermContext, dotted_path, join_field
from wowquery_mongo.documents import POSITION, Document, Pipeline

_SAME_TENANT = {"$eq": ["$tenantId", "$$tenant"]}


class JoinedCollection(NamedTuple):
    """The collection of a model that references lead to, and which of its records exist for the reader."""

    name: str
    visible: Condition


class PipelineTarget(NamedTuple):
    """The collection that a pipeline runs on, and that of the snapshots that say who may see its records.

    For a query of snapshots they are the same.
    """

    collection: str
    snapshots: str
    up_to: int | None = None
    """For event records: the last log position to show, which is the snapshots' checkpoint."""
    joined: Mapping[str, JoinedCollection] = {}
    """The collections that the statement's references lead to, by model."""
    fetched: Mapping[Link | SemiJoin, FetchedSide] = {}
    """The joins that need no `$lookup` for each record."""
    first_records: int | None = None
    """If set, only this many records are joined: the first in the order. So some matches may be missed."""

    def across(self, link: Link) -> "PipelineTarget":
        """The target of a pipeline on a link's other side."""
        name = self.joined[link.model].name
        return PipelineTarget(name, name, joined=self.joined)


def match_stages(
    where: Condition,
    values: Sequence[Any],
    target: PipelineTarget,
    sort: Document | None = None,
    reads: Reads = (),
) -> Pipeline:
    """The stages that keep the records which meet a condition, in the order of `sort` if it is given.

    The sort goes before any join, so that a page joins no more records than it needs. The records that are
    kept also have what `reads` need of their references.
    """
    parts = list(conjuncts(where))
    scopes = [part.condition for part in parts if isinstance(part, SnapshotMatches)]
    own = [part for part in parts if not isinstance(part, SnapshotMatches)]
    safe, refusable = list(filterfalse(may_be_refused, own)), list(filter(may_be_refused, own))
    joins = _JoinStages(values, target)
    linked: list[Condition] = [part for part in safe if joins.are_needed_by(part)] if target.joined else []
    wanted = filter_of(AllOf(tuple(part for part in safe if part not in linked)), values)
    if not refusable and (by_ids := joins.take_lists_of_ids(linked)):
        wanted = {**wanted, "$and": [*wanted.get("$and", ()), *by_ids]}
    if target.collection == target.snapshots and "deleted" not in wanted:
        # `deleted` is an index's second field. Given both its values, the server can merge them in order.
        wanted = {**wanted, "deleted": {"$in": [False, True]}}
    if target.up_to is not None:
        wanted = {**wanted, POSITION: {"$lte": target.up_to}}
    stages: Pipeline = [{"$match": wanted}]
    if sort:
        stages.append({"$sort": sort})
    if target.first_records is not None:
        stages.append({"$limit": target.first_records})
    if scopes:
        stages += _snapshot_stages(AllOf(tuple(scopes)), values, target)
    for part in linked:
        stages += [*joins.stages_for([part]), {"$match": filter_of(part, values)}]
    if refusable:
        # These conditions can fail the query, so they must see only records that pass all the others. The
        # server merges and reorders stages, so each stage tests the others again first.
        tests = [{"$ne": ["$snapshot", []]}] if scopes else []
        tests.append(predicate(AllOf(tuple(safe)), TermContext(values)))
        for number, part in enumerate(refusable):
            if needed := joins.stages_for([part]):
                stages += [_in_turn(tests), *needed] if number else needed
            tests.append(predicate(part, TermContext(values)))
        stages.append(_in_turn(tests))
    return [*stages, *joins.stages_for(reads)]


def _in_turn(tests: Sequence[Term]) -> Document:
    """The stage that keeps the records which pass all the tests, each tried only after those before it."""
    branches = [{"case": {"$not": [test]}, "then": False} for test in tests]
    return {"$match": {"$expr": {"$switch": {"branches": branches, "default": True}}}}


def _snapshot_stages(condition: Condition, values: Sequence[Any], target: PipelineTarget) -> Pipeline:
    """The stages that keep the event records whose aggregate's snapshot meets a condition."""
    same_aggregate = [_SAME_TENANT, {"$eq": ["$aggregateId", "$$id"]}]
    snapshot = [{"$match": {"$expr": {"$and": same_aggregate}}}, {"$match": filter_of(condition, values)}]
    lookup = {
        "from": target.snapshots,
        "let": {"tenant": "$tenantId", "id": "$aggregateId"},
        "pipeline": [*snapshot, {"$project": {"_id": 1}}],
        "as": "snapshot",
    }
    return [{"$lookup": lookup}, {"$match": {"snapshot": {"$ne": []}}}]


class _JoinStages:
    """Makes the stages that follow one pipeline's references, each once."""

    def __init__(self, values: Sequence[Any], target: PipelineTarget) -> None:
        self._values = values
        self._target = target
        self._semi_joins: set[SemiJoin] = set()
        self._fields: dict[Link, list[Field]] = {}

    def are_needed_by(self, part: Condition) -> bool:
        return bool(semi_joins_in([part]) or fields_by_link([part]))

    def take_lists_of_ids(self, parts: list[Condition]) -> list[Document]:
        """Remove the semi-joins whose ids are known, and return filters for those, which indexes answer."""
        filters = []
        for part in list(parts):
            if not isinstance(part, AnyTarget | AnyReferrer):
                continue
            if (side := self._target.fetched.get(part)) is not None and not side.are_paired:
                parts.remove(part)
                if isinstance(part, AnyTarget):
                    condition, keys = refers_to_any(part.link, 0), keys_for(part.link, side.keys)
                else:
                    condition, keys = In(ID, 0), tuple(side.keys)
                filters.append(filter_of(condition if keys else NEVER, [keys]))
        return filters

    def stages_for(self, reads: Reads) -> Pipeline:
        """The stages that add what these parts of a statement read, and earlier stages have not added."""
        if not self._target.joined:
            return []
        stages: Pipeline = []
        for node in semi_joins_in(reads):
            if node not in self._semi_joins:
                self._semi_joins.add(node)
                stages += self._semi_join(node)
        for link, fields in fields_by_link(reads).items():
            joined = self._fields.setdefault(link, [])
            is_complete = joined and link in self._target.fetched
            if not is_complete and not set(fields) <= set(joined):
                joined += fields
                stages += self._left_join(link, joined)
        return stages

    def _semi_join(self, node: SemiJoin) -> Pipeline:
        link, name = node.link, join_field(node)
        if (side := self._target.fetched.get(node)) is not None:
            ids = ids_term(link) if isinstance(node, AnyTarget) else "$aggregateId"
            each = ids if isinstance(node, AnyTarget) and link.lists else [ids]
            found = {"$map": {"input": each, "in": {"$gte": [position_in(side, "$$this"), 0]}}}
            return [{"$set": {name: {"$anyElementTrue": found}}}]
        if isinstance(node, AnyTarget):
            local, foreign = ids_term(link), "aggregateId"
        else:
            steps = tuple(step for field in (*link.lists, link.key) for step in field.steps)
            local, foreign = own_key_term(link), str(dotted_path(steps))
        lookup = self._lookup(link, name, local, foreign, node.condition, [ID])
        return [*lookup, {"$set": {name: {"$ne": [f"${name}", []]}}}]

    def _left_join(self, link: Link, fields: Sequence[Field]) -> Pipeline:
        name = join_field(link)
        if (side := self._target.fetched.get(link)) is not None:
            # The position -1 gives the last element.
            targets = {"$literal": [*side.targets, None]}
            return [{"$set": {name: {"$arrayElemAt": [targets, position_in(side, ids_term(link))]}}}]
        lookup = self._lookup(link, name, ids_term(link), "aggregateId", ALWAYS, fields)
        return [*lookup, {"$set": {name: {"$first": f"${name}"}}}]

    def _lookup(
        self, link: Link, name: str, local: Term, foreign: str, where: Condition, fields: Sequence[Field]
    ) -> Pipeline:
        """The stages that put in `name` a list of at most one visible record whose `foreign` is `local`."""
        other = self._target.across(link)
        wanted = AllOf((other.joined[link.model].visible, where))
        pipeline = [
            *([{"$match": {"$expr": _SAME_TENANT}}] if link.same_tenant else []),
            *match_stages(wanted, self._values, other, reads=fields),
            {"$limit": 1},
            {"$project": projection_of(fields)},
        ]
        lookup = {"from": other.collection, "localField": name, "foreignField": foreign, "as": name}
        return [
            {"$set": {name: local}},
            {"$lookup": lookup | {"let": {"tenant": "$tenantId"}, "pipeline": pipeline}},
        ]
