"""Counts and groups the rows of a column copy, and declines where DuckDB's answer might not be exact."""

from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn, TypeVar

import duckdb

from wowquery import WowError
from wowquery.spi.plan import Bindings, Compare, CountStatement, Grouping, In, Select, Statement
from wowquery.spi.store import AggregateKey, Records, Schema, StoreExplanation
from wowquery.stores.shared.column_tables import CopyDeclined, OverMemoryLimit
from wowquery.stores.shared.indexes import conjuncts
from wowquery_sql.duckdb.column_copy.layout import ColumnLayout
from wowquery_sql.duckdb.column_copy.relation import DIALECT, ColumnRelation
from wowquery_sql.duckdb.database import DuckdbDatabase
from wowquery_sql.records import SqlRecords

T = TypeVar("T")

_MOST_INEXACT_IDS = 100
"""A tenant with more inexact rows than this counts as having some until the copy is filled again."""


class ColumnRecords(Records):
    """The `Records` of one table.

    A row is *inexact* if it has a decimal that its column cannot hold. A query of its tenant that reads such
    a column is declined.
    """

    def __init__(
        self, database: DuckdbDatabase, store: str, catalog: str, schema: Schema, layout: ColumnLayout
    ) -> None:
        self._store = store
        self._tenant = schema.key[:1]
        self._by_meets_inexact = [
            SqlRecords(database, DIALECT, ColumnRelation(catalog, schema, layout, meets_inexact=each))
            for each in (False, True)
        ]
        self._inexact_ids: dict[str, set[str]] = {}
        self._changes = 0

    def forget_statements(self) -> None:
        """Call it before a decimal column changes, since SQL from before then would round its new values."""
        self._changes += 1
        for each in self._by_meets_inexact:
            each.forget_statements()

    def add_inexact(self, keys: Collection[AggregateKey]) -> None:
        """Call it before inexact rows are written."""
        for tenant, id in keys:
            self._changes += tenant not in self._inexact_ids
            if len(ids := self._inexact_ids.setdefault(tenant, set())) <= _MOST_INEXACT_IDS:
                ids.add(id)

    def remove_inexact(self, keys: Collection[AggregateKey]) -> None:
        """Call it after rows have been removed, or written with exact values."""
        for tenant, id in keys if self._inexact_ids else ():
            if 0 < len(ids := self._inexact_ids.get(tenant, set())) <= _MOST_INEXACT_IDS:
                ids.discard(id)
                if not ids:
                    del self._inexact_ids[tenant]

    async def count(self, count: CountStatement, bindings: Bindings) -> int:
        return await self._run(count, bindings, lambda records: records.count(count, bindings))

    async def group(self, grouping: Grouping, bindings: Bindings) -> Sequence[Sequence[Any]]:
        return await self._run(grouping, bindings, lambda records: records.group(grouping, bindings))

    async def explain(self, statement: Statement, bindings: Bindings) -> StoreExplanation:
        return await self._run(statement, bindings, lambda records: records.explain(statement, bindings))

    async def select(self, select: Select, bindings: Bindings) -> NoReturn:
        raise CopyDeclined("it asks for records")

    async def page(self, select: Select, count: CountStatement, bindings: Bindings) -> NoReturn:
        raise CopyDeclined("it asks for records")

    async def _run(
        self, statement: Statement, bindings: Bindings, work: Callable[[Records], Awaitable[T]]
    ) -> T:
        changes = self._changes
        with declining(self._store):
            result = await work(self._by_meets_inexact[self._meets_inexact(statement, bindings)])
        if changes != self._changes:
            raise CopyDeclined("it was given longer decimals meanwhile")
        return result

    def _meets_inexact(self, statement: Statement, bindings: Bindings) -> bool:
        """Whether there are inexact rows in the tenants that a statement reads."""
        for part in conjuncts(statement.where) if self._inexact_ids else ():
            match part:
                case Compare(field, "eq", slot) if field.steps == self._tenant:
                    return bindings.values[slot] in self._inexact_ids
                case In(field, slot) if field.steps == self._tenant:
                    return not self._inexact_ids.keys().isdisjoint(bindings.values[slot])
        return bool(self._inexact_ids)


@contextmanager
def declining(store: str) -> Iterator[None]:
    """Turn the errors of a store's DuckDB into `CopyDeclined`, without their text, which may quote values."""
    try:
        yield
    except (duckdb.Error, WowError) as error:
        cause = error.__cause__ if isinstance(error, WowError) else error
        # A commit that runs out of memory fails as a transaction, and says why only in its text.
        if isinstance(cause, duckdb.OutOfMemoryException) or "memory_limit" in str(cause):
            raise OverMemoryLimit(f"it needs more memory: raise wow.stores.{store}.memory-limit") from None
        if isinstance(cause, duckdb.Error):
            raise CopyDeclined(f"DuckDB failed with {type(cause).__name__}") from None
        raise CopyDeclined("a number has more digits than DuckDB holds") from None
