"""Values and questions past what the server holds or computes exactly."""

from dataclasses import make_dataclass
from decimal import Decimal

import pytest

from tests.plugins.elasticsearch.copies import strong
from tests.plugins.sql.shop import Line, Order, ids, save, save_all
from wowquery import AggregateType, F, InvalidQuery
from wowquery_elasticsearch.reading import groupings

S = F.state
LONG = "𝒜" * 9000


async def walked(reader, sort):
    found, cursor = [], None
    while True:
        page = await reader.cursor(sort=sort, size=1, cursor=cursor)
        found += ids(page.items)
        if (cursor := page.next_cursor) is None:
            return found


async def test_text_longer_than_a_term_is_copied_and_compared_whole(copy):
    states = {
        "1": Order(
            title=f"{LONG}b", note="x" * 40_000 + " word", tags=[f"{LONG}b"], labels={"k": f"{LONG}b"}
        ),
        "2": Order(title=f"{LONG}a", tags=[f"{LONG}a"]),
        "3": Order(title=LONG[:8000], labels={f"{LONG}b": "v", "k" * 201: "v"}),
        "4": Order(title="short", labels={"k" * 202: "v"}),
    }
    async with copy.plane() as plane:
        await save_all(plane, states)
        reader = strong(plane)
        assert {row.aggregate_id: row.state for row in await reader.list()} == states
        for filter, expected in [
            (S.title == f"{LONG}a", "2"),
            (S.title != f"{LONG}a", "134"),
            (S.title > f"{LONG}a", "1"),
            (S.title.ends_with("B", ignore_case=True), "1"),
            (~S.title.contains(f"{LONG[:600]}a"), "134"),
            (S.title.starts_with(LONG[:8500]), "12"),
            (S.tags == f"{LONG}b", "1"),
            (F["state.labels.k"].ends_with("b"), "1"),
            (F[f"state.labels.{'k' * 201}"] == "v", "3"),
            (F.search("word"), "1"),
        ]:
            assert (ids(await reader.list(filter)), await reader.count(filter)) == (
                [*expected],
                len(expected),
            )
        assert ids(await reader.list(sort=[S.title.asc()])) == [*"4321"]
        assert await reader.aggregate(metrics=[S.title.distinct_count("titles")]) == [{"titles": 4}]


async def test_a_list_of_more_elements_than_a_document_may_nest_is_still_searched(copy):
    async with copy.plane() as plane:
        await save(plane, "many", lines=[Line(f"sku {n}", n) for n in range(10_001)], tags=["x"])
        await save(plane, "few", lines=[Line("sku 1")], tags=["x"])
        reader = strong(plane)
        assert ids(await reader.list(S.lines.element_match(F.sku == "sku 10000"))) == ["many"]
        assert ids(await reader.list(~S.lines.element_match(F.sku == "sku 2"))) == ["few"]
        assert await reader.count(S.lines.is_empty()) == 0
        assert await reader.count(S.tags == "x") == 2


async def test_a_record_above_the_largest_document_is_refused_by_name_and_stops_nothing(copy, proxy):
    async with copy.plane(store={"url": proxy.url, "max-document-size": "100KB"}) as plane:
        neighbours = {f"n{n}": Order(rank=n, note="y" * 5000) for n in range(10)}
        await save_all(plane, {"huge": Order(rank=-1, note="x" * 200_000), **neighbours})
        reader = strong(plane)
        assert await reader.count() == 11
        assert max(proxy.sizes) <= 100 * 1024
        assert ids(await reader.list(S.rank >= 0)) == list(neighbours)
        for needs_it in reader.list(), reader.count(F.search("word")):
            with pytest.raises(InvalidQuery, match=r"too large to copy.*wow.stores.copy.max-document-size"):
                await needs_it
        await save(plane, "huge", rank=-2)
        assert (await reader.first(sort=[S.rank.asc()])).version == 2


async def test_the_keys_of_maps_add_no_field(copy):
    async with copy.plane() as plane:
        mapping = copy.ask("GET", f"/{copy.index}/_mapping")
        await save_all(
            plane, {f"{n}": Order(labels={f"k{n}_{m}": "v" for m in range(500)}) for n in range(6)}
        )
        await save(plane, "odd", labels={"": "v", "a.b": "v", "_id": "v"})
        assert ids(await strong(plane).list(F["state.labels.k3_499"] == "v")) == ["3"]
        assert ids(await strong(plane).list(F["state.labels._id"].exists())) == ["odd"]
        assert copy.ask("GET", f"/{copy.index}/_mapping") == mapping


