"""`SqlStorage`: the SQL for our own tables that each server spells in its own way.

It covers column types, the key document (a JSON column of keys), indexes, search and joins. It does no I/O.
What a query on any table needs is in `Dialect`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from operator import itemgetter
from typing import Any, ClassVar, TypeAlias

import sqlalchemy as sa

from wowquery.spi.plan import Search
from wowquery.spi.store import ValueType
from wowquery_sql.dialect import Dialect
from wowquery_sql.fields import SelectSql, Sql, SqlCodec, TypedSql
from wowquery_sql.statements import Values
from wowquery_sql.stored.names import index_name

ReadTuples: TypeAlias = Callable[[Values], Iterable[Sequence[str]]]
"""Gives tuples of text from a call's values."""
FIRST_SLOT: ReadTuples = itemgetter(0)

DocumentPath: TypeAlias = tuple[str | int, ...]
"""A path in a key document. Its names are safe to write into SQL."""

IndexDdl: TypeAlias = Callable[[str, bool], Sequence[str]]
"""Makes the DDL of an index, given its name and whether the table is in use."""


@dataclass(frozen=True)
class IndexDefinition:
    """An index that a table should have, and the way to write its DDL."""

    digest: str
    """A digest of what it holds. An existing index whose name ends with that is this one."""
    description: str
    """What it is an index on, for messages."""
    build: IndexDdl
    _: KW_ONLY
    in_companion: bool = False
    """Whether it is a *companion*: a table that serves as an index, and that queries have to name."""
    required: bool = False
    """Whether some queries have no other way to their answer."""

    def statements(self, prefix: str, *, in_use: bool = False) -> Sequence[str]:
        """The DDL that creates it under a new name. With `in_use`, writes can go on meanwhile."""
        return self.build(index_name(prefix, self.digest), in_use)


@dataclass(frozen=True)
class WantedValue:
    """A value, or one of several, that a key document must hold. A number in its path is any element."""

    path: DocumentPath
    type: ValueType
    keys: int | SelectSql
    """The slot that holds it, or a query for several."""
    many: bool


