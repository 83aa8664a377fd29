import json

from tests.gateway.shop import Order, Placed, orders, until
from tests.http.shop import by_header, client_of, events_of, listening, plane_of, refusal, shop, whole_plane

WATCH = "/shop/order/snapshot/watch"
COUNT = {"kind": "count"}


async def data(lines):
    async for line in lines:
        if line.startswith("data: "):
            return json.loads(line.removeprefix("data: "))
    return None


async def test_changes_arrive_and_a_client_that_leaves_frees_its_slot():
    async with (
        plane_of({"watch": {"max-watchers": 1}}) as plane,
        listening(plane.asgi(caller=by_header)) as client,
    ):
        async with client.stream("POST", WATCH, json=COUNT) as response:
            lines = response.aiter_lines()
            assert await data(lines) == {"count": 0, "exact": True}
            await plane.append(orders, "theirs", [Placed(Order())], tenant="rival")
            await plane.append(orders, "mine", [Placed(Order())], tenant="acme")
            assert await data(lines) == {"count": 1, "exact": True}
            assert refusal(await client.post(WATCH, json=COUNT)) == (429, "wow.query.busy")
        await until(lambda: not plane.gateway.live_query_count)


async def test_a_watch_ends_at_the_hold():
    async with shop(0, {"stream": {"max-hold": "20ms"}}) as (plane, client):
        events = events_of((await client.post(WATCH, json={"kind": "single"})).text)
        assert [event[:2] for event in events] == [
            ("result", None),
            ("end", {"reason": "hold-expired", "resumable": True}),
        ]
        assert not plane.gateway.live_query_count


async def test_a_watch_says_that_its_node_is_stopping():
    plane = await plane_of().open()
    async with (
        listening(plane.asgi(caller=by_header)) as client,
        client.stream("POST", WATCH, json=COUNT) as response,
    ):
        lines = response.aiter_lines()
        await data(lines)
        await plane.close()
        assert await data(lines) == {"reason": "node-stopping", "resumable": True}


async def test_what_cannot_be_watched_is_an_ordinary_error():
    async with whole_plane([]) as plane, client_of(plane.asgi(caller=by_header)) as client:
        large = await client.post(WATCH, json={"kind": "list", "limit": 10**6})
        assert refusal(large) == (400, "wow.query.invalid", "size-out-of-range")
        dataset = await client.post("/wow/dataset/shop/visit/watch", json=COUNT)
        assert refusal(dataset) == (400, "wow.query.invalid", "unsupported-capability")
