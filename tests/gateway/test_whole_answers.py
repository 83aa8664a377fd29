"""An answer that names no limit is whole, refused, or marked as cut."""

from contextlib import aclosing

import pytest

from tests.gateway.shop import Order, Placed, orders, refused
from tests.http.shop import LIST, QUERY, STREAM, events_of, refusal, shop
from wowquery import Caller, TooManyGroups

BUDGET = {"default-list-size": 2, "max-list-size": 5}
SMALL = {"budgets": {"http": BUDGET, "in-process": BUDGET}, "stream": {"max-hold": "100ms"}}
BY_ID = {
    "kind": "aggregate",
    "groupBy": [{"type": "terms", "alias": "id", "field": "aggregateId"}],
    "metrics": [{"type": "count", "alias": "n"}],
    "sort": [{"field": "id"}],
}


async def test_a_sorted_grouping_is_whole_or_refused():
    async with shop(150) as (_, client):
        assert len((await client.post(QUERY, json=BY_ID)).json()) == 150
    async with shop(6, SMALL) as (plane, client):
        assert refusal(await client.post(QUERY, json=BY_ID)) == (400, "wow.query.too-many-groups")
        assert len((await client.post(QUERY, json=BY_ID | {"limit": 3})).json()) == 3
        with pytest.raises(TooManyGroups):
            await plane.api.trusted().snapshots(orders).query(BY_ID)


async def test_the_readers_are_whole_or_refused_under_a_default_size():
    async with shop(5, SMALL) as (plane, _):
        reader = plane.api.of(Caller(tenant="acme")).snapshots(orders)
        for _ in range(3):
            await plane.append(orders, "o0000", [Placed(Order())], tenant="acme")
        assert len(await reader.history("o0000")) == 4
        async with aclosing(reader.watch(LIST)) as answers:
            lists = await reader.list(), await reader.query(LIST), await anext(answers)
            assert [len(each) for each in lists] == [5, 5, 5]
            await plane.append(orders, "sixth", [Placed(Order())], tenant="acme")
            for read in (reader.list(), reader.query(LIST), anext(answers)):
                with refused("size-out-of-range"):
                    await read


async def test_a_watched_list_is_whole_until_it_is_refused():
    async with shop(5, SMALL) as (plane, client):
        result, _ = events_of((await client.post("/shop/order/snapshot/watch", json=LIST)).text)
        assert len(result.data) == 5
        await plane.append(orders, "sixth", [Placed(Order())], tenant="acme")
        response = await client.post("/shop/order/snapshot/watch", json=LIST)
        assert refusal(response) == (400, "wow.query.invalid", "size-out-of-range")


async def test_a_stream_with_no_cursor_never_ends_as_complete_when_it_is_not():
    async with shop(6, SMALL) as (_, client):
        response = await client.post(QUERY, json=LIST | {"sort": [{"field": "state.tags"}]}, headers=STREAM)
    assert refusal(response) == (400, "wow.query.invalid", "size-out-of-range")


async def test_a_page_of_another_origin_may_read_that_a_list_was_cut():
    async with shop(3, SMALL) as (_, client):
        headers = (await client.post(QUERY, json=LIST)).headers
    assert (headers["wow-truncated"], headers["access-control-expose-headers"]) == ("true", "Wow-Truncated")
