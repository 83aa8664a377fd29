import asyncio
import sqlite3
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import groupby, islice
from uuid import UUID

import pytest

from tests.accounts import Account, Deposited, accounts, eventually
from tests.projections.multi_stream.billing import (
    LEDGER,
    Balance,
    Billed,
    Paid,
    Raised,
    balances,
    balances_with,
    evolve_balance,
    invoices,
    invoices_with,
    owed,
    payments,
    plane_at,
    statement_rows,
)
from tests.sources.lists import ListSource, deposit
from wowquery import Caller, Commit, F, ModelError, NotCaughtUp, Projection, signal, until, workflow
from wowquery.projections import spilling_lru
from wowquery.projections.multi_stream import refold, sources
from wowquery.repository.verify_projection import differing_rows
from wowquery.testing.kit.ledger import folded, random_steps, statements, take_step


async def test_a_read_sees_its_own_planes_appends_and_a_strong_one_everyones(url):
    async with plane_at(url) as plane, plane_at(url, follow=False) as other:
        await plane.append(invoices, "i", [Billed("ann", 10)])
        await plane.append(invoices, "i", [Raised(5)])
        assert await owed(plane) == {"ann": 15}
        await other.append(payments, "p", [Paid("ann", 4)])
        assert await owed(plane) == {"ann": 15}
        assert await owed(plane, strong=True) == {"ann": 11}
        await other.append(payments, "q", [Paid("bob", 1)])
        assert await owed(other) == {"ann": 11, "bob": -1}
        status = (await plane.status())[balances.name]
        assert (status.commits, status.lag, status.error) == (4, 0, None)


