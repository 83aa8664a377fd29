"""Sources that leave versions to the follower, and code that picks its entries."""

import random
from dataclasses import dataclass
from datetime import UTC, datetime

import pytest

from tests.accounts import Deposited, accounts_with
from tests.sources.lists import ListSource, held
from wowquery import NOBODY, Commit, NotCaughtUp, Projection, Rescoped
from wowquery.sources import reimport
from wowquery.spi.source import NumberedSource, Reading
from wowquery.testing import memory_plane


@pytest.fixture(autouse=True)
def quick_reimports(monkeypatch):
    monkeypatch.setattr(reimport, "REIMPORT_DELAY", 0)


def paid(id, amount, **keywords):
    return Commit(id, [Deposited(amount)], **keywords)


class Table(NumberedSource):
    """`rows` are the committed ones, by number. Any other number may yet be committed."""

    def __init__(self, rows, make=lambda row: row, code="first"):
        super().__init__(Rows(rows, make), Rows(rows, make))
        self.code = code
        self.model = accounts_with(source=self)

    def reading(self, model):
        return Reading({}, self.code, picks_entries=True)


class Rows:
    def __init__(self, rows, make):
        self.rows, self.make = rows, make

    async def entries(self, low, high, limit):
        return [number for number in sorted(self.rows) if low <= number <= high][:limit]

    async def last_number(self):
        return max(self.rows, default=None)

    async def commits(self, entries, run):
        return [self.make(self.rows[number]) for number in entries]

    def number(self, entry):
        return entry

    def identity(self, entry):
        return b"%d" % entry

    async def writers(self):
        return {"open"}

    async def filled(self, gaps, limit):
        return [it for it in sorted(self.rows) if any(gap.low <= it <= gap.high for gap in gaps)][:limit]


async def states(plane, model):
    rows = plane.api.trusted().strong().snapshots(model).stream()
    return {it.aggregate_id: (it.state.entries, it.version, it.owner_id) async for it in rows}


def in_order(rows):
    expected = {}
    for number in sorted(rows):
        for commit in rows[number]:
            entries, version, owner = expected.get(commit.id, ([], 0, None))
            owner = {str: commit.owner, type(NOBODY): None}.get(type(commit.owner), owner)
            expected[commit.id] = [*entries, commit.events[0].amount], version + 1, owner
    return expected


async def test_a_commit_without_a_version_is_the_next_and_a_repeated_request_is_skipped(planes):
    source = ListSource(paid("a", 1), [paid("a", 2, request_id="x"), paid("b", 3, request_id="x")])
    source.entries += [paid("a", 2, request_id="x"), paid("a", 1)]
    async with planes(source.model) as plane:
        assert await states(plane, source.model) == {"a": ([1, 2, 1], 3, None), "b": ([3], 1, None)}
        source.entries += [paid("b", 3, request_id="x"), paid("b", 4, request_id="y")]
        assert (await states(plane, source.model))["b"] == ([3, 4], 2, None)


async def test_a_commit_without_a_version_moves_its_aggregate_once(planes):
    first = Rescoped("a", [Deposited(1)], tenant="x", request_id="1")
    move = Rescoped("a", [Deposited(2)], tenant="y", former_tenant="x", request_id="2")
    source = ListSource(first, move, move, first)
    async with planes(source.model) as plane:
        assert await held(plane, source.model) == {("y", "a"): 3}
        source.entries += [first, move, paid("a", 4, tenant="y", request_id="3")]
        assert await held(plane, source.model) == {("y", "a"): 7}


@pytest.mark.parametrize("seed", range(3))
async def test_entries_that_commit_in_any_order_give_the_states_of_their_numbers_order(planes, seed):
    chance, rows = random.Random(seed), {}
    owners = [{}, {}, {"owner": "u1"}, {"owner": "u2"}, {"owner": NOBODY}]
    numbers = sorted(range(100, 140), key=lambda number: number + chance.uniform(0, 8))
    old, new = Table(rows), Table(rows, code="second")
    async with planes(old.model) as one, planes(new.model) as other:
        for number in numbers:
            ids = chance.sample("abc", chance.randint(0, 2))
            rows[number] = [paid(id, number, **chance.choice(owners)) for id in ids]
            if chance.random() < 0.6:
                plane, model = chance.choice([(one, old.model), (other, new.model)])
                assert await states(plane, model) == in_order(rows)
        assert await states(one, old.model) == await states(other, new.model) == in_order(rows)
        events = one.api.trusted().strong().events(old.model)
        assert await events.count() == sum(map(len, rows.values()))


