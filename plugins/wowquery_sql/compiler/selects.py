"""Compiles selects, counts and pages to SQL queries.

Most of it shapes a sorted select so that the server reads it from an index: when it resumes after a cursor
(keyset pagination), when it spans tenants, and when the filter and the order favour different indexes.
"""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import TypeAlias

import sqlalchemy as sa
from msgspec.structs import replace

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
from wowquery_sql.text import PREFIX_LENGTH

_MAX_ROWS = 2**62
_FEW_MATCHES = 2000
"""The most matches that are sorted, rather than found by scanning an index in order."""

_CursorTerm: TypeAlias = tuple[Order, int | None]
"""A term of the sort order, and the slot of the cursor's key for it. A null key has no slot."""


def select_query(compilation: Compilation, select: Select) -> SelectSql:
    """The query for a select. Its rows begin with the relation's `record_columns`, then its `returns`."""
    return _SelectBuilder(compilation, select, _result_columns(compilation, select)).query()


def select_among(compilation: Compilation, select: Select, row_ids: SelectSql) -> SelectSql:
    """As `select_query`, given a query that has already applied the filter and the cursor."""
    relation = compilation.relation
    assert relation.row_id is not None
    query = sa.select(*_result_columns(compilation, select)).select_from(relation.source)
    query = query.where(compilation.dialect.in_subquery(relation.row_id, row_ids))
    return _limited(query.order_by(*order_terms(compilation, select.order)), select)


def row_ids_query(compilation: Compilation, select: Select) -> SelectSql:
    """The query for the row ids that a select with a limit gives, and those that its offset skips."""
    assert compilation.relation.row_id is not None
    builder = _SelectBuilder(compilation, select, [compilation.relation.row_id])
    return builder.unlimited().limit(needed_rows(select))


def cursor_in_filter(select: Select) -> Select:
    """An equivalent select that has its cursor as a part of its filter."""
    if select.after is None:
        return select
    return replace(
        select, where=AllOf((select.where, after_position(select.order, select.after))), after=None
    )


def count_query(compilation: Compilation, count: CountStatement) -> SelectSql:
    """The query for a count, which stops at the statement's limit if it has one."""
    source, terms = compilation.relation.source, filter_in_all_tenants(compilation, count.where)
    if count.limit is None:
        return sa.select(sa.func.count()).select_from(source).where(*terms)
    return count_rows(sa.select(inline(1)).select_from(source).where(*terms), count.limit)


def count_rows(query: SelectSql, limit: int | None) -> SelectSql:
    """The query for the number of another's rows, up to the limit in a slot."""
    counted = query if limit is None else query.limit(row_count(limit))
    return sa.select(sa.func.count()).select_from(counted.subquery())


def with_total(select: SelectSql, count: SelectSql) -> sa.CompoundSelect[*tuple[object, ...]]:
    """One query for a select's and a count's, so that both see the same state of the store.

    One row starts with the total. The others start with a null, which a record's columns follow.
    """
    records = select.subquery()
    total = count.add_columns(*(sa.null() for _ in records.c))
    return sa.union_all(total, sa.select(sa.null(), *records.c))


def row_count(slot: int) -> Sql:
    """The parameter for a LIMIT or an OFFSET, capped to what servers accept."""
    return operand(slot, sa.BigInteger(), lambda count: min(count, _MAX_ROWS))


def needed_rows(select: Select) -> Sql:
    """How many first rows a select with a limit needs, with those that its offset skips."""
    assert select.limit is not None
    limit = row_count(select.limit)
    return limit if select.offset is None else limit + row_count(select.offset)


def order_terms(compilation: Compilation, order: Sequence[Order]) -> list[Sql]:
    """The terms of an ORDER BY."""
    keys = (_sort_key(compilation, term) for term in order)
    return [
        compilation.dialect.order_term(key.sql, descending=term.descending, nullable=key.nullable)
        for term, key in zip(order, keys, strict=True)
    ]


def _limited(query: SelectSql, select: Select) -> SelectSql:
    if select.limit is not None:
        query = query.limit(row_count(select.limit))
    return query if select.offset is None else query.offset(row_count(select.offset))


