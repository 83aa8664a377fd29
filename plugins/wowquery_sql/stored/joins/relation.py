"""`JoinedRelation`: a table of snapshots with the targets of its references, as the compiler sees them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import sqlalchemy as sa

from wowquery.spi.plan import (
    AllOf,
    AnyTarget,
    Condition,
    Field,
    Grouping,
    Link,
    Order,
    Search,
    Slot,
    is_joined,
    joins_of,
    may_be_refused,
    split_links,
)
from wowquery.stores.shared.references import (
    ID,
    TENANT,
    SemiJoin,
    has_ordered_index,
    is_narrowed,
    other_side,
    pinned_tenant,
)
from wowquery_sql.compiler.compilation import Compilation
from wowquery_sql.compiler.conditions import exists, filter_in_all_tenants, filter_terms, opaque
from wowquery_sql.fields import Relation, Rows, SelectSql, Sql, SqlFields, TypedSql
from wowquery_sql.statements import inline, operand
from wowquery_sql.stored.relation import StoredRelation
from wowquery_sql.stored.storage import SqlStorage
from wowquery_sql.text import PREFIX_LENGTH, TEXT

_Reader: TypeAlias = Condition | Field | Order | Grouping
"""A part of a statement that reads fields."""

NESTED_SEEKS = 2
"""How deep semi-joins are nested as correlated subqueries. SQLite's parser has a shallow stack."""


@dataclass(frozen=True)
class JoinContext:
    """What all the joins of one statement share: its compilation, and each joined model's table and scope."""

    compilation: Compilation
    storage: SqlStorage
    own: StoredRelation
    tables: Mapping[str, StoredRelation]
    visible: Mapping[str, Condition]
    """For each model, the records that exist for the reader."""

    def root(self, where: Condition, *nodes: _Reader, seeks: bool) -> "JoinedRelation":
        """The statement's own table under a new name, joined to the targets that the nodes read."""
        relation = JoinedRelation(self, self.own.aliased(), pinned_tenant(where), NESTED_SEEKS * seeks)
        return relation.with_targets(where, *nodes)

    def matches(self, node: SemiJoin, tenant: Slot | None) -> SelectSql:
        """Selects `tenant` and `id` for each match on the other side of a semi-join.

        Those identify a target, or the target of a referrer. `tenant` is the slot of this side's tenant.
        """
        link = node.link
        where = other_side(link, self.visible[link.model], node.condition, tenant)
        other = JoinedRelation(self, self.tables[link.model].aliased(), pinned_tenant(where), 0)
        source, id_ = other.with_targets(where).source, other.resolve(ID).sql
        if not isinstance(node, AnyTarget):
            fields: SqlFields = other
            for field in link.lists:
                elements, fields = fields.elements(field)
                source = source.join(elements, sa.true())
            id_ = as_id(fields.resolve(link.key).sql, link.key)
            if is_narrowed(other, where):
                # For a DISTINCT, SQLite would prefer the index of the ids to one that finds fewer rows.
                id_ = self.compilation.dialect.unindexed(id_)
        query = sa.select(other.tenant_sql.label("tenant"), id_.label("id")).select_from(source)
        return query.where(*filter_in_all_tenants(other.compilation, where)).correlate(None)

    def index_entries(self, where: Condition) -> SelectSql:
        """Selects 1 for each of the statement's own rows that meet a condition which an index answers."""
        relation = self.root(where, seeks=True)
        query = sa.select(inline(1)).select_from(relation.source)
        return query.where(*filter_in_all_tenants(relation.compilation, where))

    def is_among(self, node: SemiJoin, slot: Slot | None, tenant: Sql, id_: Sql) -> Sql:
        """The test that a tenant and an id are among the `matches` of a semi-join."""
        matches = self.matches(node, slot)
        found = (matches if isinstance(node, AnyTarget) else matches.distinct()).cte().c
        if slot is not None or not node.link.same_tenant:
            return opaque(self.storage.in_hashed(id_, sa.select(found.id)))
        # As one text, since servers compare a pair that has a null with every member of the set.
        return opaque(self.storage.in_hashed(_pair(tenant, id_), sa.select(_pair(found.tenant, found.id))))

    def seek(self, query: SelectSql, table: StoredRelation, key: Field, tenant: Sql, id_: Sql) -> SelectSql:
        """Limit a query to the rows of a tenant whose indexed field `key` holds an id."""
        typed, id_ = table.resolve(key), self.compilation.dialect.unindexed(id_)
        column, low, high = typed, id_, id_
        if key.type == "integer":
            low = high = self.storage.integer_from(id_)
        elif typed.prefix_key is not None:
            # A long id's prefix key ends with a digest that the server cannot work out.
            column = replace(typed, sql=typed.prefix_key)
            low = sa.func.substr(id_, inline(1), inline(PREFIX_LENGTH))
            high = sa.case((low == id_, id_), else_=low.concat(inline("~")))
        if low is not id_:
            query = query.where(opaque(as_id(typed.sql, key) == id_))
        query = query.where(table.resolve(TENANT).sql == tenant)
        return self.storage.seek(query, column, low, high)

    def join(
        self,
        source: sa.FromClause,
        table: StoredRelation,
        key: Field,
        tenant: Sql,
        id_: Sql,
        where: Condition,
        row_id_test: Callable[[Sql], Sql] | None = None,
    ) -> tuple[sa.FromClause, StoredRelation]:
        """Left join a table's rows that `seek` finds and that meet a condition with no link.

        A row whose id fails `row_id_test` is passed over in the index, and never read.
        """
        table = table.aliased()
        query = sa.select(table.source).correlate_except(table.source)
        if row_id_test is not None:
            query = query.where(row_id_test(table.row_id))
        query = self.seek(query, table, key, tenant, id_)
        query = query.where(JoinedRelation(self, table, None, 0).test(where))
        source, rows = self.storage.left_join(
            source, table.source, query.limit(inline(1)) if key == ID else query
        )
        return source, table.over(rows)


