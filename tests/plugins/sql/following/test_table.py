import traceback
from datetime import UTC, datetime

import pytest

from tests.accounts import Deposited, balances
from wowquery import Caller, ModelError, NotCaughtUp
from wowquery_sql import TableSource

NOON = datetime(2025, 3, 1, 12, tzinfo=UTC)


async def test_columns_give_the_scope_and_rows_of_other_kinds_are_passed_over(events):
    events.add("a", 0, 5, kind="account", org="t", holder="ann", at="2025-03-01 12:00:00")
    events.add("a", 1, 7, kind="account", org="t", holder="bob", at="2025-03-01T14:00:00+01:00")
    events.add("a", 9, kind="invoice", name="Unheard")
    events.add("a", 9, name="Unheard")
    async with events.follow(
        where={"kind": "account"}, first_version=0, tenant="org", owner="holder", time="at"
    ) as plane:
        rows = plane.api.of(Caller(tenant="t", owner="bob")).strong().snapshots(events.model)
        row = await rows.get("a")
        assert (row.version, row.state.balance) == (2, 12)
        assert (row.first_event_time, row.last_event_time) == (NOON, NOON.replace(hour=13))
        assert (await plane.status())[events.model.name].lag == 0
        events.add("a", 2, kind="account", org="t", at="2025-03-02")
        assert await rows.get("a") is None


async def test_names_are_quoted_and_a_function_may_decode(events):
    events.run(
        'CREATE TABLE "Odd ""log" ("order" int, "Id" int, version int, name text, body text, at bigint)'
    )
    events.run("INSERT INTO \"Odd \"\"log\" VALUES (7, 42, 1, 'in', '5', 1740830400000)")
    async with events.follow(
        table='Odd "log',
        position="order",
        id="Id",
        time="at",
        time_unit="milliseconds",
        decode=lambda name, body: Deposited(int(body)),
    ) as plane:
        assert await balances(plane, events.model) == {"42": 5}
        assert (await plane.load(events.model, 42)).last_event_time == NOON


async def test_a_row_without_a_version_is_named_and_never_skipped(events):
    events.add("a", 1)
    events.add("a", 0)
    events.add("b", 1)
    async with events.follow() as plane:
        with pytest.raises(NotCaughtUp, match=r"row 2 of events \(Deposited, id 'a'"):
            await balances(plane, events.model)
        status = (await plane.status())[events.model.name]
        assert (status.commits, status.lag) == (1, 2)
        events.run("UPDATE events SET version = 2 WHERE position = 2")
        assert await balances(plane, events.model) == {"a": 2, "b": 1}


@pytest.mark.parametrize(
    ("column", "bad", "good"),
    [("name", "Unheard", "Deposited"), ("body", '{"amount": "secret"}', '{"amount": 1}')],
)
async def test_a_rebuild_takes_a_row_that_was_mended_and_keeps_the_rest(events, column, bad, good):
    events.add("a", 1)
    events.add("a", 2, **{column: bad})
    events.add("a", 3)
    async with events.follow() as plane:
        with pytest.raises(NotCaughtUp, match=r"'a' .* is set aside.* version 2") as caught:
            await balances(plane, events.model)
        assert "secret" not in str(caught.value)
        events.run("DELETE FROM events WHERE position = 1")
        events.run(f"UPDATE events SET {column} = ? WHERE position = 2", [good])
        await plane.rebuild(events.model)
        assert await balances(plane, events.model) == {"a": 3}


async def test_a_row_without_a_tenant_goes_to_none(events):
    events.add("a", 1)
    async with events.follow(tenant="org") as plane:
        with pytest.raises(NotCaughtUp, match=r"id 'a', version 1\): tenant: is None"):
            await balances(plane, events.model)


@pytest.mark.parametrize("keywords", [{"table": "mistyped"}, {"body": "mistyped"}, {"position": "mistyped"}])
async def test_a_mistyped_name_is_reported(events, keywords):
    with pytest.raises(ModelError, match=r"bank\.account cannot follow its source.*mistyped"):
        await events.follow(**keywords).open()


