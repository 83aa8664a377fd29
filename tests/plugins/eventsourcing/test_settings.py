"""Under each of the library's settings, the follower reads what the application's repository does."""

import asyncio
import threading
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime

import msgspec
import pytest
from eventsourcing.application import Application
from eventsourcing.cryptography import AESCipher
from eventsourcing.domain import BaseAggregate, CanInitAggregate, CanMutateAggregate, MetaDomainEvent, event
from eventsourcing.persistence import JSONTranscoder, Tracking, Transcoding
from eventsourcing.postgres import PostgresDatastore, PostgresFactory
from eventsourcing.sqlite import SQLiteApplicationRecorder, SQLiteFactory
from eventsourcing.system import ProcessApplication
from eventsourcing.utils import get_topic

from tests.plugins.eventsourcing import oracle
from tests.plugins.eventsourcing.oracle import followed, in_repository, orders_of, plane_of
from tests.plugins.eventsourcing.shop import Line, Order, Shop, on_postgres, on_sqlite
from tests.servers.postgres import execute
from wowquery_eventsourcing import follow


class MessagePack(JSONTranscoder):
    def encode(self, obj):
        return msgspec.msgpack.encode(msgspec.json.decode(super().encode(obj)))

    def decode(self, data):
        return super().decode(msgspec.json.encode(msgspec.msgpack.decode(data)))


class OtherTable(SQLiteApplicationRecorder):
    def __init__(self, datastore):
        super().__init__(datastore, "other_events")


class LineAsList(Transcoding):
    type, name = Line, "line"

    def encode(self, obj):
        return [obj.sku, obj.price]

    def decode(self, data):
        return Line(*data)


class SnapshottingShop(Shop):
    snapshotting_intervals = {Order: 2}  # noqa: RUF012

    def register_transcodings(self, transcoder):
        super().register_transcodings(transcoder)
        transcoder.register(LineAsList())


class Process(Shop, ProcessApplication):
    def policy(self, domain_event, processing_event): ...


async def assert_follows(shop, *meanwhile):
    with closing(shop):
        await oracle.assert_follows(shop, *meanwhile)


@pytest.mark.parametrize(
    "settings",
    [
        {"SQLITE_DBNAME": ":memory:"},
        {"SQLITE_DBNAME": "file:shop?mode=memory&cache=shared"},
        {"SQLITE_DBNAME": "file:/shop?vfs=memdb"},
        {"SHOP_SQLITE_DBNAME": "own.db", "SQLITE_LOCK_TIMEOUT": "1", "ORIGINATOR_ID_TYPE": "text"},
        {"APPLICATION_RECORDER_TOPIC": get_topic(OtherTable), "AGGREGATE_CACHE_MAXSIZE": "0"},
        {
            "TRANSCODER_TOPIC": get_topic(MessagePack),
            "COMPRESSOR_TOPIC": "zlib",
            "CIPHER_TOPIC": get_topic(AESCipher),
            "CIPHER_KEY": AESCipher.create_key(16),
        },
    ],
    ids=lambda settings: " ".join(settings).lower(),
)
async def test_settings_of_sqlite_and_of_the_mapper(settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    await assert_follows(Shop(on_sqlite("shop.db") | settings))


async def test_snapshots_and_the_tracking_of_a_process_are_no_events(tmp_path):
    await assert_follows(SnapshottingShop(on_sqlite(tmp_path / "snapshots.db")))
    process = Process(on_sqlite(tmp_path / "process.db"))
    await assert_follows(process, lambda: process.recorder.insert_events([], tracking=Tracking("Till", 7)))


@pytest.mark.parametrize("name", ["my shop?.db", "file:my%20shop.db?cache=private"])
async def test_the_directory_and_the_environment_may_change_once_the_application_is_made(
    name, tmp_path, monkeypatch
):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path)
    for key, value in on_sqlite(name).items():
        monkeypatch.setenv(key, value)

    def start_a_namesake():
        monkeypatch.chdir(elsewhere)
        with closing(Shop()) as other:
            other.place("other", "eve", "9")
        monkeypatch.setenv("SQLITE_DBNAME", "third.db")

    await assert_follows(Shop(), start_a_namesake)


