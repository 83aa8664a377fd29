"""Builds the queries for selects, counts and groupings that follow references.

The best way to find the matches depends on the values. So a query first counts, up to a small limit, the
matches of each part of its filter that an index can find. It starts from the first part that has few. If none
has, it reads the rows in order until it has a page, or else reads them all.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from msgspec.structs import replace

from wowquery.spi.plan import (
    ALWAYS,
    AllOf,
    AnyReferrer,
    AnyTarget,
    Condition,
    CountStatement,
    Field,
    Grouping,
    Select,
    equalities,
    joins_of,
    may_be_refused,
)
from wowquery.stores.shared.indexes import conjuncts, in_index_order
from wowquery.stores.shared.references import (
    ID,
    SemiJoin,
    has_lookup_index,
    has_ordered_index,
    is_narrowed,
    narrowing_parts,
    pinned_tenant,
    semi_joins,
    tenant_parts,
)
from wowquery_sql.compiler.conditions import depth, filter_in_all_tenants
from wowquery_sql.compiler.groupings import grouping_query
from wowquery_sql.compiler.selects import (
    count_query,
    count_rows,
    cursor_in_filter,
    only_if,
    row_ids_query,
    select_among,
    select_query,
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
from wowquery_sql.stored.joins.target_order import TargetOrder, can_start_at_targets
from wowquery_sql.stored.joins.unmatched import UnmatchedIds

_FEW_ROWS = 500
_FEW_IDS = 50
"""The most ids that are looked up in an index of lists, where each look-up costs more."""
_MAX_STARTS = 3
_MAX_DEPTH = 8
"""A filter that is nested deeper is compiled only once, since SQLite's parser has a shallow stack."""
_MAX_DEPTH_WITH_ARITHMETIC = 3


class _Start(NamedTuple):
    """A way to find all of a filter's matches, and the test that it is a cheap one."""

    suits: Sql
    row_ids: SelectSql


class JoinedSelect(NamedTuple):
    """The query for a select, and what else its caller has to know."""

    query: SelectSql
    is_index_scan: bool = False
    """Whether one plan suits all its values."""
    report: SelectSql | None = None
    """What `UnmatchedIds` can learn from running it."""


def joined_select(context: JoinContext, select: Select, unmatched: UnmatchedIds) -> JoinedSelect:
    """The query for a select. Its rows are as `select_query` gives them."""
    where, flat = select.where, cursor_in_filter(select)
    own = flat if joins_of(*select.order) else select
    in_order = select.limit is not None and in_index_order(context.own, where, select.order)
    in_target_order = _can_choose(context, where) and can_start_at_targets(
        context.own, context.tables, select
    )
    by_target = TargetOrder(context, select, unmatched) if in_target_order else None
    joins = [part for part in _starting_joins(context, where) if not (by_target and by_target.covers(part))]
    if by_target is None and not joins and (in_order or not _has_choice(context, where)):
        relation = context.root(own.where, *select.order, seeks=in_order or _has_one_id(where))
        return JoinedSelect(select_query(relation.compilation, own))

    if by_target is not None:
        otherwise = by_target.row_ids()
    elif in_order:
        otherwise = row_ids_query(context.root(own.where, *select.order, seeks=True).compilation, own)
    else:
        otherwise = _all_matches(context, flat.where)
    row_ids, none_suits = _first_that_suits(_starts(context, where, joins, flat.where, by_target), otherwise)
    query = select_among(context.root(ALWAYS, *select.order, seeks=True).compilation, select, row_ids)
    if by_target is None or by_target.report is None:
        return JoinedSelect(query, by_target is not None)
    return JoinedSelect(query, True, only_if(none_suits, by_target.report))


def joined_count(context: JoinContext, count: CountStatement) -> SelectSql:
    """The query for a count."""
    if _has_choice(context, count.where):
        return count_rows(_chosen_matches(context, count.where), count.limit)
    return count_query(context.root(count.where, seeks=_has_one_id(count.where)).compilation, count)


def joined_grouping(context: JoinContext, grouping: Grouping) -> tuple[SelectSql, list[Callable[[Any], Any]]]:
    """The query for a grouping, with its decoders, as `grouping_query` gives them."""
    where = grouping.where
    if not _has_choice(context, where):
        return grouping_query(context.root(where, grouping, seeks=_has_one_id(where)).compilation, grouping)
    unfiltered = replace(grouping, where=ALWAYS)
    relation, matches = context.root(ALWAYS, unfiltered, seeks=False), _chosen_matches(context, where)
    relation.visible_where = [relation.compilation.dialect.in_subquery(relation.own.row_id, matches)]
    return grouping_query(relation.compilation, unfiltered)


def _has_one_id(where: Condition) -> bool:
    return ID.steps in equalities(where)


def _can_choose(context: JoinContext, where: Condition) -> bool:
    """Whether the filter may be compiled once for each way to find its matches."""
    limit = _MAX_DEPTH_WITH_ARITHMETIC if may_be_refused(where) else _MAX_DEPTH
    return context.compilation.quick and not _has_one_id(where) and depth(where) <= limit


