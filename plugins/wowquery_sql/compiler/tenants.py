"""Every index starts with the tenant, so a query over all tenants takes them in turn."""

import sqlalchemy as sa

from wowquery.spi.plan import Condition
from wowquery.stores.shared.indexes import conjuncts, uses_index_range, uses_lookup_index
from wowquery_sql.bindings import Relation, Sql
from wowquery_sql.compiler.access import names_tenants
from wowquery_sql.compiler.compilation import Compilation
from wowquery_sql.compiler.conditions import record_filter


def spans_tenants(relation: Relation, where: Condition) -> bool:
    """Whether the tenant is all that keeps the ordered indexes from being used."""
    if relation.tenant is None or relation.row_id is None or uses_lookup_index(relation, where):
        return False
    return not any(names_tenants(relation, part) for part in conjuncts(where))


def tenant_column(relation: Relation) -> Sql:
    return relation.bind(relation.key[0]).sql


def all_tenants(relation: Relation) -> sa.Subquery:
    """Found with one seek each."""
    tenant = tenant_column(relation)
    first = sa.select(sa.func.min(tenant).label("tenant")).correlate(None)
    found = first.cte(recursive=True, nesting=True)
    following = sa.select(sa.func.min(tenant)).where(tenant > found.c.tenant).correlate(found)
    found = found.union_all(sa.select(following.scalar_subquery()).where(found.c.tenant.is_not(None)))
    return sa.select(found.c.tenant).subquery()


def in_all_tenants(compilation: Compilation, where: Condition) -> list[Sql]:
    """A term that is always true, if that lets an index answer the filter."""
    relation = compilation.relation
    if not (spans_tenants(relation, where) and uses_index_range(relation, where)):
        return []
    return [compilation.dialect.one_of(tenant_column(relation), sa.select(all_tenants(relation)))]


def filter_in_all_tenants(compilation: Compilation, where: Condition) -> list[Sql]:
    """As `record_filter`, for a statement that reads every match."""
    return [*record_filter(compilation, where), *in_all_tenants(compilation, where)]
