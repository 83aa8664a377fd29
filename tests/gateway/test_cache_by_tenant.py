import asyncio
import sqlite3
from contextlib import closing
from datetime import datetime, timedelta
from functools import partial
from zoneinfo import ZoneInfo

import pytest

from tests.accounts import Deposited, accounts, plane_on
from tests.gateway.billing import Customer, Invoice, billing, customers, invoices, store
from tests.gateway.shop import NO_POLLS, NOW, Order, Placed, Tap, everything, orders, refused, shop, until
from wowquery import Caller, Commit, F, Scope, StorageUnavailable, TooManyGroups
from wowquery.projections import recent_writes
from wowquery.stores.memory.log import MemoryLog

THREE = [Order(items=n, note=f"note {n}", placed=NOW) for n in range(3)]
BY_NOTE = {"group_by": [F.state.note.terms("note")], "metrics": [F.count("rows")]}


@pytest.fixture
def counts(monkeypatch):
    return Tap(monkeypatch, "count")


@pytest.fixture
def groupings(monkeypatch):
    return Tap(monkeypatch, "group")


@pytest.fixture
def gaps(monkeypatch):
    return Tap(monkeypatch, "headers", MemoryLog)


@pytest.fixture
def shared(request):
    return {"stores": {"main": {"url": f"memory://{abs(hash(request.node.nodeid))}"}}}


def of(plane, tenant, model=orders):
    return plane.api.of(Caller(tenant=tenant)).snapshots(model)


async def place(plane, *tenants, id="o"):
    await plane.append_all(orders, [Commit(id, [Placed(Order())], tenant=each) for each in tenants])


async def test_one_read_of_the_log_serves_all_answers_and_own_writes_need_none(counts, gaps, shared):
    async with shop(wow=shared) as plane, shop(wow=shared) as other:
        await place(plane, "a", "b")
        await place(other, "c")
        assert [await of(plane, it).count() for it in "abd"] == [1, 1, 0]
        assert not gaps.calls
        await place(other, "c", "d")
        assert [await of(plane, it).count() for it in "abd"] == [1, 1, 1]
        await place(plane, "c", "b", id="new")
        assert [await of(plane, it).count() for it in "abd"] == [1, 2, 1]
        assert (len(counts.calls), len(gaps.calls)) == (5, 1)


async def test_a_read_of_several_tenants_is_dropped_by_a_write_in_any_of_them(counts):
    async with shop(query={"allow-cross-tenant": True}) as plane:
        caller = Caller(tenant="a", cross_scope=True)
        scopes = Scope(all_tenants=True), Scope(tenant=["a", "b"])
        count = partial(plane.gateway.execute, orders, {"kind": "count"}, caller)
        for tenant, expected in ("a", [1, 1]), ("b", [2, 2]), ("c", [3, 2]):
            await place(plane, tenant)
            assert [(await count(scope=each)).total for each in scopes] == expected
        assert len(counts.calls) == 5


async def test_a_joined_model_of_a_fixed_tenant_counts_by_that_tenant(counts):
    fixed = {"aggregates": {customers.name: {"tenant": "acme"}}}
    async with billing(**fixed) as plane:
        await store(plane, invoices, {"i": Invoice("ann")}, tenant="rival")
        by_ann = F.refs.customer.state.name == "Ann"
        assert await of(plane, "rival", invoices).count(by_ann) == 1
        await store(plane, invoices, {"i": Invoice("ann")})
        assert (await of(plane, "rival", invoices).count(by_ann), len(counts.calls)) == (1, 1)
        await store(plane, customers, {"ann": Customer("Anna")})
        assert await of(plane, "rival", invoices).count(by_ann) == 0


async def test_a_long_gap_or_a_log_that_is_away_counts_as_a_write(counts, gaps, shared, monkeypatch):
    monkeypatch.setattr(recent_writes, "LONGEST_GAP", 2)
    async with shop(wow=shared) as plane, shop(wow=shared) as other:
        await of(plane, "a").count()
        await place(other, "b", "c", "d")
        assert (await of(plane, "a").count(), len(counts.calls), len(gaps.calls)) == (0, 2, 0)
        gaps.failure = StorageUnavailable("away")
        await place(other, "b")
        assert (await of(plane, "a").count(), len(counts.calls), len(gaps.calls)) == (0, 3, 1)


async def test_what_is_remembered_of_a_log_is_bounded_and_ends_when_nobody_asks(counts, monkeypatch):
    monkeypatch.setattr(recent_writes, "MOST_KEPT", 20)
    async with shop() as plane:
        remembered = plane.container.repositories()[0].recent_commits
        for tenant in range(60):
            await place(plane, tenant)
            await of(plane, "a").count()
            assert len(remembered._keys) <= 20
        assert len(counts.calls) == 1
        for tenant in range(21):
            await place(plane, tenant)
        assert not remembered._keys


@pytest.mark.parametrize(("later", "writer"), [(0, 0), (2, 0), (3, 0), (3, 1)])
async def test_a_restore_is_noticed_whatever_is_written_after_it(tmp_path, later, writer):
    async with plane_on(tmp_path, query=NO_POLLS) as plane, plane_on(tmp_path, query=NO_POLLS) as other:
        reader = of(plane, "a", accounts)
        await plane.append(accounts, "first", [Deposited(1)], tenant="b")
        live = reader.watch({"kind": "count"})
        with (
            closing(sqlite3.connect(tmp_path / "log.db")) as log,
            closing(sqlite3.connect(":memory:")) as backup,
        ):
            log.backup(backup)
            await reader.count()
            for tenant in "ab":
                await plane.append(accounts, "lost", [Deposited(1)], tenant=tenant)
                assert await reader.count() == 1
            assert (await anext(live))["count"] == 1
            backup.backup(log)
        for id in range(later):
            await (plane if writer and id == later - 1 else other).append(
                accounts, id, [Deposited(1)], tenant="b"
            )
        assert await reader.count() == 0
        await plane.status()
        assert (await asyncio.wait_for(anext(live), 20))["count"] == 0


