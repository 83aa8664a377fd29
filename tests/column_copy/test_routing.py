"""Which queries a column copy answers, for whom, and what becomes of the others."""

import asyncio
from dataclasses import dataclass
from typing import Annotated

import pytest
from httpx import ASGITransport, AsyncClient

from tests.column_copy.bank import SECRET, TOTAL, Opened, account_type, accounts, open_accounts, total
from tests.column_copy.planes import answered_by, copy_of, eventually, filled, plane_with_copies
from tests.planes import plane_for
from wowquery import (
    AggregateType,
    Caller,
    Commit,
    F,
    InvalidQuery,
    QueryPlane,
    QueryTimeout,
    Sensitive,
    SettingsError,
    load_settings,
)
from wowquery.demo.customers import customers
from wowquery.demo.orders import orders
from wowquery.gateway import column_routing
from wowquery.projections.column_copy import copy as copy_module
from wowquery.testing import memory_plane
from wowquery.wiring.report import wiring_of

S = F.state
GROUPING = {"kind": "aggregate", "metrics": [{"type": "count", "alias": "n"}]}


def duckdb_of(plane):
    return plane.container.stores()["columns"]._copies.database


async def all_that_it_holds(plane):
    database = duckdb_of(plane)
    [(catalog,)] = await database.run("SELECT database_name FROM duckdb_tables()")
    return repr(await database.run(f"FROM {catalog}.snapshots"))


async def test_each_reader_gets_its_own_scope():
    model = account_type(policy=lambda caller: S.branch != "closed")
    places = [("t", "ann", "x"), ("t", "ann", "y"), ("t", "bob", "x"), ("u", "ann", "x")]
    commits = [
        Commit(f"a{n}", [Opened("b", 10**n)], tenant=tenant, owner=owner, space=space)
        for n, (tenant, owner, space) in enumerate(places)
    ]
    async with plane_with_copies([model]) as plane:
        await plane.append_all(model, [*commits, Commit("hidden", [Opened("closed", 10_000)], tenant="t")])
        copy = await filled(plane, model)
        for reader, expected in (
            (plane.api.trusted(), 11_111),
            (plane.api.trusted(tenant="t"), 10_111),
            (plane.api.of(Caller(tenant="t")), 111),
            (plane.api.of(Caller(tenant="t", owner="ann")), 11),
            (plane.api.of(Caller(tenant="t", space="x")), 101),
            (plane.api.of(Caller(tenant="u")), 1000),
        ):
            with answered_by(copy):
                assert (await reader.snapshots(model).aggregate(**TOTAL))[0]["sum"] == expected


async def test_it_takes_the_counts_that_scan_and_explain_says_who_answers_and_why(sqlite_url):
    more = {"query": {"sensitivity": {"display-comparable": True}}}
    async with plane_with_copies([accounts], sqlite_url, **more) as plane:
        await open_accounts(plane, 6)
        copy, reader = await filled(plane, accounts), plane.api.trusted(tenant="t").snapshots(accounts)
        for kind, filter, count, why_not in (
            ("count", S.balance > 1, 6, None),
            ("count", S.cards.element_match(F.brand.in_([f"b{n}" for n in range(40)] + ["visa"])), 6, None),
            ("count", S.branch == "b0", 2, "an index serves the count"),
            ("aggregate", S.branch == "b0", 2, None),
            ("aggregate", F.search("opened"), 6, "it searches text"),
            ("aggregate", S.email == SECRET, 6, "it reads a sensitive field"),
        ):
            with answered_by(copy, 0 if why_not else 1):
                if kind == "count":
                    assert await reader.count(filter) == count
                else:
                    assert await reader.aggregate(filter, metrics=[F.count("n")]) == [{"n": count}]
            query = {"kind": "count"} if kind == "count" else GROUPING
            explained = await reader.explain({**query, "filter": filter})
            assert (explained.store, explained.column_copy) == (
                ("main", f"The column copy does not answer: {why_not}.") if why_not else ("columns", None)
            )
        with answered_by(copy, 0):
            assert await plane.api.trusted().events(accounts).aggregate(metrics=[F.count("n")]) == [{"n": 6}]
            with pytest.raises(InvalidQuery):
                await reader.aggregate(group_by=[S.cards.number.terms()], metrics=[F.count()])