class JoinedRelation(Relation):
    """A table of snapshots, in which fields and conditions may follow references.

    `tenant_slot` holds the tenant of all its rows, if they have one. With `seeks`, it is expected to test few
    rows, so a semi-join seeks each row's match, down to that depth. Otherwise the other side's matches are
    read once, into a set. `source` is given if the table is itself joined to another.
    """

    def __init__(
        self,
        context: JoinContext,
        own: StoredRelation,
        tenant_slot: Slot | None,
        seeks: int,
        source: sa.FromClause | None = None,
    ) -> None:
        self.source = own.source if source is None else source
        self.record_columns, self.row_id = own.record_columns, own.row_id
        self.key, self.tenant, self.indexes = own.key, own.tenant, own.indexes
        self.tenant_sql = own.resolve(TENANT).sql
        self.compilation = replace(context.compilation, relation=self)
        self.own = own
        self.targets: dict[tuple[Link, ...], StoredRelation] = {(): own}
        """The tables in `source`, by the chain of links that leads to each."""
        self._context = context
        self._tenant_slot = tenant_slot
        self._seeks = seeks

    def with_targets(self, *nodes: _Reader) -> "JoinedRelation":
        """Left join the targets whose fields the nodes read, and return this relation."""
        context = self._context
        for chain in joins_of(*nodes):
            if chain not in self.targets:
                link, referrer = chain[-1], self.targets[chain[:-1]]
                visible = context.visible[link.model]
                tenant = other_tenant(link, referrer.resolve(TENANT).sql, visible)
                id_ = as_id(referrer.resolve(link.key).sql, link.key)
                self.source, self.targets[chain] = context.join(
                    self.source, context.tables[link.model], ID, tenant, id_, visible
                )
        return self

    def row_ids(self) -> SelectSql:
        """Selects the row id of each row."""
        return sa.select(self.own.row_id.label("found")).select_from(self.source)

    @property
    def is_found(self) -> Sql:
        """The test that the left join of the table to the others in `source` has found a row."""
        return opaque(self.own.row_id.is_not(None))

    def test(self, where: Condition) -> Sql:
        """A condition as one test of each row, for rows that are found in some other way."""
        return opaque(sa.and_(sa.true(), *filter_terms(self.compilation, where)))

    def semi_join(self, node: SemiJoin) -> Sql:
        context, link = self._context, node.link
        # Arithmetic that can fail must see only the records that this row is joined to.
        seeks = self._seeks > 0 or (may_be_refused(node) and not self.compilation.quick)
        if isinstance(node, AnyTarget):
            test = self._seek_match if seeks else self._is_among_matches
            return _for_any_id(self, link.lists, link.key, lambda id_: test(node, id_))
        in_one_tenant = link.same_tenant or pinned_tenant(context.visible[link.model]) is not None
        if seeks and in_one_tenant and has_ordered_index(context.tables[link.model], link):
            return self._seek_match(node, self.resolve(ID).sql)
        return self._is_among_matches(node, self.resolve(ID).sql)

    def _is_among_matches(self, node: SemiJoin, id_: Sql) -> Sql:
        return self._context.is_among(node, self._tenant_slot, self.tenant_sql, id_)

    def _seek_match(self, node: SemiJoin, id_: Sql) -> Sql:
        context, link = self._context, node.link
        visible = context.visible[link.model]
        slot = self._tenant_slot if link.same_tenant else pinned_tenant(visible)
        other = JoinedRelation(context, context.tables[link.model].aliased(), slot, max(self._seeks - 1, 0))
        other.with_targets(node.condition)
        query = sa.select(other.own.row_id).select_from(other.source).correlate_except(other.source)
        key = ID if isinstance(node, AnyTarget) else link.key
        query = context.seek(query, other.own, key, other_tenant(link, self.tenant_sql, visible), id_)
        query = query.where(other.test(AllOf((visible, node.condition))))
        return query.limit(inline(1)).scalar_subquery().is_not(None)

    def _locate(self, field: Field) -> tuple[StoredRelation, Field]:
        links, within = split_links(field)
        return self.targets[links], within

    def resolve(self, field: Field) -> TypedSql:
        table, within = self._locate(field)
        return replace(table.resolve(within), nullable=True) if is_joined(field) else table.resolve(within)

    def is_null(self, field: Field) -> Sql:
        table, within = self._locate(field)
        return table.is_null(within)

    def exists(self, field: Field) -> Sql:
        table, within = self._locate(field)
        return table.exists(within)

    def elements(self, field: Field, *, distinct: bool = False) -> tuple[sa.FromClause, SqlFields]:
        table, within = self._locate(field)
        return table.elements(within, distinct=distinct)

    def is_indexed(self, field: Field) -> bool:
        table, within = self._locate(field)
        return table.is_indexed(within)

    def to_records(self, rows: Rows) -> list[bytes]:
        return self.own.to_records(rows)

    def search(self, search: Search) -> Sql:
        return self.own.search(search)

    def candidates(self, condition: Condition) -> Sql | None:
        return self.own.candidates(condition)

    @property
    def snapshots(self) -> Relation:
        return self


