"""Works out the indexes of a generation's table: for the scope, for search, and as the model declares."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from wowquery.spi.plan import Field
from wowquery.stores.shared.encoding import short_digest
from wowquery.stores.shared.indexes import resolve_index
from wowquery.stores.shared.keys import Steps
from wowquery_sql.fields import TypedSql
from wowquery_sql.stored.layout import IDENTIFIERS, DocumentFields, RecordLayout, document_path
from wowquery_sql.stored.storage import IndexDefinition
from wowquery_sql.text import PREFIX_KEY_BYTES

TENANT = Field(("tenantId",), "text", nullable=False)
_OWNER = Field(("ownerId",), "text")
_SPACE = Field(("spaceId",), "text")
_DELETED = Field(("deleted",), "boolean")

_MAX_FIELDS = 24
_IDENTIFIER_BYTES = 516
_FIXED_BYTES = {"uuid": 40, "decimal": 32}
_NUMBER_BYTES = 16


@dataclass(frozen=True)
class OrderedIndex(IndexDefinition):
    """A B-tree index, which starts with the tenant and ends with the record's key."""

    fields: Sequence[Steps]
    """Its fields after the tenant."""


@dataclass(frozen=True)
class ValueIndex(IndexDefinition):
    """An index that finds the records which hold a value in a list or map."""

    root: Steps
    """The part of the key document whose values are all indexed."""
    declared: Steps
    """The path as declared, at or beneath `root`, without its list levels."""


def indexes_for(layout: RecordLayout) -> list[IndexDefinition]:
    """All the indexes that the table should have."""
    return list(_IndexDesigner(layout).indexes())


def key_fields(layout: RecordLayout) -> list[Field]:
    """The fields that identify a record, starting with the tenant."""
    return [Field((name,), "integer" if name == "version" else "text", False) for name in layout.schema.key]


class _IndexDesigner:
    """Makes the `IndexDefinition`s of one table."""

    def __init__(self, layout: RecordLayout) -> None:
        self._layout = layout
        self._storage = layout.storage
        self._document = DocumentFields(layout.storage, layout.table.c.document)
        self._scoped = layout.schema.kind == "snapshot"
        self._trailing = [*key_fields(layout)[1:], *([_DELETED] if self._scoped else [])]

    def indexes(self) -> Iterator[IndexDefinition]:
        if self._scoped:
            yield self._ordered("ownerId", [_OWNER], only_with=_OWNER)
            yield self._ordered("records with no ownerId", [_OWNER], only_with=_OWNER, null=True)
            yield self._ordered("spaceId", [_SPACE], only_with=_SPACE)
        if not self._storage.bitmap_scans:
            # Its entries are in the table's order, so a scan of a tenant reads each page once.
            build = self._storage.ordered_index(self._layout.table, [self._indexed_sql(TENANT)], None)
            yield IndexDefinition(short_digest("tenant"), "tenantId", build)
        if self._layout.searchable:
            build, in_companion = self._storage.word_index(self._layout.table), self._storage.has_companions
            yield IndexDefinition(
                short_digest("words"),
                "its Text() fields",
                build,
                in_companion=in_companion,
                required=in_companion,
            )
        for paths in self._layout.schema.indexes:
            yield from self._declared(paths)

    def _declared(self, paths: Sequence[str]) -> Iterator[IndexDefinition]:
        """The indexes for one declared index. A path that no B-tree can hold gets a `ValueIndex`."""
        description, leading, still_ordered = ", ".join(paths), [], True
        for path in paths:
            root, declared, field = resolve_index(self._layout.schema.root, path)
            if field is None or not self._fits([field]):
                still_ordered = False
                place = document_path(root)
                build = self._storage.value_index(self._layout.table, place)
                in_companion = self._storage.has_companions
                yield ValueIndex(
                    short_digest("values", place), path, build, root, declared, in_companion=in_companion
                )
            elif still_ordered and field.steps != TENANT.steps:
                leading.append(field)
        if leading:
            yield self._ordered(description, leading)
            if self._scoped and all(field.steps != _OWNER.steps for field in leading):
                # It holds nothing for a model without owners.
                yield self._ordered(f"ownerId, {description}", [_OWNER, *leading], only_with=_OWNER)

    def _ordered(
        self, description: str, leading: list[Field], only_with: Field | None = None, null: bool = False
    ) -> OrderedIndex:
        """A B-tree index. It holds only records where `only_with` has a value, or with `null`, none."""
        while not self._fits(leading):
            leading = leading[:-1]
        fields = {field.steps: self._indexed_sql(field) for field in (TENANT, *leading, *self._trailing)}
        where = None
        if only_with is not None:
            column = self._indexed_sql(only_with).sql
            where = column.is_(None) if null else column.is_not(None)
        build = self._storage.ordered_index(
            self._layout.table, list(fields.values()), where, self._layout.included
        )
        digest = short_digest([document_path(steps) for steps in fields], "null" if null else where is None)
        return OrderedIndex(digest, description, build, list(fields)[1:])

    def _indexed_sql(self, field: Field) -> TypedSql:
        typed = self._layout.field_columns.get(field.steps) or self._document.resolve(field)
        return typed if typed.prefix_key is None else TypedSql(typed.prefix_key, typed.codec)

    def _fits(self, leading: Sequence[Field]) -> bool:
        """Whether an index entry fits the server's limit, whatever the fields hold."""
        limit = self._storage.index_bytes
        if limit is None:
            return True
        sizes = {field.steps: self._max_bytes(field) for field in (TENANT, *leading, *self._trailing)}
        return len(leading) <= _MAX_FIELDS and sum(sizes.values()) <= limit

    def _max_bytes(self, field: Field) -> float:
        if field.steps in IDENTIFIERS:
            return _IDENTIFIER_BYTES
        if field.type == "text":
            return PREFIX_KEY_BYTES + 4 if field.steps in self._layout.field_columns else float("inf")
        return _FIXED_BYTES.get(field.type or "", _NUMBER_BYTES)
