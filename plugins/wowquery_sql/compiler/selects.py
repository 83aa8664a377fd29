"""Selects and counts as SQL."""

from collections.abc import Sequence

import sqlalchemy as sa

from wowquery.spi.plan import AllOf, Condition, CountStatement, Field, Order, Select, after_position
from wowquery.stores.shared.indexes import conjuncts, in_index_order, uses_index_range, uses_lookup_index
from wowquery_sql.bindings import Binding, Query, Sql
from wowquery_sql.compiler import keyset
from wowquery_sql.compiler.access import names_tenants, rivals
from wowquery_sql.compiler.compilation import Compilation
from wowquery_sql.compiler.conditions import record_filter
from wowquery_sql.compiler.tenants import (
    all_tenants,
    filter_in_all_tenants,
    in_all_tenants,
    spans_tenants,
    tenant_column,
)
from wowquery_sql.statements import inline, operand
from wowquery_sql.text import BRIEF

_MOST_ROWS = 2**62
_FEW = 2000


def count_query(compilation: Compilation, tally: CountStatement) -> Query:
    source, terms = compilation.relation.source, filter_in_all_tenants(compilation, tally.where)
    if tally.limit is None:
        return sa.select(sa.func.count()).select_from(source).where(*terms)
    matches = sa.select(inline(1)).select_from(source).where(*terms).limit(row_count(tally.limit))
    return sa.select(sa.func.count()).select_from(matches.subquery())


def page_query(
    compilation: Compilation, select: Select, tally: CountStatement
) -> sa.CompoundSelect[*tuple[object, ...]]:
    """One statement, so one view of the store. Each row starts with a total, null in all rows but one."""
    records = select_query(compilation, select).subquery()
    total = count_query(compilation, tally).add_columns(*(sa.null() for _ in records.c))
    return sa.union_all(total, sa.select(sa.null(), *records.c))


def select_query(compilation: Compilation, select: Select) -> Query:
    return _Selection(compilation, select).query()


def row_count(slot: int) -> Sql:
    return operand(slot, sa.BigInteger(), lambda count: min(count, _MOST_ROWS))


