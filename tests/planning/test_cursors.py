import json
from base64 import urlsafe_b64decode, urlsafe_b64encode
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from random import Random
from uuid import UUID

import pytest

from tests.gateway.shop import Address, Line, Order, Tap, everything, ids, order_type, orders, refused, shop
from wowquery import Caller, F, InvalidQuery
from wowquery.testing import memory_plane

VALUES = {
    "total": [Decimal(each) for each in ["-2", "1E+2", "100.00", "0." + "3" * 34, "0." + "3" * 33 + "4"]],
    "items": [None, 2**63 - 1, 2**63 - 2, -(2**63)],
    "weight": [None, 0.1, 0.30000000000000004, 1e22, 5e-324, -0.0, 0.0],
    "note": [None, "", "a\0", "a", "é", "\U0001f600", '"\\'],
    "gift": [True, False],
    "token": [None, UUID(int=1), UUID(int=2**127)],
    "placed": [
        None,
        datetime(2025, 1, 1, 0, 0, 0, 1, UTC),
        datetime(2025, 1, 1),
        datetime(2025, 1, 1, 1, tzinfo=timezone(timedelta(hours=1))),
    ],
    "due": [None, date.min, date.max],
    "opens": [None, time(0, 0, 0, 1), time(23, 59)],
    "takes": [None, timedelta(microseconds=-1), timedelta(days=400, microseconds=1)],
    "seen": [None, -1, 5],
    "address": [None, Address("Oslo"), Address("Bergen")],
    "labels": [{}, {"a.b": None}, {"a.b": "x"}],
    "lines": [[], [Line("x")], [Line("y"), Line("a")]],
}
BENEATH = {"address": "address.city", "labels": "labels.a.b", "lines": "lines.0.sku"}
PATHS = [f"state.{BENEATH.get(name, name)}" for name in VALUES] + ["lastEventTime", "aggregateId"]


def states(random):
    return [Order(**{name: random.choice(values) for name, values in VALUES.items()}) for _ in range(24)]


async def test_cursors_and_streams_give_each_row_once_in_any_sort():
    random = Random(1)
    async with shop(states(random), query={"stream": {"chunk-size": 5}}) as plane:
        for paths in [[path] for path in PATHS] * 2 + [random.sample(PATHS, 3) for _ in range(20)]:
            sort = [random.choice([F[path].asc(), F[path].desc()]) for path in paths]
            reader = random.choice([plane.api.trusted(), plane.api.of(Caller())]).snapshots(orders)
            expected, walked, cursor = ids(await reader.list(sort=sort)), [], None
            while len(walked) <= len(expected):
                page = await reader.cursor(sort=sort, size=random.randint(1, 4), cursor=cursor)
                walked += ids(page.items)
                if (cursor := page.next_cursor) is None:
                    break
            assert walked == expected, sort
            streamed = [pair async for pair in reader.stream(sort=sort, with_positions=True)]
            assert ids(row for row, _ in streamed) == expected
            cut = random.randrange(len(expected))
            rest = [row async for row in reader.stream(sort=sort, after=streamed[cut][1])]
            assert ids(rest) == expected[cut + 1 :]


def encoded(text):
    return urlsafe_b64encode(text.encode()).decode().rstrip("=")


async def test_a_damaged_cursor_is_refused_or_only_points_elsewhere():
    random, sort = Random(2), [F.state.total.desc(), F.state.placed.asc(), F.state.takes.asc()]
    junk = ["null", "1e999999999999999999999", "[]", "{}", "true", '"x"', '"\\ud800"', "9" * 5000, "[" * 5000]
    async with shop(states(random)) as plane:
        reader = plane.api.of(Caller(tenant="nobody")).snapshots(orders)
        cursor = (await everything(plane).cursor(sort=sort, size=1)).next_cursor
        tag, values, _ = json.loads(urlsafe_b64decode(cursor + "=="))
        forged = [
            encoded(json.dumps([tag, [*values[:index], "@", *values[index + 1 :]], 0]).replace('"@"', each))
            for index in range(len(values))
            for each in junk
        ]
        for _ in range(500):
            index = random.randrange(len(cursor))
            forged.append(cursor[:index] + random.choice(["", "A", "9", "-", "é", "="]) + cursor[index + 1 :])
        refusals = set()
        for each in forged:
            try:
                assert (await reader.cursor(sort=sort, cursor=each)).items == []
            except InvalidQuery as error:
                refusals |= {violation.code for violation in error.violations}
        assert refusals == {"invalid-cursor"}


