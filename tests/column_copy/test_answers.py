"""The conformance kit's groupings, filters and generated queries, answered by a column copy."""

import os
from collections import Counter
from decimal import Decimal
from random import Random

import pytest
from hypothesis import given

from tests.column_copy.planes import answered_by, copy_of, filled, settings_with_copies
from wowquery import Caller, Commit, F, QueryPlane
from wowquery.language.parsing import parse_query
from wowquery.testing import memory_plane
from wowquery.testing.kit.cases import aggregation, arithmetic, filters, times
from wowquery.testing.kit.generators.examples import answer, examples, seeded, tolerant
from wowquery.testing.kit.harness import NOW, outcome, unique
from wowquery.testing.kit.specimens import Became, Removed, Specimen, SpecimenLine, specimens
from wowquery.testing.kit.tables import AggregationTable, FilterTable, tuples

EXAMPLES = int(os.environ.get("WOWQUERY_TEST_EXAMPLES", "16"))
S = F.state


def tables_of(kind, *modules):
    return {name: it for module in modules for name, it in vars(module).items() if isinstance(it, kind)}


@pytest.fixture
async def plane():
    async with QueryPlane(
        [specimens], settings=settings_with_copies([specimens]), clock=lambda: NOW
    ) as plane:
        await filled(plane, specimens)
        yield plane


async def seed(plane, states, tenant=None):
    tenant = tenant or unique()
    await plane.append_all(specimens, [Commit(id, [Became(it)], tenant=tenant) for id, it in states.items()])
    return plane.api.of(Caller(tenant=tenant)).snapshots(specimens)


async def test_it_answers_the_kits_groupings_but_for_decimals_that_it_cannot_hold(plane):
    copy, declined = copy_of(plane, specimens), Counter()
    tables = tables_of(AggregationTable, aggregation, arithmetic)
    # Last, as its longest decimal leaves the column no room for places.
    tables["EXACT"] = tables.pop("EXACT")
    for name, table in tables.items():
        mine, before = await seed(plane, table._states), copy.declined
        for asked, expected in table._cases:
            assert expected == await outcome(tuples(mine.aggregate(**asked))), (name, asked)
        declined[name] = copy.declined - before
    assert copy.answered > 90
    assert +declined == {"EXACT": 3, "MONEY": 1, "SPELLING": 1}


async def test_it_answers_the_kits_filters_but_for_unions_of_scalars_and_recursive_types(plane):
    copy, declined = copy_of(plane, specimens), Counter()
    tables = tables_of(FilterTable, filters, times)
    tables["EXACT_NUMBERS"] = tables.pop("EXACT_NUMBERS")
    for name, table in tables.items():
        mine, before = await seed(plane, table._states), copy.declined
        for filter, expected in table._cases:
            if isinstance(filter, dict):
                filter = parse_query({"kind": "list", "filter": filter}).filter
            groups = await mine.aggregate(filter, group_by=[F.aggregate_id.terms("id")], metrics=[F.count()])
            assert [it["id"] for it in groups] == sorted(expected.split()), (name, filter)
        declined[name] = copy.declined - before
    assert copy.answered > 150
    assert +declined == {"UNIONS": 8, "EXACT_NUMBERS": 5}


def as_grouping(query):
    """A query that goes to the copy: a grouping, or a count of each aggregate that a filter matches."""
    if query["kind"] == "aggregate":
        return query
    return {
        "kind": "aggregate",
        "filter": query.get("filter", {"op": "match-all"}),
        "groupBy": [{"type": "terms", "field": "aggregateId", "alias": "id"}],
        "metrics": [{"type": "count", "alias": "n"}],
    }


