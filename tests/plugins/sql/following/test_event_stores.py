"""The sources for Message DB and Marten."""

import json
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import psycopg
import pytest

from tests.accounts import accounts_with, balances, plane_on
from tests.plugins.sql.following.conftest import following
from tests.plugins.sql.following.event_stores import Marten, MessageDb
from tests.servers.postgres import execute
from tests.sources.lists import NO_POLLS, held
from wowquery import AggregateType, Caller, ModelError, NotCaughtUp, event
from wowquery_sql import marten, message_db

A, B, C = (UUID(int=number) for number in (0xA, 0xB, 0xC))


@pytest.fixture
def url(emptied_postgres_url):
    return emptied_postgres_url


@dataclass(frozen=True)
class OrderLine:
    product_id: UUID
    unit_price: Decimal


@event(dropped=["is_urgent"])
@dataclass(frozen=True)
class OrderPlaced:
    placed_at: datetime
    lines: list[OrderLine] = field(default_factory=list)
    tags: dict[str, OrderLine] = field(default_factory=dict)
    deliver_within: timedelta | None = None


def orders_from(source, *more):
    return AggregateType(
        "shop.order", state=OrderPlaced, events=[OrderPlaced, *more], evolve=lambda _, it: it, source=source
    )


async def test_message_db_gives_the_streams_of_one_category(url):
    store = MessageDb(url)
    for stream in (f"account-{A}", f"account-{A}", "account-1+2"):
        store.write(stream, metadata={"properties": {"tenant": "t"}})
    for other in ("account:command-1", "account:snapshot-1", "account:position", "accounts-1", "account"):
        store.write(other, "Recorded")
    store.write("account-gone", metadata={"properties": {"tenant": "t"}})
    store.write("account-gone", "Closed", None, {"properties": {"tenant": "t"}})
    source = message_db(url, "account", tenant=lambda row: row.json("metadata")["properties"]["tenant"])
    async with following(model := accounts_with(source=source)) as plane:
        assert await balances(plane, model) == {str(A): 2, "1+2": 1}
        row = await plane.api.of(Caller(tenant="t")).snapshots(model).get(A)
        assert row.version == 2
        assert abs(datetime.now(UTC) - row.last_event_time) < timedelta(minutes=10)


async def test_message_db_finds_a_message_that_commits_after_another_category_s(url):
    store = MessageDb(url)
    async with following(model := accounts_with(source=message_db(url, "account"))) as plane:
        with psycopg.connect(url) as slow:
            store.write("account-1", within=slow)
            store.write("invoice-1")
            assert await balances(plane, model) == {}
        store.write("account-1")
        assert await balances(plane, model) == {"1": 2}


async def test_a_schema_version_or_a_type_s_suffix_is_the_revision(url):
    @event(revision=2, upcast=lambda body, _: {"in_cents": body["whole_amount"] * 100})
    @dataclass
    class PriceSet:
        in_cents: int

    messages, events = MessageDb(url), Marten(url, id="varchar")
    messages.write("price-old", "PriceSet", '{"wholeAmount": 2}')
    messages.write("price-new", "PriceSet", '{"inCents": 3}', {"schemaVersion": "2"})
    events.append("old", "price_set", '{"WholeAmount": 2}')
    events.append("new", "price_set_v2", '{"InCents": 3}')
    for source in (message_db(url, "price"), marten(url)):
        model = AggregateType(
            "a.b", state=PriceSet, events=[PriceSet], evolve=lambda _, it: it, source=source
        )
        async with following(model) as plane:
            assert [(await plane.load(model, id)).state.in_cents for id in ("old", "new")] == [200, 3]


@pytest.mark.parametrize("first", [str.upper, str.lower], ids=["PascalCase", "camelCase"])
async def test_marten_s_bodies_are_read_under_python_s_names(url, first):
    def cased(**fields):
        return {first(name[0]) + name[1:]: value for name, value in fields.items()}

    line = {"$type": "Shop.OrderLine, Shop"} | cased(ProductID=str(B), UnitPrice=0.1)
    body = cased(
        PlacedAt="2025-03-01T13:00:00.1234561+01:00",
        Lines=[line],
        Tags={"GiftWrap": line},
        DeliverWithin="1.02:00:00.5000000",
        IsUrgent=True,
    )
    store = Marten(url)
    store.append(A, "order_placed", json.dumps(body), of="order")
    store.append(B, "order_placed", json.dumps(cased(PlacedAt="0001-01-01T00:00:00")), of="order")
    store.append(C, "order_placed", json.dumps(body | cased(GiftNote="secret")), of="order")
    async with following(model := orders_from(marten(url, "Order"))) as plane:
        read, at = OrderLine(B, Decimal("0.1")), datetime(2025, 3, 1, 12, 0, 0, 123456, UTC)
        expected = OrderPlaced(at, [read], {"GiftWrap": read}, timedelta(days=1, hours=2, seconds=0.5))
        assert (await plane.load(model, A)).state == expected
        assert (await plane.load(model, B)).state.placed_at.year == 1
        with pytest.raises(NotCaughtUp, match=r"set aside.*unknown field `gift_note`"):
            await plane.load(model, C)