async def test_a_type_wider_than_a_mapping_may_be_answers_by_every_field(copy):
    lists = [(f"l{n:03}", list[list[int]]) for n in range(60)]
    Wide = make_dataclass("Wide", [*lists, *((f"t{n:03}", str) for n in range(600))])
    Set = make_dataclass("Set", [("to", Wide)])
    model = AggregateType("shop.order", state=Wide, events=[Set], evolve=lambda _, event: event.to)
    async with copy.plane(model) as plane:
        for n in 1, 2:
            await plane.append(model, f"{n}", [Set(Wide(*[[[n]]] * 60, *[f"{n}"] * 600))], tenant="acme")
        for filter in S.t000 == "2", S.t599 == "2", F["state.l000.0"] == 2, F["state.l059.0"] == 2:
            assert ids(await strong(plane).list(filter)) == ["2"]
        assert await walked(strong(plane), [S.t599.desc()]) == ["2", "1"]


async def test_numbers_past_a_double_are_summed_compared_and_paged_exactly(copy):
    ranks = [None, -(2**63), -(2**63), 2**53 + 1, 2**53 + 2, 2**63 - 1, 2**63 - 1]
    total = Decimal("1234567890123456789012345678.000001")
    async with copy.plane(store={"shards": 2}) as plane:
        await save_all(plane, {f"{n}": Order(rank=rank, total=total) for n, rank in enumerate(ranks)})
        reader = strong(plane)
        metrics = [S.rank.sum("sum"), S.rank.max("max"), S.rank.distinct_count("ranks")]
        assert await reader.aggregate(S.rank > 0, metrics=metrics) == [
            {"sum": sum(ranks[3:]), "max": 2**63 - 1, "ranks": 3}
        ]
        assert await reader.aggregate(metrics=[S.total.sum("sum")]) == [
            {"sum": Decimal("8641975230864197523086419746.000007")}
        ]
        assert await walked(reader, [S.rank.asc()]) == [*"0123456"]
        assert await walked(reader, [S.rank.desc()]) == [*"6543210"]


async def test_what_is_finished_in_the_process_is_exact_or_refused(copy, monkeypatch):
    monkeypatch.setattr(groupings, "MAX_BUCKETS", 5)
    by_rank = {"group_by": [S.rank.terms("rank")], "metrics": [F.count()]}
    async with copy.plane(store={"max-scanned": 8}) as plane:
        await save_all(plane, {f"{n}": Order(rank=n, total=Decimal("0.1")) for n in range(9)})
        reader = strong(plane)
        assert await reader.aggregate(metrics=[S.total.sum("sum")]) == [{"sum": Decimal("0.9")}]
        assert await reader.aggregate(metrics=[S.rank.variance("variance")]) == [{"variance": 60 / 9}]
        assert await reader.aggregate(S.rank < 8, **by_rank) == [{"rank": n, "count": 1} for n in range(8)]
        with pytest.raises(InvalidQuery, match=r"more than 8 records.*wow.stores.copy.max-scanned"):
            await reader.aggregate(**by_rank)


async def test_a_filter_of_more_clauses_than_the_server_takes_is_finished_in_the_process(copy):
    async with copy.plane() as plane:
        await save_all(plane, {f"{n}": Order(rank=n, title="a") for n in (1, 400, 1000)})
        reader = plane.api.trusted(tenant="acme").unbounded().strong().snapshots("shop.order")
        for tests, expected in (220, ["1"]), (420, ["1", "400"]):
            wide = F.any(*(S.rank.in_([n, -n - 1]) & (S.weight < n) for n in range(tests)))
            assert ids(await reader.list(wide)) == expected
            explained = await reader.explain({"kind": "count", "filter": wide})
            assert explained.scans == (tests == 420)


async def test_a_bound_divides_decimals_that_differ_only_past_its_last_digit(copy):
    near = [
        "1E-300",
        "2E-300",
        "1E-200",
        "0.99999999999999999",
        "1",
        "1.00000000000000001",
        "1.00000000000000002",
    ]
    near += ["1.000000000000001", "9999999999999999E185", "1E201", "1E300"]
    totals = sorted({Decimal(f"{sign}{text}") for sign in "+-" for text in ("0", *near)})
    async with copy.plane() as plane:
        await save_all(plane, {f"{n}": Order(total=total) for n, total in enumerate(totals)})
        reader = strong(plane)
        for below, bound in enumerate(totals):
            tests = S.total < bound, S.total <= bound, S.total.between(bound, bound)
            assert [await reader.count(test) for test in tests] == [below, below + 1, 1], bound
