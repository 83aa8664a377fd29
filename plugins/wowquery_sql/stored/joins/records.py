"""`JoiningRecords`: the `Records` role of a table of snapshots, which also follows references."""

from dataclasses import replace

import sqlalchemy as sa

from wowquery.spi.plan import ALWAYS, Bindings, CountStatement, Grouping, Select, Statement
from wowquery.spi.store import Capabilities, Records
from wowquery.stores.shared.owners import OwnerLookups
from wowquery.stores.shared.references import filtered_by_semi_joins, joins_by_scanning
from wowquery_sql.compiler.compilation import Compilation
from wowquery_sql.compiler.selects import with_total
from wowquery_sql.records import Compilable, CompiledForm, QueryRunner, SqlRecords
from wowquery_sql.stored.joins.by_ids import select_by_ids
from wowquery_sql.stored.joins.queries import joined_count, joined_grouping, joined_select
from wowquery_sql.stored.joins.relation import JoinContext
from wowquery_sql.stored.joins.target_order import can_start_at_targets, follows_target_index
from wowquery_sql.stored.joins.unmatched import UnmatchedIds, unmatched_memory
from wowquery_sql.stored.relation import StoredRelation
from wowquery_sql.stored.storage import SqlStorage


class JoiningRecords(SqlRecords):
    """Answers queries of snapshots, joined to the other snapshots in their store as a statement asks.

    A generation's table keeps its name through a rebuild, so the cached SQL stays right.
    """

    capabilities = Capabilities(joins_references=True)

    def __init__(self, runner: QueryRunner, storage: SqlStorage, table: StoredRelation) -> None:
        super().__init__(runner, storage.dialect, table, self.capabilities)
        self._storage = storage
        self._table = table
        self._unmatched = unmatched_memory()

    def _cache_key(self, statement: Compilable, bindings: Bindings) -> tuple[object, ...]:
        key = super()._cache_key(statement, bindings)
        if not bindings.joined:
            return key
        return *key, *((table, table.index_changes) for table in _tables(bindings).values())

    def _scans(self, statement: Statement, bindings: Bindings) -> bool:
        if not statement.joined:
            return super()._scans(statement, bindings)
        statement, tables = filtered_by_semi_joins(statement), _tables(bindings)
        if (
            isinstance(statement, Select)
            and can_start_at_targets(self._table, tables, statement)
            and follows_target_index(tables, statement)
        ):
            return False
        return joins_by_scanning(self._table, tables, statement)

    def _compile(self, compilation: Compilation, statement: Compilable, bindings: Bindings) -> CompiledForm:
        joined = (statement[0] if isinstance(statement, tuple) else statement).joined
        visible = {each.model: each.where for each in joined}
        context = JoinContext(compilation, self._storage, self._table, _tables(bindings), visible)
        if not joined:
            reuses_plans = compilation.quick and compilation.dialect.index_scan_hint
            by_ids = (
                select_by_ids(context, statement) if reuses_plans and isinstance(statement, Select) else None
            )
            if by_ids is None:
                return super()._compile(compilation, statement, bindings)
            return CompiledForm.of(compilation, by_ids, index_scan=True)
        match statement:
            case Select():
                return self._compile_select(context, filtered_by_semi_joins(statement))
            case CountStatement():
                return CompiledForm.of(compilation, joined_count(context, filtered_by_semi_joins(statement)))
            case Grouping():
                return CompiledForm.of(
                    compilation, *joined_grouping(context, filtered_by_semi_joins(statement))
                )
            case select, count:
                records = joined_select(
                    context, filtered_by_semi_joins(select), UnmatchedIds(self._unmatched)
                ).query
                total = joined_count(context, filtered_by_semi_joins(count))
                return CompiledForm.of(compilation, with_total(records, total))

    def _compile_select(self, context: JoinContext, select: Select) -> CompiledForm:
        compilation, unmatched = context.compilation, UnmatchedIds(self._unmatched)
        query, is_index_scan, report = joined_select(context, select, unmatched)
        returned = context.root(ALWAYS, *select.returns, seeks=True)
        decoders = [returned.resolve(field).codec.decode for field in select.returns]
        if report is None:
            return CompiledForm.of(compilation, query, decoders, index_scan=is_index_scan)
        records, reported = query.subquery().c, report.subquery().c
        both: sa.ClauseElement = sa.union_all(
            sa.select(*(sa.null() for _ in reported), *records),
            sa.select(*reported, *(sa.null() for _ in records)),
        )
        return replace(CompiledForm.of(compilation, both, decoders, index_scan=True), extract=unmatched.learn)


def _tables(bindings: Bindings) -> dict[str, StoredRelation]:
    """The table of each joined model."""
    return {model: _unwrapped(records)._table for model, records in bindings.joined.items()}


def _unwrapped(records: Records) -> JoiningRecords:
    inner = records.inner if isinstance(records, OwnerLookups) else records
    assert isinstance(inner, JoiningRecords)
    return inner