async def test_marten_s_streams_are_taken_by_their_type_or_else_by_their_first_event(url):
    store = Marten(url, id="varchar")
    store.append("typed", of="bank_account")
    store.append("loan", of="loan")
    store.append("untyped", of=None)
    store.append("foreign", "invoice_sent", of=None)
    store.append("foreign", of=None)
    store.append("mt_tombstone", "tombstone", "{}", of=None)
    for stream_type, ids in ("BankAccount", {"typed", "untyped"}), (None, {"typed", "loan", "untyped"}):
        async with following(model := accounts_with(source=marten(url, stream_type))) as plane:
            assert await held(plane, model) == {("(0)", id): 1 for id in ids}


@pytest.mark.parametrize("partitions", [False, True])
async def test_marten_s_tenants_share_ids_and_archiving_is_no_restore(url, partitions):
    store = Marten(url, conjoined=True, partitions=partitions)
    for tenant, of in ("x", "account"), ("z", "loan"), ("y", "account"), ("y", "account"):
        store.append(A, tenant=tenant, of=of, headers='{"user": "ann"}')
    source = marten(url, "Account", owner=lambda row: row.json("headers")["user"])
    async with following(model := accounts_with(source=source)) as plane:
        assert await held(plane, model) == {("x", str(A)): 1, ("y", str(A)): 2}
        execute(url, "UPDATE mt_streams SET is_archived = true; UPDATE mt_events SET is_archived = true")
        store.append(B, tenant="y", headers='{"user": "bob"}')
        mine = plane.api.of(Caller(tenant="y", owner="ann")).strong().snapshots(model)
        assert [row.aggregate_id for row in await mine.list()] == [str(A)]
        execute(url, "DELETE FROM mt_events WHERE stream_id = %s", [B])
        assert len(await held(plane, model)) == 3


@pytest.mark.parametrize(("of", "wanted"), [("account", "Account"), (None, "Account"), ("account", None)])
async def test_a_stream_that_is_compacted_once_it_is_imported_goes_on(url, of, wanted):
    store = Marten(url)
    for _ in range(2):
        store.append(A, of=of)
    async with following(model := accounts_with(source=marten(url, wanted))) as plane:
        assert await balances(plane, model) == {str(A): 2}
        store.compact(A)
        store.append(A)
        assert await balances(plane, model) == {str(A): 3}
    async with following(model) as too_late:
        with pytest.raises(NotCaughtUp, match="version 1 is missing" if wanted else "was compacted"):
            await balances(too_late, model)


async def test_another_type_s_compacted_stream_is_passed_over_and_a_restore_still_shows(url):
    store = Marten(url)
    store.append(A)
    store.append(B, "invoice_sent", of=None)
    async with following(model := accounts_with(source=marten(url, "Account"))) as plane:
        await balances(plane, model)
        store.append(B, "invoice_sent")
        store.compact(B, "Invoice")
        store.append(A)
        assert await balances(plane, model) == {str(A): 2}
        execute(url, """UPDATE mt_events SET data = '{"Amount": 5}' WHERE seq_id = 4""")
        with pytest.raises(NotCaughtUp, match="event 4 is not the one"):
            await balances(plane, model)


async def test_marten_s_skipped_events_are_not_folded_and_a_longer_type_name_is_a_former_one(url):
    @event(former_names=["prices.set", "Shop.Prices.Set"])
    @dataclass
    class PriceSet:
        cents: int

    store = Marten(url)
    execute(url, "ALTER TABLE mt_events ADD COLUMN is_skipped boolean DEFAULT false")
    for id, type in (A, "prices.set"), (B, "Shop.Prices.Set"):
        for cents in 1, 2, 4:
            store.append(id, type, f'{{"Cents": {cents}}}', is_skipped=cents == (1 if id == A else 2))

    def evolve(state, it):
        return PriceSet(it.cents + (state.cents if state else 0))

    model = AggregateType(
        "a.b",
        state=PriceSet,
        events=[PriceSet],
        evolve=evolve,
        source=marten(url),
        ignore_events=["marten_skipped"],
    )
    async with following(model) as plane:
        rows = await plane.api.trusted().strong().snapshots(model).list()
        assert {it.aggregate_id: (it.version, it.state.cents) for it in rows} == {
            str(A): (3, 6),
            str(B): (3, 5),
        }