def test_a_url_of_another_database_is_refused_and_no_password_is_shown():
    with pytest.raises(ModelError, match="url must be"):
        TableSource("mysql://db/app", "events")
    assert "hunter2" not in repr(TableSource("postgresql+psycopg://me:hunter2@db/app", "events"))


@pytest.mark.parametrize("later", [0, 1, 3], ids=["shorter", "as long", "longer"])
async def test_a_restored_table_is_noticed_and_a_rebuild_mends_the_log(events, later):
    events.add("a", 1)
    events.add("lost", 1)
    async with events.follow() as plane:
        await balances(plane, events.model)
        events.restore_to(1)
        for version in range(2, 2 + later):
            events.add("a", version, position=version)
        with pytest.raises(NotCaughtUp, match=r"event 2.*`wowquery rebuild bank\.account`"):
            await balances(plane, events.model)
        await plane.rebuild(events.model)
        assert await balances(plane, events.model) == {"a": 1 + later}


async def test_a_number_that_the_application_gives_late_is_found(events):
    events.add("b", 1, position=5)
    async with events.follow() as plane:
        assert await balances(plane, events.model) == {"b": 1}
        events.add("a", 1, position=3)
        events.add("a", 2, position=6)
        assert await balances(plane, events.model) == {"a": 2, "b": 1}
        events.add("c", 1, position=1)
        assert await balances(plane, events.model) == {"a": 2, "b": 1, "c": 1}


async def test_a_long_table_that_is_all_gaps_keeps_its_position_small(events):
    with events.connect() as connection:
        for number in range(1, 1201):
            events.add("a", number, 0, within=connection, position=number * 50)
    connection.close()
    async with events.follow() as plane:
        assert (await plane.load(events.model, "a")).version == 1200
        await balances(plane, events.model)
        assert len((await plane.status())[events.model.name].source.position["gaps"]) == 256


@pytest.mark.parametrize("which", ["TRUE", "aggregate_id = 'b'"], ids=["all", "the newest"])
async def test_rows_may_be_deleted_once_they_are_imported(events, which):
    events.add("a", 1)
    events.add("b", 1)
    async with events.follow() as plane:
        await balances(plane, events.model)
        events.run(f"DELETE FROM events WHERE {which}")
        assert await balances(plane, events.model) == {"a": 1, "b": 1}
        events.add("a", 2)
        await plane.rebuild(events.model)
        assert await balances(plane, events.model) == {"a": 2, "b": 1}


async def test_a_renumbering_is_no_purge(events):
    events.add("a", 1)
    events.add("a", 2)
    async with events.follow() as plane:
        await balances(plane, events.model)
        events.run("UPDATE events SET position = position + 10")
        with pytest.raises(NotCaughtUp, match="restored or renumbered"):
            await balances(plane, events.model)


async def test_a_plain_rebuild_keeps_what_only_the_log_holds(events):
    events.add("a", 1)
    events.add("b", 1)
    async with events.follow() as plane:
        await balances(plane, events.model)
        events.restore_to(1)
        events.run("DELETE FROM events")
        events.add("c", 1)
        with pytest.raises(NotCaughtUp, match=r"`wowquery rebuild bank\.account --reread`"):
            await plane.rebuild(events.model)
        assert await plane.api.trusted().stale().snapshots(events.model).count() == 2
        await plane.rebuild(events.model, reread=True)
        assert await balances(plane, events.model) == {"c": 1}


async def test_what_decode_raises_is_not_quoted(events):
    events.add("a", 1, "secret")
    async with events.follow(decode=lambda name, body: int(body)) as plane:
        with pytest.raises(NotCaughtUp, match="decode, given Deposited, raised ValueError") as caught:
            await plane.load(events.model, "a")
    assert "secret" not in "".join(traceback.format_exception(caught.value))