class _Selection:
    def __init__(self, compilation: Compilation, select: Select) -> None:
        self._compilation = compilation
        self._relation = compilation.relation
        self._select = select
        self._keys = [self._sort_key(order) for order in select.order]
        self._columns = [*self._relation.record, *self._doubt()]
        carried = [*self._columns, *(key.sql for key in self._keys)]
        self._carried = [column.label(f"c{number}") for number, column in enumerate(carried)]

    def query(self) -> Query:
        select, query = self._select, self._unlimited()
        if select.limit is not None:
            query = query.limit(row_count(select.limit))
        return query if select.offset is None else query.offset(row_count(select.offset))

    def _unlimited(self) -> Query:
        compilation, relation, order = self._compilation, self._relation, self._select.order
        where, ranges = self._keyset()
        terms = record_filter(compilation, where)
        ordered, spanning = in_index_order(relation, where, order), spans_tenants(relation, where)
        by_tenant = bool(order) and order[0].field == relation.tenant
        if spanning and not by_tenant and (ordered or uses_index_range(relation, where)):
            return self._tenant_by_tenant([*terms, *_any(ranges)])
        if ordered and order and ranges and not uses_lookup_index(relation, where):
            blind = spanning or not compilation.dialect.has_statistics
            if blind and (others := rivals(relation, where, order)):
                return self._merged(self._hedged(where, others, ranges))
            if len(ranges) > 1:
                return self._merged(self._walks(terms, ranges))
        if self._select.after is None:
            terms += in_all_tenants(compilation, where)
        return self._sorted(self._columns).where(*terms, *_any(ranges))

    def _keyset(self) -> tuple[Condition, list[list[Sql]]]:
        """The filter, and the ranges that come after the last row."""
        select, compilation = self._select, self._compilation
        if select.after is None:
            return select.where, [[]]
        if not compilation.dialect.compares_rows:
            return AllOf((select.where, after_position(select.order, select.after))), [[]]
        where, marks = select.where, list(zip(select.order, select.after, strict=True))
        if compilation.quick and marks:
            where, marks[0] = keyset.without_passed_bounds(compilation, where, marks[0])
        return where, list(keyset.ranges(compilation, marks))

    def _walks(self, terms: list[Sql], ranges: list[list[Sql]]) -> list[Query]:
        return [self._head(self._sorted(self._carried).where(*terms, *each)) for each in ranges]

    def _sorted(self, columns: Sequence[Sql], without: Field | None = None) -> Query:
        order = [
            self._term(key.sql, order, key)
            for order, key in zip(self._select.order, self._keys, strict=True)
            if order.field != without
        ]
        return sa.select(*columns).select_from(self._relation.source).order_by(*order)

    def _term(self, value: Sql, order: Order, key: Binding) -> Sql:
        return self._compilation.dialect.ordered(value, descending=order.descending, nullable=key.nullable)

    def _head(self, query: Query) -> Query:
        """As many rows of a part as the whole can need."""
        limit, offset = self._select.limit, self._select.offset
        if limit is None:
            return query.order_by(None)
        return query.limit(row_count(limit) if offset is None else row_count(limit) + row_count(offset))

    def _merged(self, parts: Sequence[Query]) -> Query:
        merged = list(sa.union_all(*(sa.select(part.subquery()) for part in parts)).subquery().c)
        width = len(self._columns)
        order = map(self._term, merged[width:], self._select.order, self._keys)
        return sa.select(*merged[:width]).order_by(*order)

    def _hedged(self, where: Condition, others: Sequence[Condition], ranges: list[list[Sql]]) -> list[Query]:
        """Walking an index in order suits many matches, and sorting them suits few. A short count decides."""
        compilation, relation = self._compilation, self._relation
        unindexed = compilation.dialect.unindexed
        tenants = [part for part in conjuncts(where) if names_tenants(relation, part)]
        counted = filter_in_all_tenants(compilation, AllOf((*tenants, *others)))
        probe = sa.select(inline(1)).select_from(relation.source).where(*counted)
        many = sa.select(probe.limit(inline(1)).offset(inline(_FEW)).exists().label("many")).cte().c.many

        order = map(self._term, (unindexed(key.sql) for key in self._keys), self._select.order, self._keys)
        sort = sa.select(*self._carried).select_from(relation.source).order_by(*order)
        sort = sort.where(*filter_in_all_tenants(compilation, where), *map(unindexed, _any(ranges)))
        walks = self._walks(record_filter(compilation, where, unindexed=others), ranges)
        return [_only_if(~many, self._head(sort)), *(_only_if(many, walk) for walk in walks)]

    def _tenant_by_tenant(self, terms: list[Sql]) -> Query:
        relation, tenants = self._relation, all_tenants(self._relation)
        assert relation.row_id is not None
        each = self._sorted([relation.row_id], without=relation.tenant).correlate(tenants)
        each = self._head(each.where(tenant_column(relation) == tenants.c.tenant, *terms))
        dialect = self._compilation.dialect
        found = dialect.for_each(tenants, each).correlate(None)
        return self._sorted(self._columns).where(dialect.one_of(relation.row_id, found))

    def _sort_key(self, order: Order) -> Binding:
        field = order.field
        if field.many:
            source, element = self._relation.elements(field)
            each = element.bind(Field((), field.type))
            extreme = sa.func.max(each.sql) if order.descending else sa.func.min(each.sql)
            found = sa.select(extreme).select_from(source).correlate_except(source)
            return Binding(found.scalar_subquery(), each.codec)
        binding, brief = self._relation.bind(field), self._compilation.brief(self._relation, field)
        return (binding.native or binding) if brief is None else Binding(brief, binding.codec)

    def _doubt(self) -> list[Sql]:
        """Abbreviations misplace only rows with long text, and only among each other."""
        briefs = (self._compilation.brief(self._relation, order.field) for order in self._select.order)
        long = [sa.func.length(brief) > inline(BRIEF) for brief in briefs if brief is not None]
        if not long:
            return []
        self._compilation.doubts.append(lambda rows: any(row[-1] for row in rows))
        return [sa.or_(*long).label("doubtful")]


def _any(ranges: list[list[Sql]]) -> list[Sql]:
    return [] if ranges == [[]] else [sa.or_(sa.false(), *(sa.and_(*terms) for terms in ranges))]


def _only_if(condition: Sql, query: Query) -> Query:
    # SQLite would test a WHERE on each row.
    rows = sa.select(sa.case((condition, inline(_MOST_ROWS)), else_=inline(0))).scalar_subquery()
    return sa.select(query.subquery()).limit(rows)
