"""`PostgresStorage`: PostgreSQL's SQL for the tables of logs and generations.

Key documents are jsonb, and the indexes of words and of values are GIN indexes.
"""

from collections.abc import Collection, Sequence
from functools import partial, reduce
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import ARRAY, JSONB, TSQUERY, TSVECTOR
from sqlalchemy.ext.compiler import compiles

from wowquery.spi.plan import Search, search_tokens
from wowquery.spi.store import ValueType
from wowquery_sql.fields import SelectSql, Sql, SqlCodec, TypedSql
from wowquery_sql.postgresql.dialect import NUMERIC, PostgresDialect
from wowquery_sql.statements import Values, computed_operand, inline, operand
from wowquery_sql.stored.layout import document_json
from wowquery_sql.stored.storage import (
    FIRST_SLOT,
    DocumentPath,
    IndexDdl,
    ReadTuples,
    SqlStorage,
    WantedValue,
)
from wowquery_sql.text import TEXT, escape

_TEXTS = ARRAY(sa.Text())
_INTEGER = SqlCodec(sa.BigInteger())
_CODECS: dict[ValueType, SqlCodec] = {
    "text": TEXT,
    "uuid": TEXT,
    # PostgreSQL's own booleans have no min().
    "boolean": SqlCodec(sa.SmallInteger(), decode=bool),
    "float": SqlCodec(sa.Double(), as_float=lambda value: value),
    "decimal": NUMERIC,
}

# A tsvector holds a megabyte. A record with more words has this one instead, and is always a candidate.
_TOO_MANY = "¶"
_MAX_WORDS_BYTES = 500_000
_LEXEMES = (
    f"CAST(CASE WHEN octet_length(words) > {_MAX_WORDS_BYTES} THEN '{_TOO_MANY}' ELSE words END AS tsvector)"
)
_WORDS_LOOKED_UP = 32

_CATALOG = """
    WITH found AS (SELECT oid FROM pg_class WHERE relname = $1::name AND pg_table_is_visible(oid))
    SELECT 'column', attname FROM pg_attribute JOIN found ON attrelid = found.oid
    WHERE attnum > 0 AND NOT attisdropped
    UNION ALL SELECT CASE WHEN indisvalid THEN 'index' ELSE 'invalid' END,
        (SELECT relname FROM pg_class WHERE pg_class.oid = indexrelid)
    FROM pg_index WHERE indrelid = (SELECT oid FROM found)
"""

# Supabase serves the schema `public` over HTTP as these two roles, and grants them each new table.
_PUBLIC_GRANTS = """
    WITH api AS (SELECT oid FROM pg_roles WHERE rolname IN ('anon', 'authenticated')),
    tables AS (SELECT oid FROM pg_class WHERE relname = ANY({tables}) AND pg_table_is_visible(oid)),
    ours AS (
        SELECT oid FROM tables UNION SELECT objid FROM pg_depend JOIN tables ON refobjid = tables.oid
        WHERE classid = 'pg_class'::regclass AND refclassid = classid AND deptype IN ('a', 'i')
    )
    SELECT DISTINCT format(
        'REVOKE ALL ON %s FROM %s CASCADE',
        oid::regclass, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
    )
    FROM ours JOIN pg_class USING (oid), aclexplode(relacl)
    WHERE grantee <> relowner AND EXISTS (SELECT FROM api WHERE grantee IN (api.oid, 0))
"""
_RUN_EACH = "DO $$ DECLARE command text; BEGIN FOR command IN {query} LOOP EXECUTE command; END LOOP; END $$"


class _CoveringKey(sa.PrimaryKeyConstraint):
    """A primary key whose index holds more columns, which early releases of SQLAlchemy 2.0 cannot spell."""


@compiles(_CoveringKey)
def _covering_key(key: _CoveringKey, compiler: Any, **options: Any) -> str:
    included = ", ".join(map(compiler.preparer.quote, key.info["included"]))
    include = f" INCLUDE ({included})" if included else ""
    return f"{compiler.visit_primary_key_constraint(key, **options)}{include}"