def _result_columns(compilation: Compilation, select: Select) -> list[Sql]:
    relation = compilation.relation
    returned = (
        relation.resolve(field).sql.label(f"k{number}") for number, field in enumerate(select.returns)
    )
    return [*relation.record_columns, *returned, *_recheck_column(compilation, select.order)]


def _sort_key(compilation: Compilation, order: Order) -> TypedSql:
    """What a field is sorted by. A list is sorted by its least element, or descending, its greatest."""
    relation, field = compilation.relation, order.field
    if field.many:
        source, element = relation.elements(field)
        each = element.resolve(Field((), field.type))
        extreme = sa.func.max(each.sql) if order.descending else sa.func.min(each.sql)
        found = sa.select(extreme).select_from(source).correlate_except(source)
        return TypedSql(found.scalar_subquery(), each.codec)
    typed, prefix_key = relation.resolve(field), compilation.prefix_key(relation, field)
    return (typed.native or typed) if prefix_key is None else TypedSql(prefix_key, typed.codec)


def _recheck_column(compilation: Compilation, order: Sequence[Order]) -> list[Sql]:
    """A column that flags the rows which a sort by prefix keys may have misplaced, if any can be.

    Those are only the rows with long text, and they are misplaced only among each other.
    """
    prefix_keys = (compilation.prefix_key(compilation.relation, term.field) for term in order)
    long = [sa.func.length(key) > inline(PREFIX_LENGTH) for key in prefix_keys if key is not None]
    if not long:
        return []
    compilation.rechecks.append(lambda rows: any(row[-1] for row in rows))
    return [sa.or_(*long).label("doubtful")]


