"""Builds the query for the snapshots that have some ids, which is what `include` asks for.

It joins the table to the list of ids. That is the best plan for any values, so a server can reuse it, where
it would plan `aggregate_id IN (...)` at each call.
"""

import sqlalchemy as sa

from wowquery.spi.plan import AllOf, In, Select
from wowquery.stores.shared.indexes import conjuncts
from wowquery.stores.shared.references import ID, TENANT, pinned_tenant
from wowquery_sql.compiler.selects import order_terms
from wowquery_sql.fields import SelectSql
from wowquery_sql.statements import operand
from wowquery_sql.stored.joins.relation import JoinContext, JoinedRelation
from wowquery_sql.text import TEXT


def select_by_ids(context: JoinContext, select: Select) -> SelectSql | None:
    """The query for a select of all the matches among some ids of one tenant, or `None` for any other."""
    parts, slot = list(conjuncts(select.where)), pinned_tenant(select.where)
    named = next((part for part in parts if isinstance(part, In) and part.field.steps == ID.steps), None)
    if named is None or slot is None or (select.limit, select.offset, select.after) != (None, None, None):
        return None
    if any(term.field.steps not in (TENANT.steps, ID.steps) for term in select.order):
        return None
    ids, [id_] = context.storage.tuples_table(1, lambda values: zip(set(values[named.slot])))
    rest = AllOf(tuple(part for part in parts if part != named))
    source, found = context.join(ids, context.own, ID, operand(slot, TEXT.type, TEXT.encode), id_, rest)
    relation = JoinedRelation(context, found, slot, 0, source)
    query = sa.select(*relation.record_columns).select_from(source).where(relation.is_found)
    return query.order_by(*order_terms(relation.compilation, select.order))