@pytest.mark.parametrize("planes", ["memory", "sqlite"], indirect=True)
async def test_a_late_entry_leaves_its_aggregate_in_the_tenant_of_the_last(planes):
    def moved(amount, tenant):
        return Rescoped("a", [Deposited(amount)], former_tenant="x", tenant=tenant)

    rows = {1: paid("a", 1, tenant="x"), 4: moved(4, "y")}
    old, new = Table(rows).model, Table(rows, code="second").model
    async with planes(old) as plane:
        for late, total in (({}, 5), ({2: paid("a", 2, tenant="x")}, 7), ({3: moved(3, "z")}, 10)):
            rows |= late
            assert await held(plane, old) == {("y", "a"): total}
        async with planes(new) as other:
            assert await held(other, new) == await held(plane, old) == {("y", "a"): 10}


@dataclass(frozen=True)
class Total:
    amounts: tuple[int, ...]


async def test_a_projection_counts_each_commit_once_after_a_late_one():
    rows = {1: paid("a", 1), 3: paid("a", 3), 4: paid("b", 4)}
    model = Table(rows).model
    totals = Projection(
        "bank.total",
        state=Total,
        sources=[model],
        key=lambda event, source: "all",
        evolve=lambda total, event, source: Total((*(total.amounts if total else ()), event.amount)),
    )
    async with memory_plane([model, totals]) as plane:
        reader = plane.api.trusted().strong().snapshots(totals)
        assert (await reader.get("all")).state.amounts == (1, 3, 4)
        rows[2] = paid("a", 2)
        assert sorted((await reader.get("all")).state.amounts) == [1, 2, 3, 4]


NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


def before_the_change(n):
    return None if n == 3 else paid("a", n, owner="u2" if n == 4 else "u1")


@pytest.mark.parametrize("planes", ["memory"], indirect=True)
@pytest.mark.parametrize(
    "make",
    [
        lambda n: None if n == 2 else before_the_change(n),
        lambda n: None if n == 4 else before_the_change(n),
        lambda n: before_the_change(n) or paid("a", n),
        lambda n: None if n == 1 else before_the_change(n) or paid("a", n),
        lambda n: paid("b", n) if n == 2 else before_the_change(n),
        lambda n: paid("a", n) if n == 4 else before_the_change(n),
    ],
    ids=["one fewer", "not the last", "one more", "one for another", "another id", "no new owner"],
)
async def test_code_that_makes_other_commits_has_the_source_reimported(planes, make):
    rows = {number: number for number in (1, 2, 3, 4)}
    old, new = Table(rows, before_the_change), Table(rows, make, "second")
    async with planes(old.model) as before:
        await states(before, old.model)
        async with planes(new.model) as after:
            assert await states(after, new.model) == in_order({n: [make(n)] for n in rows if make(n)})
        with pytest.raises(NotCaughtUp, match="in another way"):
            await states(before, old.model)


@pytest.mark.parametrize("planes", ["memory"], indirect=True)
async def test_code_that_gives_other_times_has_the_source_reimported(planes):
    old, new = (
        Table({1: 1}, lambda n: paid("a", n)),
        Table({1: 1}, lambda n: paid("a", n, time=NOON), "second"),
    )
    async with planes(old.model) as plane:
        await states(plane, old.model)
    async with planes(new.model) as plane:
        assert (await plane.api.trusted().strong().snapshots(new.model).get("a")).last_event_time == NOON


@pytest.mark.parametrize("planes", ["memory"], indirect=True)
async def test_an_entry_that_is_left_out_is_noticed_beside_a_gap_that_was_filled_since(planes):
    rows = {1: 1, 2: 2, 4: 4}
    old = Table(rows, lambda n: paid("a", n))
    new = Table(rows, lambda n: None if n == 2 else paid("a", n), "second")
    async with planes(old.model) as plane:
        await states(plane, old.model)
    rows[3] = 3
    async with planes(new.model) as plane:
        assert await states(plane, new.model) == {"a": ([1, 3, 4], 3, None)}


@pytest.mark.parametrize("planes", ["memory"], indirect=True)
@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (paid("a", 1, request_id="r"), "id 'a': .*leave out the request id, or give the version"),
        ([paid("a", 1), paid("a", 2)], "id 'a': one entry gave it two commits"),
        ([Deposited(1)], "gave a Deposited: give a Commit"),
    ],
)
async def test_a_numbered_entry_that_could_not_be_known_again_is_refused(planes, row, reason):
    model = Table({1: row}).model
    async with planes(model) as plane:
        with pytest.raises(NotCaughtUp, match=reason):
            await states(plane, model)