async def test_the_application_keeps_its_one_connection_to_a_database_in_memory(monkeypatch):
    shop = Shop(on_sqlite(":memory:"))
    order, reading, pool = shop.place("x", "ann", "1"), threading.Event(), shop.recorder.datastore.pool
    put_connection = pool.put_connection

    def put_slowly(connection):
        if threading.current_thread().name == "wowquery-eventsourcing" and not reading.is_set():
            reading.set()
            threading.Event().wait(0.05)
        put_connection(connection)

    monkeypatch.setattr(pool, "put_connection", put_slowly)
    loading = asyncio.create_task(asyncio.to_thread(lambda: reading.wait(5) and in_repository(shop, order)))
    async with plane_of(orders := orders_of(shop)) as plane:
        assert await followed(plane, orders) == await loading


@dataclass(frozen=True)
class NoteEvent(metaclass=MetaDomainEvent):
    originator_id: str
    originator_version: int
    timestamp: datetime


class Note(BaseAggregate[str]):
    class Event(NoteEvent, CanMutateAggregate[str]): ...

    class Created(Event, CanInitAggregate[str]):
        originator_topic: str
        title: str

    def __init__(self, title: str):
        self.title = title

    @staticmethod
    def create_id(title: str):
        return title

    @event("Renamed")
    def rename(self, title: str):
        self.title = title


@pytest.mark.skipif(not hasattr(SQLiteFactory, "ORIGINATOR_ID_TYPE"), reason="it has no such setting")
async def test_ids_that_are_text_stay_as_they_are_spelt(url):
    store = on_postgres(url) if url.startswith("postgresql") else on_sqlite(url.removeprefix("sqlite:///"))
    with closing(Application(store | {"ORIGINATOR_ID_TYPE": "text"})) as app:
        ids = ["a note", "0123456789abcdef0123456789ABCDEF"]
        for note in map(Note, ids):
            note.rename("renamed")
            app.save(note)
        async with plane_of(notes := follow(app, Note, name="pad.note", owner=lambda it: it.title)) as plane:
            rows = await plane.api.trusted().strong().snapshots(notes).list()
        assert {it.aggregate_id: it.state.title for it in rows} == {
            it: app.repository.get(it).title for it in ids
        }


class ReportingDatastore(PostgresDatastore):
    """As one that sets a role or a tenant for row-level security."""

    def after_connect_func(self):
        usual = super().after_connect_func()
        return lambda connection: (usual(connection), connection.execute("SET application_name = 'set up'"))[
            0
        ]


ASKED_FOR = []
PASSWORD = {}


def password():
    ASKED_FOR.append("password")
    return PASSWORD["now"]


async def test_settings_of_postgresql_beside_a_namesake_in_another_schema(postgres_url):
    execute(postgres_url, "CREATE SCHEMA own")
    with closing(Shop(on_postgres(postgres_url))) as other:
        other.place("other", "eve", "9")
    PASSWORD["now"] = on_postgres(postgres_url)["POSTGRES_PASSWORD"]
    settings = {
        "POSTGRES_PASSWORD": "wrong",
        "SHOP_POSTGRES_SCHEMA": "own",
        "POSTGRES_GET_PASSWORD_TOPIC": get_topic(password),
        "POSTGRES_POOL_SIZE": "1",
        "POSTGRES_MAX_OVERFLOW": "0",
        "POSTGRES_PRE_PING": "y",
        "POSTGRES_ENABLE_DB_FUNCTIONS": "y",
        "IS_SNAPSHOTTING_ENABLED": "y",
    }
    await assert_follows(Shop(on_postgres(postgres_url) | settings), ASKED_FOR.clear)
    assert ASKED_FOR == ["password"]


async def test_the_followers_connection_is_set_up_as_the_applications_are(postgres_url, monkeypatch):
    monkeypatch.setattr(f"{PostgresFactory.__module__}.PostgresDatastore", ReportingDatastore)
    with closing(Process(on_postgres(postgres_url) | {"POSTGRES_POOL_SIZE": "1"})) as shop:
        order = shop.place("x", "ann", "1")
        count = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'set up'"
        [(before,)] = execute(postgres_url, count)
        async with plane_of(orders := orders_of(shop)) as plane:
            assert await followed(plane, orders) == in_repository(shop, order)
            assert execute(postgres_url, count) == [(before + 1,)]
