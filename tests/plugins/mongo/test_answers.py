"""Where the server's own rules differ from wowquery's. The in-memory store is the judge."""

import sys
from dataclasses import dataclass, field, replace
from decimal import Decimal as D
from functools import reduce
from random import Random

import pytest

from tests.plugins.sql.shop import ids, plane_on
from tests.servers.mongo import fresh_database
from wowquery import AggregateType, Caller, Commit, F, QueryFailed
from wowquery.testing import memory_plane
from wowquery.testing.kit.tables import Approximately, by, tuples

S = F.state


@dataclass(frozen=True)
class Part:
    text: str | None = None
    parts: "list[Part | None]" = field(default_factory=list)
    labels: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Thing:
    text: str | None = None
    number: int | None = None
    real: float | None = None
    amount: D | None = None
    numbers: list[int | None] | None = None
    grid: list[list[int | None] | None] | None = None
    parts: list[Part | None] = field(default_factory=list)
    maps: list[dict[str, int]] = field(default_factory=list)
    lists: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Made:
    thing: Thing


things = AggregateType(
    "shop.thing",
    state=Thing,
    events=[Made],
    evolve=lambda _, event: event.thing,
    indexes=[
        ["state.numbers", "state.parts.text"],
        ["state.lists.$a"],
        ["state.amount"],
        ["state.numbers.0"],
    ],
)


@pytest.fixture(scope="module")
def url(mongo_server_url):
    with fresh_database(mongo_server_url) as url:
        yield url


@pytest.fixture
async def readers(url, request):
    """Stores states in MongoDB and in memory, and gives a reader of each."""
    async with plane_on(url, things) as tested, memory_plane([things]) as reference:

        async def stored(*states):
            tenant = request.node.name
            for plane in tested, reference:
                commits = [Commit(f"t{n}", [Made(state)], tenant=tenant) for n, state in enumerate(states)]
                await plane.append_all(things, commits)
            return [plane.api.of(Caller(tenant=tenant)).snapshots(things) for plane in (tested, reference)]

        yield stored


async def assert_filters_agree(readers, *filters):
    mine, right = readers
    for each in filters:
        expected = ids(await right.list(each))
        assert 0 < len(expected) < await right.count(), each
        assert ids(await mine.list(each)) == expected, each
        assert await mine.count(~each) == await right.count(~each), each
        assert await mine.aggregate(metrics=[F.count(filter=each)]) == [{"count": len(expected)}], each


async def assert_groups_agree(readers, *questions):
    mine, right = readers
    for each in questions:
        assert await tuples(mine.aggregate(**each)) == await tuples(right.aggregate(**each)), each


async def test_null_elements_positions_and_nested_lists_mean_what_they_say(readers):
    both = await readers(
        Thing(numbers=[None], parts=[None], grid=[[1, 2], [3]], maps=[{"0": 1}], lists={"$a": ["$text"]}),
        Thing(numbers=[], parts=[Part("a"), Part()], grid=[None, [None]], maps=[{"a": 1}, {"0": 2}]),
        Thing(numbers=[3, None, 1], parts=[Part("b", [None])], grid=[[]], lists={"$a": []}),
        Thing(numbers=[2], parts=[Part("$text", [Part("c")], {"0": 1})], text="$text"),
        Thing(),
    )
    await assert_filters_agree(
        both,
        S.numbers.is_null(),
        S.numbers < 2,
        S.parts.element_match(F.text.is_null()),
        S.parts.element_match(F.text != "a"),
        S.parts.element_match((F.text == "b") & F.parts.element_match(F.text.is_null())),
        S.parts.element_match((F.text == "$text") & (F.parts[0].text == "c")),
        S.parts.element_match(F.labels["0"].exists()),
        S.parts[0].text.is_null(),
        S.parts[1].exists(),
        S.grid[0] == 2,
        S.grid[0].is_null(),
        S.grid[0].is_empty(),
        S.grid[1][0].exists(),
        S.maps[0]["0"] == 1,
        S.maps[1].is_null(),
        S.lists["$a"] == "$text",
        S.lists["$a"].is_empty(),
        S.text.in_(["$text", "$$ROOT"]),
    )
    for sort in S.numbers.asc(), S.numbers.desc(), S.parts[0].text.desc(), S.grid[0].asc():
        assert ids(await both[0].list(sort=[sort])) == ids(await both[1].list(sort=[sort])), sort
    await assert_groups_agree(
        both,
        by(S.numbers.terms()),
        by(S.text.terms(missing_key="$text")),
        by(F.text.terms(), elements=[S.parts.elements()]),
    )