class PostgresStorage(SqlStorage):
    """The `SqlStorage` of PostgreSQL."""

    dialect = PostgresDialect()
    now = sa.literal_column("date_part('epoch', clock_timestamp())", sa.Double)
    public_grants_query = _PUBLIC_GRANTS.format(tables="$1::text[]")
    text_type = sa.Text(collation="C")
    document_type = JSONB()
    index_bytes = 2680
    row_id = "ctid"
    position_column = "position"

    def catalog_query(self, *, companions: bool) -> str:
        return _CATALOG

    def codec(self, type_: ValueType) -> SqlCodec:
        return _CODECS.get(type_, _INTEGER)

    def extra_columns(self, *, searchable: bool) -> list[sa.Column[Any]]:
        lexemes = (
            [sa.Column("lexemes", TSVECTOR, sa.Computed(_LEXEMES, persisted=True))] if searchable else []
        )
        return [sa.Column(self.row_id, sa.Text, system=True), *lexemes]

    def key_constraint(self, key: Sequence[str], included: Sequence[str]) -> sa.Constraint:
        return _CoveringKey(*key, info={"included": included})

    def scalar(self, document: Sql, path: DocumentPath, type_: ValueType) -> TypedSql:
        text, codec = _text(document, path), self.codec(type_)
        if codec is TEXT:
            return TypedSql(sa.Grouping(sa.collate(text, "C")), codec)
        if type_ == "boolean":
            return TypedSql(sa.cast(sa.cast(text, sa.Boolean), sa.Integer), codec)
        return TypedSql(sa.cast(text, codec.type), codec)

    def is_null(self, document: Sql, path: DocumentPath) -> Sql:
        return _not_null(document, path).is_(None)

    def exists(self, document: Sql, path: DocumentPath) -> Sql:
        return _member(document, path).is_not(None)

    def elements(self, document: Sql, path: DocumentPath, *, distinct: bool) -> sa.FromClause:
        each = sa.func.jsonb_array_elements(_not_null(document, path)).table_valued("value")
        return sa.select(each.c.value).distinct().correlate_except(each).lateral() if distinct else each

    def tuples_table(self, width: int, read: ReadTuples = FIRST_SLOT) -> tuple[sa.FromClause, Sequence[Sql]]:
        arrays = (computed_operand(_TEXTS, partial(_column, read, number)) for number in range(width))
        table = (
            sa.func.unnest(*arrays).table_valued(*(f"k{number}" for number in range(width))).render_derived()
        )
        return table, list(table.c)

    def ordered_index(
        self, table: sa.Table, fields: Sequence[TypedSql], where: Sql | None, included: Sequence[str] = ()
    ) -> IndexDdl:
        terms = [
            self.dialect.order_term(each.sql, descending=False, nullable=each.nullable) for each in fields
        ]
        return self._index(terms, postgresql_where=where, postgresql_include=[table.c[it] for it in included])

    def word_index(self, table: sa.Table) -> IndexDdl:
        return self._index([table.c.lexemes], postgresql_using="gin")

    def search(self, table: sa.Table, rows: sa.FromClause, search: Search) -> Sql:
        def query(words: Sequence[str]) -> str:
            wanted = search_tokens(search.paths, words[:_WORDS_LOOKED_UP], phrase=False)
            return " & ".join(f"({' | '.join(tokens)})" for tokens in wanted) + f" | {_TOO_MANY}"

        def patterns(words: Sequence[str]) -> list[str]:
            wanted = search_tokens(search.paths, words, phrase=search.phrase)
            return (
                [f"% {run} %" for run in wanted[0]]
                if search.phrase
                else [f" ({'|'.join(r)}) " for r in wanted]
            )

        candidate = rows.c.lexemes.bool_op("@@")(sa.cast(operand(search.slot, sa.Text(), query), TSQUERY))
        given, words = operand(search.slot, _TEXTS, patterns), rows.c.words
        if search.phrase:
            # A tsvector's positions stop at 16,383, so the index names candidates and the text decides.
            return sa.and_(candidate, words.bool_op("LIKE")(sa.any_(given)))
        all_looked_up = operand(search.slot, sa.Boolean(), lambda wanted: len(wanted) <= _WORDS_LOOKED_UP)
        certain = sa.and_(all_looked_up, sa.func.octet_length(words) <= inline(_MAX_WORDS_BYTES))
        return sa.and_(candidate, sa.or_(certain, words.bool_op("~")(sa.all_(given))))

    def value_index(self, table: sa.Table, path: DocumentPath) -> IndexDdl:
        values = _member(table.c.document, path).label("member")
        return self._index([values], postgresql_using="gin", postgresql_ops={"member": "jsonb_path_ops"})

    def value_lookup(
        self, table: sa.Table, rows: sa.FromClause, path: DocumentPath, wanted_value: WantedValue
    ) -> Sql:
        steps, keys = wanted_value.path[len(path) :][::-1], wanted_value.keys

        def document_with(key: object) -> str:
            for step in steps:
                key = [key] if isinstance(step, int) else {step: key}
            return document_json(key)

        if isinstance(keys, int):
            wanted = operand(
                keys, _TEXTS, lambda it: list(map(document_with, it if wanted_value.many else [it]))
            )
        else:
            key: Sql = sa.func.to_jsonb(keys.subquery().c[0])
            document = reduce(_wrapped, steps, key)
            wanted = sa.func.array(sa.select(document).scalar_subquery())
        return _member(rows.c.document, path).bool_op("@>")(sa.any_(sa.cast(wanted, ARRAY(JSONB))))

    def seek(self, query: SelectSql, column: TypedSql, low: Sql, high: Sql) -> SelectSql:
        # Where tenants seem small, the planner finds any index as good. Only one gives this range in order.
        order = self.dialect.order_term(column.sql, descending=False, nullable=column.nullable)
        return query.where(column.sql.between(low, high)).order_by(order)

    def left_join(
        self, source: sa.FromClause, table: sa.FromClause, query: SelectSql
    ) -> tuple[sa.FromClause, sa.FromClause]:
        rows = query.offset(inline(0)).lateral()
        return source.outerjoin(rows, sa.true()), rows

    def in_hashed(self, value: Sql, found: SelectSql) -> Sql:
        # The planner hashes only what it expects to be small, as it does any array's elements.
        return value.in_(sa.select(sa.func.unnest(sa.func.array(found.correlate(None).scalar_subquery()))))

    def integer_from(self, text: Sql) -> Sql:
        number = sa.case((text.bool_op("~")(inline("^-?[0-9]{1,19}$")), sa.cast(text, sa.Numeric)))
        fits = number.between(inline(-(2**63)), inline(2**63 - 1))
        return sa.case((fits, sa.cast(text, sa.BigInteger)))

    def sequence_ddl(self, heads: sa.Table) -> list[str]:
        owner = f"{self.quoted(heads.name)}.sequence"
        return [f"CREATE SEQUENCE IF NOT EXISTS {self.quoted(sequence_name(heads))} OWNED BY {owner}"]

    def has_reached(self, checkpoint: Sql, position: Sql) -> Sql:
        return sa.func.nullif(position <= checkpoint, sa.false()).is_not(None)

    def revoke_statements(self, tables: Collection[str]) -> list[str]:
        return [_RUN_EACH.format(query=_PUBLIC_GRANTS.format(tables=_array_literal(tuple(tables))))]

    def _index(self, terms: Sequence[Sql], **options: Any) -> IndexDdl:
        return lambda name, in_use: [
            self.ddl(sa.schema.CreateIndex(sa.Index(name, *terms, postgresql_concurrently=in_use, **options)))
        ]


def sequence_name(heads: sa.Table) -> str:
    """The name of the database sequence that numbers a store's writes."""
    return f"{heads.name}_sequence"


def _array_literal(path: DocumentPath) -> Sql:
    return inline("{" + ",".join(f'"{step}"' for step in path) + "}")


def _member(document: Sql, path: DocumentPath) -> Sql:
    return sa.Grouping(document.op("#>", return_type=JSONB)(_array_literal(path)))


def _text(document: Sql, path: DocumentPath) -> Sql:
    return sa.Grouping(document.op("#>>", return_type=sa.Text)(_array_literal(path)))


def _not_null(document: Sql, path: DocumentPath) -> Sql:
    return sa.func.nullif(_member(document, path), inline("null"))


def _wrapped(document: Sql, step: str | int) -> Sql:
    """The document that has another at one step."""
    if isinstance(step, int):
        return sa.func.jsonb_build_array(document)
    return sa.func.jsonb_build_object(inline(step), document)


def _column(read: ReadTuples, number: int, values: Values) -> list[str]:
    return [escape(key[number]) for key in read(values)]