async def test_generated_queries_are_answered_as_in_memory_between_writes_erasures_and_rebuilds(plane):
    drawn, random, copy = [], Random(1), copy_of(plane, specimens)
    seeded(EXAMPLES)(given(examples())(lambda example: drawn.append(example)))()
    async with memory_plane([specimens], clock=lambda: NOW) as reference:
        for number, example in enumerate(drawn):
            ids, tenant = list(example.states), f"t{number}"
            moved = dict(zip(ids, random.sample(list(example.states.values()), len(ids)), strict=True))
            await seed(reference, moved, tenant)
            await seed(plane, moved, tenant)
            await filled(plane, specimens)
            right, tested = [await seed(each, example.states, tenant) for each in (reference, plane)]
            for query in map(as_grouping, example.queries):
                expected = tolerant(query, await answer(right, query), small_numbers=example.small_numbers)
                assert await outcome(answer(tested, query)) == expected, query
                if len(ids) > 2 and random.random() < 0.25:
                    id, erases = ids.pop(), random.random() < 0.5
                    for each in (reference, plane):
                        if erases:
                            await each.erase(specimens, id, tenant=tenant)
                        else:
                            await each.append(specimens, id, [Removed()], tenant=tenant)
            if number % 8 == 7:
                for each in (reference, plane):
                    await each.erase_tenant(f"t{number - 1}")
                await plane.rebuild(specimens)
                await outcome(answer(tested, as_grouping({"kind": "list"})))
    assert copy.answered > 5 * copy.declined, (copy.answered, copy.declined)


async def test_a_decimal_that_it_cannot_hold_affects_only_that_field_in_that_tenant_while_it_is_there(plane):
    copy, tiny = copy_of(plane, specimens), Decimal("1E-40")
    mine = await seed(plane, {"a": Specimen(number=1, lines=[SpecimenLine(amount=tiny)])}, "mine")
    other = await seed(plane, {"a": Specimen(lines=[SpecimenLine(amount=Decimal("1.5"))])})
    total = {"metrics": [F.amount.sum("sum")], "elements": [S.lines.elements()]}
    with answered_by(copy, 0):
        assert await mine.aggregate(**total) == [{"sum": tiny}]
        assert await plane.api.trusted().snapshots(specimens).aggregate(**total) == [
            {"sum": Decimal("1.5" + "0" * 38 + "1")}
        ]
    with answered_by(copy, 3):
        assert await other.aggregate(**total) == [{"sum": Decimal("1.5")}]
        assert await mine.aggregate(metrics=[S.number.sum("sum")]) == [{"sum": 1}]
        await seed(plane, {"a": Specimen(lines=[SpecimenLine(amount=Decimal("1E+20"))])}, "mine")
        assert await mine.aggregate(**total) == [{"sum": 10**20}]


async def test_percentiles_have_the_exact_rank(plane):
    mine = await seed(plane, {f"s{n}": Specimen(number=n) for n in range(1, 101)})
    percents = [0, 7, 14, 28, Decimal("28.000001"), Decimal("28.00000000001"), 55, 57, 100]
    with answered_by(copy_of(plane, specimens), 2):
        for some, expected in ((percents[:5], (1, 7, 14, 28, 29)), (percents[5:], (29, 55, 57, 100))):
            metrics = [S.number.percentile(it, f"p{n}") for n, it in enumerate(some)]
            assert await tuples(mine.aggregate(metrics=metrics)) == [expected]


async def test_arithmetic_beyond_64_bits_is_exact(plane):
    large = Decimal("9999999999999999.99")
    mine = await seed(plane, {"a": Specimen(number=2**63 - 1, divisor=10**17, amount=large), "b": Specimen()})
    with answered_by(copy_of(plane, specimens), 4):
        for expression, expected in (
            (S.number * S.divisor, (2**63 - 1) * 10**17),
            (S.divisor * S.divisor, 10**34),
            (S.amount + S.amount, Decimal("19999999999999999.98")),
            (S.amount * S.divisor, 999999999999999999 * 10**15),
        ):
            assert await mine.aggregate(metrics=[expression.sum("sum")]) == [{"sum": expected}]
