import logging

import pytest

from tests.gateway.shop import (
    NOW,
    PHONE,
    PIN,
    Home,
    Line,
    Order,
    Paid,
    PhoneChanged,
    everything,
    ids,
    order_type,
    orders,
    refused,
    shop,
)
from wowquery import Caller, F

CARD, CITY, ALIAS = "card-4111", "Hiddenville", "The Shadow"
DISPLAY = (PHONE, CARD, CITY, ALIAS)
ORDER = Order(phone=PHONE, pin=PIN, lines=[Line("x", card=CARD)], home=Home(CITY), aliases=[ALIAS])
COMPARABLE = {"sensitivity": {"display-comparable": True}}
PROBES = [
    F.state.phone == PHONE,
    F.state.phone.starts_with("555"),
    F.state.phone.is_not_null(),
    F.state.phone.exists(),
    F.state.home.is_not_null(),
    F.state.home.city.between("H", "I"),
    F.state.aliases == ALIAS,
    ~F.state.aliases.is_empty(),
    F.state.aliases.contains_all([ALIAS]),
    F.state.aliases.element_match(F.match_all()),
    F["state.aliases.0"].exists(),
    F["state.lines.0.card"].in_([CARD]),
    F.state.lines.element_match(F.card == CARD),
]


async def answers(reader):
    """The answer of every method that gives records, as text."""
    snapshots, events = reader.snapshots("shop.order"), reader.events("shop.order")
    found = [
        await snapshots.get("o00"),
        await snapshots.get("o00", version=1),
        await snapshots.get("o00", at=NOW),
        await snapshots.get("o00", min_version=1),
        await snapshots.history("o00"),
    ]
    for each in (snapshots, events):
        found += [await each.first(), await each.list(), await each.paged(), await each.cursor()]
        found.append([row async for row in each.stream(with_positions=True)])
        found += [await each.query({"kind": kind}) for kind in ("single", "list", "paged", "cursor")]
    found.append(await snapshots.query({"kind": "list", "projection": {"include": ["state"]}}))
    return list(map(repr, found))


@pytest.mark.parametrize("expose_events", [False, True])
async def test_every_method_masks(expose_events):
    async with shop([ORDER], order_type(expose_events=expose_events)) as plane:
        await plane.append(orders, "o00", [Paid()])
        for reader in (plane.api.of(Caller()), plane.api.trusted(), plane.api.trusted().unbounded()):
            for answer in await answers(reader):
                assert "o00" in answer or "******1234" in answer
                assert not any(secret in answer for secret in (*DISPLAY, PIN)), answer


async def test_revealing_unmasks_display_values_only_and_is_logged(caplog):
    caplog.set_level(logging.INFO, "wowquery.audit")
    async with shop([ORDER], order_type(expose_events=True)) as plane:
        await everything(plane).list()
        assert not caplog.records
        for reader in (plane.api.trusted().revealed(), plane.api.of(Caller(subject="ann", reveal=True))):
            caplog.clear()
            found = await answers(reader)
            assert all(secret in answer for secret in DISPLAY for answer in found)
            assert not any(PIN in answer for answer in found)
            assert len(caplog.records) == len(found)
        assert "revealed read of shop.order" in caplog.text
        assert "'ann'" in caplog.text


@pytest.mark.parametrize("condition", PROBES)
async def test_a_display_field_is_compared_only_where_that_is_allowed(condition):
    async with shop([ORDER]) as plane:
        for reader in (plane.api.of(Caller(reveal=True)), plane.api.trusted().unbounded().revealed()):
            with refused("protected-comparison", saying="display-comparable"):
                await reader.snapshots(orders).count(condition)
        with refused("protected-comparison"):
            await everything(plane).aggregate(metrics=[F.count("n", filter=condition)])
    async with shop([ORDER], query=COMPARABLE) as plane:
        assert await everything(plane).count(condition) == 1


async def test_some_uses_are_never_allowed():
    async with shop([ORDER], query=COMPARABLE) as plane:
        reader, by_phone = everything(plane), [F.state.phone.asc()]
        assert ids(await reader.list(sort=by_phone)) == ["o00"]
        for code, read in [
            ("protected-comparison", reader.list(F.state.pin.is_null())),
            ("protected-comparison", reader.list(sort=[F.state.pin.asc()])),
            ("protected-comparison", reader.list({"op": "search", "query": "5", "fields": ["state.phone"]})),
            ("cursor-not-allowed", reader.cursor(sort=by_phone)),
            ("stream-not-resumable", anext(reader.stream(sort=by_phone))),
            (
                "protected-aggregation",
                reader.aggregate(group_by=[F.state.aliases.terms("a")], metrics=[F.count("n")]),
            ),
            ("protected-aggregation", reader.aggregate(metrics=[F.state.home.city.any("a")])),
        ]:
            with refused(code):
                await read


async def test_an_operand_for_a_sensitive_field_is_never_quoted():
    async with shop([ORDER], query=COMPARABLE) as plane:
        for condition in (F.state.phone == int(PHONE), F.state.aliases.in_([int(PHONE)])):
            with refused("value-mismatch") as caught:
                await everything(plane).list(condition)
            assert PHONE not in str(caught.value)
        explained = await everything(plane).explain({"kind": "list", "filter": F.state.phone == PHONE})
        assert PHONE not in repr(explained)


async def test_only_trusted_readers_get_or_query_guarded_event_bodies():
    by_body = [
        F.events.element_match(F.body.number == PHONE),
        F.events.element_match(F.body.is_not_null()),
        F["events.0.body.number"].starts_with("555"),
        {"op": "search", "query": "thanks", "fields": ["events.body.remark"]},
    ]
    async with shop([Order()]) as plane:
        await plane.append(orders, "o00", [PhoneChanged(PHONE), Paid("thanks")])
        theirs, trusted = (each.events(orders) for each in (plane.api.of(Caller()), plane.api.trusted()))
        for condition in by_body:
            assert await trusted.count(condition) >= 1
            with refused("protected-comparison", saying="expose_events"):
                await theirs.count(condition)
        with refused("unsupported-capability"):
            await theirs.count(F.search("thanks"))
        with refused("protected-comparison"):
            await theirs.list(sort=[F["events.0.body.number"].asc()])
        with refused("protected-aggregation"):
            await theirs.aggregate(elements=[F.events.elements()], metrics=[F.body.number.any("n")])
        changed = F.events.element_match(F.name == "shop.order.PhoneChanged")
        assert (await theirs.first(changed)).events[0].body is None
        assert (await trusted.first(changed)).events[0].body == PhoneChanged(PHONE)
        projected = await theirs.query({"kind": "list", "projection": {"include": ["events.body.number"]}})
        assert PHONE not in repr([projected, await answers(plane.api.of(Caller()))])