async def test_marten_s_numbers_may_be_used_late_and_out_of_a_stream_s_order(url):
    store = Marten(url)
    model = accounts_with(source=marten(url))
    async with following(model) as plane:
        third, second, failed = store.draw(), store.draw(), store.draw()
        store.append(A, data='{"Amount": 1}')
        assert await balances(plane, model) == {str(A): 1}
        store.append(A, data='{"Amount": 2}', seq_id=second)
        store.append(A, data='{"Amount": 3}', seq_id=third)
        store.append(B, "tombstone", "{}", of=None, seq_id=failed)
        assert (await plane.load(model, A)).state.entries == [1, 2, 3]
        assert (await plane.status())[model.name].source.position["gaps"] == []
    async with following(model) as from_the_start:
        assert (await from_the_start.load(model, A)).state.entries == [1, 2, 3]


async def test_a_gap_in_marten_outlasts_linger_while_its_writer_is_open(url):
    store, source = Marten(url), marten(url)
    source = replace(source, table=replace(source.table, linger=timedelta(0)))
    async with following(model := accounts_with(source=source)) as plane:
        with psycopg.connect(url) as slow:
            [drawn] = slow.execute("SELECT nextval('mt_events_sequence')").fetchone()
            for version in (1, 2, 3):
                store.append(A)
                assert await balances(plane, model) == {str(A): version}
            store.append(B, seq_id=drawn)
        assert await balances(plane, model) == {str(A): 3, str(B): 1}


async def test_code_that_has_a_new_class_reads_the_events_that_were_set_aside(url, tmp_path, no_notice):
    @dataclass(frozen=True)
    class OrderMoved(OrderPlaced): ...

    store = Marten(url)
    for type, year in ("order_placed", 2024), ("order_moved", 2025):
        store.append(A, type, f'{{"PlacedAt": "{year}-01-01T00:00:00Z"}}')
    async with plane_on(tmp_path, old := orders_from(marten(url)), query=NO_POLLS) as plane:
        with pytest.raises(NotCaughtUp, match=r"set aside.*order_moved"):
            await plane.load(old, A)
    new = AggregateType(
        "shop.order",
        state=OrderPlaced,
        events=[OrderPlaced, OrderMoved],
        evolve=lambda _, it: OrderPlaced(it.placed_at),
        source=marten(url),
    )
    async with plane_on(tmp_path, new, query=NO_POLLS) as plane:
        assert (await plane.api.trusted().strong().snapshots(new).get(A)).state.placed_at.year == 2025


async def test_a_marten_with_a_sequence_for_each_tenant_is_refused(url):
    store = Marten(url, conjoined=True)
    execute(url, "ALTER TABLE mt_events DROP CONSTRAINT mt_events_pkey, ADD PRIMARY KEY (tenant_id, seq_id)")
    for tenant in "xy":
        store.append(A, tenant=tenant, seq_id=1)
    with pytest.raises(ModelError, match="'seq_id' is the same in several rows"):
        await following(accounts_with(source=marten(url))).open()


async def test_marten_s_binary_events_are_set_aside_and_a_caching_sequence_is_refused(url):
    store = Marten(url)
    execute(url, "ALTER TABLE mt_events ADD COLUMN bdata bytea")
    store.append(A, "closed", "{}", bdata=b"\x01")
    async with following(model := accounts_with(source=marten(url))) as plane:
        with pytest.raises(NotCaughtUp, match="set aside"):
            await plane.load(model, A)
    execute(url, "ALTER SEQUENCE mt_events_sequence CACHE 20")
    with pytest.raises(ModelError, match="mt_events_sequence CACHE 1"):
        await following(model).open()


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: message_db("postgresql://db/app", "account-1"), "is no category"),
        (lambda: message_db("sqlite:///app.db", "account"), "must be postgresql://"),
        (lambda: marten("sqlite:///app.db"), "must be postgresql://"),
        (lambda: marten("postgresql://db/app", tenant="tenant_id"), "tenant must be a function of a row"),
        (lambda: marten("postgresql://db/app", tennant=len), "has no keyword tennant"),
    ],
)
def test_a_wrong_declaration_is_refused(declare, message):
    with pytest.raises(ModelError, match=message):
        declare()
