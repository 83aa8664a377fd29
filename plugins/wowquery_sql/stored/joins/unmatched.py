"""`UnmatchedIds`: finds the ids through which a sort field has no value, and remembers them.

The target of such an id is missing, deleted or hidden, or has a null there. No index can find those, so it
takes a pass over all of a tenant's references, while the rest of a sorted page costs no more than its rows.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import sqlalchemy as sa
from cachetools import LRUCache

from wowquery.spi.plan import AllOf, AnyTarget, Compare, Condition, Field, In, IsNull, Not, split_links
from wowquery.stores.shared.indexes import conjuncts
from wowquery.stores.shared.references import pinned_tenant, with_semi_joins
from wowquery_sql.compiler.conditions import opaque, record_filter
from wowquery_sql.compiler.selects import only_if
from wowquery_sql.fields import Rows, SelectSql, Sql
from wowquery_sql.statements import Prepared, Values, computed_operand, inline
from wowquery_sql.stored.joins.relation import JoinContext, as_id, union_of
from wowquery_sql.text import PREFIX_LENGTH, unescape

_MAX_IDS = 1000
"""The most ids that are remembered for one scope."""
_MAX_SIZE = 100_000
"""The most ids that are remembered in all. Each scope counts as `_ENTRY_SIZE` more."""
_ENTRY_SIZE = 10
_SCOPE = {("tenantId",), ("ownerId",), ("spaceId",), ("deleted",)}


class _Known(NamedTuple):
    """The unmatched ids with their tenants, while the tables' checkpoints are still those in `version`."""

    version: str | None
    ids: Sequence[tuple[str, str]]


_UNKNOWN = _Known(None, ())

UnmatchedMemory: TypeAlias = "LRUCache[object, _Known]"


def unmatched_memory() -> UnmatchedMemory:
    """An empty memory, for all the statements of one table to share."""
    return LRUCache(_MAX_SIZE, lambda known: len(known.ids) + _ENTRY_SIZE)


class UnmatchedIds:
    """The unmatched ids of one compiled statement.

    The statement is given the remembered ids with the checkpoints at which they were found. It compares those
    with the current ones itself, and finds the ids anew if they differ. So it is exact, whoever has written.
    """

    _key: Callable[[Values], object]

    def __init__(self, memory: UnmatchedMemory) -> None:
        self._memory = memory

    def query(self, context: JoinContext, where: Condition, field: Field) -> tuple[sa.CTE, SelectSql]:
        """A table whose columns are `tenant` and `id`, and the query whose rows are for `learn`."""
        found = _unmatched_query(context, where, field)
        # Statements share what they remember if they would find it with the same SQL and parameters.
        prepared = Prepared(found, context.compilation.dialect.sql)
        self._key = lambda values: (prepared.sql, repr(prepared.parameters(values)))
        version = context.own.version
        for link in split_links(field)[0]:
            version = version.concat(context.tables[link.model].version)
        current = sa.select(version.label("version")).cte()
        holds = opaque(current.c.version == computed_operand(sa.Text(), lambda it: self._known(it).version))
        table, (tenant, id_) = context.storage.tuples_table(2, lambda values: self._known(values).ids)
        remembered = sa.select(tenant.label("tenant"), id_.label("id")).select_from(table)
        ids = union_of(only_if(holds, remembered), only_if(~holds, found))
        report = sa.select(current.c.version, *ids.c).select_from(current.outerjoin(ids, sa.true()))
        report = report.where(current.c.version.is_not(None)).limit(inline(_MAX_IDS + 1))
        return ids, only_if(~holds, report)

    def learn(self, values: Values, rows: Rows) -> Rows:
        """Take a report out of a result whose rows begin with its three columns, and return the rest."""
        report = [row for row in rows if row[0] is not None]
        if 0 < len(report) <= _MAX_IDS:
            ids = [(unescape(row[1]), unescape(row[2])) for row in report if row[1] is not None]
            self._memory[self._key(values)] = _Known(report[0][0], ids)
        return [row[3:] for row in rows if row[0] is None]

    def _known(self, values: Values) -> _Known:
        return self._memory.get(self._key(values), _UNKNOWN)


def _unmatched_query(context: JoinContext, where: Condition, field: Field) -> SelectSql:
    """Selects each `tenant` and `id`, in the scope of a filter, through which a field has no value."""
    has_value = with_semi_joins(Not(IsNull(field)))
    assert isinstance(has_value, AnyTarget)
    key = has_value.link.key
    scope = [
        part for part in conjuncts(where) if isinstance(part, Compare | In) and part.field.steps in _SCOPE
    ]
    held = _distinct_keys(context, AllOf((*scope, Not(IsNull(key)))), key).c
    id_ = as_id(held.key, key)
    is_matched = context.is_among(has_value, pinned_tenant(where), held.tenant, id_)
    return sa.select(held.tenant, id_.label("id")).where(~is_matched)


def _distinct_keys(context: JoinContext, where: Condition, key: Field) -> sa.CTE:
    """Each `tenant` and `key` of the rows that meet a condition, from the key's index alone if possible."""

    def distinct(*, long: bool) -> SelectSql:
        relation = context.root(where, seeks=False)
        typed, terms = relation.resolve(key), record_filter(relation.compilation, where)
        column = typed.sql if long or typed.prefix_key is None else typed.prefix_key
        query = sa.select(relation.tenant_sql.label("tenant"), column.label("key")).distinct().where(*terms)
        return query.where(_is_long(column)) if long else query

    found = distinct(long=False).cte()
    if context.own.resolve(key).prefix_key is None:
        return found
    # The index holds only the beginning of a long id.
    has_long = sa.select(found.c.key).where(_is_long(found.c.key)).exists()
    return union_of(sa.select(found).where(~_is_long(found.c.key)), only_if(has_long, distinct(long=True)))


def _is_long(text: Sql) -> Sql:
    return sa.func.length(text) > inline(PREFIX_LENGTH)
