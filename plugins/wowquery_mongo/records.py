"""The store's `Records` role: compiles statements to pipelines, runs them, and reads their answers."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

from bson import json_util

from wowquery import QueryFailed
from wowquery.spi.plan import (
    Bindings,
    Calendar,
    CountStatement,
    Grouping,
    Period,
    RecordWithKeys,
    Select,
    Statement,
)
from wowquery.spi.store import Capabilities, Records, Schema, StoreExplanation
from wowquery.stores.shared.indexes import needs_full_scan
from wowquery.stores.shared.references import filtered_by_semi_joins
from wowquery.stores.shared.templates import Templates
from wowquery_mongo.compiler.group_keys import decode_key
from wowquery_mongo.compiler.groupings import RECHECK, GroupingPipeline
from wowquery_mongo.compiler.matches import PipelineTarget
from wowquery_mongo.compiler.selects import (
    KEYS,
    TOTAL,
    count_pipeline,
    page_pipeline,
    select_pipeline,
    single_pass_page,
)
from wowquery_mongo.documents import RECORD, Document, Pipeline
from wowquery_mongo.indexes import RecordIndexes
from wowquery_mongo.joined_reads import JoinedRead, JoinSide
from wowquery_mongo.locator import CollectionLocator

_Compiler: TypeAlias = Callable[[Sequence[Any], PipelineTarget], Pipeline]
"""Makes a statement's pipeline from its operands and its target."""


class MongoRecords(Records):
    """Answers queries from the collection of one generation."""

    capabilities = Capabilities(joins_references=True)

    def __init__(self, locator: CollectionLocator, schema: Schema, indexes: RecordIndexes) -> None:
        self._locator = locator
        self._schema = schema
        self._indexes = indexes
        self._templates = Templates()
        self.side = JoinSide(locator, indexes)

    async def select(self, select: Select, bindings: Bindings) -> Sequence[bytes]:
        select = filtered_by_semi_joins(select)
        found = await self._read(select, partial(select_pipeline, select), bindings, select, rows_only=True)
        if select.returns:
            return [RecordWithKeys(each[RECORD], tuple(map(decode_key, each[KEYS]))) for each in found]
        return [each[RECORD] for each in found]

    async def count(self, count: CountStatement, bindings: Bindings) -> int:
        count = filtered_by_semi_joins(count)
        return _total(await self._read(count, partial(count_pipeline, count), bindings, count))

    async def page(
        self, select: Select, count: CountStatement, bindings: Bindings
    ) -> tuple[Sequence[bytes], int]:
        select, count = filtered_by_semi_joins(select), filtered_by_semi_joins(count)
        pipeline = single_pass_page if self._locator.standalone else page_pipeline
        found = await self._read(select, partial(pipeline, select, count), bindings, (select, count))
        return [each[RECORD] for each in found if RECORD in each], _total(found)

    async def group(self, grouping: Grouping, bindings: Bindings) -> Sequence[Sequence[Any]]:
        """Run the fast pipeline, and then the precise one if any group asks for a recheck."""
        grouping = filtered_by_semi_joins(grouping)
        for precise in (False, True):
            groups = GroupingPipeline(grouping, bindings.values, self._schema.key, precise=precise)
            found = await self._read(grouping, partial(_grouping_pipeline, groups), bindings)
            if not any(each[RECHECK] for each in found):
                break
        return groups.rows(found)

    async def explain(self, statement: Statement, bindings: Bindings) -> StoreExplanation:
        statement = filtered_by_semi_joins(statement)
        if statement.joined:
            read = JoinedRead(self.side, statement, bindings)
            (connection, target), scans = await read.prepare(), read.scans()
        else:
            connection, target = await self._locator.target(bindings.fresh)
            scans = needs_full_scan(self._indexes, statement)
        match statement:
            case Select():
                pipeline = select_pipeline(statement, bindings.values, target)
            case CountStatement():
                pipeline = count_pipeline(statement, bindings.values, target)
            case Grouping():
                pipeline = GroupingPipeline(
                    statement, _with_calendars(statement, bindings.values), self._schema.key, precise=False
                ).pipeline(target)
        database, command = connection.database, {"aggregate": target.collection, "pipeline": pipeline}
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
            json_util.dumps(command),
            list(_plan_stages(explanation)),
            scans,
        )

    async def _read(
        self,
        statement: Statement,
        pipeline: _Compiler,
        bindings: Bindings,
        shape: Hashable | None = None,
        *,
        rows_only: bool = False,
    ) -> list[Document]:
        """Run a pipeline on the generation's current collections. Equal `shape`s may share a template.

        Once a rebuild has replaced them they read as empty, or fail the query. So after either outcome it
        checks for that, and runs again on the new ones.
        """
        locator, for_target = self._locator, partial(pipeline, bindings.values)
        if statement.joined:
            return await JoinedRead(self.side, statement, bindings).run(for_target, rows_only=rows_only)
        if (found := await locator.query_events_in_one_trip(for_target, bindings)) is not None:
            return found
        while True:
            connection, target = await locator.target(bindings.fresh)
            stages = self._compiled(pipeline, shape, bindings.values, target)
            try:
                found = await connection.query(target.collection, stages, bindings.timeout)
            except QueryFailed:
                if not await locator.was_replaced(target, bindings.fresh):
                    raise
            else:
                # A standalone server has no snapshot reads, so a join's other side may be dropped midway.
                complete = found and not (locator.standalone and target.snapshots != target.collection)
                if complete or not await locator.was_replaced(target, bindings.fresh):
                    return found

    def _compiled(
        self, pipeline: _Compiler, shape: Hashable | None, values: Sequence[Any], target: PipelineTarget
    ) -> Pipeline:
        if shape is None or target.up_to is not None:
            return pipeline(values, target)
        key = shape, target.collection, target.snapshots
        return self._templates.compiled(key, values, lambda it: pipeline(it, target))


def _grouping_pipeline(groups: GroupingPipeline, _: Sequence[Any], target: PipelineTarget) -> Pipeline:
    return groups.pipeline(target)


def _total(found: Sequence[Document]) -> int:
    return next((int(each[TOTAL]) for each in reversed(found) if TOTAL in each), 0)


def _with_calendars(grouping: Grouping, values: Sequence[Any]) -> list[Any]:
    """Fill in stand-ins for calendars, which are made only once the data's range is known.

    Any calendar gives the same plan.
    """
    filled = list(values)
    for key in grouping.keys:
        if isinstance(key, Period) and filled[key.slot] is None:
            filled[key.slot] = Calendar((0,), (1,), (0,), 1)
    return filled


def _plan_stages(explanation: object) -> Iterator[str]:
    """The stages of the winning plans in an `explain` reply, wherever this kind of server puts them."""
    if isinstance(explanation, list):
        for each in explanation:
            yield from _plan_stages(each)
    elif isinstance(explanation, dict):
        if isinstance(stage := explanation.get("stage"), str):
            yield f"{stage} on {', '.join(keys)}" if (keys := explanation.get("keyPattern")) else stage
        if isinstance(shards := explanation.get("shards"), dict):
            yield f"SHARDS {', '.join(sorted(shards))}"
        yield from _plan_stages(
            [each for name, each in explanation.items() if name not in ("rejectedPlans", "command")]
        )
