"""Finds the first rows of a select that is sorted by a field of a reference's target, without sorting all.

The rows are of two kinds. Those that have a value come from the target's index, in order, each target with
its referrers. Those that have none come before them ascending, and after them descending.
"""

import sqlalchemy as sa

from wowquery.spi.plan import (
    ALWAYS,
    AllOf,
    AnyTarget,
    Compare,
    Condition,
    IsNull,
    Not,
    Order,
    Select,
    after_position,
    split_links,
)
from wowquery.stores.shared.indexes import conjuncts
from wowquery.stores.shared.references import ID, TENANT, SemiJoin, other_side, pinned_tenant
from wowquery_sql.compiler.conditions import record_filter
from wowquery_sql.compiler.selects import (
    cursor_in_filter,
    needed_rows,
    only_if,
    order_terms,
    parts_for_other_indexes,
)
from wowquery_sql.fields import SelectSql, Sql
from wowquery_sql.statements import operand
from wowquery_sql.stored.joins.relation import (
    NESTED_SEEKS,
    JoinContext,
    JoinedRelation,
    other_tenant,
)
from wowquery_sql.stored.joins.unmatched import UnmatchedIds
from wowquery_sql.text import TEXT


class TargetOrder:
    """Builds the query for the row ids of one select, for which `follows_target_index` holds."""

    def __init__(self, context: JoinContext, select: Select, unmatched: UnmatchedIds) -> None:
        self.report: SelectSql | None = None
        """Set by `row_ids`, if every run needs the unmatched ids: the query that reports new ones."""
        self._context = context
        self._select = select
        self._unmatched = unmatched
        self._first, *self._rest = select.order
        self._links, self._field = split_links(self._first.field)
        self._target = context.tables[self._links[-1].model]
        self._target_order = [Order(self._field, self._first.descending)]
        self._needed = needed_rows(select)
        tenant = pinned_tenant(select.where)
        assert tenant is not None
        self._tenant = tenant
        self._on_target = [
            part
            for part in conjuncts(select.where)
            if isinstance(part, AnyTarget) and (part.link,) == self._links
        ]
        """The filter's conditions on the same target. With any, every match has a target."""

    def covers(self, node: SemiJoin) -> bool:
        """Whether reading the target's index in order is the best way to find a semi-join's matches too."""
        where = self._target_filter(ALWAYS)
        return node in self._on_target and not parts_for_other_indexes(
            self._target, where, self._target_order
        )

    def row_ids(self) -> SelectSql:
        """Selects, in any order, the ids of some matches among which are all that the select needs."""
        after, descending = self._select.after, self._first.descending
        if after is not None and after[0] is not None and not descending:
            return self._with_values()
        if after is not None and after[0] is None and descending:
            return self._without_values()
        first, second = self._without_values(), self._with_values()
        if descending:
            first, second, self.report = second, first, None
        found = first.cte()
        is_short = sa.select(sa.func.count()).select_from(found).scalar_subquery() < self._needed
        return _union(sa.select(found), only_if(is_short, second))

    def _with_values(self) -> SelectSql:
        slot = None if self._select.after is None else self._select.after[0]
        if slot is None:
            return self._from_targets(Not(IsNull(self._field)))
        return self._from_targets(Compare(self._field, "lte" if self._first.descending else "gte", slot))

    def _without_values(self) -> SelectSql:
        if self._on_target:
            return self._from_targets(IsNull(self._field))
        context, key = self._context, self._links[0].key
        ids, self.report = self._unmatched.query(context, self._select.where, self._first.field)
        tenant = operand(self._tenant, TEXT.type, TEXT.encode)
        source, own = context.join(ids, context.own, key, tenant, ids.c.id, ALWAYS)
        relation = JoinedRelation(context, own, self._tenant, NESTED_SEEKS, source)
        dangling = self._first_rows(relation, self._among_nulls(), [], relation.is_found)
        return _union(dangling, self._without_ids()) if key.nullable else dangling

    def _without_ids(self) -> SelectSql:
        """The first rows whose reference is null, which its own index gives."""
        key, where = self._links[0].key, self._among_nulls()
        relation = self._context.root(where, seeks=True)
        bounds = [part for part in conjuncts(where) if isinstance(part, Compare) and part.field == ID]
        indexed = AllOf((Compare(TENANT, "eq", self._tenant), IsNull(key), *bounds))
        by_key = order_terms(
            relation.compilation, [Order(key, bool(self._rest) and self._rest[0].descending)]
        )
        return self._first_rows(relation, where, by_key, *record_filter(relation.compilation, indexed))

    def _among_nulls(self) -> Condition:
        """The filter and the cursor, for the rows that are known to have no value."""
        select = self._select
        if select.after is None or select.after[0] is not None:
            return select.where
        return AllOf((select.where, after_position(self._rest, select.after[1:])))

    def _target_filter(self, values: Condition) -> Condition:
        wanted = AllOf((values, *(part.condition for part in self._on_target)))
        return other_side(self._links[0], self._context.visible[self._links[-1].model], wanted, self._tenant)

    def _from_targets(self, values: Condition) -> SelectSql:
        """The first rows that refer to the targets whose sort field meets a condition."""
        context, links, where = self._context, self._links, self._target_filter(values)
        target = JoinedRelation(context, self._target.aliased(), pinned_tenant(where), NESTED_SEEKS)
        target.with_targets(where)
        unindexed = parts_for_other_indexes(self._target, where, self._target_order)
        terms = record_filter(target.compilation, where, unindexed)
        source, tables = target.source, {links: target.own}
        for length in reversed(range(len(links))):
            link, named = links[length], tables[links[: length + 1]]
            model = links[length - 1].model if length else None
            table, visible = (
                (context.tables[model], context.visible[model]) if model else (context.own, ALWAYS)
            )
            tenant = other_tenant(link, named.resolve(TENANT).sql, self._select.where)
            source, tables[links[:length]] = context.join(
                source, table, link.key, tenant, named.resolve(ID).sql, visible
            )
        relation = JoinedRelation(context, tables[()], self._tenant, NESTED_SEEKS, source)
        relation.targets |= tables
        rest = (
            part for part in conjuncts(cursor_in_filter(self._select).where) if part not in self._on_target
        )
        by_value = order_terms(target.compilation, self._target_order)
        return self._first_rows(relation, AllOf(tuple(rest)), by_value, *terms, relation.is_found)

    def _first_rows(
        self, relation: JoinedRelation, where: Condition, leading: list[Sql], *terms: Sql
    ) -> SelectSql:
        """The first rows that meet the terms and the condition, by `leading` and the rest of the order."""
        query = relation.with_targets(where, *self._rest).row_ids().where(*terms, relation.test(where))
        return query.order_by(*leading, *order_terms(relation.compilation, self._rest)).limit(self._needed)


def _union(*parts: SelectSql) -> SelectSql:
    return sa.select(sa.union_all(*(sa.select(part.cte()) for part in parts)).cte())