class _SelectBuilder:
    """Builds the query for one select."""

    def __init__(self, compilation: Compilation, select: Select, columns: Sequence[Sql]) -> None:
        self._compilation = compilation
        self._relation = compilation.relation
        self._select = select
        self._keys = [_sort_key(compilation, order) for order in select.order]
        self._columns = columns
        selected = [*self._columns, *(key.sql for key in self._keys)]
        self._columns_and_keys = [column.label(f"c{number}") for number, column in enumerate(selected)]

    def query(self) -> SelectSql:
        return _limited(self.unlimited(), self._select)

    def unlimited(self) -> SelectSql:
        """The query without its LIMIT and OFFSET, in whichever shape suits the indexes."""
        compilation, relation, order = self._compilation, self._relation, self._select.order
        where, ranges = self._keyset()
        terms = record_filter(compilation, where)
        ordered, spanning = in_index_order(relation, where, order), spans_tenants(relation, where)
        by_tenant = bool(order) and order[0].field == relation.tenant
        if spanning and not by_tenant and (ordered or uses_index_range(relation, where)):
            return self._tenant_by_tenant([*terms, *_in_any_range(ranges)])
        if ordered and order and ranges and not uses_lookup_index(relation, where):
            lacks_estimates = spanning or not compilation.dialect.has_statistics
            if lacks_estimates and (others := parts_for_other_indexes(relation, where, order)):
                return self._merged(self._sort_or_scan(where, others, ranges))
            if len(ranges) > 1:
                return self._merged(self._index_scans(terms, ranges))
        if self._select.after is None:
            terms += in_all_tenants(compilation, where)
        return self._sorted(self._columns).where(*terms, *_in_any_range(ranges))

    def _keyset(self) -> tuple[Condition, list[list[Sql]]]:
        """The filter, and the index ranges that hold the rows after the cursor."""
        select, compilation = self._select, self._compilation
        if select.after is None:
            return select.where, [[]]
        if not compilation.dialect.compares_rows:
            return cursor_in_filter(select).where, [[]]
        where, cursor = select.where, list(zip(select.order, select.after, strict=True))
        if compilation.quick and cursor:
            where, cursor[0] = _without_passed_bounds(compilation, where, cursor[0])
        return where, list(_keyset_ranges(compilation, cursor))

    def _index_scans(self, terms: list[Sql], ranges: list[list[Sql]]) -> list[SelectSql]:
        """A query for each range, which reads its first rows in the index's order."""
        return [
            self._first_rows(self._sorted(self._columns_and_keys).where(*terms, *each)) for each in ranges
        ]

    def _sorted(self, columns: Sequence[Sql], without: Field | None = None) -> SelectSql:
        order = [
            self._order_term(key.sql, order, key)
            for order, key in zip(self._select.order, self._keys, strict=True)
            if order.field != without
        ]
        return sa.select(*columns).select_from(self._relation.source).order_by(*order)

    def _order_term(self, value: Sql, order: Order, key: TypedSql) -> Sql:
        return self._compilation.dialect.order_term(value, descending=order.descending, nullable=key.nullable)

    def _first_rows(self, query: SelectSql) -> SelectSql:
        """Limit one part of a union to as many rows as the whole select can need."""
        return query.order_by(None) if self._select.limit is None else query.limit(needed_rows(self._select))

    def _merged(self, parts: Sequence[SelectSql]) -> SelectSql:
        """The rows of all the parts, sorted together."""
        merged = list(sa.union_all(*(sa.select(part.subquery()) for part in parts)).subquery().c)
        width = len(self._columns)
        order = map(self._order_term, merged[width:], self._select.order, self._keys)
        return sa.select(*merged[:width]).order_by(*order)

    def _sort_or_scan(
        self, where: Condition, others: Sequence[Condition], ranges: list[list[Sql]]
    ) -> list[SelectSql]:
        """Queries for two plans, of which a short count lets only one return rows.

        With many matches it is best to scan the index that gives the order. With few, it is best to find them
        by the conditions in `others` and sort them.
        """
        compilation, relation = self._compilation, self._relation
        unindexed = compilation.dialect.unindexed
        tenants = [part for part in conjuncts(where) if names_tenants(relation, part)]
        counted = filter_in_all_tenants(compilation, AllOf((*tenants, *others)))
        probe = sa.select(inline(1)).select_from(relation.source).where(*counted)
        many = (
            sa.select(probe.limit(inline(1)).offset(inline(_FEW_MATCHES)).exists().label("many")).cte().c.many
        )

        order = map(
            self._order_term, (unindexed(key.sql) for key in self._keys), self._select.order, self._keys
        )
        sort = sa.select(*self._columns_and_keys).select_from(relation.source).order_by(*order)
        sort = sort.where(*filter_in_all_tenants(compilation, where), *map(unindexed, _in_any_range(ranges)))
        scans = self._index_scans(record_filter(compilation, where, unindexed=others), ranges)
        return [only_if(~many, self._first_rows(sort)), *(only_if(many, scan) for scan in scans)]

    def _tenant_by_tenant(self, terms: list[Sql]) -> SelectSql:
        """Read each tenant's first matches from the index, and sort those together."""
        relation, tenants = self._relation, all_tenants(self._relation)
        assert relation.row_id is not None
        each = self._sorted([relation.row_id], without=relation.tenant).correlate(tenants)
        each = self._first_rows(each.where(tenant_column(relation) == tenants.c.tenant, *terms))
        dialect = self._compilation.dialect
        found = dialect.for_each(tenants, each).correlate(None)
        return self._sorted(self._columns).where(dialect.in_subquery(relation.row_id, found))


def _in_any_range(ranges: list[list[Sql]]) -> list[Sql]:
    """The term that a row is in one of the ranges, or none if there is no cursor."""
    return [] if ranges == [[]] else [sa.or_(sa.false(), *(sa.and_(*terms) for terms in ranges))]


def only_if(condition: Sql, query: SelectSql) -> SelectSql:
    """The query, with a LIMIT of 0 unless the condition holds."""
    # Not a WHERE, which SQLite would test on each row.
    rows = sa.select(sa.case((condition, inline(_MAX_ROWS)), else_=inline(0))).scalar_subquery()
    return sa.select(query.subquery()).limit(rows)


def _without_passed_bounds(
    compilation: Compilation, where: Condition, first: _CursorTerm
) -> tuple[Condition, _CursorTerm]:
    """Drop the filter's bounds on the first sort field that the cursor has already passed.

    A server seeks to only one of two bounds on the same side, and that should be the cursor's.
    """
    order, slot = first
    field, parts = order.field, list(conjuncts(where))
    bounds = [part for part in parts if isinstance(part, Compare) and part.field == field]
    if slot is None or not bounds:
        return where, first
    for bound in bounds:
        if bound.comparison in (("lt", "lte") if order.descending else ("gt", "gte")):
            _assume(compilation, slot, bound.comparison, bound.slot)
            parts.remove(bound)
    # A null meets no bound, so the ranges that take the bounds' place must leave nulls out too.
    return AllOf(tuple(parts)), (
        Order(Field(field.steps, field.type, nullable=False), order.descending),
        slot,
    )