def other_tenant(link: Link, tenant: Sql, other: Condition) -> Sql:
    """The tenant on a link's other side: this side's, or else the one that the condition there pins."""
    slot = None if link.same_tenant else pinned_tenant(other)
    return tenant if slot is None else operand(slot, TEXT.type, TEXT.encode)


def as_id(key: Sql, field: Field) -> Sql:
    """The `aggregateId` that a reference's key names."""
    return sa.cast(key, sa.Text) if field.type == "integer" else key


def has_at_most(query: SelectSql, rows: Sql) -> Sql:
    """The test that a query has no more than so many rows. It reads only one more."""
    return ~query.limit(inline(1)).offset(rows).exists()


def union_of(*parts: SelectSql) -> sa.CTE:
    """The rows of all the parts. Each is a common table expression, which keeps the SQL shallow."""
    return sa.union_all(*(sa.select(part.cte()) for part in parts)).cte()


def _for_any_id(fields: SqlFields, lists: Sequence[Field], key: Field, test: Callable[[Sql], Sql]) -> Sql:
    """The test that one of the ids under these lists passes."""
    if not lists:
        return test(as_id(fields.resolve(key).sql, key))
    source, element = fields.elements(lists[0])
    return exists(source, _for_any_id(element, lists[1:], key, test))


def _pair(tenant: Sql, id_: Sql) -> Sql:
    return sa.cast(sa.func.length(tenant), sa.Text).concat(inline(":")).concat(tenant).concat(id_)
