"""The kit's tests of order, pages, cursors, streams, counts, projection and `explain`."""

from collections.abc import AsyncIterator
from decimal import Decimal
from typing import Any, ClassVar

from wowquery import Count, F
from wowquery.testing.kit.harness import Harness, Refused, case
from wowquery.testing.kit.orders import orders
from wowquery.testing.kit.specimens import Scalars, Specimen, SpecimenLine, varying
from wowquery.testing.kit.tables import cursor_ids, cursor_rows, ids

S = F.state

STATES = {
    "n1": Specimen(number=1, amount=Decimal("9.5"), flag=True, text="b", labels={"k": "b"}),
    "t1": Specimen(status="PAID", amount=Decimal(10), flag=True, text="a", labels={"k": None}),
    "t2": Specimen(status="PAID", amount=Decimal(-2), flag=True, inner=Scalars(number=2)),
    "t3": Specimen(status="PAID", number=2, amount=Decimal(-10), flag=True, text="a", labels={"k": "a"}),
    "Z": Specimen(status="LOST", number=1, amount=Decimal("1E+2"), flag=True, inner=Scalars(number=1)),
}
ORDERS = [
    ([], "Z n1 t1 t2 t3"),
    ([S.number.asc()], "t1 t2 Z n1 t3"),
    ([S.number.desc()], "t3 n1 Z t2 t1"),
    ([S.amount.asc()], "t3 t2 n1 t1 Z"),
    ([S.flag.asc()], "Z n1 t1 t2 t3"),
    ([S.flag.desc()], "t3 t2 t1 n1 Z"),
    ([S.status.desc()], "t3 t2 t1 n1 Z"),
    ([S.status.asc(), S.amount.asc()], "Z n1 t3 t2 t1"),
    ([S.status.desc(), S.amount.asc()], "t3 t2 t1 n1 Z"),
    ([S.text.desc(), S.number.asc()], "n1 t1 t3 t2 Z"),
    ([S.text.asc(), S.number.desc()], "Z t2 t3 t1 n1"),
    ([S.day.desc(), S.real.asc(), S.number.desc()], "t3 n1 Z t2 t1"),
    ([S.labels.k.desc()], "n1 t3 t2 t1 Z"),
    ([S.inner.number.asc()], "n1 t1 t3 Z t2"),
    ([F.aggregate_id.desc()], "t3 t2 t1 n1 Z"),
    ([*(S.labels[name].desc() for name in range(31)), S.amount.asc()], "t3 t2 n1 t1 Z"),
    ([F.last_event_time.desc(), F.version.asc()], "Z n1 t1 t2 t3"),
]

LISTS = varying("numbers", wide=[9, 1], narrow=[5], holed=[None, 7], empty=[], null=None)
LIST_ORDERS = [
    (S.numbers.asc(), "empty null wide narrow holed"),
    (S.numbers.desc(), "wide holed narrow null empty"),
]

PROJECTED = Specimen(
    number=2**53 + 1, amount=Decimal("0.10"), inner=Scalars(text="a\0"), lines=[SpecimenLine(number=1)]
)
PROJECTIONS = [
    ({"include": ["aggregateId", "state.number"]}, {"aggregateId": "p", "state": {"number": 2**53 + 1}}),
    ({"include": ["state.amount"]}, {"state": {"amount": Decimal("0.10")}}),
    ({"include": ["state.inner.text"]}, {"state": {"inner": {"text": "a\0"}}}),
    ({"include": ["version", "state"], "exclude": ["state"]}, {"version": 1}),
]
EXPLAINED: list[dict[str, Any]] = [
    {"kind": "list", "sort": [{"field": "state.amount", "direction": "desc"}], "limit": 2},
    {"kind": "paged"},
    {"kind": "cursor"},
    {"kind": "count"},
    {"kind": "aggregate", "metrics": [{"type": "count", "alias": "count"}]},
]


