"""The indexes of a table of records: those of the scope, and those that the model declares."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from wowquery.spi.plan import Field
from wowquery.stores.shared.encoding import short_digest
from wowquery.stores.shared.indexes import resolve_index
from wowquery.stores.shared.keys import Steps
from wowquery_sql.fields import TypedSql
from wowquery_sql.stored.layout import IDENTIFIERS, DocumentFields, Layout, document_path
from wowquery_sql.stored.storage import IndexPlan
from wowquery_sql.text import BRIEF_BYTES

TENANT = Field(("tenantId",), "text", nullable=False)
_OWNER = Field(("ownerId",), "text")
_SPACE = Field(("spaceId",), "text")
_DELETED = Field(("deleted",), "boolean")

_MOST_FIELDS = 24
_IDENTIFIER_BYTES = 516
_FIXED_BYTES = {"uuid": 40, "decimal": 32}
_NUMBER_BYTES = 16


@dataclass(frozen=True)
class OrderedIndex(IndexPlan):
    fields: Sequence[Steps]
    """After the tenant."""


@dataclass(frozen=True)
class ValueIndex(IndexPlan):
    """Finds the records that hold a value in a list or map."""

    root: Steps
    declared: Steps
    """The path as declared, at or beneath `root`, without its list levels."""


def planned_indexes(layout: Layout) -> list[IndexPlan]:
    return list(_Planner(layout).plans())


def key_fields(layout: Layout) -> list[Field]:
    return [Field((name,), "integer" if name == "version" else "text", False) for name in layout.schema.key]


class _Planner:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._storage = layout.storage
        self._document = DocumentFields(layout.storage, layout.table.c.document)
        self._scoped = layout.schema.kind == "snapshot"
        self._ending = [*key_fields(layout)[1:], *([_DELETED] if self._scoped else [])]

    def plans(self) -> Iterator[IndexPlan]:
        if self._scoped:
            yield self._ordered("ownerId", [_OWNER], only_with=_OWNER)
            yield self._ordered("records with no ownerId", [_OWNER], only_with=_OWNER, null=True)
            yield self._ordered("spaceId", [_SPACE], only_with=_SPACE)
        if not self._storage.bitmap_scans:
            # Its entries are in the table's order, so a scan of a tenant reads each page once.
            build = self._storage.ordered_index(self._layout.table, [self._bind(TENANT)], None)
            yield IndexPlan(short_digest("tenant"), "tenantId", build)
        if self._layout.searchable:
            build, apart = self._storage.word_index(self._layout.table), self._storage.has_companions
            yield IndexPlan(
                short_digest("words"), "its Text() fields", build, in_companion=apart, required=apart
            )
        for paths in self._layout.schema.indexes:
            yield from self._declared(paths)

    def _declared(self, paths: Sequence[str]) -> Iterator[IndexPlan]:
        about, leading, unbroken = ", ".join(paths), [], True
        for path in paths:
            root, declared, field = resolve_index(self._layout.schema.root, path)
            if field is None or not self._fits([field]):
                unbroken = False
                place = document_path(root)
                build = self._storage.value_index(self._layout.table, place)
                apart = self._storage.has_companions
                yield ValueIndex(
                    short_digest("values", place), path, build, root, declared, in_companion=apart
                )
            elif unbroken and field.steps != TENANT.steps:
                leading.append(field)
        if leading:
            yield self._ordered(about, leading)
            if self._scoped and all(field.steps != _OWNER.steps for field in leading):
                # It holds nothing for a model without owners.
                yield self._ordered(f"ownerId, {about}", [_OWNER, *leading], only_with=_OWNER)

    def _ordered(
        self, about: str, leading: list[Field], only_with: Field | None = None, null: bool = False
    ) -> OrderedIndex:
        """It holds only the records in which `only_with` has a value, or with `null`, has none."""
        while not self._fits(leading):
            leading = leading[:-1]
        fields = {field.steps: self._bind(field) for field in (TENANT, *leading, *self._ending)}
        where = None
        if only_with is not None:
            column = self._bind(only_with).sql
            where = column.is_(None) if null else column.is_not(None)
        build = self._storage.ordered_index(
            self._layout.table, list(fields.values()), where, self._layout.carried
        )
        definition = short_digest(
            [document_path(steps) for steps in fields], "null" if null else where is None
        )
        return OrderedIndex(definition, about, build, list(fields)[1:])

    def _bind(self, field: Field) -> TypedSql:
        binding = self._layout.bindings.get(field.steps) or self._document.resolve(field)
        return binding if binding.brief is None else TypedSql(binding.brief, binding.codec)

    def _fits(self, leading: Sequence[Field]) -> bool:
        """Whether an entry fits the server's limit, whatever the fields hold."""
        limit = self._storage.index_bytes
        if limit is None:
            return True
        sizes = {field.steps: self._most_bytes(field) for field in (TENANT, *leading, *self._ending)}
        return len(leading) <= _MOST_FIELDS and sum(sizes.values()) <= limit

    def _most_bytes(self, field: Field) -> float:
        if field.steps in IDENTIFIERS:
            return _IDENTIFIER_BYTES
        if field.type == "text":
            return BRIEF_BYTES + 4 if field.steps in self._layout.bindings else float("inf")
        return _FIXED_BYTES.get(field.type or "", _NUMBER_BYTES)