async def test_of_a_large_model_the_serving_store_groups_the_few_rows_that_an_index_finds(
    sqlite_url, monkeypatch
):
    monkeypatch.setattr(column_routing, "LARGE_COPY", 10)
    monkeypatch.setattr(column_routing, "FEW_ROWS", 5)
    async with plane_with_copies([accounts], sqlite_url) as plane:
        await open_accounts(plane, 9, branches=2)
        await open_accounts(plane, 4, "small")
        copy = await filled(plane, accounts)
        await total(plane)
        for tenant, filter, count, store in (
            ("t", F.all(), 9, "columns"),
            ("t", S.branch == "b0", 5, "columns"),
            ("t", S.balance > 10, 0, "columns"),
            ("t", (S.balance > 1) & (S.branch == "b1"), 4, "main"),
            ("t", F.aggregate_id.in_(["a0", "a1"]), 2, "main"),
            ("small", F.all(), 4, "main"),
        ):
            reader = plane.api.trusted(tenant=tenant).snapshots(accounts)
            with answered_by(copy, store == "columns"):
                assert await reader.aggregate(filter, metrics=[F.count("n")]) == [{"n": count}]
            assert (await reader.explain({**GROUPING, "filter": filter})).store == store


async def test_a_grouping_through_a_reference_is_left_to_the_serving_store():

    async with plane_with_copies([orders, customers]) as plane:
        copy, reader = await filled(plane, orders), plane.api.trusted().snapshots(orders)
        query = {
            **GROUPING,
            "groupBy": [{"type": "terms", "field": "refs.customer.state.name", "alias": "k"}],
        }
        with answered_by(copy, 0):
            assert await reader.query(query) == []
        assert "follows a reference" in (await reader.explain(query)).column_copy


async def test_the_settings_that_explain_suggests_over_http_give_a_copy(tmp_path):
    async def explained(plane):
        app = plane.asgi(caller=lambda request: Caller(tenant="t"))
        async with AsyncClient(transport=ASGITransport(app), base_url="http://test") as client:
            return (await client.post("/bank/account/snapshot/explain", json=GROUPING)).json()

    async with memory_plane([accounts]) as plane:
        before = await explained(plane)
    assert (before["store"], "statement" in before) == ("main", False)
    lines = before["columnCopy"].partition("\n\n")[2]
    (tmp_path / "settings.toml").write_text(f'[wow.stores.main]\nurl = "memory://"\n{lines}')
    async with QueryPlane(
        [accounts], settings=load_settings([tmp_path / "settings.toml"], environ={})
    ) as plane:
        await filled(plane, accounts)
        after = await explained(plane)
    assert (after["store"], after["columnCopy"]) == ("columns", None)


async def test_explain_gives_a_caller_under_a_policy_no_reason():
    model = account_type(policy=lambda caller: F.search("opened"))
    async with plane_with_copies([model]) as plane:
        await filled(plane, model)
        explained = await plane.api.of(Caller(tenant="t")).snapshots(model).explain(GROUPING)
    assert (explained.store, explained.column_copy) == ("main", None)


async def test_it_holds_no_sensitive_value_and_has_nowhere_to_spill():
    async with plane_with_copies([accounts]) as plane:
        await open_accounts(plane, 1)
        await filled(plane, accounts)
        await total(plane)
        held = await all_that_it_holds(plane)
        assert ("visa" in held, SECRET in held) == (True, False)
        assert await duckdb_of(plane).run("SELECT current_setting('temp_directory')") == [("",)]


async def test_it_holds_no_field_that_was_ever_sensitive(sqlite_url):
    def person_type(annotation):
        state = dataclass(frozen=True)(
            type("Person", (), {"__annotations__": {"city": str, "phone": annotation}})
        )
        return state, AggregateType("crm.person", state=state, events=[state], evolve=lambda _, it: it)

    state, marked = person_type(Annotated[str, Sensitive()])
    async with plane_for([marked], stores={"main": {"url": sqlite_url}}) as plane:
        await plane.append(marked, "p", [state("Oslo", SECRET)], tenant="t")
    _, unmarked = person_type(str)
    async with plane_with_copies([unmarked], sqlite_url) as plane:
        await filled(plane, unmarked)
        held = await all_that_it_holds(plane)
    assert ("Oslo" in held, SECRET in held) == (True, False)


