"""Tables that are read by a function of their rows, and tables that have no versions."""

import traceback
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pytest

from tests.accounts import Account, Deposited, accounts_with, balances, evolve
from tests.plugins.sql.following.conftest import following, sums
from tests.sources.lists import held
from wowquery import AggregateType, Caller, Commit, Committed, ModelError, NotCaughtUp, event
from wowquery_sql import JsonEvent, TableSource

pytestmark = pytest.mark.usefixtures("no_notice")

NOON = datetime(2025, 3, 1, 12, tzinfo=UTC)


def of_kind(wanted):
    def commit(row):
        kind, _, id = row["aggregate_id"].partition("-")
        return Commit(id, [JsonEvent(row["name"], row["body"])]) if kind == wanted else None

    return commit


async def test_kinds_of_stream_share_a_table_by_the_prefixes_of_their_ids(events):
    def commit(row):
        kind, _, id = row["aggregate_id"].partition("-")
        if kind != "account":
            return None
        scope = {"tenant": row["org"], "owner": row.json("body").get("by"), "time": row["at"]}
        body = {"amount": row.json("body")["amount"]}
        return Committed(id, [JsonEvent(row["name"], body)], version=row["version"], **scope)

    events.add("account-1", 1, body='{"amount": 5, "by": "ann"}', org="t", at="2025-03-01 12:00")
    events.add("invoice-1", 1, name="Unheard")
    events.add("account-2", 1, org="t")
    async with events.follow(commit=commit) as plane:
        [row] = await plane.api.of(Caller(tenant="t", owner="ann")).strong().snapshots(events.model).list()
        assert (row.aggregate_id, row.state.balance, row.last_event_time) == ("1", 5, NOON)


async def test_a_row_has_the_same_values_from_either_database(events):
    id, rows = UUID(int=0xABC), []
    uuid, time = ("char(32)", "datetime") if events.is_sqlite else ("uuid", "timestamp")
    events.run(
        f"CREATE TABLE t (position int PRIMARY KEY, u {uuid}, t {time}, d date, b bool, j json, s text)"
    )
    events.run(
        "INSERT INTO t VALUES (1, ?, '2025-03-01 12:00:00', '2025-03-01', true, '[0.1]', ?)", [id.hex, id.hex]
    )
    computed = {"twice": "SELECT 2 * max(other.position) FROM t AS other WHERE other.s = t.s"}
    async with events.follow(table="t", commit=rows.append, computed=computed) as plane:
        assert await balances(plane, events.model) == {}
    expected = {"position": 1, "u": id, "t": NOON, "d": date(2025, 3, 1), "b": True, "j": "[0.1]"}
    assert repr(dict(rows[0])) == repr(expected | {"s": id.hex, "twice": 2})
    assert rows[0].json("j") == [Decimal("0.1")]
    assert id.hex not in repr(rows[0])


async def test_json_events_are_renamed_upcast_ignored_and_set_aside_as_columns_are(table):
    @event(revision=2, former_names=["Deposited"], upcast=lambda body, _: {"amount": body["amount"] * 100})
    @dataclass
    class Credited:
        amount: int

    def commit(row):
        return Commit(row["aggregate_id"], [JsonEvent(*each) for each in row.json("body")] + [Credited(1)])

    table.add("a", 1, body='[["Deposited", {"amount": 2}, 1], ["Noted", null], ["Credited", {"amount": 30}]]')
    table.add("b", 1, body='[["Credited", {"amount": 4}], ["Unheard", {}]]')
    source = TableSource(table.url, "events", commit=commit)
    model = AggregateType(
        "bank.account",
        state=Account,
        events=[Credited],
        evolve=evolve,
        ignore_events=["Noted"],
        source=source,
    )
    async with following(model) as plane:
        rows = plane.api.trusted().strong().snapshots(model)
        assert (await rows.get("a")).state.entries == [200, 30, 1]
        with pytest.raises(NotCaughtUp, match=r"set aside.*Unheard"):
            await rows.get("b")


async def test_a_row_may_be_a_commit_of_each_of_several_aggregates(table):
    table.add("a", 1, 5, holder="b")

    def transfer(row):
        amount = row.json("body")["amount"]
        return [Commit(row["aggregate_id"], [Deposited(-amount)]), Commit(row["holder"], [Deposited(amount)])]

    async with table.follow(commit=transfer) as plane:
        assert await balances(plane, table.model) == {"a": -5, "b": 5}


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda row: int(row["holder"]), "commit raised ValueError"),
        (lambda row: row[row["holder"]], "commit asked for a column that is none of position, aggregate_id"),
        (lambda row: row["holder"], "commit returned a str"),
        (lambda row: Commit(None, [Deposited(1)]), "id: is None"),
        (lambda row: Commit("a", JsonEvent("Deposited", "{}")), "its events are a JsonEvent: give a list"),
        (lambda row: Commit("a", [Deposited(1)], time=row["holder"]), "its time is neither"),
    ],
)
async def test_a_function_that_fails_stops_at_its_row_and_quotes_no_value(table, caplog, fault, message):
    table.add("account-1", 1)
    table.add("account-2", 1, holder="secret")
    async with table.follow(
        commit=lambda row: (fault if row["holder"] else of_kind("account"))(row)
    ) as plane:
        with pytest.raises(NotCaughtUp, match=f"row 2 of events: {message}") as caught:
            await balances(plane, table.model)
        assert "secret" not in "".join(traceback.format_exception(caught.value)) + caplog.text
        table.run("UPDATE events SET holder = NULL")
        assert await balances(plane, table.model) == {"1": 1, "2": 1}


