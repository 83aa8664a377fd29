import pytest

from tests.gateway.shop import Order, everything, ids, orders, refused, shop
from wowquery import Caller, Count, F, Forbidden, MalformedQuery

FIVE = [Order(items=n) for n in range(5)]
STRICT = {"allow-expensive-operators": False}


async def test_a_list_gives_every_match_or_is_refused():
    async with shop(FIVE, budget={"max-list-size": 4}) as plane:
        reader = everything(plane)
        assert len(await reader.list(F.state.items > 0)) == 4
        assert len(await reader.list(limit=4)) == 4
        with refused("size-out-of-range", saying="more than 4 rows match"):
            await reader.list()
        with refused(
            "size-out-of-range", saying="limit 5 is above 4: ask for fewer rows, stream them, or raise "
        ):
            await reader.list(limit=5)
        assert len([row async for row in reader.stream()]) == 5
        assert len(await plane.api.trusted().unbounded().snapshots(orders).list(limit=10**30)) == 5


@pytest.mark.parametrize(
    ("budget", "size", "truncated"),
    [
        ({"default-list-size": 2}, 2, True),
        ({"default-list-size": 5}, 5, False),
        ({"max-list-size": 3}, 3, True),
    ],
)
async def test_a_default_size_says_when_it_cut_a_list(budget, size, truncated):
    async with shop(FIVE, query={"budgets": {"http": budget}}) as plane:
        answer = await plane.gateway.execute(orders, {"kind": "list"}, Caller(tenant="(0)"), "http")
        assert (len(answer.document()), answer.truncated) == (size, truncated)
        asked = await plane.gateway.execute(
            orders, {"kind": "list", "limit": 1}, Caller(tenant="(0)"), "http"
        )
        assert not asked.truncated


@pytest.mark.parametrize("size", [0, -1, True, 2.0, "2"])
async def test_a_size_is_a_positive_whole_number(size):
    async with shop() as plane:
        reader = everything(plane)
        for read in (
            reader.list(limit=size),
            reader.paged(size=size),
            reader.paged(page=size),
            reader.cursor(size=size),
            reader.count_up_to(size),
        ):
            with refused("size-out-of-range"):
                await read


async def test_pages_keep_to_their_size_and_window():
    async with shop(FIVE, budget={"max-page-size": 2, "max-page-window": 4}) as plane:
        reader = everything(plane)
        assert ids((await reader.paged(page=2, size=2)).items) == ["o02", "o03"]
        with refused("size-out-of-range", saying="in-process.max-page-window"):
            await reader.paged(page=3, size=2)
        for read in (reader.paged(size=3), reader.cursor(size=3)):
            with refused("size-out-of-range", saying="in-process.max-page-size"):
                await read
        far = await plane.api.trusted().unbounded().snapshots(orders).paged(page=10**30, size=10**30)
        assert (far.items, far.total) == ([], 5)


async def test_counting_stops_at_its_bound():
    async with shop(FIVE, budget={"count-limit": 4, "allow-exact-count": False}) as plane:
        reader = everything(plane)
        assert await reader.query({"kind": "count"}) == {"count": 4, "exact": False}
        assert await reader.count_up_to(4, F.state.items > 0) == Count(4, True)
        assert await reader.count(F.state.items > 0) == 4
        bounded, none = await reader.paged(total="bounded"), await reader.paged(total="none")
        assert (bounded.total, bounded.exact, none.total, none.exact) == (4, False, None, False)
        for read in (reader.count(), reader.count_up_to(5)):
            with refused("size-out-of-range", saying="count-limit"):
                await read
        with refused("expensive-operator-disabled", saying="allow-exact-count"):
            await reader.paged()


async def test_an_exact_count_may_pass_the_bound_where_that_is_allowed():
    async with shop(FIVE, budget={"count-limit": 2}) as plane:
        assert await everything(plane).count() == (await everything(plane).paged()).total == 5


