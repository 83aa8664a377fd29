"""The indexes of a collection of records: those of the scope, and those that the model declares."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pymongo import IndexModel

from wowquery.model.schema.text import searchable_paths
from wowquery.spi.plan import AllOf, AnyElement, AnyOf, Compare, Condition, Field, In
from wowquery.spi.store import Schema
from wowquery.stores.shared.encoding import short_digest
from wowquery.stores.shared.indexes import resolve_index
from wowquery.stores.shared.keys import Steps
from wowquery_mongo.compiler.terms import path
from wowquery_mongo.documents import POSITION, WORDS, Document

_TENANT, _OWNER, _SPACE, _DELETED = ("tenantId",), ("ownerId",), ("spaceId",), ("deleted",)

_MOST_FIELDS = 27


@dataclass(frozen=True)
class Index:
    about: str
    keys: Sequence[str]
    only_with: str | None = None
    """A text field, without which a document has no entry."""
    only_if: Document | None = None
    """A filter, which a document must match to have an entry."""

    @property
    def name(self) -> str:
        return f"wow_{short_digest(list(self.keys), self.only_with)}"

    @property
    def model(self) -> IndexModel:
        wanted = {self.only_with: {"$gte": ""}} if self.only_with else self.only_if
        partial = {"partialFilterExpression": wanted} if wanted else {}
        return IndexModel([(key, 1) for key in self.keys], name=self.name, **partial)


BY_AGGREGATE = Index("aggregates", ["tenantId", "aggregateId", "version"])
LOG_INDEXES = (
    BY_AGGREGATE,
    Index("request ids", ["request"], only_with="request"),
    Index("tombstones", ["version", "_id"], only_if={"version": 0}),
)
BY_TOKEN = Index("generations", ["model", "token", POSITION])


class RecordIndexes:
    """Each leads with the tenant. An ordered one ends with the key, so that it serves a keyset page."""

    tenant = Field(_TENANT, "text", nullable=False)

    def __init__(self, schema: Schema, snapshots: "RecordIndexes | None" = None) -> None:
        self.snapshots = snapshots or self
        self.key = [Field((name,), "integer" if name == "version" else "text", False) for name in schema.key]
        self.indexes: list[list[Steps]] = []
        self._schema = schema
        self._scoped = schema.kind == "snapshot"
        self._values: list[Steps] = []
        self.planned = list({index.name: index for index in self._plan()}.values())
        """The first is of the key, which joins and erasures need."""

    def candidates(self, condition: Condition) -> bool | None:
        return self._finds(condition, ()) or None

    def _finds(self, condition: Condition, within: Steps) -> bool:
        match condition:
            case AnyElement(field, inner):
                return self._finds(inner, (*within, *field.steps))
            case AllOf(parts):
                return any(self._finds(part, within) for part in parts)
            case AnyOf(parts):
                return all(self._finds(part, within) for part in parts)
            case Compare(field) | In(field):
                return (*within, *field.steps) in self._values
            case _:
                return False

    def _plan(self) -> Iterator[Index]:
        yield self._ordered("its key", [])
        if self._scoped:
            yield self._ordered("ownerId", [_OWNER])
            yield self._ordered("spaceId", [_SPACE], "spaceId")
        if searchable_paths(self._schema):
            yield Index("its Text() fields", ["tenantId", WORDS])
        for paths in self._schema.indexes:
            yield from self._declared(paths)

    def _declared(self, paths: Sequence[str]) -> Iterator[Index]:
        """A list gets an index of its own: the server refuses a document with two lists in one index."""
        about, leading, unbroken = ", ".join(paths), [], True
        for each in paths:
            _, steps, field = resolve_index(self._schema.root, each)
            if field is None:
                unbroken = False
                self._values.append(steps)
                yield Index(each, ["tenantId", str(path(steps))])
            elif path(field.steps) is None:
                unbroken = False
            elif unbroken and field.steps != _TENANT:
                leading.append(field.steps)
        if leading:
            yield self._ordered(about, leading[:_MOST_FIELDS])
            if self._scoped and _OWNER not in leading:
                yield self._ordered(f"ownerId, {about}", [_OWNER, *leading[:_MOST_FIELDS]], "ownerId")

    def _ordered(self, about: str, leading: Sequence[Steps], only_with: str | None = None) -> Index:
        fields = list(dict.fromkeys([*leading, *(field.steps for field in self.key[1:])]))
        self.indexes.append(fields)
        if self._scoped:
            # Before a range it lets the server count entries unread. Joins and erasures seek the key alone.
            fields = list(dict.fromkeys([_DELETED, *fields] if leading else [*fields, _DELETED]))
        else:
            # Every query of events has a bound on it, and a count should still read the index alone.
            fields = [*fields, (POSITION,)]
        return Index(about, ["tenantId", *(str(path(steps)) for steps in fields)], only_with)
