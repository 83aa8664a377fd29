"""`SqlRecords`, which answers the core's selects, counts and groupings from one table, in every SQL store.

It compiles a statement once, caches the SQL, and runs that with each call's values.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from sqlalchemy import ClauseElement

from wowquery import QueryFailed
from wowquery.spi.plan import (
    Bindings,
    CountStatement,
    Grouping,
    Period,
    RecordWithKeys,
    Select,
    Statement,
    too_many_digits,
)
from wowquery.spi.store import Capabilities, Records, StoreExplanation
from wowquery.stores.shared.indexes import needs_full_scan
from wowquery_sql.compiler.compilation import Compilation
from wowquery_sql.compiler.groupings import grouping_query
from wowquery_sql.compiler.selects import as_index_scan, count_query, select_query, with_total
from wowquery_sql.dialect import Dialect
from wowquery_sql.errors import NestedTooDeeply, Overflow
from wowquery_sql.fields import Relation, Rows
from wowquery_sql.statements import Prepared, Values

_CACHED_FORMS = 512

Compilable: TypeAlias = Statement | tuple[Select, CountStatement]
"""A statement, or the two statements of a page."""


class QueryRunner(Protocol):
    """Runs a query's SQL on a server. It raises only `WowError` and `Overflow`."""

    async def fetch(self, sql: str, parameters: Values, fresh: bool) -> Rows:
        """The query's rows. Unless `fresh`, they may come from a replica."""

    async def plan(self, sql: str, parameters: Values, fresh: bool) -> Sequence[str]:
        """The lines of the server's plan for the query."""


@dataclass(frozen=True, slots=True)
class CompiledForm:
    """One compiled form of a statement, quick or thorough, with the checks that say when it is right."""

    prepared: Prepared
    assumptions: Sequence[Callable[[Values], bool]]
    rechecks: Sequence[Callable[[Rows], bool]]
    decoders: Sequence[Callable[[Any], Any]]
    has_exact_arithmetic: bool
    is_quick: bool
    extract: Callable[[Values, Rows], Rows] | None = None
    """Gives the answer's rows, if the query has others among them."""

    @classmethod
    def of(
        cls,
        compilation: Compilation,
        query: ClauseElement,
        decoders: Sequence[Callable[[Any], Any]] = (),
        *,
        index_scan: bool = False,
    ) -> "CompiledForm":
        """The form of a query. `decoders` are for a grouping's columns, or for a select's `returns`."""
        dialect = compilation.dialect
        prepared = Prepared(query, dialect.sql, dialect.index_scan_hint if index_scan else "")
        is_exact = bool(compilation.exact_arithmetic)
        return cls(
            prepared, compilation.assumptions, compilation.rechecks, decoders, is_exact, compilation.quick
        )

    def suits(self, values: Values) -> bool:
        return not self.assumptions or all(holds(values) for holds in self.assumptions)

    def can_trust(self, rows: Rows) -> bool:
        return not self.rechecks or not any(is_doubtful(rows) for is_doubtful in self.rechecks)


