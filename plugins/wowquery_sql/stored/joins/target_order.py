"""Finds the first rows of a select that is sorted by a field of a reference's target, without sorting all.

The rows are of two kinds. Those that have a value come from the targets in their order, each target with
its referrers. Those that have none come before them ascending, and after them descending.
"""

from collections.abc import Callable, Mapping
from functools import cached_property, partial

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
from wowquery.stores.shared.indexes import conjuncts, in_index_order
from wowquery.stores.shared.references import (
    ID,
    TENANT,
    SemiJoin,
    has_ordered_index,
    narrowing_parts,
    other_side,
    pinned_tenant,
    tenant_parts,
)
from wowquery_sql.compiler.conditions import filter_in_all_tenants, opaque, record_filter
from wowquery_sql.compiler.selects import (
    cursor_in_filter,
    needed_rows,
    only_if,
    order_terms,
    parts_for_other_indexes,
)
from wowquery_sql.fields import SelectSql, Sql
from wowquery_sql.statements import inline
from wowquery_sql.stored.joins.relation import (
    NESTED_SEEKS,
    JoinContext,
    JoinedRelation,
    has_at_most,
    other_tenant,
    union_of,
)
from wowquery_sql.stored.joins.unmatched import UnmatchedIds
from wowquery_sql.stored.relation import StoredRelation

_ALL_ROWS = 2**61
_MODEST_ROWS = 3000


def can_start_at_targets(own: StoredRelation, tables: Mapping[str, StoredRelation], select: Select) -> bool:
    """Whether a select has a limit, and is sorted by a target from which indexes lead back to its rows."""
    links, field = split_links(select.order[0].field) if select.order else ((), ID)
    if not links or field.many or select.limit is None:
        return False
    referrers = own, *(tables[link.model] for link in links)
    return (
        all(map(has_ordered_index, referrers, links))
        and (links[0].same_tenant or pinned_tenant(select.where) is not None)
        and all(link.same_tenant for link in links[1:])
    )


def follows_target_index(tables: Mapping[str, StoredRelation], select: Select) -> bool:
    """Whether an index gives in order the targets of a select that `can_start_at_targets`."""
    links, field = split_links(select.order[0].field)
    visible = next(each.where for each in select.joined if each.model == links[-1].model)
    where = AllOf((visible, *(part.condition for part in _tests_of_target(select))))
    return pinned_tenant(select.where) is not None and in_index_order(
        tables[links[-1].model], where, [Order(field, False)]
    )


def _tests_of_target(select: Select) -> list[AnyTarget]:
    """The conditions on the target that a select is sorted by. With any, every match has a target."""
    links, _ = split_links(select.order[0].field)
    return [part for part in conjuncts(select.where) if isinstance(part, AnyTarget) and (part.link,) == links]