async def test_a_filter_keeps_to_its_nodes_and_values():
    async with shop(FIVE, budget={"max-filter-nodes": 4, "max-filter-values": 2}) as plane:
        reader = everything(plane)
        assert await reader.count(F.any(*(F.state.items == n for n in range(3)))) == 3
        assert await reader.count(F.state.items.in_([1, 2])) == 2
        for condition in (
            F.any(*(F.state.items == n for n in range(10_000))),
            (F.state.items + 1) * 2 > 3,
            F.state.items.in_([1, 2, 3]),
            F.state.tags.contains_all(["a", "b", "c"]),
            F.ids(["a", "b", "c"]),
            F.search("a b c"),
        ):
            with refused("filter-too-large", saying="in-process.max-filter-"):
                await reader.list(condition)


async def test_depth_and_sort_fields_are_limited_whatever_the_budget():
    condition = F.state.items == 0
    for n in range(2000):
        condition = (condition | (F.state.items == n)) & (F.version == 1)
    async with shop() as plane:
        reader = plane.api.trusted().unbounded().snapshots(orders)
        with refused("filter-too-large", saying="32 deep"):
            await reader.list(condition)
        with refused("size-out-of-range", saying="33 fields"):
            await reader.list(sort=[F.version.asc()] * 33)


@pytest.mark.parametrize(
    "condition",
    [
        ~(F.state.items == 1),
        F.state.items != 1,
        F.state.items.not_in([1]),
        F.state.note.contains("a"),
        F.state.note.ends_with("a"),
        F.state.note.starts_with(""),
        F.state.note.starts_with("a", ignore_case=True),
        F.state.tags.is_empty(),
        F.state.note.is_not_empty_string(),
        F.state.note.is_null(),
        {"op": "eq", "field": "state.note", "value": None},
        F.state.note.is_not_null(),
        F.state.note.not_exists(),
        F.state.items + 1 > 2,
        F.state.lines.element_match(F.sku != "x"),
    ],
)
async def test_expensive_operators_can_be_refused(condition):
    async with shop(budget=STRICT) as plane:
        with refused("expensive-operator-disabled", saying="in-process.allow-expensive-operators"):
            await everything(plane).list(condition)
        assert await plane.api.trusted().unbounded().snapshots(orders).list(condition) == []


async def test_a_count_is_expensive_only_with_no_condition_or_scope():
    async with shop(FIVE, budget=STRICT) as plane:
        for read in (everything(plane).count(), everything(plane).paged()):
            with refused("count-requires-filter"):
                await read
        assert len((await everything(plane).paged(total="none")).items) == 5
        assert await everything(plane).count(F.state.note.starts_with("a") | (F.version == 1)) == 5
        assert await plane.api.of(Caller()).snapshots(orders).count() == 5


async def test_a_sort_without_an_index_can_be_expensive():
    async with shop(FIVE, budget={**STRICT, "unindexed-sort-expensive": True}) as plane:
        reader = everything(plane)
        with refused("expensive-operator-disabled", saying="a sort by state.total"):
            await reader.list(sort=[F.state.total.asc()])
        with refused("expensive-operator-disabled", saying="a sort by state.total"):
            await reader.list(F.aggregate_id == "a", sort=[F.aggregate_id.asc(), F.state.total.asc()])
        assert len(await reader.list(F.state.status == "OPEN", sort=[F.state.total.asc()])) == 5
        for sort in ([], [F.state.status.desc()], [F.aggregate_id.desc()]):
            assert len(await reader.list(sort=sort)) == 5


async def test_only_trusted_readers_lift_the_budget_or_the_masks():
    async with shop() as plane:
        reader = plane.api.of(Caller(tenant="acme", cross_scope=True))
        for lift in (reader.unbounded, reader.revealed):
            with pytest.raises(Forbidden, match="trusted"):
                lift()


@pytest.mark.parametrize(
    "arguments", [{"filter": "x"}, {"filter": True}, {"sort": "total"}, {"sort": [3]}, {"total": "all"}]
)
async def test_arguments_of_the_wrong_type_are_malformed(arguments):
    async with shop() as plane:
        with pytest.raises(MalformedQuery):
            await everything(plane).paged(**arguments)
