"""Applications on the package `eventsourcing-sqlalchemy`, which `nox -s extensions` installs."""

import pytest
from eventsourcing.utils import get_topic
from sqlalchemy import create_engine, event
from sqlalchemy.orm import scoped_session, sessionmaker

from tests.plugins.eventsourcing.oracle import (
    assert_connects_again,
    assert_follows,
    followed,
    in_repository,
    orders_of,
    plane_of,
    run_manual,
)
from tests.plugins.eventsourcing.shop import Order, Shop
from tests.servers.postgres import execute
from wowquery import ModelError

pytest.importorskip("eventsourcing_sqlalchemy")

SESSIONS = []
OTHER_BACKENDS = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"


def current_session():
    return SESSIONS[-1]


def with_driver(url):
    return url.replace("postgresql:", "postgresql+psycopg:")


@pytest.fixture
def shop_on():
    made = []

    def make(url=None, session=None, **settings):
        if session:
            SESSIONS.append(session)
            settings["SQLALCHEMY_SCOPED_SESSION_TOPIC"] = get_topic(current_session)
        else:
            settings["SQLALCHEMY_URL"] = with_driver(url)
        made.append(Shop({"PERSISTENCE_MODULE": "eventsourcing_sqlalchemy", **settings}))
        return made[-1]

    yield make
    while SESSIONS:
        SESSIONS.pop().remove()
    for shop in made:
        shop.recorder.datastore.engine.dispose()


def one_session(url):
    """A scoped session whose scope is wider than a thread, on a pool that has no connection to spare."""
    engine = create_engine(with_driver(url), pool_size=1, max_overflow=0, pool_timeout=1)
    return scoped_session(sessionmaker(engine), scopefunc=lambda: "request")


async def test_the_states_are_the_repositorys(shop_on, url):
    await assert_follows(shop_on(url))


async def test_a_database_in_memory_is_read_on_the_applications_connection(shop_on):
    await assert_follows(shop_on("sqlite:///:memory:"))


async def test_a_scoped_sessions_events_are_seen_only_once_they_are_committed(shop_on, url):
    shop = shop_on(session=(session := one_session(url)))
    async with plane_of(orders := orders_of(shop)) as plane:
        shop.place("x", "ann", "1")
        assert await followed(plane, orders) == {}
        session.rollback()
        order = shop.place("x", "ann", "2")
        assert await followed(plane, orders) == {}
        session.commit()
        assert await followed(plane, orders) == in_repository(shop, order)
        session.remove()
        if url.startswith("postgresql"):
            assert execute(url, f"SELECT count(*) {OTHER_BACKENDS} AND state LIKE '%transaction'") == [(0,)]


async def test_a_scoped_session_in_memory_is_refused(shop_on):
    shop = shop_on(session=scoped_session(sessionmaker(create_engine("sqlite://"))))
    with pytest.raises(ModelError, match=r"in memory.*use a file"):
        await plane_of(orders_of(shop)).open()


async def test_it_reads_the_schema_that_the_application_does(shop_on, postgres_url):
    execute(postgres_url, "CREATE SCHEMA own; CREATE SCHEMA by_path")
    shop_on(postgres_url).place("other", "eve", "9")
    await assert_follows(shop_on(postgres_url, SQLALCHEMY_SCHEMA="own"))

    engine = create_engine(with_driver(postgres_url), isolation_level="REPEATABLE READ")
    event.listen(engine, "begin", lambda it: it.exec_driver_sql("SET LOCAL search_path = by_path"))
    shop = shop_on(session=(session := scoped_session(sessionmaker(engine))))
    order = shop.place("x", "ann", "1")
    session.commit()
    async with plane_of(orders := orders_of(shop)) as plane:
        assert await followed(plane, orders) == in_repository(shop, order)
    session.remove()


async def test_an_event_that_commits_after_later_ones_is_found(shop_on, postgres_url, monkeypatch):
    shop = shop_on(postgres_url)
    monkeypatch.setattr(type(shop.recorder), "_lock_table", lambda *arguments: None)
    late = Order("x", "ann", [], "555")
    async with plane_of(orders := orders_of(shop)) as plane:
        with shop.recorder.datastore.session_maker.begin() as slow:
            shop.save(late, session=slow)
            prompt = shop.place("x", "ann", "1")
            for _ in range(2):
                assert await followed(plane, orders) == in_repository(shop, prompt)
        assert await followed(plane, orders) == in_repository(shop, prompt, late)


async def test_it_connects_again(shop_on, postgres_url):
    (shop := shop_on(postgres_url)).place("x", "ann", "1")
    async with plane_of(orders := orders_of(shop)) as plane:
        await assert_connects_again(plane, orders, postgres_url)


def test_the_manuals_example_runs(tmp_path):
    run_manual("eventsourcing_sqlalchemy", tmp_path)
