"""A column copy shows one state of the log, as fresh as the serving store's, whatever happens to that."""

import asyncio
import sqlite3
from contextlib import closing
from dataclasses import replace
from random import Random

import pytest

from tests.column_copy.bank import (
    TOTAL,
    Closed,
    Moved,
    Opened,
    account_type,
    accounts,
    branches,
    open_accounts,
    total,
)
from tests.column_copy.planes import answered_by, copy_of, eventually, filled, plane_with_copies
from tests.planes import plane_for
from tests.sources.lists import ListSource
from wowquery import Commit, Committed, F, NotCaughtUp, Rescoped
from wowquery.projections.column_copy import copy as copy_module

MODELS = [accounts, branches]


@pytest.fixture(
    params=["sqlite", *(pytest.param(it, marks=pytest.mark.server) for it in ("postgres", "mongo"))]
)
def any_url(request):
    return request.getfixturevalue(f"{request.param}_url")


def writer_on(url):
    """Another process, which has no copy."""
    return plane_for(MODELS, stores={"main": {"url": url}})


async def test_it_follows_what_another_process_writes_deletes_erases_and_redacts(any_url):
    async with writer_on(any_url) as other:
        await open_accounts(other, 40)
        await open_accounts(other, 5, "leaving")
        async with plane_with_copies(MODELS, any_url, query={"watch": {"poll-interval": "1h"}}) as plane:
            copy = await filled(plane, accounts)
            table = copy.ready_table()
            steps = [
                (lambda: other.append(accounts, "a0", [Moved(5)], tenant="t"), (455, 45)),
                (lambda: other.append(accounts, "a1", [Closed()], tenant="t"), (445, 44)),
                (lambda: other.erase(accounts, "a2", tenant="t"), (435, 43)),
                (lambda: other.append(accounts, "a2", [Opened("b9", 1)], tenant="t"), (436, 44)),
                (
                    lambda: other.redact(accounts, "a3", lambda it: replace(it, balance=0), tenant="t"),
                    (426, 44),
                ),
                (lambda: other.erase_tenant("leaving"), (376, 39)),
            ]
            for step, expected in steps:
                await step()
                with answered_by(copy):
                    assert await total(plane) == expected
            assert copy.ready_table() is table, "it was filled again"


async def test_a_transfer_never_shows_by_half_however_fast_the_accounts_are_written(url):
    async def transfer(random):
        while True:
            one, two = random.sample(range(60), 2)
            pair = [Commit(f"a{one}", [Moved(-7)], tenant="t"), Commit(f"a{two}", [Moved(7)], tenant="t")]
            await other.append_together([(accounts, it) for it in pair])
            await asyncio.sleep(0)

    async with writer_on(url) as other, plane_with_copies(MODELS, url) as plane:
        await open_accounts(other, 60, branches=40)
        writers = [asyncio.create_task(transfer(Random(seed))) for seed in range(3)]
        copy, of_projection = [await filled(plane, model) for model in MODELS]
        try:
            for _ in range(8):
                assert await total(plane) == (600, 60)
                assert await total(plane, branches) == (600, 40)
        finally:
            for each in writers:
                each.cancel()
            ended = await asyncio.gather(*writers, return_exceptions=True)
        assert all(isinstance(it, asyncio.CancelledError) for it in ended), ended
        assert copy.answered > copy.declined
        assert of_projection.answered


async def test_a_snapshot_that_is_written_while_it_is_read_is_taken_as_it_was(sqlite_url, monkeypatch):
    async with plane_with_copies([accounts], sqlite_url, query={"watch": {"poll-interval": "1h"}}) as plane:
        await open_accounts(plane, 2)
        copy = await filled(plane, accounts)
        view = copy._changes.view
        load = view.load

        async def load_after_a_transfer(keys):
            monkeypatch.undo()
            pair = [Commit("a0", [Moved(-7)], tenant="t"), Commit("a1", [Moved(7)], tenant="t")]
            await plane.append_together([(accounts, it) for it in pair])
            return await load(keys)

        await total(plane)
        await plane.append(accounts, "a0", [Moved(1)], tenant="t")
        monkeypatch.setattr(view, "load", load_after_a_transfer)
        with answered_by(copy):
            assert await total(plane) == (21, 2)


async def test_erased_rows_go_without_a_query(sqlite_url):
    async with writer_on(sqlite_url) as other, plane_with_copies(MODELS, sqlite_url) as plane:
        await open_accounts(other, 3)
        copy, of_projection = [copy_of(plane, model) for model in MODELS]
        await eventually(lambda: copy.rows == of_projection.rows == 3)
        await plane.erase(accounts, "a0", tenant="t")
        assert copy.rows == 2
        assert of_projection.rows < 3
        await other.erase(accounts, "a1", tenant="t")
        await eventually(lambda: copy.rows == of_projection.rows == 1)
        with answered_by(await filled(plane, branches)):
            assert await total(plane, branches) == (10, 1)


async def test_it_is_filled_again_after_a_rebuild_that_mends_a_row(tmp_path, sqlite_url):
    async with writer_on(sqlite_url) as other:
        await open_accounts(other, 3)
        with closing(sqlite3.connect(sqlite_url.removeprefix("sqlite:///"))) as database, database:
            tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name")
            table = next(name for (name,) in tables.fetchall() if "account_snapshots" in name)
            database.execute(f"DELETE FROM {table} WHERE instr(record, CAST('\"a0\"' AS BLOB))")
        async with plane_with_copies(
            [accounts], sqlite_url, query={"watch": {"poll-interval": "1h"}}
        ) as plane:
            copy = await filled(plane, accounts)
            assert await total(plane) == (20, 2)
            # With an erasure too, which raises the epoch just as the promotion does.
            await other.rebuild(accounts)
            await other.erase(accounts, "a1", tenant="t")
            assert await total(plane) == (20, 2)
            await filled(plane, accounts)
            with answered_by(copy):
                assert await total(plane) == (20, 2)