class SqlStorage(ABC):
    """Writes one server's SQL for defining, indexing and reading the tables of logs and generations."""

    dialect: ClassVar[Dialect]
    now: ClassVar[Sql]
    """The server's time, in epoch seconds."""
    public_grants_query: ClassVar[str | None] = None
    """A query that takes tables' names, and selects the REVOKEs that close them to a host's public API."""
    text_type: ClassVar[sa.Text]
    document_type: ClassVar[sa.types.TypeEngine[Any]]
    document_forms: ClassVar[Mapping[ValueType, Callable[[Any], Any]]] = {}
    """Encoders for the keys that the server would not read back exactly from plain JSON."""
    index_bytes: ClassVar[int | None] = None
    """The limit on the size of an index's entry. If there is one, text is indexed by its prefix key."""
    row_id: ClassVar[str]
    """The column that holds the server's address of a row."""
    position_column: ClassVar[str]
    """The column of an event record's position, which each ordered index must hold."""
    has_companions: ClassVar[bool] = False
    """Whether its indexes of words and values are tables."""
    indexes_hold_row_ids: ClassVar[bool] = False
    """Whether a row's id can be read from any index, without the table."""
    bitmap_scans: ClassVar[bool] = True
    """Whether it can visit the rows that any index names in the table's order."""

    @abstractmethod
    def catalog_query(self, *, companions: bool) -> str:
        """A query that takes a table's name, and selects the kind and the name of each of its parts.

        The kinds are `column`, `index`, and `invalid` for an unfinished index. With `companions` it takes in
        the indexes that are tables, and selects each as a `companion` too.
        """

    @abstractmethod
    def codec(self, type_: ValueType) -> SqlCodec:
        """The codec for a column of keys of this type."""

    @abstractmethod
    def extra_columns(self, *, searchable: bool) -> list[sa.Column[Any]]:
        """The columns that the server needs in a table of records beside ours, `row_id` included."""

    @abstractmethod
    def key_constraint(self, key: Sequence[str], included: Sequence[str]) -> sa.Constraint:
        """The unique key of a table of records. Its index also holds the `included` columns."""

    @abstractmethod
    def scalar(self, document: Sql, path: DocumentPath, type_: ValueType) -> TypedSql:
        """The key at a path in a key document."""

    @abstractmethod
    def is_null(self, document: Sql, path: DocumentPath) -> Sql:
        """The test that a key document has a null or nothing at the path."""

    @abstractmethod
    def exists(self, document: Sql, path: DocumentPath) -> Sql:
        """The test that a key document has something at the path, if only a null."""

    @abstractmethod
    def elements(self, document: Sql, path: DocumentPath, *, distinct: bool) -> sa.FromClause:
        """A table with a row for each element of a list. Its column `value` is a key document itself."""

    @abstractmethod
    def tuples_table(self, width: int, read: ReadTuples = FIRST_SLOT) -> tuple[sa.FromClause, Sequence[Sql]]:
        """The tuples of text that `read` gives, each with `width` members, as a table and its columns."""

    @abstractmethod
    def ordered_index(
        self, table: sa.Table, fields: Sequence[TypedSql], where: Sql | None, included: Sequence[str] = ()
    ) -> IndexDdl:
        """The DDL of a B-tree index, which is partial if there is a `where`."""

    @abstractmethod
    def word_index(self, table: sa.Table) -> IndexDdl:
        """The DDL of the full-text index on the table's `words`."""

    @abstractmethod
    def search(self, table: sa.Table, rows: sa.FromClause, search: Search) -> Sql:
        """The test for a full-text search, by the index of words. `rows` is the table or an alias of it."""

    @abstractmethod
    def value_index(self, table: sa.Table, path: DocumentPath) -> IndexDdl:
        """The DDL of an index of all the values beneath a path of the key document."""

    @abstractmethod
    def value_lookup(
        self, table: sa.Table, rows: sa.FromClause, path: DocumentPath, wanted_value: WantedValue
    ) -> Sql:
        """A test, answered by the value index at the path, that holds for every row that has the value."""

    @abstractmethod
    def seek(self, query: SelectSql, column: TypedSql, low: Sql, high: Sql) -> SelectSql:
        """Limit a query to a narrow range of a column, spelt so that the column's own index is used."""

    @abstractmethod
    def left_join(
        self, source: sa.FromClause, table: sa.FromClause, query: SelectSql
    ) -> tuple[sa.FromClause, sa.FromClause]:
        """Left join the rows of a table that a correlated query selects, by running it for each row.

        Returns the join, and what has the joined rows' columns.
        """

    @abstractmethod
    def in_hashed(self, value: Sql, found: SelectSql) -> Sql:
        """`value IN (found)`, spelt so that `found` is read once, into a set, whatever its size."""

    @abstractmethod
    def integer_from(self, text: Sql) -> Sql:
        """The integer that the text is the digits of. For other text it is anything, but never an error."""

    def sequence_ddl(self, heads: sa.Table) -> list[str]:
        """The DDL that creates the source of writes' sequence numbers, if the heads are not that."""
        return []

    def has_reached(self, checkpoint: Sql, position: Sql) -> Sql:
        """`position <= checkpoint`, spelt so that a planner expects nearly all rows and uses no index."""
        return self.dialect.unindexed(position) <= checkpoint

    def revoke_statements(self, tables: Collection[str]) -> list[str]:
        """The SQL that runs the statements which `public_grants_query` selects."""
        return []

    def quoted(self, name: str) -> str:
        return self.dialect.sql.identifier_preparer.quote(name)

    def ddl(self, statement: sa.schema.BaseDDLElement) -> str:
        return str(statement.compile(dialect=self.dialect.sql))
