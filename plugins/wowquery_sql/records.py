"""Runs statements on a relation, compiling each shape once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from cachetools import FIFOCache
from sqlalchemy import ClauseElement

from wowquery import QueryFailed
from wowquery.spi.plan import Bindings, CountStatement, Grouping, Period, Select, Statement, too_many_digits
from wowquery.spi.store import Capabilities, Records, StoreExplanation
from wowquery.stores.shared.indexes import needs_full_scan
from wowquery_sql.compiler.compilation import Compilation
from wowquery_sql.compiler.groupings import grouping_query
from wowquery_sql.compiler.selects import as_walk, count_query, page_query, select_query
from wowquery_sql.dialect import Dialect
from wowquery_sql.errors import Overflow
from wowquery_sql.fields import Relation, Rows
from wowquery_sql.statements import Prepared, Values

_SHAPES_KEPT = 512

_Shape: TypeAlias = Statement | tuple[Select, CountStatement]


class QueryRunner(Protocol):
    """Runs queries. Raises only `WowError` and `Overflow`."""

    async def fetch(self, sql: str, parameters: Values, fresh: bool) -> Rows: ...

    async def plan(self, sql: str, parameters: Values, fresh: bool) -> Sequence[str]: ...


@dataclass(frozen=True, slots=True)
class _Form:
    statement: Prepared
    assumptions: Sequence[Callable[[Values], bool]]
    doubts: Sequence[Callable[[Rows], bool]]
    decoders: Sequence[Callable[[Any], Any]]
    has_exact_arithmetic: bool

    def suits(self, values: Values) -> bool:
        return not self.assumptions or all(holds(values) for holds in self.assumptions)

    def vouches_for(self, rows: Rows) -> bool:
        return not self.doubts or not any(doubts(rows) for doubts in self.doubts)


class SqlRecords(Records):
    def __init__(
        self,
        reader: QueryRunner,
        dialect: Dialect,
        relation: Relation,
        capabilities: Capabilities = Records.capabilities,
    ) -> None:
        self.capabilities = capabilities
        self._reader = reader
        self._dialect = dialect
        self._relation = relation
        # Keeping the order of use would hash and compare each shape three times.
        self._forms: FIFOCache[object, _Form] = FIFOCache(_SHAPES_KEPT)

    async def select(self, select: Select, call: Bindings) -> Sequence[bytes]:
        _, rows = await self._run(select, call)
        return self._relation.to_records(rows)

    async def count(self, tally: CountStatement, call: Bindings) -> int:
        _, rows = await self._run(tally, call)
        return int(rows[0][0])

    async def page(
        self, select: Select, tally: CountStatement, call: Bindings
    ) -> tuple[Sequence[bytes], int]:
        _, rows = await self._run((select, tally), call)
        total = next(row[0] for row in rows if row[0] is not None)
        return self._relation.to_records([row[1:] for row in rows if row[0] is None]), total

    async def group(self, grouping: Grouping, call: Bindings) -> Sequence[Sequence[Any]]:
        form, rows = await self._run(grouping, call)
        columns = [
            [None if value is None else decode(value) for value in column]
            for decode, column in zip(form.decoders, zip(*rows, strict=True), strict=False)
        ]
        return list(zip(*columns, strict=True)) if columns else [() for _ in rows]

    async def explain(self, statement: Statement, call: Bindings) -> StoreExplanation:
        form, plan = await self._run(statement, call, explain=True)
        return StoreExplanation(form.statement.sql, plan, needs_full_scan(self._relation, statement))

    def forget_statements(self) -> None:
        """For when the relation's indexes have changed."""
        self._forms.clear()

    async def _run(
        self, shape: _Shape, call: Bindings, *, explain: bool = False
    ) -> tuple[_Form, Sequence[Any]]:
        """The rows, or the lines of the server's plan."""
        values, ask = call.values, self._reader.plan if explain else self._reader.fetch
        for form in self._tries(shape, values):
            if not form.suits(values):
                continue
            try:
                rows = await ask(form.statement.sql, form.statement.parameters(values), call.fresh)
            except Overflow:
                continue
            if explain or form.vouches_for(rows):
                return form, rows
        if form.has_exact_arithmetic:
            raise too_many_digits(self._dialect.exact_digits)
        raise QueryFailed("a number in the query's result is too large for the store")

    def _tries(self, shape: _Shape, values: Values) -> Iterator[_Form]:
        for quick in (True, False):
            for places in self._dialect.result_places:
                yield (form := self._form(shape, values, quick, places))
                if not form.has_exact_arithmetic:
                    break

    def _form(self, shape: _Shape, values: Values, quick: bool, places: int) -> _Form:
        key: tuple[object, ...] = (shape, quick, places)
        if isinstance(shape, Grouping):
            key += tuple(values[each.slot] for each in shape.keys if isinstance(each, Period))
        try:
            return self._forms[key]
        except KeyError:
            compilation = Compilation(self._dialect, self._relation, values, quick, places)
            form = self._forms[key] = _compile(compilation, shape)
            return form


def _compile(compilation: Compilation, shape: _Shape) -> _Form:
    query: ClauseElement
    decoders: Sequence[Callable[[Any], Any]] = ()
    walk = None
    match shape:
        case Select():
            if compilation.quick and compilation.dialect.walk:
                walk = as_walk(compilation.relation, shape)
            query = select_query(compilation, walk or shape)
        case CountStatement():
            query = count_query(compilation, shape)
        case Grouping():
            query, decoders = grouping_query(compilation, shape)
        case select, tally:
            query = page_query(compilation, select, tally)
    statement = Prepared(query, compilation.dialect.sql, compilation.dialect.walk if walk else "")
    return _Form(
        statement, compilation.assumptions, compilation.doubts, decoders, compilation.has_exact_arithmetic
    )