@pytest.mark.parametrize("model", MODELS, ids=lambda it: it.name)
async def test_it_is_filled_again_after_a_restore(tmp_path, sqlite_url, model):
    def copy_file(source, target):
        with closing(sqlite3.connect(source)) as one, closing(sqlite3.connect(target)) as two:
            one.backup(two)

    live, backup = sqlite_url.removeprefix("sqlite:///"), tmp_path / "backup.db"
    async with plane_with_copies(
        MODELS, sqlite_url, follow=False, query={"watch": {"poll-interval": "1h"}}
    ) as plane:
        copy = await filled(plane, model)
        await open_accounts(plane, 3)
        await total(plane, model)
        copy_file(live, backup)
        await plane.append(accounts, "a0", [Moved(100)], tenant="t")
        with answered_by(copy):
            assert await total(plane, model) == (130, 3)
        copy_file(backup, live)
        async with writer_on(sqlite_url) as other:
            await other.append(accounts, "a1", [Moved(1)], tenant="t")
            await total(other, branches)
        assert await total(plane, model) == (31, 3)
        with answered_by(await filled(plane, model)):
            assert await total(plane, model) == (31, 3)


async def test_writes_and_erasures_during_a_fill_are_not_lost(monkeypatch):
    monkeypatch.setattr(copy_module, "BATCH_BYTES", 1)
    async with plane_with_copies([accounts]) as plane:
        await open_accounts(plane, 400)
        await plane.rebuild(accounts)
        copy = copy_of(plane, accounts)
        await total(plane)
        await eventually(lambda: copy.state == "filling" and copy.rows)
        await plane.append_all(accounts, [Commit(it, [Moved(1)], tenant="t") for it in ("a0", "a99")])
        await plane.erase(accounts, "a1", tenant="t")
        await plane.erase(accounts, "a98", tenant="t")
        with answered_by(await filled(plane, accounts)):
            assert await total(plane) == (3982, 398)


async def test_the_serving_store_answers_while_it_is_far_behind(monkeypatch):
    monkeypatch.setattr(copy_module, "FAR_BEHIND", 10)
    async with plane_with_copies([accounts], query={"watch": {"poll-interval": "1h"}}) as plane:
        copy = await filled(plane, accounts)
        await open_accounts(plane, 1100)
        with answered_by(copy, 0):
            assert await total(plane) == (11_000, 1100)
        await eventually(lambda: copy.rows == 1100)
        with answered_by(copy):
            assert await total(plane) == (11_000, 1100)


async def test_it_serves_beside_a_copy_of_the_snapshots_in_another_store(tmp_path):
    more = {
        "stores": {"search": {"url": f"sqlite:///{tmp_path}/copy.db"}},
        "queries": {"snapshot": {"store": "search"}},
    }
    async with plane_with_copies(MODELS, **more) as plane:
        copies = [await filled(plane, model) for model in MODELS]
        await open_accounts(plane, 6)
        with answered_by(copies[0]), answered_by(copies[1]):
            assert [await total(plane, model) for model in MODELS] == [(60, 6), (60, 3)]


async def test_an_aggregate_that_is_set_aside_refuses_and_shows_as_in_the_serving_store(sqlite_url):
    older = account_type(events=[Opened, Closed])
    async with plane_with_copies([older], sqlite_url) as plane, writer_on(sqlite_url) as newer:
        await open_accounts(plane, 2, model=older)
        copy = await filled(plane, older)
        await newer.append(accounts, "a0", [Moved(5)], tenant="t")
        await newer.append(accounts, "a2", [Opened("b", 1)], tenant="t")
        with pytest.raises(NotCaughtUp, match="set aside"):
            await total(plane, older)
        with answered_by(copy):
            stale = plane.api.trusted().stale().snapshots(older)
            assert await stale.aggregate(**TOTAL) == [{"sum": 21, "n": 3}]


async def test_it_follows_an_imported_log_through_a_move_an_erasure_and_a_reimport():
    async def sums():
        reader = plane.api.trusted().strong().snapshots(model)
        await reader.aggregate(**TOTAL)
        with answered_by(await filled(plane, model)):
            groups = await reader.aggregate(group_by=[F.tenant_id.terms("tenant")], **TOTAL)
        return {it["tenant"]: it["sum"] for it in groups}

    source = ListSource(*(Committed(f"a{n}", [Opened("b", 10)], version=1, tenant="t") for n in range(3)))
    model, commits = account_type(source=source), source.entries
    async with plane_with_copies([model]) as plane:
        assert await sums() == {"t": 30}
        commits.append(Rescoped("a0", [Moved(1)], version=2, tenant="u", former_tenant="t"))
        assert await sums() == {"t": 20, "u": 11}
        await plane.erase(model, "a2", tenant="t")
        assert await sums() == {"t": 10, "u": 11}
        commits[1] = Committed("a1", [Opened("b", 77)], version=1, tenant="t")
        await plane.rebuild(model, reread=True)
        assert await sums() == {"t": 77, "u": 11}
