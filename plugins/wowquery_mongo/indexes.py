"""Defines the collections' indexes: fixed ones for logs, and ones planned from a schema for records."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pymongo import IndexModel

from wowquery.model.schema.text import searchable_paths
from wowquery.spi.plan import AllOf, AnyElement, AnyOf, Compare, Condition, Field, In
from wowquery.spi.store import Schema
from wowquery.stores.shared.encoding import short_digest
from wowquery.stores.shared.indexes import resolve_index
from wowquery.stores.shared.keys import Steps
from wowquery_mongo.compiler.terms import dotted_path
from wowquery_mongo.documents import DIGESTS, POSITION, WORDS, Document

_TENANT, _OWNER, _SPACE, _DELETED = ("tenantId",), ("ownerId",), ("spaceId",), ("deleted",)

_MAX_FIELDS = 27
"""Of one declared index. The server allows 32, and the scope and the key need the rest."""


@dataclass(frozen=True)
class MongoIndex:
    """The definition of one index, whose keys are all ascending."""

    description: str
    """What it indexes, for error messages."""
    keys: Sequence[str]
    requires_field: str | None = None
    """Makes it a partial index of the documents that have this text field."""
    requires_match: Document | None = None
    """Makes it a partial index of the documents that match this filter."""

    @property
    def name(self) -> str:
        """Its name in the server, by which `ddl` finds whether it exists."""
        return f"wow_{short_digest(list(self.keys), self.requires_field)}"

    @property
    def model(self) -> IndexModel:
        """The definition as the driver takes it."""
        wanted = {self.requires_field: {"$gte": ""}} if self.requires_field else self.requires_match
        partial = {"partialFilterExpression": wanted} if wanted else {}
        return IndexModel([(key, 1) for key in self.keys], name=self.name, **partial)


IS_TOMBSTONE: Document = {"version": {"$lte": 0}}
BY_AGGREGATE = MongoIndex("aggregates", ["tenantId", "aggregateId", "version"])
LOG_INDEXES = (
    BY_AGGREGATE,
    MongoIndex("request ids", ["request"], requires_field="request"),
    MongoIndex("tombstones", ["_id", "version"], requires_match=IS_TOMBSTONE),
)
CLAIM_INDEXES = MongoIndex("aggregates", ["tenantId", "aggregateId"]), MongoIndex("digests", [DIGESTS])
BY_TOKEN = MongoIndex("generations", ["model", "token", POSITION])


class RecordIndexes:
    """The indexes of a collection of records: those of the scope, and those that the model declares.

    Each starts with the tenant. An ordered one ends with the record's key, so that it serves a cursor's page.
    The class is also the core's `IndexedRecords`, from which `explain` tells whether a query needs a full
    scan.
    """

    tenant = Field(_TENANT, "text", nullable=False)

    def __init__(self, schema: Schema, snapshots: "RecordIndexes | None" = None) -> None:
        self.snapshots = snapshots or self
        self.key = [Field((name,), "integer" if name == "version" else "text", False) for name in schema.key]
        self.indexes: list[list[Steps]] = []
        self._schema = schema
        self._are_snapshots = schema.kind == "snapshot"
        self._list_paths: list[Steps] = []
        self.planned = list({index.name: index for index in self._plan()}.values())
        """The indexes to create. The first is that of the record's key, which joins and erasures need."""

    def candidates(self, condition: Condition) -> bool | None:
        """True if an index of a list's elements can find what the condition matches, and otherwise `None`."""
        return self._has_list_index(condition, ()) or None

    def _has_list_index(self, condition: Condition, within: Steps) -> bool:
        match condition:
            case AnyElement(field, inner):
                return self._has_list_index(inner, (*within, *field.steps))
            case AllOf(parts):
                return any(self._has_list_index(part, within) for part in parts)
            case AnyOf(parts):
                return all(self._has_list_index(part, within) for part in parts)
            case Compare(field) | In(field):
                return (*within, *field.steps) in self._list_paths
            case _:
                return False

    def _plan(self) -> Iterator[MongoIndex]:
        yield self._ordered("its key", [])
        if self._are_snapshots:
            yield self._ordered("ownerId", [_OWNER])
            yield self._ordered("spaceId", [_SPACE], "spaceId")
        if searchable_paths(self._schema):
            yield MongoIndex("its Text() fields", ["tenantId", WORDS])
        for paths in self._schema.indexes:
            yield from self._declared(paths)

    def _declared(self, paths: Sequence[str]) -> Iterator[MongoIndex]:
        """The indexes for one declaration.

        A list gets one of its own, since the server refuses a document with two lists in one index. The
        fields before the first list or position share one, which has a twin for callers with an owner.
        """
        description, leading, unbroken = ", ".join(paths), [], True
        for each in paths:
            _, steps, field = resolve_index(self._schema.root, each)
            if field is None:
                unbroken = False
                self._list_paths.append(steps)
                yield MongoIndex(each, ["tenantId", str(dotted_path(steps))])
            elif dotted_path(field.steps) is None:
                unbroken = False
            elif unbroken and field.steps != _TENANT:
                leading.append(field.steps)
        if leading:
            yield self._ordered(description, leading[:_MAX_FIELDS])
            if self._are_snapshots and _OWNER not in leading:
                yield self._ordered(f"ownerId, {description}", [_OWNER, *leading[:_MAX_FIELDS]], "ownerId")

    def _ordered(
        self, description: str, leading: Sequence[Steps], requires_field: str | None = None
    ) -> MongoIndex:
        """Define an index on the tenant, the `leading` fields and the key, and note it in `indexes`."""
        fields = list(dict.fromkeys([*leading, *(field.steps for field in self.key[1:])]))
        self.indexes.append(fields)
        if self._are_snapshots:
            # With `deleted` before a range, a count reads only the index. In the key's index it goes last,
            # since joins and erasures seek by the key alone.
            fields = list(dict.fromkeys([_DELETED, *fields] if leading else [*fields, _DELETED]))
        else:
            # Queries of events have a bound on the position, and a count should still read only the index.
            fields = [*fields, (POSITION,)]
        return MongoIndex(
            description, ["tenantId", *(str(dotted_path(steps)) for steps in fields)], requires_field
        )
