"""Values that the quick form of a statement cannot serve."""

import random
from dataclasses import make_dataclass
from decimal import Decimal

import pytest

from tests.planes import plane_for
from tests.plugins.sql.shop import Order, Saved, execute, ids, order_type, plane_on, save, save_all, snapshots
from wowquery import AggregateType, Caller, Commit, F
from wowquery.testing.kit.deals import deals, parties

S = F.state


def noise(length, seed):
    """Four bytes to a character, and not to be compressed."""
    return "".join(map(chr, random.Random(seed).choices(range(0x20000, 0x10FFFF), k=length)))


async def test_long_texts_that_start_alike_are_sorted_compared_paged_and_grouped_exactly(url):
    stem = "x" * 119
    titles = ["", "y", *(stem + end for end in ["", "\0", "a", "a\0", *(f"a{n}" for n in range(9)), "b"])]
    ordered = sorted(titles)
    async with plane_on(url) as plane:
        await save_all(plane, {str(number): Order(title=title) for number, title in enumerate(titles)})
        reader = snapshots(plane)
        for sort, expected in [(S.title.asc(), ordered), (S.title.desc(), ordered[::-1])]:
            paged, cursor = [], None
            while not paged or cursor:
                page = await reader.cursor(sort=[sort], size=2, cursor=cursor)
                paged, cursor = [*paged, *page.items], page.next_cursor
            assert [row.state.title for row in paged] == expected
            assert (await reader.paged(sort=[sort], page=5, size=1)).items[0].state.title == expected[4]
        for rank, title in enumerate(ordered):
            assert await reader.count(S.title < title) == rank
            assert await reader.count(S.title == title) == 1
            assert await reader.count(S.title.starts_with(title)) == sum(t.startswith(title) for t in titles)
        groups = await reader.aggregate(group_by=[S.title.terms("title")], metrics=[F.count("n")])
        assert [group["title"] for group in groups] == ordered


async def test_the_longest_identifiers_and_texts_fit_every_index(url):
    model = order_type(["state.title", "state.status", "state.note", "state.total", "spaceId"])
    order = Order(title=noise(10_000, 0), status=noise(200, 1), note=noise(200, 2), total=Decimal("9" * 34))
    names = dict(
        zip(["tenant", "owner", "space", "request_id"], (noise(128, n) for n in range(4)), strict=True)
    )
    async with plane_on(url, model) as plane:
        await plane.append(model, noise(128, 9), [Saved(order)], **names)
        assert (await plane.api.trusted().snapshots(model).first(S.title == order.title)).state == order


async def test_a_text_with_more_words_than_a_tsvector_holds_is_searched(url):
    async with plane_on(url) as plane:
        await save(
            plane, "long", note=" ".join(f"word{number}" for number in range(90_000)) + " " + "z" * 5000
        )
        await save(plane, "short", note="word89999 word89998")
        reader = snapshots(plane)
        assert ids(await reader.list(F.search("word89998 word89999"))) == ["long", "short"]
        assert ids(await reader.list(F.search("word89998 word89999", mode="phrase"))) == ["long"]
        assert ids(await reader.list(F.search("z" * 5000))) == ["long"]
        assert ids(await reader.list(F.search("z" * 4999))) == []


@pytest.mark.parametrize(
    ("title", "near_miss"),
    [("É" * 30_000 + "a", "É" * 30_000 + "b"), ("É\uffff", "É\ufffd")],
    ids=["long", "glob"],
)
async def test_a_case_blind_operand_that_no_pattern_can_hold_still_matches_exactly(url, title, near_miss):
    async with plane_on(url) as plane:
        await save_all(plane, {"hit": Order(title=title), "miss": Order(title=near_miss)})
        query = {"op": "starts-with", "field": "state.title", "value": title.lower()}
        query["stringComparison"] = "case-insensitive"
        rows = await snapshots(plane).query({"kind": "list", "filter": query})
        assert [row["aggregateId"] for row in rows] == ["hit"]