class TargetOrder:
    """Builds the query for the row ids of one select that `can_start_at_targets`."""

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
        self._tenant = pinned_tenant(select.where)
        self._on_target = _tests_of_target(select)
        self.is_indexed = follows_target_index(context.tables, select)
        """Whether an index gives the targets in order. Otherwise they are all read and sorted."""

    def covers(self, node: SemiJoin) -> bool:
        """Whether reading the target's index in order is the best way to find a semi-join's matches too."""
        if not self.is_indexed or node not in self._on_target:
            return False
        return not parts_for_other_indexes(self._target, self._target_filter(ALWAYS), self._target_order)

    def target_count(self) -> Sql:
        """About how many targets there are to sort."""
        target, terms = self._targets(tenant_parts(self._target_filter(ALWAYS)))
        return sa.select(sa.func.count()).select_from(target.source).where(*terms).scalar_subquery()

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
        return sa.select(union_of(sa.select(found), only_if(is_short, second)))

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
        source, own = context.join(ids, context.own, key, ids.c.tenant, ids.c.id, ALWAYS)
        relation = JoinedRelation(context, own, self._tenant, NESTED_SEEKS, source)
        dangling = self._first_rows(relation, self._among_nulls(), [], relation.is_found)
        return sa.select(union_of(dangling, self._without_ids())) if key.nullable else dangling

    def _without_ids(self) -> SelectSql:
        """The first rows whose reference is null, which its own index gives."""
        key, where = self._links[0].key, self._among_nulls()
        relation = self._context.root(where, seeks=True)
        bounds = [part for part in conjuncts(where) if isinstance(part, Compare) and part.field == ID]
        indexed = AllOf((tenant_parts(where), IsNull(key), *bounds))
        by_key = order_terms(
            relation.compilation, [Order(key, bool(self._rest) and self._rest[0].descending)]
        )
        return self._first_rows(
            relation, where, by_key, *filter_in_all_tenants(relation.compilation, indexed)
        )

    def _among_nulls(self) -> Condition:
        """The filter and the cursor, for the rows that are known to have no value."""
        select = self._select
        if select.after is None or select.after[0] is not None:
            return select.where
        return AllOf((select.where, after_position(self._rest, select.after[1:])))

    def _target_filter(self, values: Condition) -> Condition:
        wanted = AllOf((values, *(part.condition for part in self._on_target)))
        return other_side(self._links[0], self._context.visible[self._links[-1].model], wanted, self._tenant)

    def _targets(self, where: Condition) -> tuple[JoinedRelation, list[Sql]]:
        """The targets' table under a new name, and the terms of a WHERE for a condition on it."""
        target = JoinedRelation(self._context, self._target.aliased(), pinned_tenant(where), NESTED_SEEKS)
        compilation = target.with_targets(where).compilation
        if not self.is_indexed:
            return target, filter_in_all_tenants(compilation, where)
        unindexed = parts_for_other_indexes(self._target, where, self._target_order)
        return target, record_filter(compilation, where, unindexed)

    def _from_targets(self, values: Condition) -> SelectSql:
        """The first rows that refer to the targets whose sort field meets a condition."""
        where = self._target_filter(values)
        target, terms = self._targets(where)
        if not self.is_indexed and not isinstance(values, IsNull):
            value, last = target.resolve(self._field).sql, self._last_value(where)
            terms.append(opaque(value >= last if self._first.descending else value <= last))
        relation = self._referrers(target.source, target.tenant_sql, target.resolve(ID).sql)
        relation.targets[self._links] = target.own
        by_value = order_terms(target.compilation, self._target_order)
        return self._first_rows(relation, self._rest_of_filter(), by_value, *terms, relation.is_found)

    def _last_value(self, where: Condition) -> Sql:
        """A value of the sort field that none of the needed rows comes after.

        The last value of any matches will do, if there are as many as are needed. The targets are sorted only
        so that it is an early one.
        """
        target, terms = self._targets(where)
        order = partial(target.compilation.dialect.order_term, nullable=False)
        value, descending = target.resolve(self._field).sql, self._first.descending
        columns = target.tenant_sql.label("tenant"), target.resolve(ID).sql.label("id"), value.label("value")
        query = sa.select(*columns).select_from(target.source).where(*terms)
        # A server may ignore the order of a subquery that has no limit.
        targets = query.order_by(order(value, descending=descending)).limit(inline(_ALL_ROWS)).cte()
        rest = self._rest_of_filter()
        relation = self._referrers(targets, targets.c.tenant, targets.c.id).with_targets(rest)
        matches = sa.select(targets.c.value).select_from(relation.source)
        found = matches.where(relation.is_found, relation.test(rest)).limit(self._needed).cte().c.value
        return (
            sa.select(found)
            .order_by(order(found, descending=not descending))
            .limit(inline(1))
            .scalar_subquery()
        )

    def _referrers(self, source: sa.FromClause, tenant: Sql, id_: Sql) -> JoinedRelation:
        """The select's own table, joined back along the links to some targets with this tenant and id."""
        context, links, tables = self._context, self._links, {}
        for length in reversed(range(len(links))):
            link, model = links[length], links[length - 1].model if length else None
            table, visible = (
                (context.tables[model], context.visible[model]) if model else (context.own, ALWAYS)
            )
            tenant = other_tenant(link, tenant, self._select.where)
            source, found = context.join(
                source, table, link.key, tenant, id_, visible, None if model else self._row_id_test
            )
            tables[links[:length]], tenant, id_ = found, found.resolve(TENANT).sql, found.resolve(ID).sql
        relation = JoinedRelation(context, tables[()], self._tenant, NESTED_SEEKS, source)
        relation.targets |= tables
        return relation

    @cached_property
    def _row_id_test(self) -> Callable[[Sql], Sql] | None:
        """Passes over the rows that the filter's own index rules out, if that finds a modest number.

        Such a filter matches few of each target's referrers, and reading the others would take most of the
        time.
        """
        context = self._context
        indexed = narrowing_parts(context.own, self._select.where)
        if indexed is None or not context.storage.indexes_hold_row_ids:
            return None
        test = has_at_most(context.index_entries(indexed), inline(_MODEST_ROWS))
        is_modest = sa.select(sa.select(test.label("is_modest")).cte()).scalar_subquery()
        relation = context.root(indexed, seeks=True)
        found = relation.row_ids().where(*filter_in_all_tenants(relation.compilation, indexed))
        modest = only_if(is_modest, found).cte()
        return lambda row_id: opaque(sa.or_(~is_modest, row_id.in_(sa.select(modest))))

    def _rest_of_filter(self) -> Condition:
        """The filter and the cursor, without what is tested on the targets."""
        parts = conjuncts(cursor_in_filter(self._select).where)
        return AllOf(tuple(part for part in parts if part not in self._on_target))

    def _first_rows(
        self, relation: JoinedRelation, where: Condition, leading: list[Sql], *terms: Sql
    ) -> SelectSql:
        """The first rows that meet the terms and the condition, by `leading` and the rest of the order."""
        query = relation.with_targets(where, *self._rest).row_ids().where(*terms, relation.test(where))
        return query.order_by(*leading, *order_terms(relation.compilation, self._rest)).limit(self._needed)
