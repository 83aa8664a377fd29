"""The indexes of a collection of records: those of the scope, and those that the model declares."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pymongo import IndexModel

from wowquery.spi import (
    AllOf,
    AnyElement,
    AnyOf,
    Compare,
    Condition,
    Field,
    In,
    ListOf,
    MapOf,
    Scalar,
    Schema,
    Shape,
    Steps,
    digest,
    members_of,
    resolve_index,
    searchable_paths,
)
from wowquery_mongo.compiler.terms import path
from wowquery_mongo.documents import WORDS

_TENANT, _OWNER, _SPACE, _DELETED = ("tenantId",), ("ownerId",), ("spaceId",), ("deleted",)

_MOST_FIELDS = 27


@dataclass(frozen=True)
class Index:
    about: str
    keys: Sequence[str]
    only_with: str | None = None
    """A text field, without which a document has no entry."""

    @property
    def name(self) -> str:
        return f"wow_{digest(list(self.keys), self.only_with)}"

    @property
    def model(self) -> IndexModel:
        partial = {"partialFilterExpression": {self.only_with: {"$gte": ""}}} if self.only_with else {}
        return IndexModel([(key, 1) for key in self.keys], name=self.name, **partial)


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
                steps = (*within, *field.steps)
                return path(steps) is not None and any(steps[: len(each)] == each for each in self._values)
            case _:
                return False

    def _plan(self) -> Iterator[Index]:
        yield self._ordered("its key", [])
        if self._scoped:
            yield self._ordered("ownerId", [_OWNER], "ownerId")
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
                yield Index(
                    each, ["tenantId", f"{path(steps)}{'' if self._holds_scalars(steps) else '.$**'}"]
                )
            elif path(field.steps) is None:
                unbroken = False
            elif unbroken and field.steps != _TENANT:
                leading.append(field.steps)
        if leading:
            yield self._ordered(about, leading[:_MOST_FIELDS])
            if self._scoped and _OWNER not in leading:
                yield self._ordered(f"ownerId, {about}", [_OWNER, *leading[:_MOST_FIELDS]], "ownerId")

    def _holds_scalars(self, steps: Steps) -> bool:
        shape: Shape = self._schema.root
        for step in steps:
            shape = shape.value if isinstance(shape, MapOf) else members_of(shape)[step]  # type: ignore[arg-type, index]
            while isinstance(shape, ListOf):
                shape = shape.element
        return isinstance(shape, Scalar)

    def _ordered(self, about: str, leading: Sequence[Steps], only_with: str | None = None) -> Index:
        # With `deleted` in it, a count reads nothing but the index.
        ending = [*(field.steps for field in self.key[1:]), *([_DELETED] if self._scoped else [])]
        fields = list(dict.fromkeys([*leading, *ending]))
        self.indexes.append(fields)
        return Index(about, ["tenantId", *(str(path(steps)) for steps in fields)], only_with)
