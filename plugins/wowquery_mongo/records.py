"""Running statements."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from bson import json_util

from wowquery import QueryFailed
from wowquery.spi.plan import Bindings, Calendar, CountStatement, Grouping, Period, Select, Statement
from wowquery.spi.store import Records, Schema, StoreExplanation
from wowquery.stores.shared.indexes import needs_full_scan
from wowquery_mongo.compiler.groupings import DOUBT, Groups
from wowquery_mongo.compiler.selects import (
    TOTAL,
    Target,
    count_pipeline,
    page_pipeline,
    select_pipeline,
    single_pass_page,
)
from wowquery_mongo.documents import RECORD, Document, Pipeline
from wowquery_mongo.indexes import RecordIndexes
from wowquery_mongo.locator import Locator


class MongoRecords(Records):
    def __init__(self, locator: Locator, schema: Schema, indexes: RecordIndexes) -> None:
        self._locator = locator
        self._schema = schema
        self._indexes = indexes

    async def select(self, select: Select, call: Bindings) -> Sequence[bytes]:
        found = await self._read(lambda at: select_pipeline(select, call.values, at), call)
        return [each[RECORD] for each in found]

    async def count(self, tally: CountStatement, call: Bindings) -> int:
        return _total(await self._read(lambda at: count_pipeline(tally, call.values, at), call))

    async def page(
        self, select: Select, tally: CountStatement, call: Bindings
    ) -> tuple[Sequence[bytes], int]:
        def pipeline(at: Target) -> Pipeline:
            if self._locator.standalone:
                return single_pass_page(select, tally, call.values, at)
            return page_pipeline(select, tally, call.values, at)

        found = await self._read(pipeline, call)
        return [each[RECORD] for each in found if RECORD in each], _total(found)

    async def group(self, grouping: Grouping, call: Bindings) -> Sequence[Sequence[Any]]:
        for careful in (False, True):
            groups = Groups(grouping, call.values, self._schema.key, careful=careful)
            found = await self._read(groups.pipeline, call)
            if not any(each[DOUBT] for each in found):
                break
        return groups.rows(found)

    async def explain(self, statement: Statement, call: Bindings) -> StoreExplanation:
        connection, at = await self._locator.target(call.fresh)
        match statement:
            case Select():
                pipeline = select_pipeline(statement, call.values, at)
            case CountStatement():
                pipeline = count_pipeline(statement, call.values, at)
            case Grouping():
                pipeline = Groups(
                    statement, _with_calendars(statement, call.values), self._schema.key, careful=False
                ).pipeline(at)
        database, command = connection.database, {"aggregate": at.collection, "pipeline": pipeline}
        explanation = await connection.run_untimed(
            lambda session: database.command(
                "explain",
                command | {"cursor": {}},
                verbosity="queryPlanner",
                read_preference=database.read_preference,
                session=session,
            ),
            query=True,
        )
        return StoreExplanation(
            json_util.dumps(command), list(_steps(explanation)), needs_full_scan(self._indexes, statement)
        )

    async def _read(self, pipeline: Callable[[Target], Pipeline], call: Bindings) -> list[Document]:
        """Collections that a rebuild has replaced read as empty, or fail the query."""
        locator = self._locator
        if (found := await locator.query_if_level(pipeline, call)) is not None:
            return found
        while True:
            connection, at = await locator.target(call.fresh)
            try:
                found = await connection.query(at.collection, pipeline(at), call.timeout)
            except QueryFailed:
                if not await locator.has_left(at, call.fresh):
                    raise
            else:
                # With no snapshot to read from, a join may have lost its other side half-way.
                whole = found and not (locator.standalone and at.snapshots != at.collection)
                if whole or not await locator.has_left(at, call.fresh):
                    return found


def _total(found: Sequence[Document]) -> int:
    return next((int(each[TOTAL]) for each in reversed(found) if TOTAL in each), 0)


def _with_calendars(grouping: Grouping, values: Sequence[Any]) -> list[Any]:
    """A calendar is made only once the data's range is known, and any other has the same plan."""
    filled = list(values)
    for key in grouping.keys:
        if isinstance(key, Period) and filled[key.slot] is None:
            filled[key.slot] = Calendar((0,), (1,), (0,), 1)
    return filled


def _steps(explanation: object) -> Iterator[str]:
    """The stages of the winning plans, wherever this kind of server puts them."""
    if isinstance(explanation, list):
        for each in explanation:
            yield from _steps(each)
    elif isinstance(explanation, dict):
        if isinstance(stage := explanation.get("stage"), str):
            yield f"{stage} on {', '.join(keys)}" if (keys := explanation.get("keyPattern")) else stage
        if isinstance(shards := explanation.get("shards"), dict):
            yield f"SHARDS {', '.join(sorted(shards))}"
        yield from _steps(
            [each for name, each in explanation.items() if name not in ("rejectedPlans", "command")]
        )
