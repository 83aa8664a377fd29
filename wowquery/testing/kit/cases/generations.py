"""Code that changes while the log stays."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any

import pytest

from wowquery import (
    AggregateType,
    Commit,
    F,
    FormerNames,
    Index,
    ModelError,
    QueryPlane,
    Sensitive,
    WowError,
    event,
)
from wowquery.projections.generations import generations_of
from wowquery.spi.store import Changes, Checkpoint
from wowquery.testing.kit.bench import Bench, Refused, case, outcome
from wowquery.testing.kit.matches import ids
from wowquery.testing.kit.orders import Added, Order, Paid, Placed, evolve, order_type, orders

S = F.state


@dataclass(frozen=True)
class CountingOrder:
    """The state with one more field."""

    status: str
    total: int
    note: str | None
    changes: int


@dataclass(frozen=True)
class MarkedOrder:
    """The state with one more index and a sensitive field."""

    status: Annotated[str, Index(then=["state.total"])]
    total: Annotated[int, Index()]
    note: Annotated[str | None, Sensitive()] = None


@event(former_names=["Added"])
@dataclass(frozen=True)
class Raised:
    by: Annotated[int, FormerNames("amount")] = 0


def _renamed(order: Order | None, event: object) -> Any:
    return evolve(order, Added(event.by) if isinstance(event, Raised) else event)


def _counting(order: CountingOrder | None, event: object) -> CountingOrder:
    after = evolve(order, event)
    return CountingOrder(after.status, after.total, after.note, order.changes + 1 if order else 1)


def _marked(order: MarkedOrder | None, event: object) -> MarkedOrder:
    return MarkedOrder(**vars(evolve(order, event)))


def _mended(order: Order | None, event: object) -> Any:
    return evolve(order, replace(event, amount=-event.amount) if isinstance(event, Added) else event)


def _mendable(**keywords: Any) -> tuple[AggregateType[Any], Callable[[], None]]:
    """A model, and what changes its fold once it is running, as something outside its code might."""
    folds = [evolve]
    model = order_type(evolve=lambda order, event: folds[-1](order, event), **keywords)
    return model, lambda: folds.append(_mended)


async def _seeded(bench: Bench, model: AggregateType[Any] = orders) -> QueryPlane:
    bench.isolate()
    plane = await bench.plane(model)
    commits = [("a", Placed(10, "gift")), ("b", Placed(20)), ("a", Added(1))]
    await plane.append_all(orders, [Commit(id, [event], tenant=bench.tenant) for id, event in commits])
    reader = bench.reader(plane)
    assert (await reader.snapshots(orders).count(), await reader.events(orders).count()) == (2, 3)
    return plane


class GenerationCases:
    @case
    async def test_old_aggregates_answer_by_a_new_index_mark_or_evolve(self, bench: Bench) -> None:
        await (await _seeded(bench)).close()
        marked, mended = order_type(state=MarkedOrder, evolve=_marked), order_type(evolve=_mended)
        restarted = await bench.plane(marked)
        mine = bench.reader(restarted).snapshots(marked)
        assert [row.state for row in await mine.list(S.total < 15)] == [MarkedOrder("OPEN", 11, "****")]
        assert await outcome(mine.list(S.note == "gift")) == Refused("protected-comparison")
        await restarted.close()
        mine = bench.reader(await bench.plane(mended)).snapshots(mended)
        assert [row.state.total for row in await mine.list()] == [9, 20]

    @case
    async def test_old_and_new_code_append_in_turn_and_each_reads_its_own_shape(self, bench: Bench) -> None:
        old, counting = await _seeded(bench), order_type(state=CountingOrder, evolve=_counting)
        new = await bench.plane(counting)
        before, after = bench.reader(old).strong(), bench.reader(new).strong()
        assert await ids(after.snapshots(counting).list(S.changes == 2)) == ["a"]
        for turn, (plane, model) in enumerate([(new, counting), (old, orders)] * 2, 1):
            await plane.append(model, "a", [Added(1)], tenant=bench.tenant, expected_version=1 + turn)
            assert (await before.snapshots(orders).first()).state == Order("OPEN", 11 + turn, "gift")
            expected = CountingOrder("OPEN", 11 + turn, "gift", 2 + turn)
            assert (await after.snapshots(counting).first()).state == expected
        assert await before.events(orders).list() == await after.events(counting).list()

    @case
    async def test_old_and_new_code_read_each_other_across_renames(self, bench: Bench) -> None:
        old, events = await _seeded(bench), [Placed, Raised]
        renamed = AggregateType(
            "kit.sale", state=Order, events=events, evolve=_renamed, former_names=[orders.name]
        )
        new = await bench.plane(renamed)
        await new.append(renamed, "a", [Raised(2)], tenant=bench.tenant)
        await old.append(orders, "a", [Added(4)], tenant=bench.tenant)
        for plane, model, cls in ((old, orders, Added), (new, renamed, Raised)):
            reader = bench.reader(plane).strong()
            assert (await reader.snapshots(model).first()).state.total == 17
            records = await reader.events(model).list(F.id("a"))
            assert records[-1].events[0].name == f"{model.name}.{cls.__name__}"
            assert [each.events[0].body for each in records[1:]] == [cls(1), cls(2), cls(4)]
        assert await new.erase(renamed, "a", tenant=bench.tenant)
        assert await ids(bench.reader(old).strong().snapshots(orders).list()) == ["b"]

    @case
    async def test_the_store_remembers_what_was_written_and_what_was_sensitive(self, bench: Bench) -> None:
        await (await _seeded(bench, order_type(state=MarkedOrder, evolve=_marked))).close()
        with pytest.raises(ModelError, match=r'ignore_events=\["Added"]'):
            await bench.plane(order_type(events=[Placed]))
        shown = order_type(not_sensitive=["note"])
        for model, note in ((orders, "****"), (shown, "gift"), (orders, "gift")):
            mine = bench.reader(await bench.plane(model)).snapshots(model)
            assert (await mine.first()).state == Order("OPEN", 11, note)

    @case
    async def test_an_aggregate_whose_events_are_all_dropped_counts_as_deleted(self, bench: Bench) -> None:
        await (await _seeded(bench)).close()
        model = order_type(
            events=[Added], ignore_events=["Placed"], evolve=lambda _, it: Order("NEW", it.amount)
        )
        plane = await bench.plane(model)
        reader = bench.reader(plane)
        assert await ids(reader.snapshots(model).list(sort=[S.total.desc()])) == ["a"]
        every = await reader.snapshots(model).list(F.deletion("all"), sort=[S.status.asc()])
        assert {(row.aggregate_id, row.state) for row in every} == {("a", Order("NEW", 1)), ("b", None)}
        assert [len(each.events) for each in await reader.events(model).list()] == [0, 1, 0]
        await plane.append(model, "b", [Added(5)], tenant=bench.tenant, expected_version=1)
        assert [each.state for each in await reader.snapshots(model).history("b")] == [None, Order("NEW", 5)]
        assert await plane.verify(model) == []

    @case
    async def test_verify_gives_the_aggregates_that_differ_from_a_replay(self, bench: Bench) -> None:
        model, mend = _mendable(track_code=False)
        plane = await _seeded(bench, model)
        assert await plane.verify(model) == []
        mend()
        assert await plane.verify(model) == [(bench.tenant, "a")]
        with pytest.raises(ModelError, match="revision=2"):
            await bench.plane(model)

    @case
    async def test_a_change_of_the_state_keeps_the_event_records(self, bench: Bench) -> None:
        await (await _seeded(bench)).close()
        views, counting = (await bench.store()).views, order_type(state=CountingOrder, evolve=_counting)
        before = {each.id: each.checkpoint for each in await views.generations(orders.name)}
        reader = bench.reader(await bench.plane(counting))
        assert (await reader.snapshots(counting).count(), await reader.events(counting).count()) == (2, 3)
        after = {each.id: each.checkpoint for each in await views.generations(orders.name)}
        assert after == before | {counting.fingerprint: after[counting.fingerprint]}

    @case
    async def test_a_rebuild_reaches_every_process_and_its_cached_counts(self, bench: Bench) -> None:
        mended, mend = _mendable()
        other = await _seeded(bench, mended)
        theirs = bench.reader(other).snapshots(orders)
        assert await theirs.count(S.total == 9) == 0
        rebuilding = await bench.plane(mended)
        mend()
        for _ in range(2):
            await rebuilding.rebuild(mended)
            assert await theirs.count(S.total == 9) == 1
        await other.append(orders, "a", [Paid()], tenant=bench.tenant)
        assert (await theirs.first(S.status == "PAID")).state == Order("PAID", 9, "gift")
        assert await bench.reader(other).events(orders).count() == 4

    @case
    async def test_a_log_that_was_restored_is_noticed_and_a_rebuild_mends_it(self, bench: Bench) -> None:
        await (await _seeded(bench)).close()
        view = await (await bench.store()).views.view(generations_of(orders, bench.log_url is None)[0])
        before = await view.checkpoint()
        assert await view.advance(before, Checkpoint(9, "of a lost commit", before.epoch), Changes())
        # First with no follower, which would otherwise race the read to notice it.
        for follow in (False, True):
            plane = await bench.plane(orders, follow=follow)
            mine = bench.reader(plane).strong().snapshots(orders)
            refusal = await outcome(mine.list())
            assert refusal == Refused("wow.query.not-caught-up")
            assert "wowquery rebuild" in refusal.message
        await plane.rebuild(orders)
        assert await ids(mine.list()) == ["a", "b"]

    @case
    async def test_only_auto_creates_tables(self, bench: Bench) -> None:
        bench.isolate()
        needs_tables = not bench.store_type.in_memory
        # `validate` comes second, to show that `none` created nothing.
        for ddl in ("none", "validate"):
            assert await _works(bench, ddl) is not needs_tables, ddl
        for ddl in ("auto", "validate", "none"):
            assert await _works(bench, ddl), ddl


async def _works(bench: Bench, ddl: str) -> bool:
    try:
        plane = await bench.plane(orders, ddl=ddl)
        await plane.append(orders, ddl, [Placed(1)], tenant=bench.tenant)
        return await ids(bench.reader(plane).snapshots(orders).list(F.id(ddl))) == [ddl]
    except WowError:
        return False
