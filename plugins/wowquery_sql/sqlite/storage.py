"""`SqliteStorage`: SQLite's SQL for the tables of logs and generations.

Key documents are read with the JSON functions. The indexes of words and of values are companion tables, which
triggers keep up to date.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from wowquery.spi.plan import Search, search_tokens
from wowquery.spi.store import ValueType
from wowquery.stores.shared.encoding import short_digest
from wowquery_sql.fields import SelectSql, Sql, SqlCodec, TypedSql
from wowquery_sql.sqlite.dialect import DECIMAL, DOCUMENT_FLOAT, SqliteDialect
from wowquery_sql.sqlite.numbers import decimal_key, float_key
from wowquery_sql.statements import computed_operand, inline, operand
from wowquery_sql.stored.storage import (
    FIRST_SLOT,
    DocumentPath,
    IndexDdl,
    ReadTuples,
    SqlStorage,
    WantedValue,
)
from wowquery_sql.text import TEXT, escape

_INTEGER = SqlCodec(sa.Integer())
_CODECS: dict[ValueType, SqlCodec] = {
    "text": TEXT,
    "uuid": TEXT,
    "boolean": SqlCodec(sa.Integer(), decode=bool),
    "float": SqlCodec(sa.Double(), as_float=lambda value: value),
    "decimal": DECIMAL,
}
_CATALOG = """
    SELECT 'column', name FROM pragma_table_info(?1) UNION ALL SELECT 'index', name FROM pragma_index_list(?1)
"""
# Only these take a scan of the whole catalog.
_COMPANIONS = """
    UNION ALL SELECT iif(type = 'table', 'companion', 'index'), name FROM sqlite_master
    WHERE EXISTS (SELECT 1 FROM pragma_table_info(?1))
    AND tbl_name BETWEEN ?1 AND ?1 || '_words' AND CASE type
        WHEN 'trigger' THEN tbl_name = ?1
        WHEN 'table' THEN name = ?1 || '_words' OR name GLOB ?1 || '_values_*'
    END