class PagingCases:
    """The tests that this module adds to `StoreContract`."""

    uses_indexes: ClassVar[bool] = True
    """False for a store that scans where the model declares an index. `explain` must then say so."""

    @case
    async def test_lists_pages_and_cursors_share_one_total_order(self, harness: Harness) -> None:
        mine = await harness.seeded(STATES)
        for sort, order in ORDERS:
            expected = order.split()
            await harness.expect(sort, ids(mine.list(sort=sort)), expected)
            await harness.expect((sort, "limit"), ids(mine.list(sort=sort, limit=2)), expected[:2])
            await harness.expect((sort, "page 2"), _page(mine, sort=sort, page=2, size=3), (expected[3:], 5))
            for size in range(1, 5):
                await harness.expect((sort, size), cursor_ids(mine, sort, size), expected)
        for term, expected in ((S.amount.asc(), ["t3", "t2", "t1"]), (S.amount.desc(), ["t1", "t2", "t3"])):
            await harness.expect(
                (term, "paid"), ids(cursor_rows(mine, [term], 1, S.status == "PAID")), expected
            )

    @case
    async def test_a_list_sorts_by_its_least_or_greatest_element(self, harness: Harness) -> None:
        mine = await harness.seeded(LISTS)
        for sort, order in LIST_ORDERS:
            await harness.expect(sort, ids(mine.list(sort=[sort])), order.split())

    @case
    async def test_totals_and_bounded_counts(self, harness: Harness) -> None:
        mine, paid = await harness.seeded(STATES), S.status == "PAID"
        await harness.expect("count", mine.count(paid), 3)
        await harness.expect("count of none", mine.count(S.number > 9), 0)
        for limit, expected in ((2, Count(2, False)), (3, Count(3, True)), (4, Count(3, True))):
            await harness.expect(("count up to", limit), mine.count_up_to(limit, paid), expected)
        await harness.expect("a page past the end", _page(mine, paid, page=9), ([], 3))
        await harness.expect("a page of none", _page(mine, S.number > 9), ([], 0))
        await harness.expect("no total", _page(mine, paid, size=1, total="none"), (["t1"], None))
        await harness.expect("the first of none", mine.first(S.number > 9), None)
        assert (await mine.first(paid, sort=[S.amount.desc()])).aggregate_id == "t1"
        assert (await mine.cursor(paid, size=3)).next_cursor is None

    @case
    async def test_a_cursor_is_tied_to_its_model_and_sort(self, harness: Harness) -> None:
        mine, invalid = await harness.seeded(STATES), Refused("invalid-cursor")
        others = harness.reader(await harness.plane(orders)).snapshots(orders)
        cursor = (await mine.cursor(size=1)).next_cursor
        await harness.expect("junk", mine.cursor(cursor="junk"), invalid)
        await harness.expect("another sort", mine.cursor(sort=[S.number.asc()], cursor=cursor), invalid)
        await harness.expect("another model", others.cursor(cursor=cursor), invalid)

    @case
    async def test_a_stream_resumes_after_any_row(self, harness: Harness) -> None:
        mine = await harness.seeded(STATES)
        for sort, order in ORDERS[:3]:
            streamed = [pair async for pair in mine.stream(sort=sort, with_positions=True)]
            assert [row.aggregate_id for row, _ in streamed] == order.split()
            for index, (_, position) in enumerate(streamed, 1):
                rest = ids(_drained(mine.stream(sort=sort, after=position)))
                await harness.expect((sort, index), rest, order.split()[index:])

    @case
    async def test_a_projection_keeps_what_it_names(self, harness: Harness) -> None:
        mine = await harness.seeded({"p": PROJECTED})
        for projection, expected in PROJECTIONS:
            await harness.expect(
                projection, mine.query({"kind": "single", "projection": projection}), expected
            )

    @case
    async def test_every_kind_is_explained_and_a_declared_index_counts(self, harness: Harness) -> None:
        mine, indexed = await harness.seeded(STATES), {"op": "eq", "field": "state.status", "value": "PAID"}
        for query in EXPLAINED:
            explained = await mine.explain({**query, "filter": indexed})
            assert explained.statement
            assert explained.scans is not self.uses_indexes, explained


async def _page(reader: Any, *arguments: Any, **keywords: Any) -> tuple[list[str], int | None]:
    page = await reader.paged(*arguments, **keywords)
    return [row.aggregate_id for row in page.items], page.total


async def _drained(rows: AsyncIterator[Any]) -> list[Any]:
    return [row async for row in rows]
