import subprocess
import sys
from dataclasses import make_dataclass

import pytest

from tests.plugins.sql.shop import (
    Order,
    Saved,
    execute,
    ids,
    order_type,
    orders,
    plane_on,
    save,
    snapshot_table,
    snapshots,
    tables,
)
from wowquery import AggregateType, F, SettingsError, StorageFailed
from wowquery.projections.generations import generations_of

BY_STATUS = {"kind": "list", "filter": {"op": "eq", "field": "state.status", "value": "OPEN"}}


@pytest.mark.parametrize("mode", ["validate", "none"])
async def test_an_empty_database_is_left_empty_unless_ddl_is_auto(url, mode):
    with pytest.raises(StorageFailed, match=r'wow_.*(wowquery migrate|wow\.ddl = "auto")'):
        await plane_on(url, ddl=mode).open()
    assert tables(url) == []


@pytest.mark.parametrize("mode", ["validate", "none"])
async def test_tables_that_are_there_serve_in_every_mode(url, mode):
    async with plane_on(url) as plane:
        await save(plane, "a")
    async with plane_on(url, ddl=mode) as plane:
        await save(plane, "b")
        assert ids(await snapshots(plane).list()) == ["a", "b"]


async def test_a_missing_index_is_named_by_validate_passed_over_by_none_and_added_by_auto(url):
    async with plane_on(url, order_type()) as plane:
        await save(plane, "a", tags=["gift"])
    with pytest.raises(StorageFailed, match=r"lacks the index on state\.status, state\.total"):
        await plane_on(url, ddl="validate").open()
    for mode, scans in [("none", True), ("auto", False), ("validate", False)]:
        async with plane_on(url, ddl=mode) as plane:
            assert ids(await snapshots(plane).list(F.state.tags == "gift")) == ["a"]
            assert (await snapshots(plane).explain(BY_STATUS)).scans is scans


async def test_a_table_that_lost_a_column_stops_the_start(url):
    async with plane_on(url):
        execute(url, f"ALTER TABLE {snapshot_table(url)} RENAME COLUMN record TO other")
    with pytest.raises(StorageFailed, match="lacks the columns record"):
        await plane_on(url).open()


@pytest.mark.parametrize("mode", ["auto", "validate", "none"])
async def test_a_newer_stored_format_is_refused(url, mode):
    async with plane_on(url):
        assert execute(url, "SELECT version FROM wow_format") == [(2,)]
    execute(url, "UPDATE wow_format SET version = 3")
    with pytest.raises(StorageFailed, match=r"format 3, which is newer .* upgrade wowquery"):
        await plane_on(url, ddl=mode).open()


async def test_stores_with_different_prefixes_share_a_database_and_nothing_else(url):
    prefixes = "a" * 39 + "x", "a" * 39 + "y"
    for prefix in prefixes:
        async with plane_on(url, store={"prefix": prefix}) as plane:
            await save(plane, prefix)
            assert ids(await snapshots(plane).list()) == [prefix]
    assert all(name.startswith(prefixes) for name in tables(url))


async def test_a_prefix_that_leaves_no_room_is_refused(url):
    with pytest.raises(SettingsError, match=r"prefix.*41 characters"):
        await plane_on(url, store={"prefix": "a" * 41}).open()


async def test_a_state_wider_than_a_table_with_long_names_that_differ_by_case_is_queried_whole(url):
    names = [f"{'long' * 20}{letter}{number}" for letter in "aA" for number in range(1010)]
    wide = make_dataclass("Wide", [(name, str) for name in names])
    model = AggregateType("shop.wide", state=wide, events=[wide], evolve=lambda _, event: event)
    async with plane_on(url, model) as plane:
        for id in "xy":
            await plane.append(model, id, [wide(*(f"{id * 18}{name[-5:]}" for name in names))])
        reader = plane.api.trusted().snapshots(model)
        for name in names[0], names[1009], names[1010], names[-1]:
            field = F[f"state.{name}"]
            assert ids(await reader.list(field == f"{'y' * 18}{name[-5:]}")) == ["y"]
            assert ids(await reader.list(sort=[field.desc()])) == ["y", "x"]


async def test_a_rebuilt_generation_keeps_its_indexes_and_leaves_no_tables_behind(url):
    async with plane_on(url) as plane, plane_on(url, ddl="validate") as other:
        before = sorted(tables(url))
        for id in "ab":
            await save(plane, id, tags=["gift"], note="fragile glass")
            await plane.rebuild(orders)
            wanted = (F.state.tags == "gift") & F.search("glass")
            assert ids(await snapshots(other).list(wanted))[-1] == id
        assert sorted(tables(url)) == before
    async with plane_on(url, ddl="validate") as plane:
        assert await snapshots(plane).count() == 2


async def test_a_generation_that_is_dropped_while_it_is_being_opened_is_made_again(url, monkeypatch):
    async with plane_on(url, follow=False) as plane:
        await save(plane, "a")
        views, (generation, _) = plane.container.stores()["main"].views, generations_of(orders, True)

        async def after_a_drop(generations):
            monkeypatch.undo()
            assert await views.drop(generation.model, generation.id)
            return await views.checkpoints(generations)

        monkeypatch.setattr(views, "checkpoints", after_a_drop)
        view = await views.view(generation)
        assert (await view.checkpoint()).position == 0
        assert await view.load([("acme", "a")]) == {}


# Forked, so that they need not each import everything and can start in the same instant.
STARTER = """
import asyncio, multiprocessing, sys
from tests.plugins.sql.shop import plane_on, save
import wowquery.wiring.start, wowquery_sql.postgresql, wowquery_sql.sqlite

async def work():
    together.wait()
    async with plane_on(sys.argv[1]) as plane:
        for _ in range(10):
            await save(plane, "shared")

forks = multiprocessing.get_context("fork")
together = forks.Barrier(6)
processes = [forks.Process(target=lambda: asyncio.run(work())) for _ in range(6)]
for process in processes:
    process.start()
sys.exit(any([process.join() or process.exitcode for process in processes]))
"""


@pytest.mark.parametrize("tables_exist", [False, True])
async def test_many_processes_start_and_append_at_once(url, tables_exist, pytestconfig):
    if tables_exist:
        await (await plane_on(url, order_type()).open()).close()
    subprocess.run([sys.executable, "-c", STARTER, url], cwd=pytestconfig.rootpath, check=True)
    async with plane_on(url, ddl="validate") as plane:
        assert (await snapshots(plane).get("shared")).version == 60


async def test_an_events_body_is_stored_once_and_read_whole(url):
    async with plane_on(url) as plane:
        await plane.append(orders, "é\U0010ffff", [Saved(Order(title="x"))], tenant="acme", request_id="r")
        [record] = await plane.api.trusted().events(orders).list()
    assert (record.aggregate_id, record.request_id) == ("é\U0010ffff", "r")
    assert record.events[0].body == Saved(Order(title="x"))
    table = min((name for name in tables(url) if "_events_" in name), key=len)
    assert execute(url, f"SELECT length(record) FROM {table}") == [(0,)]
