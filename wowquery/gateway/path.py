"""The path that every read takes."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct, json, structs

from wowquery.errors import InvalidQuery, WowError
from wowquery.gateway.aggregation import run_aggregation
from wowquery.gateway.answers import Answer, Masking
from wowquery.gateway.bounds import failure, permitted, seconds, timed
from wowquery.gateway.counts import CountCache
from wowquery.gateway.entries import audit
from wowquery.gateway.served import Served
from wowquery.gateway.set_aside import require_whole
from wowquery.ir.statements import Bindings
from wowquery.language.filters import Deletion, IdIn, Logical
from wowquery.language.queries import ListQuery, Query
from wowquery.model.commits import AggregateKey
from wowquery.model.named_queries.guard import refuse_if_secluded
from wowquery.planning.access import NO_LIMITS, Access
from wowquery.planning.lowering import Lowering
from wowquery.planning.planner import Chunk, CountPlan, Plan, RowsPlan, plan
from wowquery.planning.positions import position, require_distinct
from wowquery.planning.sizes import list_too_long
from wowquery.projections.backlog import Stopped
from wowquery.settings import QueryProperties
from wowquery.stores.values import Checkpoint

if TYPE_CHECKING:
    from wowquery.telemetry.observer import Observer

T = TypeVar("T")


class _Key(Struct, rename="camel"):
    tenant_id: str
    aggregate_id: str


_KEY = json.Decoder(_Key)


class ReadPath:
    def __init__(
        self,
        properties: QueryProperties,
        counts: CountCache | None,
        clock: Callable[[], datetime],
        observer: "Observer",
    ):
        self.clock = clock
        self.wait = properties.state.min_version_wait.total_seconds()
        self._counts = counts
        self._observer = observer
        self._paged_totals = properties.count_cache.paged_totals

    def observed(
        self, operation: str, served: Served, access: Access, work: Awaitable[T], query: Query | None = None
    ) -> Awaitable[T]:
        """Every read passes through here once, to be traced and timed."""
        return self._observer.read(operation, served.declared, access.entry, query, work)

    def run(self, served: Served, query: Query, access: Access) -> Awaitable[Answer]:
        return self.observed(query.kind, served, access, self._run(served, query, access), query)

    async def _run(self, served: Served, query: Query, access: Access) -> Answer:
        planned, lowering = await self.prepare(served, query, access, self.clock())
        followed = served.followed
        if followed is not None and followed.may_lack_any:
            await require_whole(served, access)
        if isinstance(planned, RowsPlan):
            answer = await self._rows(query.kind, served, planned, lowering)
        elif isinstance(planned, CountPlan):
            answer = Answer(query.kind, masking(served, access))
            _counted(answer, await self._count(served, planned, lowering), planned)
        else:
            answer, call = Answer(query.kind, masking(served, access)), call_of(lowering)
            answer.groups = await permitted(
                served, access, lambda: run_aggregation(planned, served.records, call)
            )
        if followed is not None and followed.may_lack_any:
            await require_whole(served, access)
        answer.relative_times = lowering.relative_times
        return answer

    async def prepare(
        self, served: Served, query: Query | Chunk, access: Access, now: datetime, later: bool = False
    ) -> tuple[Plan, Lowering]:
        """Plan a query, and wait until its store is fit to answer. `later` carries on a read that began."""
        refuse_if_secluded()
        planned, lowering = _planned(served, query, Lowering(served.rules, access, now))
        if (access.revealed or access.cross_tenant) and not later:
            audit(access, lowering.rules)
        if access.strong or (served.followed is not None and not served.followed.is_ready):
            await self._catch_up(served, access, access.strong and not later)
        if lowering.unchecked or served.rules is not lowering.rules:
            visible = await self._visible(served.home, lowering.unchecked, access, now, later)
            return _planned(served, query, Lowering(served.rules, access, now, visible))
        return planned, lowering

    async def select(
        self, served: Served, planned: RowsPlan, lowering: Lowering, patient: bool = False
    ) -> tuple[Sequence[bytes], bool]:
        """The unmasked records that a plan has room for, and whether more match."""
        if planned.room == 0:
            return (), False
        access, call = lowering.access, call_of(lowering)
        records = await permitted(
            served, access, lambda: served.records.select(planned.select, call), patient
        )
        if served.followed is None and planned.has_positions:
            require_distinct(planned.ordering, records)
        if planned.room is None or len(records) <= planned.room:
            return records, False
        if planned.overflow == "refuse":
            raise list_too_long(access)
        return records[: planned.room], True

    async def _catch_up(self, served: Served, access: Access, strong: bool) -> None:
        if served.followed is None:
            raise InvalidQuery.at(
                "", "unsupported-capability", f"{served.name} is a dataset, which has no log: drop strong"
            )
        # Even with no time to wait, a strong read has to ask where the log is.
        wait = self.wait or access.budget.timeout.total_seconds()
        try:
            await served.followed.repository.require(served.followed.consumers, strong, access.stale, wait)
        except Stopped as error:
            if access.caller is None:
                raise
            raise error.withheld(served.name) from None

    async def _rows(self, kind: str, served: Served, planned: RowsPlan, lowering: Lowering) -> Answer:
        total, access, more, count = planned.total, lowering.access, False, 0
        if total is None:
            records, more = await self.select(served, planned, lowering)
        elif self._paged_totals and self._counts is not None and served.counts_cached:
            count = await self._count(served, total, lowering)
            records, _ = await self.select(served, planned, lowering)
        else:
            call = call_of(lowering)
            records, count = await permitted(
                served, access, lambda: served.records.page(planned.select, total.tally, call)
            )
        answer = Answer(kind, masking(served, access), records, planned.projector)
        if total is not None:
            _counted(answer, count, total)
        elif more and planned.overflow == "continue":
            answer.next_cursor = position(planned.ordering, records[-1])
        else:
            answer.truncated = more
        return answer

    async def _count(self, served: Served, planned: CountPlan, lowering: Lowering) -> int:
        access, call = lowering.access, call_of(lowering)

        async def count() -> int:
            return await permitted(served, access, lambda: served.records.count(planned.tally, call))

        if self._counts is None or served.followed is None or not served.counts_cached:
            return await count()
        views = [consumer.view for consumer in served.followed.consumers]

        async def checkpoints() -> tuple[Checkpoint, ...]:
            return tuple([await view.checkpoint(fresh=call.fresh) for view in views])

        seen = await timed(served, access, checkpoints)
        for consumer, checkpoint in zip(served.followed.consumers, seen, strict=True):
            if checkpoint.set_aside:
                consumer.set_aside.notice(checkpoint)
        values = call.values[: planned.slots]
        return await self._counts.count(served, planned.tally, values, seen, call.timeout, count)

    async def _visible(
        self, home: Served, ids: Sequence[str], access: Access, now: datetime, later: bool
    ) -> list[AggregateKey]:
        """Those of the aggregates that a reader sees now. It is part of a read that was audited."""
        if not ids:
            return []
        query = ListQuery(Logical("and", (IdIn("ids", tuple(ids)), Deletion("all"))))
        limits = replace(NO_LIMITS, timeout=access.budget.timeout)
        check = structs.replace(access, budget=limits, fresh=True, revealed=False, cross_tenant=False)
        planned, lowering = await self.prepare(home, query, check, now, later)
        assert isinstance(planned, RowsPlan)
        records, _ = await self.select(home, planned, lowering, later)
        return [(key.tenant_id, key.aggregate_id) for key in map(_KEY.decode, records)]


def masking(served: Served, access: Access) -> Masking:
    return Masking(
        served.record_type, access.revealed, access.gets_guarded_bodies or not served.declared.guards_bodies
    )


def call_of(lowering: Lowering) -> Bindings:
    access = lowering.access
    return Bindings(lowering.values, seconds(access), access.strong or access.fresh)


def _planned(served: Served, query: Query | Chunk, lowering: Lowering) -> tuple[Plan, Lowering]:
    served.require_enabled()
    try:
        return plan(query, lowering), lowering
    except WowError:
        raise
    except Exception as error:
        raise failure(served, error) from error


def _counted(answer: Answer, count: int, planned: CountPlan) -> None:
    answer.exact = planned.bound is None or count <= planned.bound
    answer.total = count if answer.exact else planned.bound