"""


class SqliteStorage(SqlStorage):
    """The `SqlStorage` of SQLite."""

    dialect = SqliteDialect()
    now = sa.literal_column("((julianday('now') - 2440587.5) * 86400)", sa.Double)
    text_type = document_type = sa.Text()
    document_forms = {"float": float_key, "decimal": decimal_key}  # noqa: RUF012
    row_id = "row_id"
    indexes_hold_row_ids = True
    # An event record's position is its rowid, which every index holds at no cost.
    position_column = row_id
    has_companions = True
    bitmap_scans = False

    def catalog_query(self, *, companions: bool) -> str:
        return _CATALOG + _COMPANIONS if companions else _CATALOG

    def codec(self, type_: ValueType) -> SqlCodec:
        return _CODECS.get(type_, _INTEGER)

    def extra_columns(self, *, searchable: bool) -> list[sa.Column[Any]]:
        # Declared, since VACUUM may renumber an implicit rowid.
        return [sa.Column(self.row_id, sa.Integer, primary_key=True)]

    def key_constraint(self, key: Sequence[str], included: Sequence[str]) -> sa.Constraint:
        return sa.UniqueConstraint(*key)

    def scalar(self, document: Sql, path: DocumentPath, type_: ValueType) -> TypedSql:
        return TypedSql(_member(document, path), DOCUMENT_FLOAT if type_ == "float" else self.codec(type_))

    def is_null(self, document: Sql, path: DocumentPath) -> Sql:
        return _member(document, path).is_(None)

    def exists(self, document: Sql, path: DocumentPath) -> Sql:
        return sa.func.json_type(document, inline(_json_path(path))).is_not(None)

    def elements(self, document: Sql, path: DocumentPath, *, distinct: bool) -> sa.FromClause:
        each = sa.func.json_each(_member(document, path)).table_valued("value")
        if not distinct:
            return each
        once = sa.select(sa.func.json_group_array(each.c.value.distinct())).correlate_except(each)
        return sa.func.json_each(once.scalar_subquery()).table_valued("value")

    def tuples_table(self, width: int, read: ReadTuples = FIRST_SLOT) -> tuple[sa.FromClause, Sequence[Sql]]:
        each = sa.func.json_each(
            computed_operand(sa.Text(), lambda values: _tuples(read(values)))
        ).table_valued("value")
        return each, [_member(each.c.value, (number,)) for number in range(width)]

    def ordered_index(
        self, table: sa.Table, fields: Sequence[TypedSql], where: Sql | None, included: Sequence[str] = ()
    ) -> IndexDdl:
        def build(name: str, in_use: bool) -> list[str]:
            index = sa.Index(name, *(field.sql for field in fields), sqlite_where=where)
            return [self.ddl(sa.schema.CreateIndex(index))]

        return build

    def word_index(self, table: sa.Table) -> IndexDdl:
        index = self.quoted(f"{table.name}_words")
        add = (
            f"INSERT INTO {index} (rowid, tokens) SELECT new.row_id, new.words {{}} WHERE new.words NOT NULL"
        )
        return lambda name, in_use: [
            f"CREATE VIRTUAL TABLE IF NOT EXISTS {index} USING fts5(tokens, tokenize = ascii)",
            f"DELETE FROM {index}",
            add.format(f"FROM {self.quoted(table.name)} AS new"),
            *self._triggers(
                name, table, "words", add.format(""), f"DELETE FROM {index} WHERE rowid = old.row_id"
            ),
        ]

    def search(self, table: sa.Table, rows: sa.FromClause, search: Search) -> Sql:
        def query(words: Sequence[str]) -> str:
            wanted = search_tokens(search.paths, words, phrase=search.phrase)
            return " AND ".join('("' + '" OR "'.join(runs) + '")' for runs in wanted)

        index = sa.table(f"{table.name}_words", sa.column("rowid"), sa.column("tokens"))
        matches = index.c.tokens.bool_op("MATCH")(operand(search.slot, sa.Text(), query))
        return rows.c.row_id.in_(sa.select(index.c.rowid).where(matches))

    def value_index(self, table: sa.Table, path: DocumentPath) -> IndexDdl:
        index, json_path = self.quoted(_values_table(table, path)), inline(_json_path(path))
        # DISTINCT, since the upsert that fires a trigger overrules an OR IGNORE in it.
        add = (
            f"INSERT INTO {index} SELECT DISTINCT atom, new.row_id "
            f"FROM {{}} json_tree(new.document, {json_path}) WHERE atom NOT NULL"
        )
        remove = (
            f"DELETE FROM {index} WHERE row_id = old.row_id "
            f"AND value IN (SELECT atom FROM json_tree(old.document, {json_path}))"
        )
        return lambda name, in_use: [
            f"CREATE TABLE IF NOT EXISTS {index} (value, row_id, PRIMARY KEY (value, row_id)) WITHOUT ROWID",
            f"DELETE FROM {index}",
            add.format(f"{self.quoted(table.name)} AS new,"),
            *self._triggers(name, table, "document", add.format(""), remove),
        ]

    def value_lookup(
        self, table: sa.Table, rows: sa.FromClause, path: DocumentPath, wanted_value: WantedValue
    ) -> Sql:
        index = sa.table(_values_table(table, path), sa.column("value"), sa.column("row_id"))
        value, codec = index.c.value, self.scalar(index.c.value, (), wanted_value.type).codec
        if not isinstance(wanted_value.keys, int):
            holds: Sql = value.in_(wanted_value.keys)
        elif wanted_value.many:
            holds = self.dialect.in_list(value, codec, wanted_value.keys)
        else:
            holds = value == operand(wanted_value.keys, codec.type, codec.encode)
        return rows.c.row_id.in_(sa.select(index.c.row_id).where(holds))

    def seek(self, query: SelectSql, column: TypedSql, low: Sql, high: Sql) -> SelectSql:
        return query.where(column.sql == low if low is high else column.sql.between(low, high))

    def left_join(
        self, source: sa.FromClause, table: sa.FromClause, query: SelectSql
    ) -> tuple[sa.FromClause, sa.FromClause]:
        return source.outerjoin(table, query.whereclause), table

    def in_hashed(self, value: Sql, found: SelectSql) -> Sql:
        return value.in_(found)

    def integer_from(self, text: Sql) -> Sql:
        # Without the affinity of a cast, which would rule out an index of the key document.
        return self.dialect.unindexed(sa.cast(text, sa.Integer))

    def _triggers(self, name: str, table: sa.Table, column: str, add: str, remove: str) -> list[str]:
        """The triggers that run `add` and `remove` on a companion table as a column's values change."""
        on = f"ON {self.quoted(table.name)}"
        change = f"UPDATE {on} WHEN old.{column} IS NOT new.{column} OR old.row_id <> new.row_id"
        return [
            f"CREATE TRIGGER {self.quoted(name)} AFTER INSERT {on} BEGIN {add}; END",
            f"CREATE TRIGGER {self.quoted(name + '_u')} AFTER {change} BEGIN {remove}; {add}; END",
            f"CREATE TRIGGER {self.quoted(name + '_d')} AFTER DELETE {on} BEGIN {remove}; END",
        ]


def _json_path(path: DocumentPath) -> str:
    return "$" + "".join(
        f"[{min(step, 2**31 - 1)}]" if isinstance(step, int) else f".{step}" for step in path
    )


def _member(document: Sql, path: DocumentPath) -> Sql:
    return sa.func.json_extract(document, inline(_json_path(path))) if path else document


def _tuples(keys: Iterable[Sequence[str]]) -> str:
    return msgspec.json.encode([list(map(escape, key)) for key in keys]).decode()


def _values_table(table: sa.Table, path: DocumentPath) -> str:
    return f"{table.name}_values_{short_digest(path)}"