@pytest.mark.parametrize("seed", range(12))
async def test_rows_are_a_plain_fold_whatever_the_batches_and_the_memory(seed, memory_url, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(spilling_lru, "_ROOM", 0)
        monkeypatch.setattr(sources, "BATCH_BYTES", 100)
    if seed % 3 == 0:
        monkeypatch.setattr(refold, "_MOST_BY_KEY", 0)
    steps = list(
        islice(random_steps(seed, ["x", "y"], documents=1 + seed % 4, erasures=0.02 * (seed % 5)), 400)
    )
    async with plane_at(memory_url, *LEDGER, copy=f"{memory_url}-copy" if seed > 7 else None) as plane:
        for number, step in enumerate(steps, 1):
            await take_step(plane, step)
            if number % (3 + seed**2) == 0:
                assert await statement_rows(plane) == folded(steps[:number])
        live = await plane.api.trusted().snapshots(statements).list(F.deletion("all"))
        await plane.rebuild(statements)
        assert await plane.api.trusted().snapshots(statements).list(F.deletion("all")) == live
        assert await statement_rows(plane) == folded(steps)


async def test_a_new_projection_is_built_from_long_histories(memory_url, monkeypatch):
    monkeypatch.setattr(spilling_lru, "_ROOM", 0)
    steps = list(islice(random_steps(1, ["x"], documents=2), 1500))
    async with plane_at(memory_url, *LEDGER[:2]) as plane:
        for model, run in groupby(steps, lambda step: step[0]):
            await plane.append_all(model, [commit for _, commit in run])
    async with plane_at(memory_url, *LEDGER) as plane:
        assert await statement_rows(plane) == folded(steps)


async def test_commits_that_were_stored_together_show_together(memory_url):
    async with plane_at(memory_url, poll="1ms") as plane, plane_at(memory_url) as other:
        appending = asyncio.create_task(
            other.append_all(invoices, [Commit(n, [Billed("a", 1)]) for n in range(200)])
        )
        seen = set()
        while 200 not in seen:
            seen.add((await owed(plane)).get("a", 0))
            await asyncio.sleep(0)
        await appending
        stored = await other.container.repositories()[0].log.read(0, 200)
    ends_of_writes = {it.sequence: it.position for it in stored}.values()
    assert len(ends_of_writes) < 8
    assert seen <= {0, *ends_of_writes}


@dataclass
class Entries:
    amounts: list[int] = field(default_factory=list)


async def test_a_state_that_is_changed_in_place_shares_nothing_with_its_source_or_another_row(memory_url):
    def evolve(row, event, source):
        row = row or Entries(source.state.entries)
        row.amounts += [event.amount] * 600
        return row

    model = Projection("bank.entries", state=Entries, sources=[accounts], key=lambda e, s: "a", evolve=evolve)
    async with plane_at(memory_url, model) as plane:
        await plane.append_all(accounts, [Commit("x", [Deposited(n)]) for n in range(1, 6)])
        row = await plane.api.trusted().snapshots(model).get("a")
        assert row.state.amounts == [1, *(n for n in range(1, 6) for _ in range(600))]
        assert (await plane.load(accounts, "x")).state == Account(15, [1, 2, 3, 4, 5])


async def test_ids_may_be_numbers_and_uuids_and_a_list_may_repeat_one_or_hold_none(memory_url):
    model = balances_with(key=lambda event, source: [7, "7", None, UUID(int=1)] if event.amount else None)
    async with plane_at(memory_url, model) as plane:
        await plane.append(invoices, "i", [Billed("ann", 0), Raised(3)])
        assert await owed(plane, model) == {"7": 3, str(UUID(int=1)): 3}


async def test_an_evolve_with_a_fourth_parameter_is_told_its_row(memory_url):
    def evolve(balance, event, source, id):
        return Balance(event.amount if id == event.customer else -event.amount, id)

    model = balances_with(key=lambda event, source: [event.customer, 7], evolve=evolve)
    async with plane_at(memory_url, model) as plane:
        await plane.append(invoices, "i", [Billed("ann", 3)])
        assert await owed(plane, model) == {"ann": 3, "7": -3}


async def test_rows_have_their_tenant_the_owner_and_space_of_their_state_and_their_sources_masks(memory_url):
    owned = balances_with(owner=lambda it: it.customer, space=lambda it: "debt" if it.owed > 0 else None)

    async def seen(plane, **scope):
        rows = await plane.api.of(Caller(**{"tenant": "acme"} | scope)).snapshots(balances).list()
        return [row.state for row in rows]

    async with plane_at(memory_url, owned) as plane, plane_at(memory_url) as unowned:
        await plane.append(invoices, "i", [Billed("ann", 5, "12345")], tenant="acme", owner="bob")
        await plane.append(payments, "p", [Paid("bob", 1)], tenant="acme")
        assert await seen(plane, owner="ann") == [Balance(5, "ann", "***45")]
        assert [it.customer for it in await seen(plane, space="debt")] == ["ann"]
        assert await seen(plane, tenant="other") == []
        assert len(await owed(unowned, strong=True)) == 2
        assert await seen(unowned, owner="bob") == []


async def test_a_mark_that_a_source_has_lost_still_masks_unless_it_is_given_up(memory_url):
    @dataclass(frozen=True)
    class Billed:
        customer: str
        amount: int
        phone: str = ""

    unmarked = invoices_with(state=Billed, events=[Billed, Raised])
    async with plane_at(memory_url, invoices):
        pass
    for keywords, phone in ({}, "***45"), ({"not_sensitive": ["phone"]}, "12345"):
        async with plane_at(memory_url, balances_with(sources=[unmarked], **keywords)) as plane:
            await plane.append(unmarked, phone, [Billed("ann", 5, "12345")])
            assert (
                await plane.api.of(Caller(tenant="(0)")).snapshots(balances).get("ann")
            ).state.phone == phone


async def test_sources_that_are_fixed_to_one_tenant_fix_it_too(memory_url):
    fixed = {each.name: {"tenant": "all"} for each in (invoices, payments)}
    async with plane_at(memory_url, aggregates=fixed) as plane:
        await plane.append(invoices, "i", [Billed("ann", 5)])
        assert await plane.api.of(Caller(tenant="acme")).snapshots(balances).count() == 1


async def test_a_live_query_hears_of_an_append_at_once(memory_url):
    async with plane_at(memory_url) as plane, asyncio.timeout(10):
        answers = plane.api.trusted().snapshots(balances).watch({"kind": "count"})
        first = await anext(answers)
        waiting = asyncio.ensure_future(anext(answers))
        await asyncio.sleep(0.01)
        await plane.append(invoices, "i", [Billed("ann", 5)])
        assert (first["count"], (await waiting)["count"]) == (0, 1)
        await answers.aclose()


async def test_a_followed_source_is_waited_for_through_moves_and_reimports(memory_url):
    source = ListSource(*(deposit(n, 1, 2, tenant="x") for n in range(3)))
    model = Projection(
        "bank.total",
        state=Balance,
        sources=[source.model],
        key=lambda event, source: source.tenant_id,
        evolve=lambda it, event, source: Balance((it.owed if it else 0) + event.amount, ""),
    )
    source.open.clear()
    async with plane_at(memory_url, model) as plane:
        reading = asyncio.create_task(owed(plane, model))
        await asyncio.sleep(0.01)
        source.open.set()
        assert await reading == {"x": 6}
        source.entries.append(deposit(0, 2, 5, tenant="y", former_tenant="x"))
        assert await owed(plane, model, strong=True) == {"x": 4, "y": 7}
        source.entries[1] = deposit(1, 1, 100, tenant="x")
        await plane.rebuild(source.model, reread=True)
        assert await owed(plane, model) == {"x": 102, "y": 7}


async def test_a_workflow_may_be_a_source(memory_url):
    @workflow("billing.dunning")
    class Dunning:
        is_paid = False

        async def run(self) -> None:
            await until(lambda: self.is_paid)

        @signal
        def pay(self) -> None:
            self.is_paid = True

    model = Projection(
        "billing.by_status",
        state=Balance,
        sources=[Dunning],
        key=lambda event, source: source.state.status,
        evolve=lambda it, event, source: Balance((it.owed if it else 0) + 1, ""),
    )
    async with plane_at(memory_url, model) as plane:
        for id in "ab":
            await plane.start(Dunning, id)
        await plane.signal(Dunning, "a", "pay")
        assert await owed(plane, model) == {"running": 2, "completed": 1}


async def test_a_slow_projection_holds_up_its_reads_but_no_append(memory_url):
    async with plane_at(memory_url, wait="50ms") as plane:
        await owed(plane)
        async with plane.container.projections()[0].snapshots._lock:
            await plane.append(invoices, "i", [Billed("ann", 5)])
            with pytest.raises(NotCaughtUp, match=r"billing\.balance is at position 0"):
                await owed(plane)
            assert await plane.api.trusted().stale().snapshots(balances).count() == 0
        assert await owed(plane) == {"ann": 5}


async def test_new_code_builds_its_own_generation_and_the_old_one_goes_on(url):
    doubled = balances_with(evolve=lambda it, event, source: Balance(2 * event.amount, ""))
    async with plane_at(url, poll="10ms") as old:
        await old.append(invoices, "i", [Billed("ann", 5)])
        async with plane_at(url, doubled) as new:
            assert await owed(new) == {"ann": 10}
            await new.append(invoices, "i", [Raised(1)])

            async def has_followed():
                return await owed(old) == {"ann": 6}

            await eventually(has_followed)


async def test_code_that_has_changed_unseen_is_found_by_verify_and_at_the_start(memory_url):
    def evolve(balance, event, source):
        return replace(evolve_balance(balance, event, source), owed=event.amount)

    before, after = (balances_with(evolve=it, track_code=False) for it in (evolve_balance, evolve))
    async with plane_at(memory_url, before) as plane:
        await plane.append_all(invoices, [Commit(n, [Billed(it, 1)]) for n, it in enumerate("aab")])
        assert await plane.verify(balances) == []
        plane.container.projections()[0].model = after
        assert await plane.verify(balances) == [("(0)", "a")]
    with pytest.raises(ModelError, match=r"a replay of 'a' .* write revision=2"):
        await plane_at(memory_url, after).open()


async def test_a_copy_that_is_ahead_of_a_restored_log_is_found_to_differ(memory_url):
    copy = f"{memory_url}-copy"
    async with plane_at(f"{memory_url}-lost", copy=copy) as plane:
        await plane.append_all(invoices, [Commit(id, [Billed(id, 1)]) for id in "ab"])
        await owed(plane)
    async with plane_at(memory_url, copy=copy) as plane, asyncio.timeout(10):
        views = [each.view for each in plane.container.projections()[0].followers]
        store = plane.container.stores()["main"]
        assert await differing_rows(balances, store, views, lambda *_: None) == [("(0)", "a"), ("(0)", "b")]


@pytest.mark.parametrize("was_read", [False, True])
async def test_a_plane_that_outlives_the_restore_of_its_store_goes_on_from_there(sqlite_url, was_read):
    path = sqlite_url.removeprefix("sqlite:///")
    async with plane_at(sqlite_url, wait="1s") as plane:
        await plane.append(invoices, "i", [Billed("ann", 1)])
        await owed(plane)
        with closing(sqlite3.connect(path)) as live, closing(sqlite3.connect(":memory:")) as backup:
            live.backup(backup)
            await plane.append_all(invoices, [Commit(id, [Billed("bob", 1)]) for id in "jk"])
            if was_read:
                await owed(plane)
            backup.backup(live)
        await plane.status()
        assert await owed(plane) == {"ann": 1}
        await plane.append(invoices, "j", [Billed("bob", 2)])
        assert await owed(plane) == {"ann": 1, "bob": 2}
        await plane.erase(invoices, "j")
        assert await owed(plane) == {"ann": 1}