class SqlRecords(Records):
    """The `Records` role for any `Relation`.

    Each statement is tried in its quick form, and run in its thorough form only if that one does not suit the
    values, overflows, is nested too deeply or gives a doubtful result. `Compilation` describes the two.
    """

    def __init__(
        self,
        runner: QueryRunner,
        dialect: Dialect,
        relation: Relation,
        capabilities: Capabilities = Records.capabilities,
    ) -> None:
        self.capabilities = capabilities
        self._runner = runner
        self._dialect = dialect
        self._relation = relation
        self._forms: dict[object, CompiledForm] = {}

    async def select(self, select: Select, bindings: Bindings) -> Sequence[bytes]:
        form, rows = await self._run(select, bindings)
        records = self._relation.to_records(rows)
        if not select.returns:
            return records
        start = len(self._relation.record_columns)
        return list(map(RecordWithKeys, records, _decoded(form, [row[start:] for row in rows])))

    async def count(self, count: CountStatement, bindings: Bindings) -> int:
        _, rows = await self._run(count, bindings)
        return int(rows[0][0])

    async def page(
        self, select: Select, count: CountStatement, bindings: Bindings
    ) -> tuple[Sequence[bytes], int]:
        _, rows = await self._run((select, count), bindings)
        total = next(row[0] for row in rows if row[0] is not None)
        return self._relation.to_records([row[1:] for row in rows if row[0] is None]), total

    async def group(self, grouping: Grouping, bindings: Bindings) -> Sequence[Sequence[Any]]:
        return _decoded(*await self._run(grouping, bindings))

    async def explain(self, statement: Statement, bindings: Bindings) -> StoreExplanation:
        form, plan = await self._run(statement, bindings, explain=True)
        return StoreExplanation(form.prepared.sql, plan, self._scans(statement, bindings))

    def forget_statements(self) -> None:
        """Drop the cached SQL. Call it when the relation's indexes have changed."""
        self._forms.clear()

    async def _run(
        self, statement: Compilable, bindings: Bindings, *, explain: bool = False
    ) -> tuple[CompiledForm, Sequence[Any]]:
        """Try each form until one gives a sure answer. Returns it, with its rows or its plan's lines."""
        values, run = bindings.values, self._runner.plan if explain else self._runner.fetch
        for form in self._forms_to_try(statement, bindings):
            if not form.suits(values):
                continue
            try:
                rows = await run(form.prepared.sql, form.prepared.parameters(values), bindings.fresh)
            except Overflow:
                continue
            except NestedTooDeeply:
                if not form.is_quick:
                    raise
                continue
            if form.extract is not None and not explain:
                rows = form.extract(values, rows)
            if explain or form.can_trust(rows):
                return form, rows
        if form.has_exact_arithmetic:
            raise too_many_digits(self._dialect.exact_digits)
        raise QueryFailed("a number in the query's result is too large for the store")

    def _forms_to_try(self, statement: Compilable, bindings: Bindings) -> Iterator[CompiledForm]:
        for quick in (True, False):
            for places in self._dialect.result_places:
                yield (form := self._form(statement, bindings, quick, places))
                if not form.has_exact_arithmetic:
                    break

    def _form(self, statement: Compilable, bindings: Bindings, quick: bool, places: int) -> CompiledForm:
        key = *self._cache_key(statement, bindings), quick, places
        if (form := self._forms.get(key)) is None:
            compilation = Compilation(self._dialect, self._relation, bindings.values, quick, places)
            form = self._forms[key] = self._compile(compilation, statement, bindings)
            if len(self._forms) > _CACHED_FORMS:
                del self._forms[next(iter(self._forms))]
        return form

    def _cache_key(self, statement: Compilable, bindings: Bindings) -> tuple[object, ...]:
        """All that a statement's SQL depends on. Calendars are written into a grouping's."""
        if isinstance(statement, Grouping):
            return statement, *(bindings.values[it.slot] for it in statement.keys if isinstance(it, Period))
        return (statement,)

    def _compile(self, compilation: Compilation, statement: Compilable, bindings: Bindings) -> CompiledForm:
        match statement:
            case Select():
                scan = None
                if compilation.quick and compilation.dialect.index_scan_hint:
                    scan = as_index_scan(compilation.relation, statement)
                query = select_query(compilation, scan or statement)
                return CompiledForm.of(compilation, query, index_scan=scan is not None)
            case CountStatement():
                return CompiledForm.of(compilation, count_query(compilation, statement))
            case Grouping():
                return CompiledForm.of(compilation, *grouping_query(compilation, statement))
            case select, count:
                page = with_total(select_query(compilation, select), count_query(compilation, count))
                return CompiledForm.of(compilation, page)

    def _scans(self, statement: Statement, bindings: Bindings) -> bool:
        return needs_full_scan(self._relation, statement)


def _decoded(form: CompiledForm, rows: Rows) -> Sequence[Sequence[Any]]:
    """The keys in the rows' first columns, one for each of the form's decoders."""
    columns = [
        [None if value is None else decode(value) for value in column]
        for decode, column in zip(form.decoders, zip(*rows, strict=True), strict=False)
    ]
    return list(zip(*columns, strict=True)) if columns else [() for _ in rows]
