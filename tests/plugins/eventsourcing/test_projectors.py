"""However a projector is written, each version's state is the one that the repository gives."""

from dataclasses import dataclass, field
from functools import cached_property, partial, reduce, wraps
from itertools import islice
from uuid import uuid4

import pytest
from eventsourcing.application import Application
from eventsourcing.domain import DomainEvent

from tests.accounts import plane_on
from wowquery import Caller
from wowquery.testing import memory_plane
from wowquery_eventsourcing import follow
from wowquery_eventsourcing.left_folds import is_left_fold


class Counted(DomainEvent):
    numbers: list[int]


@dataclass
class Tally:
    numbers: list[int] = field(default_factory=list)

    @classmethod
    def loop(cls, tally, events):
        """A docstring makes no difference."""
        for each in events:
            tally = step(tally, each)
        return tally


def step(tally, event):
    if tally is None:
        return Tally(event.numbers)
    tally.numbers += event.numbers
    return tally if event.numbers else None


def by_reduce(tally, events):
    return reduce(step, events, tally)


def afresh(_, events):
    return Tally.loop(None, events)


def from_the_first(tally, events):
    tally = Tally(next(events).numbers)
    for each in events:
        tally = step(tally, each)
    return tally


def by_position(tally, events):
    for position, each in enumerate(events):
        tally = step(tally, each) if position < 3 else tally
    return tally


def until_large(tally, events):
    for each in events:
        if each.numbers == [3]:
            break
        tally = step(tally, each)
    return tally


def with_a_finish(tally, events):
    for each in events:
        tally = step(tally, each)
    return Tally([*tally.numbers, 0])


def in_pairs(tally, events):
    for each in events:
        next(events, None)
        tally = step(tally, each)
    return tally


def with_variables(tally, events):
    for each in events:
        match each:
            case Counted(numbers=[first, *_]) if first > 0:
                numbers = [it for it in each.numbers if it]
                if tally:
                    before = tally.numbers
                else:
                    before = []
                    assert first == 1
                tally = Tally(before + numbers)
    return tally


def remembering(tally, events):
    for each in events:
        if tally is None:
            first = each.numbers
        tally = Tally(first + each.numbers)
    return tally


class Numbering:
    count = 0

    def step(self, tally, event):
        self.count += 1
        return Tally([self.count])


def by_a_new_object(tally, events):
    return reduce(Numbering().step, events, tally)


@wraps(by_reduce)
def decorated(tally, events):
    return by_reduce(tally, islice(events, 2))


def tallied(*batches, app=None):
    app, id = app or Application(), uuid4()
    now = Counted.create_timestamp()
    app.save(*(Counted(id, version, now, numbers=it) for version, it in enumerate(batches, 1)))
    return app, id


def tallies_of(app, **keywords):
    return follow(app, Tally, name="desk.tally", state=Tally, events=[Counted], **keywords)


FOLDS = [Tally.loop, by_reduce, with_variables]
OTHERS = [
    afresh,
    from_the_first,
    by_position,
    until_large,
    with_a_finish,
    in_pairs,
    remembering,
    by_a_new_object,
    decorated,
    partial(afresh),
]


@pytest.mark.parametrize("projector", FOLDS + OTHERS, ids=lambda it: getattr(it, "__name__", "partial"))
async def test_each_state_and_the_scope_are_the_repositorys(projector):
    app, id = tallied([1], [2], [3], [4], [5])
    expected = [app.repository.get(id, version=it, projector_func=projector) for it in range(1, 6)]
    tallies = tallies_of(app, projector=projector, tenant=lambda tally: str(sum(tally.numbers)))
    async with memory_plane([tallies]) as plane:
        rows = plane.api.trusted().strong().snapshots(tallies)
        [row] = await rows.list()
        assert (row.state, row.tenant_id) == (expected[-1], str(sum(expected[-1].numbers)))
        assert [
            entry.state
            for entry in await plane.api.of(Caller(tenant=row.tenant_id)).snapshots(tallies).history(id)
        ] == expected
    assert is_left_fold(projector) is (projector in FOLDS)


async def test_a_projector_that_starts_afresh_may_delete():
    app, id = tallied([1], [2], [])
    async with memory_plane([tallies := tallies_of(app, projector=afresh)]) as plane:
        row = await plane.load(tallies, id)
    assert (row.deleted, row.state) == (True, Tally([1, 2]))


async def test_what_a_read_caches_on_the_aggregate_is_not_kept():
    class Cached(Tally):
        total = cached_property(lambda self: sum(self.numbers))

    @dataclass
    class Total:
        total: int

    def project(tally, events):
        for each in events:
            tally = step(tally or Cached(), each)
        return tally

    app, id = tallied([1], [2])
    keywords = {"events": [Counted], "projector": project, "owner": lambda it: it.total}
    async with memory_plane([totals := follow(app, Tally, name="a.b", state=Total, **keywords)]) as plane:
        rows = plane.api.trusted().strong().snapshots(totals)
        assert (await rows.get(id)).owner_id == "3"
        assert [entry.state.total for entry in await rows.history(id)] == [1, 3]


async def test_the_projector_that_the_application_takes_snapshots_with_is_the_default():
    class Desk(Application):
        snapshotting_projectors = {Tally: with_a_finish}  # noqa: RUF012

    app, id = tallied([1], [2], app=Desk())
    async with memory_plane([tallies := tallies_of(app)]) as plane:
        assert (await plane.load(tallies, id)).state == Tally([1, 2, 0])


async def test_states_and_owners_that_were_stored_one_event_at_a_time_are_made_again(
    tmp_path, monkeypatch, no_notice
):
    app, id = tallied([1], [2])

    async def stored():
        tallies = tallies_of(app, projector=afresh, owner=lambda tally: str(sum(tally.numbers)))
        async with plane_on(tmp_path, tallies) as plane:
            row = await plane.api.trusted().strong().snapshots(tallies).get(id)
            return row.state.numbers, row.owner_id

    with monkeypatch.context() as earlier:
        earlier.setattr("wowquery_eventsourcing.fold.is_left_fold", lambda projector: True)
        assert await stored() == ([2], "2")
    assert await stored() == ([1, 2], "3")
