"""What the stored format asks of a server, beyond its dialect."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, TypeAlias

import sqlalchemy as sa

from wowquery.spi.plan import Search
from wowquery.spi.store import ValueType
from wowquery_sql.dialect import Dialect
from wowquery_sql.fields import Sql, SqlCodec, TypedSql
from wowquery_sql.stored.names import index_name

Path: TypeAlias = tuple[str | int, ...]
"""A way into a key document. Its names are safe to write into SQL."""

Build: TypeAlias = Callable[[str, bool], Sequence[str]]
"""The DDL of an index, given its name and whether the table is in use."""


@dataclass(frozen=True)
class IndexPlan:
    definition: str
    """A digest of what it holds. An index whose name ends with it is this one."""
    about: str
    build: Build
    _: KW_ONLY
    in_companion: bool = False
    """Whether it is a table of its own, which the queries that use it name."""
    required: bool = False
    """Whether some queries have no other way to their answer."""

    def statements(self, prefix: str, *, in_use: bool = False) -> Sequence[str]:
        return self.build(index_name(prefix, self.definition), in_use)


@dataclass(frozen=True)
class Probe:
    """A value, or one of several, that a key document must hold. Any number in its path is some element."""

    path: Path
    type: ValueType
    slot: int
    many: bool


class Storage(ABC):
    dialect: ClassVar[Dialect]
    now: ClassVar[Sql]
    """The server's time, in epoch seconds."""
    exposure: ClassVar[str | None] = None
    """Given tables' names, selects the statements that close them to the roles of a host's public API."""
    text_type: ClassVar[sa.Text]
    document_type: ClassVar[sa.types.TypeEngine[Any]]
    document_forms: ClassVar[Mapping[ValueType, Callable[[Any], Any]]] = {}
    """Encoders for the keys that the server would not read back exactly from plain JSON."""
    index_bytes: ClassVar[int | None] = None
    """The limit on an index's entry. With one, long text is abbreviated."""
    row_id: ClassVar[str]
    position: ClassVar[str]
    """The column of an event record's position, which each ordered index must hold."""
    has_companions: ClassVar[bool] = False
    """Whether its indexes of words and values are tables."""
    bitmap_scans: ClassVar[bool] = True
    """Whether it can visit the rows that any index names in the table's order."""

    @abstractmethod
    def catalog(self, *, companions: bool) -> str:
        """Given a table's name, selects (kind, name) of each `column`, `index` and `invalid` index.

        With `companions` it takes in the indexes that are tables, and selects each as a `companion` too.
        """

    @abstractmethod
    def codec(self, type_: ValueType) -> SqlCodec:
        """For a column."""

    @abstractmethod
    def own_columns(self, *, searchable: bool) -> list[sa.Column[Any]]:
        """What the server needs in a table of records, `row_id` included."""

    @abstractmethod
    def unique(self, key: Sequence[str], carried: Sequence[str]) -> sa.Constraint:
        """The key of a table of records. Its index also holds the `carried` columns."""

    @abstractmethod
    def scalar(self, document: Sql, path: Path, type_: ValueType) -> TypedSql: ...

    @abstractmethod
    def is_null(self, document: Sql, path: Path) -> Sql: ...

    @abstractmethod
    def exists(self, document: Sql, path: Path) -> Sql: ...

    @abstractmethod
    def elements(self, document: Sql, path: Path, *, distinct: bool) -> sa.FromClause:
        """A row for each element of a list, in the column `value`, which is a document itself."""

    @abstractmethod
    def wanted(self, width: int) -> tuple[sa.FromClause, Sequence[Sql]]:
        """The tuples of text in slot 0, as a table and its columns."""

    @abstractmethod
    def ordered_index(
        self, table: sa.Table, fields: Sequence[TypedSql], where: Sql | None, carried: Sequence[str] = ()
    ) -> Build: ...

    @abstractmethod
    def word_index(self, table: sa.Table) -> Build: ...

    @abstractmethod
    def search(self, table: sa.Table, search: Search) -> Sql: ...

    @abstractmethod
    def value_index(self, table: sa.Table, path: Path) -> Build:
        """Of all the values beneath a path of the key document."""

    @abstractmethod
    def lookup(self, table: sa.Table, path: Path, probe: Probe) -> Sql:
        """The rows that may hold the probe, from the value index at the path."""

    def sequence(self, heads: sa.Table) -> list[str]:
        """What creates the source of writes' sequence numbers, if that is not the heads themselves."""
        return []

    def has_reached(self, checkpoint: Sql, position: Sql) -> Sql:
        """In a form that a planner takes to hold for nearly every row, and chooses no index for."""
        return self.dialect.unindexed(position) <= checkpoint

    def protection(self, tables: Collection[str]) -> list[str]:
        """What runs the statements that `exposure` selects."""
        return []

    def quoted(self, name: str) -> str:
        return self.dialect.sql.identifier_preparer.quote(name)

    def ddl(self, statement: sa.schema.BaseDDLElement) -> str:
        return str(statement.compile(dialect=self.dialect.sql))
