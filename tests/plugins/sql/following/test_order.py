"""Tables whose position column does not number their rows."""

import re
import shutil
from contextlib import closing

import pytest

from tests.accounts import balances
from wowquery import ModelError, NotCaughtUp

COLUMNS = "aggregate_id text, version int, name text DEFAULT 'Deposited', body text DEFAULT '{\"amount\": 1}'"


def create(events, position, *rows):
    events.run(f"CREATE TABLE log ({COLUMNS}, {position})")
    for row in rows:
        add(events, *row)


def add(events, id, version, position):
    events.run(f"INSERT INTO log (aggregate_id, version, position) VALUES (?, ?, {position})", [id, version])


@pytest.mark.parametrize(
    ("position", "values", "reason"),
    [
        ("other int", [], "is not one of its columns"),
        ("position timestamp PRIMARY KEY", [], "is of type timestamp"),
        ("position uuid PRIMARY KEY", [], "is of type uuid"),
        ("position text UNIQUE", ["'1'"], "is of type text"),
        ("position int, UNIQUE (aggregate_id, position)", [], "counts within each aggregate"),
        ("position int UNIQUE", [1, "NULL"], "is null in some rows"),
        ("position int NOT NULL", [1, 2, 1], "is the same in several rows"),
        ("position real UNIQUE", [1, 1.5], "holds values that are not whole numbers"),
    ],
)
async def test_a_table_with_no_usable_order_is_refused_with_the_reason(events, position, values, reason):
    create(events, position, *((f"a{number}", 1, value) for number, value in enumerate(values)))
    with pytest.raises(ModelError, match=f"(?i)log has no usable order, as its position 'position' {reason}"):
        await events.follow(table="log").open()


async def test_the_statement_in_the_refusal_gives_the_table_an_order(events):
    create(events, "position int")
    await check_the_statement_in_the_refusal(events)


async def test_the_statement_also_suits_a_table_without_rowid(table):
    table.run(
        f"CREATE TABLE log ({COLUMNS}, position int, PRIMARY KEY (aggregate_id, version)) WITHOUT ROWID"
    )
    await check_the_statement_in_the_refusal(table)


async def check_the_statement_in_the_refusal(events):
    for row in ("a", 1, 1), ("b", 1, 1), ("a", 2, 2):
        add(events, *row)
    with pytest.raises(ModelError) as caught:
        await events.follow(table="log").open()
    statement, column = re.search('`(.*)` and give position="(.*)"', str(caught.value)).groups()
    with closing(events.connect()) as connection:
        (connection.executescript if events.is_sqlite else connection.execute)(statement)
        connection.commit()
    async with events.follow(table="log", position=column) as plane:
        assert await balances(plane, events.model) == {"a": 2, "b": 1}
        add(events, "c", 1, 1)
        assert await balances(plane, events.model) == {"a": 2, "b": 1, "c": 1}


async def test_the_refusal_names_a_column_that_would_do(events):
    with pytest.raises(ModelError, match=r'counts within each aggregate.*give position="position"'):
        await events.follow(position="version").open()


async def test_a_view_is_refused(events):
    events.run("CREATE VIEW log AS SELECT * FROM events")
    with pytest.raises(ModelError, match=r"log is a view.*name the table behind it"):
        await events.follow(table="log").open()


@pytest.mark.parametrize("more", [0, 1, 2])
async def test_a_bare_rowid_is_an_order_until_vacuum_changes_it(table, more):
    create(table, "position int", ("a", 1, 0), ("a", 2, 0), ("a", 3, 0))
    async with table.follow(table="log", position="rowid") as plane:
        table.run("VACUUM")
        assert await balances(plane, table.model) == {"a": 3}
        table.run("DELETE FROM log WHERE version = 2")
        for version in range(more):
            add(table, "a", 4 + version, 0)
        table.run("VACUUM")
        with pytest.raises(NotCaughtUp, match="event 3"):
            await balances(plane, table.model)


async def test_without_versions_a_rowid_is_an_order_only_if_a_column_keeps_it(table):
    create(table, "position int")
    with pytest.raises(ModelError, match="may be changed by VACUUM"):
        await table.follow(table="log", position="rowid", version=None).open()
    table.add("a", 1)
    async with table.follow(position="rowid", id="Aggregate_Id", version=None) as plane:
        assert await balances(plane, table.model) == {"a": 1}


@pytest.mark.parametrize(("later", "reason"), [(1, "is the same"), (3, "is the same"), ("NULL", "is null")])
async def test_distinct_positions_need_no_unique_index_and_a_row_that_breaks_them_stops(
    events, later, reason
):
    create(events, "position numeric", ("a", 1, 1), ("a", 2, 2))
    events.run("CREATE INDEX by_position ON log (position)")
    async with events.follow(table="log") as plane:
        add(events, "a", 3, 3)
        assert await balances(plane, events.model) == {"a": 3}
        add(events, "b", 1, later)
        with pytest.raises(NotCaughtUp, match=reason):
            await balances(plane, events.model)
        events.run("UPDATE log SET position = 4 WHERE aggregate_id = 'b'")
        assert await balances(plane, events.model) == {"a": 3, "b": 1}


async def test_a_strong_read_searches_for_repeats_though_a_poll_need_not(table, monkeypatch):
    monkeypatch.setattr("wowquery_sql.following.order._REST_PER_SEARCH", 1e9)
    create(table, "position int", ("a", 1, 1), ("a", 2, 2))
    async with table.follow(table="log") as plane:
        await balances(plane, table.model)
        add(table, "b", 1, 1)
        for _ in range(2):
            with pytest.raises(NotCaughtUp, match="is the same in several rows"):
                await balances(plane, table.model)


async def test_text_among_the_positions_of_sqlite_stops_the_follower(table):
    create(table, "position UNIQUE", ("a", 1, 1))
    async with table.follow(table="log") as plane:
        add(table, "b", 1, "'2'")
        with pytest.raises(NotCaughtUp, match="not whole numbers"):
            await balances(plane, table.model)


async def test_a_table_that_was_away_at_the_start_is_checked_when_it_is_back(table, tmp_path):
    create(table, "position int", ("a", 1, 1), ("b", 1, 1))
    shutil.move(tmp_path / "app.db", tmp_path / "away.db")
    async with table.follow(table="log") as plane:
        shutil.move(tmp_path / "away.db", tmp_path / "app.db")
        with pytest.raises(NotCaughtUp, match="no usable order"):
            await balances(plane, table.model)
