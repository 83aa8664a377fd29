"""No driver's error quotes a stored value, in its message or in a cause that a log prints."""

import traceback

import pytest
from msgspec.structs import astuple, replace

from tests.plugins.sql.following.conftest import Events
from tests.plugins.sql.shop import execute, order_type, plane_on, save, snapshot_table
from tests.servers.postgres import PostgresServer
from wowquery import WowError
from wowquery.spi.store import StoredCommit, Write

SECRET = "xyzzy"
RAISES = """
    CREATE FUNCTION act() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    RAISE 'no %', NEW.aggregate_id USING ERRCODE = '{state}', HINT = NEW.aggregate_id; END $$;
    CREATE CONSTRAINT TRIGGER act AFTER INSERT ON {table} {when} FOR EACH ROW EXECUTE FUNCTION act()
"""


def told(error):
    chain = [error]
    while cause := chain[-1].__cause__:
        chain.append(cause)
    return "".join(traceback.format_exception(error)) + repr([(each, vars(each)) for each in chain])


@pytest.mark.parametrize(
    ("statement", "state", "when"),
    [
        ("ALTER TABLE {table} ADD CHECK (version < 0)", "", ""),
        ("ALTER TABLE {table} ADD CHECK (aggregate_id::int > 0)", "", ""),
        (RAISES, "42501", ""),
        (RAISES, "40001", ""),
        (RAISES, "08006", "INITIALLY DEFERRED"),
    ],
    ids=["failing row", "cast", "refusal", "unavailable", "unknown outcome"],
)
async def test_an_append_that_postgresql_refuses(postgres_url, statement, state, when):
    async with plane_on(postgres_url, order_type()) as plane:
        execute(postgres_url, statement.format(table=snapshot_table(postgres_url), state=state, when=when))
        with pytest.raises(WowError) as refused:
            await save(plane, SECRET)
    assert SECRET not in told(refused.value)
    assert "'sqlstate': '" in told(refused.value)


async def test_a_write_with_a_tombstone_has_no_value_in_the_text_of_a_statement(real_server):
    erased = StoredCommit(1, SECRET, SECRET, 0, 0, None, None, None, None, b"")
    moved = StoredCommit(
        2, "acme", f'{SECRET}"\\', 1, 0, SECRET, None, "NULL", SECRET, f'["{SECRET}"]'.encode()
    )
    with PostgresServer(log_statement="all", log_parameter_max_length=0) as server:
        async with plane_on(server.url, order_type(), follow=False) as plane:
            store = plane.container.stores()["main"]
            log = await store.logs.log("shop.order")
            generation, *_ = await store.views.generations("shop.order")
            await store.views.erase("shop.order", generation.id, [erased])
            await store.logs.write([Write(log, 0, [erased, moved])], "")
            assert [astuple(it)[:-1] for it in await log.read(0, 9)] == [
                astuple(it)[:-1] for it in (erased, moved)
            ]
            execute(
                server.url,
                RAISES.replace("NEW.aggregate_id", "''").format(
                    table=log.commits.table.name, state="42501", when=""
                ),
            )
            with pytest.raises(WowError) as refused:
                await store.logs.write([Write(log, 2, [erased, replace(moved, version=2)])], "")
        assert refused.value.__cause__.query is None
        logged = server.log.read_text()
    assert "DELETE FROM" in logged
    for form in SECRET, SECRET.encode().hex():
        assert form not in logged + told(refused.value)


async def test_an_error_in_a_block_keeps_the_servers_reason(postgres_url):
    async with plane_on(postgres_url, order_type()) as plane:
        execute(postgres_url, f"CREATE VIEW mine AS SELECT * FROM {snapshot_table(postgres_url)}")
        with pytest.raises(WowError, match="other objects depend on"):
            await plane.rebuild("shop.order")


async def test_an_append_that_a_sqlite_trigger_refuses(sqlite_url):
    async with plane_on(sqlite_url, order_type()) as plane:
        trigger = f"BEFORE INSERT ON {snapshot_table(sqlite_url)} BEGIN SELECT RAISE(ABORT, '{SECRET}'); END"
        execute(sqlite_url, f"CREATE TRIGGER act {trigger}")
        with pytest.raises(WowError, match="trigger") as refused:
            await save(plane, "a")
    assert SECRET not in told(refused.value)


@pytest.mark.parametrize(
    ("store", "sql", "value"),
    [
        ("postgres", "SELECT $1::int", SECRET),
        ("postgres", "SELECT $1::text::tsquery", f"{SECRET} &"),
        ("postgres", "SELECT $1::text", f"{SECRET}\ud800"),
        ("sqlite", "SELECT CAST(? AS text)", SECRET.encode() + b"\xff"),
        ("sqlite", "SELECT json_extract('1', ?)", SECRET),
        ("sqlite", "SELECT ?", f"{SECRET}\ud800"),
    ],
    ids=range(6),
)
async def test_a_read_whose_value_is_refused(request, real_server, store, sql, value):
    async with plane_on(request.getfixturevalue(f"{store}_url"), order_type()) as plane:
        with pytest.raises(WowError) as refused:
            await plane.container.stores()["main"].database.fetch(sql, [value], True)
    assert SECRET not in told(refused.value)


async def test_a_followed_table_that_fails_on_a_value(postgres_url, caplog):
    events = Events(postgres_url)
    events.add("a", 1, kind=SECRET)
    with pytest.raises(WowError, match="22P02") as refused:
        async with events.follow(commit=lambda row: None, computed={"number": "kind::int"}) as plane:
            await plane.load(events.model, "a")
    assert SECRET not in told(refused.value) + caplog.text