def _keyset_ranges(compilation: Compilation, cursor: Sequence[_CursorTerm]) -> Iterator[list[Sql]]:
    """Disjoint index ranges, each as the terms of a WHERE, that together hold the rows after the cursor.

    With them a late page costs what the first does.
    """
    relation = compilation.relation
    ties: list[Sql] = []
    while cursor:
        order, slot = cursor[0]
        if slot is None:
            if not order.descending:
                yield [*ties, sa.not_(relation.is_null(order.field))]
            ties.append(relation.is_null(order.field))
            cursor = cursor[1:]
            continue
        together = _comparable_together(cursor)
        sides = [_sides(compilation, order, slot) for order, slot in together]
        fields, keys = (
            sides[0] if len(sides) == 1 else (sa.tuple_(*side) for side in zip(*sides, strict=True))
        )
        yield [*ties, fields < keys if order.descending else fields > keys]
        for (order, _), (field, key) in zip(together, sides, strict=True):
            if order.descending and order.field.nullable and relation.resolve(order.field).nullable:
                yield [*ties, field.is_(None)]
            ties.append(field == key)
        cursor = cursor[len(together) :]


def _comparable_together(cursor: Sequence[_CursorTerm]) -> list[tuple[Order, int]]:
    """The leading terms that one comparison of row values can cover: not null, and of one direction."""
    alike = takewhile(
        lambda term: term[1] is not None and term[0].descending == cursor[0][0].descending, cursor
    )
    return [(order, slot) for order, slot in alike if slot is not None]


def _sides(compilation: Compilation, order: Order, slot: int) -> tuple[Sql, Sql]:
    """The two sides of a comparison of a sort field with the cursor's key."""
    typed = compilation.comparable(compilation.relation, order.field, slot)
    return typed.sql, operand(slot, typed.codec.type, typed.codec.encode)


def _assume(compilation: Compilation, left: int, comparison: str, right: int) -> None:
    """Record that the SQL is right only if the values of two slots compare like this."""
    holds = COMPARISONS[comparison]
    compilation.assumptions.append(lambda values: holds(values[left], values[right]))


def parts_for_other_indexes(relation: Relation, where: Condition, order: Sequence[Order]) -> list[Condition]:
    """The parts of a filter that an index could answer, but not the index that gives the order."""
    narrowing = [
        part for part in conjuncts(where) if uses_index_range(relation, part) and not may_be_refused(part)
    ]
    others: Iterator[list[Condition]] = (
        [part for part in narrowing if not isinstance(part, SnapshotMatches) and _steps(part) not in fields]
        for fields in ordering_indexes(relation, where, order)
    )
    return min(others, key=len, default=[])


def as_index_scan(relation: Relation, select: Select) -> Select | None:
    """The select to run as a scan of one index, or `None` if the best plan depends on its values.

    It is such a scan if just one index gives a tenant's first matches in order, and answers the whole filter.
    """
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
    # A look-up by key. Every index holds the key, and where tenants seem small, a planner finds reading
    # through any of them as good as a seek. Only the key's own index gives a range of keys in order.
    last, slot = relation.key[-1], pinned[relation.key[-1].steps]
    others = [it for it in parts if not (isinstance(it, Compare) and _is_equality(it, last.steps, slot))]
    where = AllOf((*others, Compare(last, "gte", slot), Compare(last, "lte", slot)))
    return Select(where, (Order(last, False),), select.limit, select.offset)


def _is_equality(part: Compare, steps: Steps, slot: int) -> bool:
    return (part.field.steps, part.comparison, part.slot) == (steps, "eq", slot)


def _steps(condition: Condition) -> Steps | None:
    return condition.field.steps if isinstance(condition, Compare | In | IsNull | TextMatch) else None