async def test_sums_and_buckets_past_64_bits_are_exact(url):
    ranks, totals = [2**63 - 1, 2**63 - 2, -5], ["999999999999.999999", "-1E+30", "1E-20"]
    states = [Order(rank=rank, total=Decimal(total)) for rank, total in zip(ranks, totals, strict=True)]
    async with plane_on(url) as plane:
        await save_all(plane, dict(enumerate(states * 12)))
        reader = snapshots(plane)
        [sums] = await reader.aggregate(metrics=[S.rank.sum("rank"), S.total.sum("total")])
        assert sums == {
            "rank": 12 * sum(ranks),
            "total": Decimal("-11999999999999999988000000000000.00001199999999999988"),
        }
        buckets = await reader.aggregate(group_by=[S.total.histogram(10, "total")], metrics=[F.count("n")])
        assert [bucket["total"] for bucket in buckets] == [-(10**30), 0, 999999999990]


async def test_floats_that_overflow_are_null_and_those_that_underflow_are_zero(url):
    async with plane_on(url) as plane:
        await save_all(
            plane, {"big": Order(weight=1e200), "one": Order(weight=1), "tiny": Order(weight=1e-200)}
        )
        reader = snapshots(plane)
        assert ids(await reader.list(S.weight * S.weight >= 0)) == ["one", "tiny"]
        assert ids(await reader.list(S.weight / (S.weight * S.weight) >= 0)) == ["one"]


async def test_a_filter_as_deep_as_the_language_allows_is_run(url):
    where = S.rank == 0
    for level in range(1, 31):
        where = (S.rank != 99) & where if level % 2 else (S.rank == level) | where
    async with plane_on(url) as plane:
        await save_all(plane, {str(rank): Order(rank=rank) for rank in (0, 1, 2)})
        assert (await snapshots(plane).paged(where)).total == 2
        assert ids(await plane.api.trusted().snapshots("shop.order").list(where & (S.rank >= 0))) == [
            "0",
            "2",
        ]


async def test_a_filter_as_wide_as_the_budget_allows_is_run(url):
    tags = [str(number) for number in range(1000)]
    async with plane_on(url) as plane:
        await save_all(plane, {"all": Order(tags=tags), "most": Order(tags=tags[:-1])})
        assert ids(await snapshots(plane).list(S.tags.contains_all(tags))) == ["all"]
        assert ids(await snapshots(plane).list(~S.tags.contains_all(tags))) == ["most"]
        assert ids(await snapshots(plane).list(S.tags.contains_all(tags[:9] * 2))) == ["all", "most"]
        either = F.any(*(S.title.ends_with(tag) for tag in tags), S.tags == "999")
        assert ids(await plane.api.trusted().unbounded().snapshots("shop.order").list(either)) == ["all"]


async def test_a_search_for_more_words_than_the_index_is_asked_for_needs_them_all(url):
    words = [f"w{number}" for number in range(40)]
    async with plane_on(url) as plane:
        await save_all(plane, {"all": Order(note=" ".join(words)), "most": Order(note=" ".join(words[:-1]))})
        assert ids(await snapshots(plane).list(F.search(" ".join(words)))) == ["all"]


async def test_an_index_on_a_wide_type_gives_its_order(url):
    wide = make_dataclass(
        "Wide", [*((f"a{number}", int, 0) for number in range(200)), ("z", str, ""), ("zz", int, 0)]
    )
    model = AggregateType(
        "shop.order",
        state=wide,
        events=[wide],
        evolve=lambda _, event: event,
        indexes=[["state.z", "state.zz"]],
    )
    query = {"kind": "list", "filter": F.state.z == "x", "sort": [F.state.zz.desc()], "limit": 2}
    async with plane_on(url, model) as plane:
        await plane.append_all(model, [Commit(n, [wide(z="x", zz=n)], tenant="acme") for n in range(5)])
        assert [row["aggregateId"] for row in await snapshots(plane).query(query)] == ["4", "3"]
    if not url.startswith("sqlite"):
        assert execute(url, "SELECT indexdef FROM pg_indexes WHERE indexdef LIKE '%btree%state_z%zz%'")


async def test_sqlite_answers_arithmetic_deep_within_references(sqlite_url):
    async with plane_for([parties, deals], stores={"main": {"url": sqlite_url}}) as plane:
        reader = plane.api.of(Caller(tenant="acme")).snapshots(deals)
        inner = F.state.lines.element_match((F.amount + 2) / 3 < 1)
        for number in range(3):
            filter = F.refs.holder.any(inner) & (F.state.number > 1)
            assert (await reader.paged(filter, sort=[F.refs.party.state.text.asc()])).total == 0
            inner = F.refs.parent.any(inner | (F.state.number == number))