async def unawaited(row): ...


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"commit": unawaited}, "not async"),
        ({"commit": of_kind("a"), "tenant": "org"}, "leave tenant out"),
        ({"version": None, "request_id": "r"}, "leave request_id out"),
        ({"uuids": "id"}, "a list of columns"),
    ],
)
def test_keywords_that_do_not_fit_are_refused(keywords, message):
    with pytest.raises(ModelError, match=message):
        TableSource("sqlite:///app.db", "events", **keywords)


@pytest.mark.parametrize("last", ["account-b", "invoice-1"])
async def test_new_columns_and_updated_flags_are_no_restore_but_another_row_is(events, last):
    def commit(row):
        return of_kind("account")(dict(row))

    events.run("ALTER TABLE events ADD COLUMN processed boolean NOT NULL DEFAULT false")
    events.add("account-a", 1)
    events.add(last, 1)
    async with events.follow(commit=commit) as plane:
        before = await balances(plane, events.model)
        events.run("ALTER TABLE events ADD COLUMN note text DEFAULT 'none'")
        events.run("UPDATE events SET processed = true, at = '2025-03-01'")
        assert await balances(plane, events.model) == before
        events.restore_to(1)
        events.add(last, 1, 7)
        with pytest.raises(NotCaughtUp, match="restored or renumbered"):
            await balances(plane, events.model)


async def test_a_column_that_the_function_never_reads_may_change(table):
    table.add("account-a", 1, kind="pending")
    async with table.follow(commit=of_kind("account")) as plane:
        await balances(plane, table.model)
        table.run("UPDATE events SET kind = 'sent'")
        assert await balances(plane, table.model) == {"a": 1}


async def test_a_function_that_picks_other_rows_has_the_table_reimported(table, release):
    for id in ("account-a", "loan-b", "account-c"):
        table.add(id, 1)
    async with release(table, commit=of_kind("account")) as old:
        assert await sums(old) == {"a": 1, "c": 1}
        async with release(table, commit=lambda row: of_kind("account")(dict(row))) as same:
            table.add("account-a", 2)
            assert await sums(same) == await sums(old) == {"a": 2, "c": 1}
    async with release(table, commit=of_kind("loan")) as new:
        assert await sums(new) == {"b": 1}


async def test_an_erasure_outlasts_a_function_that_gives_other_tenants(table, release):
    def in_tenant(column):
        return lambda row: Commit(row["aggregate_id"], [Deposited(1)], tenant=row[column])

    for id in "ab":
        table.add(id, 1, org="x", kind="X")
    async with release(table, commit=in_tenant("org")) as old:
        await old.erase(old.model, "a", tenant="x")
    async with release(table, commit=in_tenant("kind")) as new:
        assert await held(new, new.model) == {("X", "b"): 1}


@pytest.mark.parametrize(
    "keywords", [{"version": None}, {"commit": of_kind("a")}], ids=["columns", "function"]
)
async def test_the_follower_numbers_the_rows_of_an_outbox_that_are_all_alike(events, keywords):
    events.run("ALTER TABLE events DROP COLUMN version")
    async with events.follow(**keywords) as plane:
        for version in (1, 2, 3):
            events.run("DELETE FROM events")
            events.run(
                "INSERT INTO events (aggregate_id, name, body) VALUES ('a-a', 'Deposited', '{\"amount\": 1}')"
            )
            [row] = await plane.api.trusted().strong().snapshots(events.model).list()
            assert row.version == row.state.balance == version


async def test_a_late_row_without_a_version_takes_its_place_by_position(postgres_events):
    events = postgres_events
    async with events.follow(version=None) as plane:
        with events.connect() as slow:
            events.add("a", None, 1, within=slow)
            events.add("a", None, 2)
            assert await balances(plane, events.model) == {"a": 2}
        assert (await plane.load(events.model, "a")).state.entries == [1, 2]


async def test_a_missing_version_column_says_how_to_do_without(events):
    events.run("ALTER TABLE events DROP COLUMN version")
    with pytest.raises(ModelError, match=r"has no column 'version'.*version=None"):
        await events.follow().open()


async def test_the_mark_of_a_row_that_columns_describe_is_the_one_that_logs_hold(table):
    table.add("a", 1)
    model = accounts_with(source=TableSource(table.url, "events"))
    async with model.source.connect(model) as source:
        [(_, position)] = await source.read(None, 1)
    assert position["mark"] == "196bdf5bf0e39592"
