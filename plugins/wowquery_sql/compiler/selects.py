"""Selects and counts as SQL.

`Select.after` as ranges of an index, so that a late page costs what the first does.

What guides the server's choice of an index.
"""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import TypeAlias

import sqlalchemy as sa

from wowquery.spi.plan import (
    AllOf,
    Compare,
    Condition,
    CountStatement,
    Field,
    In,
    IsNull,
    Order,
    Select,
    SnapshotMatches,
    TextMatch,
    after_position,
    may_be_refused,
)
from wowquery.stores.shared.indexes import (
    conjuncts,
    equalities,
    in_index_order,
    ordering_indexes,
    uses_index_range,
    uses_lookup_index,
)
from wowquery.stores.shared.keys import Steps
from wowquery_sql.compiler.compilation import Compilation
from wowquery_sql.compiler.conditions import (
    COMPARISONS,
    all_tenants,
    filter_in_all_tenants,
    in_all_tenants,
    names_tenants,
    record_filter,
    spans_tenants,
    tenant_column,
)
from wowquery_sql.fields import Relation, SelectSql, Sql, TypedSql
from wowquery_sql.statements import inline, operand
from wowquery_sql.text import BRIEF

_MOST_ROWS = 2**62
_FEW = 2000

Mark: TypeAlias = tuple[Order, int | None]
"""A term of the order, and the slot of the last row's key for it."""


def select_query(compilation: Compilation, select: Select) -> SelectSql:
    return _Selection(compilation, select).query()


def count_query(compilation: Compilation, tally: CountStatement) -> SelectSql:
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


def row_count(slot: int) -> Sql:
    return operand(slot, sa.BigInteger(), lambda count: min(count, _MOST_ROWS))


class _Selection:
    def __init__(self, compilation: Compilation, select: Select) -> None:
        self._compilation = compilation
        self._relation = compilation.relation
        self._select = select
        self._keys = [self._sort_key(order) for order in select.order]
        self._columns = [*self._relation.record_columns, *self._doubt()]
        carried = [*self._columns, *(key.sql for key in self._keys)]
        self._carried = [column.label(f"c{number}") for number, column in enumerate(carried)]

    def query(self) -> SelectSql:
        select, query = self._select, self._unlimited()
        if select.limit is not None:
            query = query.limit(row_count(select.limit))
        return query if select.offset is None else query.offset(row_count(select.offset))

    def _unlimited(self) -> SelectSql:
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
            where, marks[0] = without_passed_bounds(compilation, where, marks[0])
        return where, list(keyset_ranges(compilation, marks))

    def _walks(self, terms: list[Sql], ranges: list[list[Sql]]) -> list[SelectSql]:
        return [self._head(self._sorted(self._carried).where(*terms, *each)) for each in ranges]

    def _sorted(self, columns: Sequence[Sql], without: Field | None = None) -> SelectSql:
        order = [
            self._term(key.sql, order, key)
            for order, key in zip(self._select.order, self._keys, strict=True)
            if order.field != without
        ]
        return sa.select(*columns).select_from(self._relation.source).order_by(*order)

    def _term(self, value: Sql, order: Order, key: TypedSql) -> Sql:
        return self._compilation.dialect.order_term(value, descending=order.descending, nullable=key.nullable)

    def _head(self, query: SelectSql) -> SelectSql:
        """As many rows of a part as the whole can need."""
        limit, offset = self._select.limit, self._select.offset
        if limit is None:
            return query.order_by(None)
        return query.limit(row_count(limit) if offset is None else row_count(limit) + row_count(offset))

    def _merged(self, parts: Sequence[SelectSql]) -> SelectSql:
        merged = list(sa.union_all(*(sa.select(part.subquery()) for part in parts)).subquery().c)
        width = len(self._columns)
        order = map(self._term, merged[width:], self._select.order, self._keys)
        return sa.select(*merged[:width]).order_by(*order)

    def _hedged(
        self, where: Condition, others: Sequence[Condition], ranges: list[list[Sql]]
    ) -> list[SelectSql]:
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

    def _tenant_by_tenant(self, terms: list[Sql]) -> SelectSql:
        relation, tenants = self._relation, all_tenants(self._relation)
        assert relation.row_id is not None
        each = self._sorted([relation.row_id], without=relation.tenant).correlate(tenants)
        each = self._head(each.where(tenant_column(relation) == tenants.c.tenant, *terms))
        dialect = self._compilation.dialect
        found = dialect.for_each(tenants, each).correlate(None)
        return self._sorted(self._columns).where(dialect.in_subquery(relation.row_id, found))

    def _sort_key(self, order: Order) -> TypedSql:
        field = order.field
        if field.many:
            source, element = self._relation.elements(field)
            each = element.resolve(Field((), field.type))
            extreme = sa.func.max(each.sql) if order.descending else sa.func.min(each.sql)
            found = sa.select(extreme).select_from(source).correlate_except(source)
            return TypedSql(found.scalar_subquery(), each.codec)
        binding, brief = self._relation.resolve(field), self._compilation.brief(self._relation, field)
        return (binding.native or binding) if brief is None else TypedSql(brief, binding.codec)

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