async def test_text_is_matched_alike_by_a_pattern_and_without_one(readers):
    long = "Kſ\0ς$" * 2000
    texts = ["a\n", "A", "\ud7ff", "\ud7ffz", "\ue000", "\U0010ffff", "é\0Σ", long, long.upper() + "\n"]
    both = await readers(*map(Thing, texts), Thing())
    operands = {
        "ends_with": ["a", "a\n", "\0σ", long[-500:], long[-501:], long],
        "starts_with": ["\ud7ff", "\U0010ffff", "É\0", long[:500], long],
        "contains": ["\0", "k\u017f", long[1:501], long[1:]],
    }
    await assert_filters_agree(
        both,
        *(getattr(S.text, test)(each, ignore_case=True) for test, own in operands.items() for each in own),
        S.text.starts_with("\ud7ff"),
        S.text.starts_with("\U0010ffff"),
        S.text.ends_with(long),
        S.text.ends_with("A"),
    )


def any_decimal(chance):
    digits = chance.choice([1, 3, 17, 33, 34])
    exponent = chance.choice([0, -2, -digits, -34, 5, -6176, 6111, chance.randint(-60, 60)])
    return D(
        f"{chance.choice([chance.randrange(10**digits), 10**digits - 1]) * chance.choice([1, -1])}E{exponent}"
    )


async def test_decimals_of_any_size_are_summed_divided_and_ordered_exactly(readers):
    chance = Random(1)
    states = [Thing(number=n % 40, amount=any_decimal(chance) if n % 40 else None) for n in range(200)]
    both = await readers(*states)
    total, near = S.amount.sum("sum"), S.amount.between(D("-1E+200"), D("1E+200"))
    await assert_groups_agree(
        both,
        by(total),
        by(S.number.terms(), total, S.amount.distinct_count(), S.amount.percentile(D("33.3"))),
        by(S.number.terms(), total, sort=[F.metric_ref("sum").desc()], limit=3),
        by(S.number.terms(), total, sort=[F.metric_ref("sum").asc()], limit=3),
        by((S.amount / 1).terms("float")),
        *(
            by(S.amount.histogram(D(step)), filter=near)
            for step in ("0.1", "3", "0.7", "7E+29", "1E-30", "1.1")
        ),
        by(S.amount.histogram(3, "key"), filter=near, sort=[F.key.desc()], limit=30),
    )
    assert ids(await both[0].list(sort=[S.amount.asc()])) == ids(await both[1].list(sort=[S.amount.asc()]))
    with pytest.raises(QueryFailed, match="34 digits"):
        await both[0].aggregate(**by(S.amount.histogram(D(f"0.{'9' * 34}"))))


async def test_a_rounded_sum_cannot_hide_behind_a_limit(readers):
    # Added in this order and rounded, the first group's come to 0.
    amounts = {"a": ["1E+40", "5", "-1E+40"], "b": ["1"], "c": ["2"]}
    mine, _ = await readers(*(Thing(text, amount=D(each)) for text, own in amounts.items() for each in own))
    top = by(S.text.terms(), S.amount.sum("sum"), sort=[F.metric_ref("sum").desc()], limit=1)
    assert await tuples(mine.aggregate(**top)) == [("a", 5)]


async def test_floats_keep_their_digits_and_overflow_to_null(readers):
    largest = sys.float_info.max
    mine, right = await readers(
        *(Thing("far", real=1e15 + n, amount=D("1E-310")) for n in (1, 2, 6)),
        *[Thing("huge", real=largest, number=-(2**63))] * 3,
        Thing("apart", real=largest),
        Thing("apart", real=-largest),
    )
    figures = by(S.text.terms(), S.real.variance(), S.real.sum(), S.number.sum(), (S.amount / 0.5).max("max"))
    assert await tuples(mine.aggregate(**figures)) == [
        ("apart", None, 0, None, None),
        ("far", Approximately(14 / 3), 3e15 + 9, None, 2e-310),
        ("huge", 0, None, -3 * 2**63, None),
    ]
    await assert_filters_agree((mine, right), 1 / (S.real * 2) > 0, S.real * 2 - S.real * 2 == 0)


async def test_deeply_nested_states_and_queries_run(readers):
    deep = reduce(lambda inner, _: Part("x", [inner]), range(29), Part("core"))
    both = await readers(Thing(parts=[deep], amount=D(2)), Thing(parts=[replace(deep, parts=[])]))
    for core in F.text == "core", F.text != "x":
        nested = reduce(lambda inner, _: F.parts.element_match(inner), range(29), core)
        await assert_filters_agree(both, S.parts.element_match(nested))
    await assert_filters_agree(both, F["state" + ".parts.0" * 14 + ".text"] < "y")
    await assert_filters_agree(both, reduce(lambda inner, _: 2 / inner, range(24), S.amount) > 0)