def _has_choice(context: JoinContext, where: Condition) -> bool:
    """Whether a filter has semi-joins, and a part to start from."""
    return bool(_starting_joins(context, where)) or (
        _can_choose(context, where) and bool(semi_joins(where)) and is_narrowed(context.own, where)
    )


def _starting_joins(context: JoinContext, where: Condition) -> list[SemiJoin]:
    """The semi-joins that every match meets, and whose other side leads to this one through an index."""

    def leads_here(part: SemiJoin) -> bool:
        link = part.link
        if isinstance(part, AnyTarget) and not has_ordered_index(context.own, link):
            return has_lookup_index(context.own, link)
        return link.same_tenant or pinned_tenant(where) is not None

    parts = conjuncts(where) if _can_choose(context, where) else ()
    return [part for part in parts if isinstance(part, AnyTarget | AnyReferrer) and leads_here(part)]


def _chosen_matches(context: JoinContext, where: Condition) -> SelectSql:
    starts = _starts(context, where, _starting_joins(context, where), where)
    return _first_that_suits(starts, _all_matches(context, where))[0]


def _all_matches(context: JoinContext, where: Condition) -> SelectSql:
    relation = context.root(where, seeks=False)
    return relation.row_ids().where(*filter_in_all_tenants(relation.compilation, where))


def _first_that_suits(starts: Sequence[_Start], otherwise: SelectSql) -> tuple[SelectSql, Sql]:
    """The row ids from the first start that has few, or else `otherwise`, and the test for the latter."""
    if not starts:
        return otherwise, sa.true()
    cases = [(start.suits, inline(number)) for number, start in enumerate(starts)]
    chosen = sa.select(sa.case(*cases, else_=inline(len(starts))).label("chosen")).cte().c.chosen
    ways = [*(start.row_ids for start in starts), otherwise]
    parts = (only_if(chosen == inline(number), way) for number, way in enumerate(ways))
    return sa.select(union_of(*parts)), chosen == inline(len(starts))


def _starts(
    context: JoinContext,
    where: Condition,
    joins: Sequence[SemiJoin],
    wanted: Condition,
    by_target: TargetOrder | None = None,
) -> list[_Start]:
    """The starts that a filter offers. Each selects the rows that meet `wanted`: it, and any cursor."""
    # Going through the targets is slow if few of them have a referrer.
    indexed = narrowing_parts(context.own, where) or (tenant_parts(where) if by_target else None)
    own = [] if indexed is None else [_from_own_index(context, indexed, wanted, by_target)]
    return [*own, *(_from_other_side(context, part, wanted) for part in joins[: _MAX_STARTS - len(own)])]


def _from_own_index(
    context: JoinContext, indexed: Condition, wanted: Condition, by_target: TargetOrder | None
) -> _Start:
    rows, found = context.index_entries(indexed), context.root(wanted, seeks=True)
    suits = has_at_most(rows, inline(_FEW_ROWS))
    if by_target is not None and not by_target.is_indexed:
        suits = sa.or_(suits, has_at_most(rows, by_target.target_count()))
    terms = filter_in_all_tenants(found.compilation, indexed)
    return _Start(suits, found.row_ids().where(*terms, found.test(wanted)))


def _from_other_side(context: JoinContext, node: SemiJoin, wanted: Condition) -> _Start:
    link, tenant = node.link, pinned_tenant(wanted)
    matches = context.matches(node, tenant)
    if isinstance(node, AnyTarget) and not has_ordered_index(context.own, link):
        relation, ids = context.root(wanted, seeks=True), matches.cte().c.id
        keys = sa.select(context.storage.integer_from(ids) if link.key.type == "integer" else ids)
        found = relation.row_ids().where(relation.own.holds_any(link, keys), relation.test(wanted))
        return _Start(has_at_most(context.matches(node, tenant), inline(_FEW_IDS)), found)

    def joined(others: SelectSql, key: Field) -> JoinedRelation:
        other = others.cte()
        own_tenant = other_tenant(link, other.c.tenant, wanted)
        source, own = context.join(other, context.own, key, own_tenant, other.c.id, ALWAYS)
        return JoinedRelation(context, own, tenant, NESTED_SEEKS, source)

    if isinstance(node, AnyTarget):
        relation, again = joined(matches, link.key), joined(context.matches(node, tenant), link.key)
        counted = again.row_ids().where(again.is_found)
    else:
        # Referrers in several tenants may name one target that is fixed to another.
        distinct = matches.distinct() if link.same_tenant else _without_tenants(matches)
        relation, counted = joined(distinct, ID), context.matches(node, tenant)
    rest = AllOf(tuple(part for part in conjuncts(wanted) if part != node))
    found = relation.with_targets(rest).row_ids().where(relation.is_found, relation.test(rest))
    return _Start(has_at_most(counted, inline(_FEW_ROWS)), found)


def _without_tenants(matches: SelectSql) -> SelectSql:
    return matches.with_only_columns(inline("").label("tenant"), matches.selected_columns.id).distinct()