async def test_over_its_memory_limit_it_is_dropped_and_the_serving_store_answers(caplog):
    async with plane_with_copies([accounts], columns={"memory-limit": "1MB"}) as plane:
        await open_accounts(plane, 300)
        copy = copy_of(plane, accounts)
        await eventually(lambda: copy.state == "over-limit" and not copy.rows)
        with answered_by(copy, 0):
            assert await total(plane) == (3000, 300)
        status = (await plane.status())[accounts.name]
        assert "raise wow.stores.columns.memory-limit" in status.column_copy.reason
        assert status.error is None
        assert "wow.stores.columns.memory-limit" in caplog.text


async def test_status_answers_when_duckdb_has_no_memory_left():
    async with plane_with_copies([accounts], columns={"memory-limit": "1KB"}) as plane:
        await open_accounts(plane, 1)
        await eventually(lambda: copy_of(plane, accounts).state == "over-limit")
        status = (await plane.status())[accounts.name].column_copy
    assert (status.state, status.memory) == ("over-limit", 1000)


async def test_after_a_failure_the_serving_store_answers_and_it_is_filled_again(monkeypatch):
    monkeypatch.setattr(copy_module, "_FIRST_RETRY", 0.01)
    async with plane_with_copies([accounts]) as plane:
        copy = await filled(plane, accounts)
        await duckdb_of(plane).run("DROP TABLE copy0.snapshots")
        with answered_by(copy, 0):
            assert await total(plane) == (None, 0)
        await open_accounts(plane, 2)
        assert await total(plane) == (20, 2)
        await eventually(lambda: copy.rows == 2)
        with answered_by(await filled(plane, accounts)):
            assert await total(plane) == (20, 2)


async def test_a_timeout_stops_a_grouping_in_duckdb_while_the_loop_and_the_serving_store_go_on():
    limits = {"budgets": {"in-process": {"timeout": "300ms"}}, "max-concurrent": 1}
    async with plane_with_copies([accounts], query=limits) as plane:
        await open_accounts(plane, 1)
        await filled(plane, accounts)
        await total(plane)
        database = duckdb_of(plane)
        await database.run("ALTER TABLE copy0.snapshots RENAME TO one")
        await database.run(
            "CREATE VIEW copy0.snapshots AS FROM copy0.one, range(1000000000000) r(n) WHERE n % 3 = 1"
        )
        grouping = asyncio.create_task(total(plane))
        await eventually(lambda: database._working)
        assert len(await plane.api.trusted().snapshots(accounts).list()) == 1
        with pytest.raises(QueryTimeout):
            await grouping
        await eventually(lambda: not database._working)


async def test_a_process_that_serves_no_queries_fills_nothing():
    plane = plane_with_copies([accounts])
    plane.container.serves_queries.override(False)
    assert any(it.part == "column copy of bank.account" and it.wired for it in wiring_of(plane.container))
    async with plane:
        await open_accounts(plane, 2)
        assert await total(plane) == (20, 2)
        status = (await plane.status())[accounts.name].column_copy
        assert (status.state, status.rows, status.memory) == ("off", 0, 0)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"columns": {"url": "memory://"}}, 'analytics.store.*whose url is "duckdb://"'),
        ({"columns": {"url": "duckdb:///copy.duckdb"}}, "wow.stores.columns.url.*not in a file"),
        ({"columns": {"memory-limit": "lots"}}, "wow.stores.columns.memory-limit"),
        ({"queries": {"analytics": {"store": "colums"}}}, "analytics.store.*there are main, columns"),
        ({"url": "duckdb://"}, "cannot hold a log.*query.analytics.store"),
        ({"queries": {"snapshot": {"store": "columns"}}}, "cannot hold snapshots.*query.analytics.store"),
    ],
)
async def test_wrong_settings_are_refused_with_the_way_out(more, message):
    with pytest.raises(SettingsError, match=message):
        async with plane_with_copies([accounts], **more):
            pass