@pytest.mark.parametrize("junk", ["", "junk", "\ud800", encoded("[]"), encoded('["x",[],0]'), 5, b"x"])
async def test_junk_is_an_invalid_cursor(junk):
    async with shop() as plane:
        with refused("invalid-cursor"):
            await everything(plane).cursor(cursor=junk)
        with refused("invalid-cursor"):
            await anext(everything(plane).stream(after=junk))


async def test_a_cursor_is_tied_to_its_model_and_sort_but_not_to_its_process():
    sort = [F.version.asc()]
    async with shop([Order()] * 3) as plane:
        cursor = (await everything(plane).cursor(sort=sort, size=1)).next_cursor
    async with shop([Order()] * 3, order_type()) as plane:
        assert ids((await everything(plane).cursor(sort=sort, cursor=cursor)).items) == ["o01", "o02"]
        for other in ([], [F.version.desc()], [F.state.items.asc()]):
            with refused("invalid-cursor"):
                await everything(plane).cursor(sort=other, cursor=cursor)
        with refused("invalid-cursor"):
            await plane.api.trusted().events("shop.order").cursor(sort=sort, cursor=cursor)
    async with memory_plane([order_type("shop.quote")]) as plane:
        with refused("invalid-cursor"):
            await plane.api.trusted().snapshots("shop.quote").cursor(sort=sort, cursor=cursor)


async def test_a_list_orders_pages_but_no_cursor_or_stream():
    sort = [F.state.tags.asc()]
    async with shop([Order(tags=["b"]), Order(tags=["c", "a"])]) as plane:
        assert ids(await everything(plane).list(sort=sort)) == ["o01", "o00"]
        with refused("cursor-not-allowed", saying="state.tags is a list"):
            await everything(plane).cursor(sort=sort)
        with refused("stream-not-resumable"):
            await anext(everything(plane).stream(sort=sort))


async def test_an_order_ends_with_the_key_less_what_is_pinned(monkeypatch):
    tap = Tap(monkeypatch, "select")
    async with shop() as plane:
        mine = plane.api.of(Caller(tenant="acme"))
        await everything(plane).list()
        await mine.snapshots(orders).list(sort=[F.state.status.asc(), F.state.total.desc()])
        await mine.events(orders).list(F.aggregate_id == "o")
        await mine.snapshots(orders).list(F.aggregate_id == "o")
    assert [[(term.field.steps[-1], term.descending) for term in call[0].order] for call in tap.calls] == [
        [("tenantId", False), ("aggregateId", False)],
        [("status", False), ("total", True), ("aggregateId", True)],
        [("version", False)],
        [("aggregateId", False)],
    ]


async def test_a_value_that_was_stored_without_a_key_is_paged_as_a_null():
    def faulty(order, event):
        return Order(total=Decimal(10**40 + 1) if event.order.gift else event.order.total)

    store = {"stores": {"main": {"url": "memory://unkeyed"}}}
    given = [Order(total=Decimal(n), gift=n % 2 == 0) for n in range(5)]
    async with shop(given, wow=store), shop((), order_type(evolve=faulty, revision=2), wow=store) as plane:
        walked, cursor = [], None
        for _ in given:
            page = await everything(plane).cursor(sort=[F.state.total.desc()], size=1, cursor=cursor)
            walked, cursor = walked + ids(page.items), page.next_cursor
        assert walked == ["o03", "o01", "o04", "o02", "o00"]