def _only_if(condition: Sql, query: SelectSql) -> SelectSql:
    # SQLite would test a WHERE on each row.
    rows = sa.select(sa.case((condition, inline(_MOST_ROWS)), else_=inline(0))).scalar_subquery()
    return sa.select(query.subquery()).limit(rows)


def without_passed_bounds(compilation: Compilation, where: Condition, first: Mark) -> tuple[Condition, Mark]:
    """A server seeks to only one of two bounds on a side, so the filter's goes if the mark implies it."""
    order, slot = first
    field, parts = order.field, list(conjuncts(where))
    bounds = [part for part in parts if isinstance(part, Compare) and part.field == field]
    if slot is None or not bounds:
        return where, first
    for bound in bounds:
        if bound.comparison in (("lt", "lte") if order.descending else ("gt", "gte")):
            _assume(compilation, slot, bound.comparison, bound.slot)
            parts.remove(bound)
    # No null met a bound, so the ranges must hold none.
    return AllOf(tuple(parts)), (
        Order(Field(field.steps, field.type, nullable=False), order.descending),
        slot,
    )


def keyset_ranges(compilation: Compilation, marks: Sequence[Mark]) -> Iterator[list[Sql]]:
    """Disjoint ranges, each as terms of a WHERE, that together hold the rows after the marks."""
    relation = compilation.relation
    ties: list[Sql] = []
    while marks:
        order, slot = marks[0]
        if slot is None:
            if not order.descending:
                yield [*ties, sa.not_(relation.is_null(order.field))]
            ties.append(relation.is_null(order.field))
            marks = marks[1:]
            continue
        run = _run(marks)
        sides = [_sides(compilation, order, slot) for order, slot in run]
        fields, keys = (
            sides[0] if len(sides) == 1 else (sa.tuple_(*side) for side in zip(*sides, strict=True))
        )
        yield [*ties, fields < keys if order.descending else fields > keys]
        for (order, _), (field, key) in zip(run, sides, strict=True):
            if order.descending and order.field.nullable and relation.resolve(order.field).nullable:
                yield [*ties, field.is_(None)]
            ties.append(field == key)
        marks = marks[len(run) :]


def _run(marks: Sequence[Mark]) -> list[tuple[Order, int]]:
    """The leading marks that one row value can compare."""
    alike = takewhile(
        lambda mark: mark[1] is not None and mark[0].descending == marks[0][0].descending, marks
    )
    return [(order, slot) for order, slot in alike if slot is not None]


def _sides(compilation: Compilation, order: Order, slot: int) -> tuple[Sql, Sql]:
    binding = compilation.comparable(compilation.relation, order.field, slot)
    return binding.sql, operand(slot, binding.codec.type, binding.codec.encode)


def _assume(compilation: Compilation, left: int, comparison: str, right: int) -> None:
    holds = COMPARISONS[comparison]
    compilation.assumptions.append(lambda values: holds(values[left], values[right]))


def rivals(relation: Relation, where: Condition, order: Sequence[Order]) -> list[Condition]:
    """The parts of a filter that only another index than the one that gives the order could answer."""
    narrowing = [
        part for part in conjuncts(where) if uses_index_range(relation, part) and not may_be_refused(part)
    ]
    others: Iterator[list[Condition]] = (
        [part for part in narrowing if not isinstance(part, SnapshotMatches) and _steps(part) not in fields]
        for fields in ordering_indexes(relation, where, order)
    )
    return min(others, key=len, default=[])


def as_walk(relation: Relation, select: Select) -> Select | None:
    """If just one index gives a tenant's first matches in order, and it answers the whole filter."""
    pinned = equalities(select.where)
    if relation.tenant is None or relation.tenant.steps not in pinned or select.limit is None:
        return None
    indexes, parts = (
        list(ordering_indexes(relation, select.where, select.order)),
        list(conjuncts(select.where)),
    )
    if len(indexes) != 1:
        return None
    answered = {relation.tenant.steps, ("deleted",), *indexes[0]}
    if not all(isinstance(it, Compare) and it.field.steps in answered for it in parts):
        return None
    if any(term.field.steps not in pinned for term in select.order):
        return select
    if select.after is not None or any(field.steps not in pinned for field in relation.key):
        return None
    # Every index holds the key, and where tenants seem small, one that is read through for it seems as good
    # as one that seeks it. Only the latter gives a range of keys in order.
    last, slot = relation.key[-1], pinned[relation.key[-1].steps]
    others = [it for it in parts if not (isinstance(it, Compare) and _is_pin(it, last.steps, slot))]
    where = AllOf((*others, Compare(last, "gte", slot), Compare(last, "lte", slot)))
    return Select(where, (Order(last, False),), select.limit, select.offset)


def _is_pin(part: Compare, steps: Steps, slot: int) -> bool:
    return (part.field.steps, part.comparison, part.slot) == (steps, "eq", slot)


def _steps(condition: Condition) -> Steps | None:
    return condition.field.steps if isinstance(condition, Compare | In | IsNull | TextMatch) else None