async def test_misses_share_a_call_across_a_write_in_another_tenant(counts):
    async with shop() as plane:
        counts.gate.clear()
        tasks = []
        for tenant in "bca":
            await place(plane, tenant)
            tasks.append(asyncio.create_task(of(plane, "a").count()))
            await until(lambda: plane.container.count_cache().misses == len(tasks))
        counts.gate.set()
        assert (await asyncio.gather(*tasks), len(counts.calls)) == ([0, 0, 1], 2)


async def test_a_grouping_is_kept_and_its_caller_may_change_it(groupings):
    async with shop(THREE) as plane:
        for _ in range(3):
            groups = await everything(plane).aggregate(**BY_NOTE)
            assert groups == [{"note": f"note {n}", "rows": 1} for n in range(3)]
            groups.pop()["rows"] = groups[0]["rows"] = 9
        cache = plane.container.count_cache()
        assert (len(groupings.calls), cache.hits, cache.misses) == (1, 2, 1)


async def test_groupings_that_differ_only_in_what_the_gateway_does_are_kept_apart():
    now = NOW
    async with shop(THREE, clock=lambda: now) as plane:
        grouped, items = everything(plane).aggregate, [F.state.items.max("most")]
        assert [await grouped(metrics=[F.count(alias)]) for alias in "ab"] == [[{"a": 3}], [{"b": 3}]]
        sizes = [
            len(await grouped(group_by=BY_NOTE["group_by"], metrics=items, having=F.metric_ref("most") >= n))
            for n in (1, 2)
        ]
        assert sizes == [2, 1]
        for zone, day in ("UTC", 12), ("America/New_York", 11):
            by_day = F.state.placed.date_histogram("day", "day", time_zone=zone)
            [group] = await grouped(group_by=[by_day], metrics=items)
            assert group["day"] == datetime(2025, 3, day, tzinfo=ZoneInfo(zone)).timestamp() * 1000
        assert await grouped(F.state.placed.today(), metrics=items) == [{"most": 2}]
        now += timedelta(days=1)
        assert await grouped(F.state.placed.today(), metrics=items) == [{"most": None}]


async def test_groupings_are_kept_apart_by_text_whose_repr_hides_it():
    class Secret(str):
        def __repr__(self):
            return "***"

    async with shop(THREE) as plane:
        by_items = {
            "group_by": [F.state.items.terms("items")],
            "metrics": [{"type": "any", "alias": "note", "field": "state.note"}],
        }
        for n in range(2):
            groups = await everything(plane).aggregate(
                **by_items, having=F.metric_ref("note") == Secret(f"note {n}")
            )
            assert groups == [{"items": n, "note": f"note {n}"}]


async def test_a_kept_grouping_lets_no_caller_past_its_own_limits():
    async with shop(THREE, budget={"max-list-size": 2, "max-residual-groups": 2}) as plane:
        lifted = plane.api.trusted().unbounded().snapshots(orders)
        assert len(await lifted.aggregate(**BY_NOTE)) == 3
        with pytest.raises(TooManyGroups):
            await everything(plane).aggregate(**BY_NOTE)
        assert await lifted.aggregate(**BY_NOTE, having=F.metric_ref("rows") > 1, limit=1) == []
        with refused("residual-groups-exceeded"):
            await everything(plane).aggregate(**BY_NOTE, having=F.metric_ref("rows") > 1, limit=1)


async def test_the_cache_is_bounded_by_size(groupings):
    async with shop(
        [Order(note=f"{n:01000}") for n in range(20)], query={"count-cache": {"max-size": "40kB"}}
    ) as plane:
        top = {**BY_NOTE, "sort": [F.note.asc()]}
        for n in range(30):
            await everything(plane).aggregate(F.version < n + 2, **top, limit=5)
            assert 5000 < plane.container.count_cache().size <= 40_000
        for _ in range(2):
            assert len(await everything(plane).aggregate(**top, limit=20)) == 20
        assert len(groupings.calls) == 32


async def test_a_large_filter_counts_towards_the_size(counts):
    async with shop(query={"count-cache": {"max-size": "40kB"}}) as plane:
        for _ in range(2):
            await everything(plane).count(F.state.tags.contains_all(map(str, range(200))))
        assert (len(counts.calls), plane.container.count_cache().size) == (2, 0)


@pytest.mark.parametrize("how", ["erase", "redact", "another process", "during the query"])
async def test_an_erased_key_leaves_the_cache_without_another_read(how, groupings, shared):
    quick = {"watch": {"poll-interval": "2ms" if how == "another process" else "1h"}}
    async with shop(THREE, wow=shared, query=quick) as plane, shop(wow=shared) as other:
        cache = plane.container.count_cache()
        if how == "during the query":
            groupings.gate.clear()
        grouping = asyncio.create_task(everything(plane).aggregate(**BY_NOTE))
        await until(lambda: cache.size or (not groupings.gate.is_set() and groupings.calls))
        if how == "redact":
            await plane.redact(orders, "o01", lambda event: Placed(Order()))
        else:
            await (other if how == "another process" else plane).erase(orders, "o01")
        groupings.gate.set()
        await grouping
        await until(lambda: not cache.size)
