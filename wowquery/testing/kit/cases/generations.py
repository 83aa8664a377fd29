"""The kit's tests of generations: code that changes while the log stays, rebuilds, and `wow.ddl`."""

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
from wowquery.testing.kit.harness import Harness, Refused, case, outcome
from wowquery.testing.kit.orders import Added, Order, Paid, Placed, evolve, order_type, orders
from wowquery.testing.kit.tables import ids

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
    """The event `Added`, after it and its field were renamed."""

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
    """A model, and a function that changes its fold while it runs, as something outside its code might."""
    folds = [evolve]
    model = order_type(evolve=lambda order, event: folds[-1](order, event), **keywords)
    return model, lambda: folds.append(_mended)


async def _seeded(harness: Harness, model: AggregateType[Any] = orders) -> QueryPlane:
    harness.isolate()
    plane = await harness.plane(model)
    commits = [("a", Placed(10, "gift")), ("b", Placed(20)), ("a", Added(1))]
    await plane.append_all(orders, [Commit(id, [event], tenant=harness.tenant) for id, event in commits])
    reader = harness.reader(plane)
    assert (await reader.snapshots(orders).count(), await reader.events(orders).count()) == (2, 3)
    return plane


class GenerationCases:
    """The tests that this module adds to `StoreContract`."""

    @case
    async def test_old_aggregates_answer_by_a_new_index_mark_or_evolve(self, harness: Harness) -> None:
        await (await _seeded(harness)).close()
        marked, mended = order_type(state=MarkedOrder, evolve=_marked), order_type(evolve=_mended)
        restarted = await harness.plane(marked)
        mine = harness.reader(restarted).snapshots(marked)
        assert [row.state for row in await mine.list(S.total < 15)] == [MarkedOrder("OPEN", 11, "****")]
        assert await outcome(mine.list(S.note == "gift")) == Refused("protected-comparison")
        await restarted.close()
        mine = harness.reader(await harness.plane(mended)).snapshots(mended)
        assert [row.state.total for row in await mine.list()] == [9, 20]

    @case
    async def test_old_and_new_code_append_in_turn_and_each_reads_its_own_shape(
        self, harness: Harness
    ) -> None:
        old, counting = await _seeded(harness), order_type(state=CountingOrder, evolve=_counting)
        new = await harness.plane(counting)
        before, after = harness.reader(old).strong(), harness.reader(new).strong()
        assert await ids(after.snapshots(counting).list(S.changes == 2)) == ["a"]
        for turn, (plane, model) in enumerate([(new, counting), (old, orders)] * 2, 1):
            await plane.append(model, "a", [Added(1)], tenant=harness.tenant, expected_version=1 + turn)
            assert (await before.snapshots(orders).first()).state == Order("OPEN", 11 + turn, "gift")
            expected = CountingOrder("OPEN", 11 + turn, "gift", 2 + turn)
            assert (await after.snapshots(counting).first()).state == expected
        assert await before.events(orders).list() == await after.events(counting).list()

    @case
    async def test_old_and_new_code_read_each_other_across_renames(self, harness: Harness) -> None:
        old, events = await _seeded(harness), [Placed, Raised]
        renamed = AggregateType(
            "kit.sale", state=Order, events=events, evolve=_renamed, former_names=[orders.name]
        )
        new = await harness.plane(renamed)
        await new.append(renamed, "a", [Raised(2)], tenant=harness.tenant)
        await old.append(orders, "a", [Added(4)], tenant=harness.tenant)
        for plane, model, cls in ((old, orders, Added), (new, renamed, Raised)):
            reader = harness.reader(plane).strong()
            assert (await reader.snapshots(model).first()).state.total == 17
            records = await reader.events(model).list(F.id("a"))
            assert records[-1].events[0].name == f"{model.name}.{cls.__name__}"
            assert [each.events[0].body for each in records[1:]] == [cls(1), cls(2), cls(4)]
        assert await new.erase(renamed, "a", tenant=harness.tenant)
        assert await ids(harness.reader(old).strong().snapshots(orders).list()) == ["b"]

    @case
    async def test_the_store_remembers_what_was_written_and_what_was_sensitive(
        self, harness: Harness
    ) -> None:
        await (await _seeded(harness, order_type(state=MarkedOrder, evolve=_marked))).close()
        with pytest.raises(ModelError, match=r'ignore_events=\["Added"]'):
            await harness.plane(order_type(events=[Placed]))
        shown = order_type(not_sensitive=["note"])
        for model, note in ((orders, "****"), (shown, "gift"), (orders, "gift")):
            mine = harness.reader(await harness.plane(model)).snapshots(model)
            assert (await mine.first()).state == Order("OPEN", 11, note)

    @case
    async def test_an_aggregate_whose_events_are_all_dropped_counts_as_deleted(
        self, harness: Harness
    ) -> None:
        await (await _seeded(harness)).close()
        model = order_type(
            events=[Added], ignore_events=["Placed"], evolve=lambda _, it: Order("NEW", it.amount)
        )
        plane = await harness.plane(model)
        reader = harness.reader(plane)
        assert await ids(reader.snapshots(model).list(sort=[S.total.desc()])) == ["a"]
        every = await reader.snapshots(model).list(F.deletion("all"), sort=[S.status.asc()])
        assert {(row.aggregate_id, row.state) for row in every} == {("a", Order("NEW", 1)), ("b", None)}
        assert [len(each.events) for each in await reader.events(model).list()] == [0, 1, 0]
        await plane.append(model, "b", [Added(5)], tenant=harness.tenant, expected_version=1)
        assert [each.state for each in await reader.snapshots(model).history("b")] == [None, Order("NEW", 5)]
        assert await plane.verify(model) == []

    @case
    async def test_verify_gives_the_aggregates_that_differ_from_a_replay(self, harness: Harness) -> None:
        model, mend = _mendable(track_code=False)
        plane = await _seeded(harness, model)
        assert await plane.verify(model) == []
        mend()
        assert await plane.verify(model) == [(harness.tenant, "a")]
        with pytest.raises(ModelError, match="revision=2"):
            await harness.plane(model)

    @case
    async def test_a_change_of_the_state_keeps_the_event_records(self, harness: Harness) -> None:
        await (await _seeded(harness)).close()
        views, counting = (await harness.store()).views, order_type(state=CountingOrder, evolve=_counting)
        before = {each.id: each.checkpoint for each in await views.generations(orders.name)}
        reader = harness.reader(await harness.plane(counting))
        assert (await reader.snapshots(counting).count(), await reader.events(counting).count()) == (2, 3)
        after = {each.id: each.checkpoint for each in await views.generations(orders.name)}
        assert after == before | {counting.fingerprint: after[counting.fingerprint]}

    @case
    async def test_a_rebuild_reaches_every_process_and_its_cached_counts(self, harness: Harness) -> None:
        mended, mend = _mendable()
        other = await _seeded(harness, mended)
        theirs = harness.reader(other).snapshots(orders)
        assert await theirs.count(S.total == 9) == 0
        rebuilding = await harness.plane(mended)
        mend()
        for _ in range(2):
            await rebuilding.rebuild(mended)
            assert await theirs.count(S.total == 9) == 1
        await other.append(orders, "a", [Paid()], tenant=harness.tenant)
        assert (await theirs.first(S.status == "PAID")).state == Order("PAID", 9, "gift")
        assert await harness.reader(other).events(orders).count() == 4

    @case
    async def test_a_log_that_was_restored_is_noticed_and_a_rebuild_mends_it(self, harness: Harness) -> None:
        await (await _seeded(harness)).close()
        view = await (await harness.store()).views.view(generations_of(orders, harness.log_url is None)[0])
        before = await view.checkpoint()
        assert await view.advance(before, Checkpoint(9, "of a lost commit", before.epoch), Changes())
        # First with no follower, which would otherwise race the read to notice it.
        for follow in (False, True):
            plane = await harness.plane(orders, follow=follow)
            mine = harness.reader(plane).strong().snapshots(orders)
            refusal = await outcome(mine.list())
            assert refusal == Refused("wow.query.not-caught-up")
            assert "wowquery rebuild" in refusal.message
        await plane.rebuild(orders)
        assert await ids(mine.list()) == ["a", "b"]

    @case
    async def test_only_auto_creates_tables(self, harness: Harness) -> None:
        harness.isolate()
        needs_tables = not harness.store_type.in_memory
        # `validate` comes second, to show that `none` created nothing.
        for ddl in ("none", "validate"):
            assert await _works(harness, ddl) is not needs_tables, ddl
        for ddl in ("auto", "validate", "none"):
            assert await _works(harness, ddl), ddl


async def _works(harness: Harness, ddl: str) -> bool:
    try:
        plane = await harness.plane(orders, ddl=ddl)
        await plane.append(orders, ddl, [Placed(1)], tenant=harness.tenant)
        return await ids(harness.reader(plane).snapshots(orders).list(F.id(ddl))) == [ddl]
    except WowError:
        return False
