import asyncio
import os
import traceback
from dataclasses import dataclass, replace
from itertools import count
from random import Random

import pytest

from tests.forgetting.people import (
    Invoice,
    Issued,
    Voided,
    customers,
    customers_of,
    evolve,
    files_with,
    invoices,
    invoices_with,
    other_code,
    plane_at,
    renaming,
    states,
)
from tests.plugins.sql.test_erasure_postgresql import SECRET, holders
from tests.servers.postgres import execute
from tests.sources.lists import ListSource
from wowquery import (
    Commit,
    Committed,
    DecodeFailed,
    F,
    InvalidCommit,
    ModelError,
    NotCaughtUp,
    StorageUnavailable,
    event,
    query,
    signal,
    until,
    workflow,
)
from wowquery.projections import batch_applier, redactions
from wowquery.projections.multi_stream import applier, refold
from wowquery.repository import Repository
from wowquery.stores.memory.log import MemoryLog, MemoryLogs
from wowquery.stores.memory.store import MemoryView

SEEDS = int(os.environ.get("WOWQUERY_TEST_SEEDS", "4"))


async def logged(plane):
    return [(it.id, it.version, *it.events) async for it, _ in plane.commits(invoices)]


async def test_no_file_keeps_what_was_replaced(tmp_path, sqlite_url):
    copy = f"sqlite:///{tmp_path}/copy.db"
    async with plane_at(sqlite_url, other_code, copy=copy) as retired:
        await retired.append_all(other_code, 70 * [Commit("i", [Issued("zzsecret")])])
        await states(retired, strong=True)
    async with plane_at(sqlite_url, invoices, customers, copy=copy) as plane:
        await states(plane, customers, strong=True), await states(plane, strong=True)
        assert files_with(tmp_path, "secret") == {"shop", "copy"}
        await plane.redact(invoices, "i", renaming("zzsecret"))
        assert files_with(tmp_path, "secret") == set()
        assert (await states(plane), [*await states(plane, customers)]) == ({"i": ("nobody", 70)}, ["nobody"])
        assert await plane.api.trusted().snapshots(invoices).count(F.search("nobody")) == 1


@pytest.mark.parametrize("call", ["redact", "erase_tenant"])
async def test_no_table_and_no_statistic_of_postgresql_keeps_it(postgres_url, call):
    def tables_with_secret():
        names = execute(postgres_url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        pattern = [f"{SECRET}|{SECRET.encode().hex()}"]
        return [
            it
            for (it,) in names
            if execute(postgres_url, f'SELECT 1 FROM "{it}" t WHERE t::text ~ %s', pattern)
        ]

    async with plane_at(postgres_url, invoices, customers) as plane:
        await plane.append_all(invoices, 70 * [Commit("i", [Issued(SECRET)], tenant="t")])
        await plane.append(invoices, "j", [Issued("kept")], tenant="other")
        await states(plane, customers)
        execute(postgres_url, "ANALYZE")
        assert holders(postgres_url)
        assert len(tables_with_secret()) >= 5
        if call == "redact":
            await plane.redact(invoices, "i", renaming(SECRET), tenant="t")
        else:
            await plane.erase_tenant("t")
        assert holders(postgres_url) == tables_with_secret() == []


async def test_fields_and_events_that_the_code_has_dropped_go_too(tmp_path, sqlite_url):
    @dataclass(frozen=True)
    class Noted:
        text: str

    older = dataclass(type("Issued", (), {"__annotations__": {"name": str, "amount": int, "phone": str}}))
    first = invoices_with(events=[older, Noted], evolve=lambda *_: Invoice("", 0))
    async with plane_at(sqlite_url, first) as plane:
        await plane.append_all(
            first, [Commit("i", [it]) for it in (older("ash", 1, "secret"), Noted("secret"))]
        )
    newer = dataclass(type("Issued", (), {"__annotations__": {"name": str, "amount": int}}))
    newer = event(revision=2, upcast=lambda body, _: {"name": body["name"], "amount": 1})(newer)
    model = invoices_with(events=[newer], ignore_events=["Noted"])
    async with plane_at(sqlite_url, model) as plane:
        await plane.redact(model, "i", lambda it: it)
        assert files_with(tmp_path, "secret") == set()
        assert await logged(plane) == [("i", 1, newer("ash", 1)), ("i", 2), ("i", -1)]
        assert await plane.verify(model) == []


def raising(event):
    raise KeyError(event.name)


async def not_plain(event): ...


@pytest.mark.parametrize(
    ("rewrite", "message"),
    [
        (raising, "at version 1 of people.invoice 'i', rewrite, given Issued, raised KeyError"),
        (lambda it: None, "returned None: return the event itself"),
        (lambda it: it.name, "str is not one of the events of people.invoice"),
        (lambda it: replace(it, amount=it.name), "amount: is of type str"),
        (lambda it: Voided(), "returned DELETED for an aggregate that does not exist"),
        (lambda it: replace(it, name="x" * 2000), "above 1024"),
        (not_plain, "rewrite: must be a function of one event"),
        ("text", "rewrite: must be a function of one event"),
    ],
)
async def test_a_rewrite_that_fails_changes_nothing_and_quotes_no_value(memory_url, rewrite, message):
    async with plane_at(memory_url, max_commit_size=1024) as plane:
        await plane.append(invoices, "i", [Issued(SECRET)])
        with pytest.raises(InvalidCommit, match=message) as raised:
            await plane.redact(invoices, "i", rewrite)
        assert SECRET not in "".join(traceback.format_exception(raised.value))
        assert await logged(plane) == [("i", 1, Issued(SECRET))]


async def test_what_has_no_events_of_its_own_is_refused_and_so_is_a_forgotten_tenant(memory_url):
    followed = ListSource().model
    async with plane_at(memory_url, invoices, customers, followed) as plane:
        with pytest.raises(InvalidCommit, match=r"bank\.account follows another log, which still has"):
            await plane.redact(followed, "a", renaming("ash"))
        with pytest.raises(ModelError, match="is a projection"):
            await plane.redact(customers, "a", renaming("ash"))
        await plane.append(invoices, "i", [Issued("ash")], tenant="acme")
        with pytest.raises(InvalidCommit, match="tenant: is left out"):
            await plane.redact(invoices, "i", renaming("ash"))


async def test_no_file_keeps_what_a_source_has_replaced_once_it_is_read_again(tmp_path, sqlite_url):
    source = ListSource()
    model = invoices_with(source=source)
    source.entries.append(Committed("i", [Issued("zzsecret")], version=1))
    async with plane_at(sqlite_url, model, customers_of(model)) as plane:
        assert [*await states(plane, customers.name, strong=True)] == ["zzsecret"]
        source.entries[0] = Committed("i", [Issued("nobody")], version=1)
        await plane.rebuild(model, reread=True)
        assert files_with(tmp_path, "secret") == set()


async def test_the_log_keeps_a_former_erasure_and_gets_one_notice_for_the_last_change(memory_url):
    async with plane_at(memory_url) as plane:
        await plane.append(invoices, "i", [Issued("former")])
        await plane.erase(invoices, "i")
        await plane.append_all(invoices, [Commit("i", [it]) for it in (Issued("ash"), Voided())])
        for names in ("ash", "beech"), ("beech", "cedar"), ("beech", "cedar"):
            assert await plane.redact(invoices, "i", renaming(*names))
        assert [(it.erased, it.redacted, *it.events, at) async for it, at in plane.commits(invoices)] == [
            (True, False, 2),
            (False, False, Issued("cedar"), 3),
            (False, False, Voided(), 4),
            (False, True, 6),
        ]
        row = await plane.load(invoices, "i")
        assert (row.deleted, row.state.name) == (True, "cedar")
        assert await plane.erase(invoices, "i")
        assert (await plane.redact(invoices, "i", raising), await logged(plane)) == (False, [("i", 0)])


async def test_a_redaction_brings_back_what_was_set_aside_and_may_set_it_aside_for_other_code(memory_url):
    lenient = invoices_with(evolve=lambda it, event: replace(evolve(it, Issued("")), name=event.name))
    async with plane_at(memory_url, copy=f"{memory_url}-c") as plane, plane_at(memory_url, lenient) as other:
        await other.append_all(lenient, [Commit("i", [Issued(it)]) for it in ("ash", "unfoldable")])
        for _ in range(2):
            with pytest.raises(NotCaughtUp, match="set aside"):
                await states(plane, strong=True)
            with pytest.raises(InvalidCommit, match="at version 2"):
                await plane.redact(invoices, "i", renaming("ash"))
            await plane.redact(invoices, "i", renaming("unfoldable", "beech"))
            assert await states(plane) == {"i": ("beech", 2)}
            await other.redact(lenient, "i", renaming("beech", "unfoldable"))


async def test_events_that_this_code_cannot_read_are_not_redacted(memory_url):
    fewer = invoices_with(events=[Issued])
    async with plane_at(memory_url, fewer) as plane, plane_at(memory_url) as newer:
        await newer.append(invoices, "i", [Issued("ash"), Voided()])
        with pytest.raises(DecodeFailed, match="Redact it with code that can read it"):
            await plane.redact(fewer, "i", renaming("ash"))


@workflow("people.greeter")
class Greeter:
    async def run(self, name: str) -> None:
        self.names = [name]
        await until(lambda: False)

    @signal
    def add(self, name: str) -> None:
        self.names.append(name)

    @query
    def greeted(self) -> list[str]:
        return self.names


async def test_a_run_is_replayed_on_the_new_values_in_every_process(memory_url, monkeypatch):
    monkeypatch.setattr(redactions, "CACHE_TRUSTED_FOR", 0.1)
    async with plane_at(memory_url, Greeter) as plane, plane_at(memory_url, Greeter) as other:
        await plane.start(Greeter, "g", {"name": "ash"})
        await other.signal(Greeter, "g", "add", {"name": "beech"})
        for each in plane, other:
            assert await each.api.trusted().ask(Greeter, "g", "greeted") == ["ash", "beech"]
        start, added = [it.events[0] async for it, _ in plane.commits(Greeter)]
        for same, message in (start, "started already"), (added, "start it first"):
            with pytest.raises(InvalidCommit, match=message):
                await plane.redact(Greeter, "g", lambda _, same=same: same)
        await plane.redact(Greeter, "g", renaming("ash"))
        for each in other, plane:
            assert await each.api.trusted().ask(Greeter, "g", "greeted") == ["nobody", "beech"]
        await other.signal(Greeter, "g", "add", {"name": "cedar"})
        assert await other.api.trusted().ask(Greeter, "g", "greeted") == ["nobody", "beech", "cedar"]


async def test_a_cached_run_is_not_advanced_past_a_redaction(memory_url, monkeypatch):
    async with plane_at(memory_url, Greeter) as plane, plane_at(memory_url, Greeter) as other:
        await plane.start(Greeter, "g", {"name": "ash"})
        assert await other.api.trusted().ask(Greeter, "g", "greeted") == ["ash"]
        await plane.signal(Greeter, "g", "add", {"name": "ash"})
        monkeypatch.setattr(redactions, "CACHE_TRUSTED_FOR", 0)
        await plane.redact(Greeter, "g", renaming("ash"))
        monkeypatch.setattr(redactions, "CACHE_TRUSTED_FOR", 60)
        assert await other.api.trusted().ask(Greeter, "g", "greeted") == ["nobody", "nobody"]


async def test_a_replay_that_a_redaction_interrupts_begins_again(memory_url, monkeypatch):
    def redact_before_reading_after(version, amount):
        async def interrupted(log, key, after, limit):
            if after == version:
                monkeypatch.undo()
                await plane.redact(invoices, "i", lambda it: replace(it, amount=amount))
            return await history(log, key, after, limit)

        monkeypatch.setattr(MemoryLog, "history", interrupted)

    history = MemoryLog.history
    async with plane_at(memory_url) as plane:
        await plane.append_all(invoices, 210 * [Commit("i", [Issued("ash")])])
        rows = plane.api.trusted().snapshots(invoices)
        redact_before_reading_after(200, 2)
        assert [it.state.total for it in await rows.history("i", limit=210)] == [*range(2, 421, 2)]
        redact_before_reading_after(64, 3)
        assert (await rows.get("i", version=100)).state.total == 300


@pytest.mark.parametrize(("follow", "has_copy"), [(True, False), (False, False), (True, True)])
async def test_other_code_that_has_learnt_of_it_answers_nothing_without_the_aggregate(
    memory_url, follow, has_copy
):
    copy = has_copy and f"{memory_url}-copy"
    async with (
        plane_at(memory_url, copy=copy) as plane,
        plane_at(memory_url, other_code, copy=copy, follow=follow) as other,
    ):
        await plane.append(invoices, "i", [Issued("ash")])
        await states(other, strong=True)
        await plane.redact(invoices, "i", renaming("ash"))
        await other.container.repositories()[0].snapshots.refresh()
        assert await states(other) == {"i": ("nobody", 1)}


async def test_older_code_does_not_redact_away_a_field_that_newer_code_has_added(memory_url):
    fields = {"name": str, "amount": int}
    taxed = dataclass(type("Issued", (), {"__annotations__": fields | {"tax": int}, "tax": 0}))
    untaxed = event(dropped=["tax"])(dataclass(type("Issued", (), {"__annotations__": fields})))
    newer, newest = (invoices_with(events=[it, Voided]) for it in (taxed, untaxed))
    async with plane_at(memory_url) as plane, plane_at(memory_url, newer) as other:
        await plane.append(invoices, "old", [Issued("ash")])
        await other.append(newer, "new", [taxed("ash", 1, 25)])
        assert await plane.redact(invoices, "old", renaming("ash"))
        with pytest.raises(DecodeFailed, match=r"newer code has stored `Issued\.tax`"):
            await plane.redact(invoices, "new", renaming("ash"))
        assert ("new", 1, taxed("ash", 1, 25)) in await logged(other)
    async with plane_at(memory_url, newest) as plane:
        assert await plane.redact(newest, "new", renaming("ash"))


async def test_counts_and_live_queries_follow(memory_url):
    async with plane_at(memory_url) as plane:
        await plane.append(invoices, "i", [Issued("ash")])
        rows, ashes = plane.api.trusted().snapshots(invoices), F.state.name == "ash"
        live = aiter(rows.watch({"kind": "count", "filter": ashes}))
        assert (await rows.count(ashes), (await anext(live))["count"]) == (1, 1)
        await plane.redact(invoices, "i", renaming("ash"))
        assert (await rows.count(ashes), (await anext(live))["count"]) == (0, 0)
        await live.aclose()


@pytest.mark.parametrize(
    ("between", "rewritten", "left"),
    [
        (lambda it: it.append(invoices, "j", [Issued("ash")]), 1, {"i": ("nobody", 1), "j": ("ash", 1)}),
        (lambda it: it.append(invoices, "i", [Issued("ash")]), 2, {"i": ("nobody", 2)}),
        (lambda it: it.redact(invoices, "i", lambda it: replace(it, amount=5)), 2, {"i": ("nobody", 5)}),
        (lambda it: it.erase(invoices, "i"), 1, {}),
    ],
    ids=["another's append", "its own append", "redaction", "erasure"],
)
async def test_a_write_that_comes_first_is_kept_and_only_what_it_changed_is_rewritten_again(
    memory_url, monkeypatch, between, rewritten, left
):
    async def after_another(*arguments):
        monkeypatch.undo()
        await between(other)
        return await MemoryLogs.write(*arguments)

    seen = []
    async with plane_at(memory_url) as plane, plane_at(memory_url, other_code) as other:
        await plane.append(invoices, "i", [Issued("ash")])
        monkeypatch.setattr(MemoryLogs, "write", after_another)
        found = await plane.redact(invoices, "i", lambda it: seen.append(it) or renaming("ash")(it))
        assert (found, len(seen), await states(plane, strong=True)) == (bool(left), rewritten, left)


async def test_it_gets_through_on_a_busy_log_and_no_read_misses_the_aggregate(sqlite_url):
    async def append_and_read():
        for number in count():
            await other.append(invoices, ("i", "j")[number % 2], [Issued("ash")])
            assert await other.api.trusted().snapshots(invoices).get("i")

    async with plane_at(sqlite_url) as plane, plane_at(sqlite_url) as other:
        await plane.append(invoices, "i", [Issued("ash")])
        busy = [asyncio.create_task(append_and_read()) for _ in range(3)]
        for amount in range(2, 6):
            await plane.redact(invoices, "i", lambda it, amount=amount: replace(it, amount=amount))
        assert [it.cancel() for it in busy] == [True] * 3
        await asyncio.wait(busy)
        assert await plane.verify(invoices) == []


async def test_a_unique_value_that_it_gave_up_meanwhile_is_no_clash(memory_url, monkeypatch):
    async def after_a_handover(*arguments):
        monkeypatch.undo()
        await plane.append_all(model, [Commit("i", [Issued("beech")]), Commit("j", [Issued("ash")])])
        return await MemoryView.claimants(*arguments)

    model = invoices_with(unique=[["state.name"]])
    async with plane_at(memory_url, model) as plane:
        await plane.append(model, "i", [Issued("ash")])
        monkeypatch.setattr(MemoryView, "claimants", after_a_handover)
        await plane.redact(model, "i", lambda it: replace(it, amount=5))
        assert await states(plane) == {"i": ("beech", 10), "j": ("ash", 1)}


async def test_redactions_at_once_share_one_clean_up_and_its_failure(sqlite_url, monkeypatch):
    async def away(*_):
        raise StorageUnavailable("it is away")

    def redact_all(*names):
        calls = (plane.redact(invoices, id, renaming(*names)) for id in range(20))
        return asyncio.gather(*calls, return_exceptions=True)

    finish, clean_ups = Repository.finish_erasures, []
    monkeypatch.setattr(Repository, "finish_erasures", lambda it: clean_ups.append(it) or finish(it))
    async with plane_at(sqlite_url, invoices, customers) as plane:
        await plane.append_all(invoices, [Commit(id, [Issued("ash")]) for id in range(20)])
        await states(plane, customers)
        assert await redact_all("ash") == 20 * [True]
        assert (len(clean_ups), [*await states(plane, customers)]) == (1, ["nobody"])
        monkeypatch.setattr(type(plane.container.stores()["main"].views), "scrub", away)
        assert {type(it) for it in await redact_all("nobody", "beech")} == {StorageUnavailable}


async def test_a_copy_that_awaits_a_redaction_is_not_reported_as_differing(memory_url):
    copy = f"{memory_url}-copy"
    async with plane_at(memory_url, copy=copy) as plane, plane_at(memory_url, other_code, copy=copy) as other:
        await plane.append(invoices, "i", [Issued("ash")])
        await states(other, strong=True)
        await plane.redact(invoices, "i", renaming("ash"))
        assert await other.verify(other_code) == []


async def churn(planes, seed, steps):
    """Append, redact, erase and rebuild at once, and compare all that the planes show with a replay."""
    chance, names = Random(seed), ["ash", "beech", "cedar"]

    async def work(plane):
        for _ in range(steps):
            id, kind, tenant = chance.choice("ijkl"), chance.random(), chance.choice("tu")
            if kind < 0.6:
                event = Issued(chance.choice(names), chance.randrange(3))
                await plane.append(invoices, id, [event], tenant=tenant)
            elif kind < 0.8:
                await plane.redact(invoices, id, renaming(*chance.sample(names, 2)), tenant=tenant)
            elif kind < 0.86:
                await plane.redact(invoices, id, lambda it: replace(it, amount=2 - it.amount), tenant=tenant)
            elif kind < 0.9:
                await plane.erase(invoices, id, tenant=tenant)
            elif kind < 0.91:
                await plane.erase_tenant(tenant)
            elif kind < 0.94 and plane is planes[0]:
                await plane.rebuild(chance.choice([invoices, customers]))
            else:
                await states(plane, strong=True)
            await asyncio.sleep(0)

    await asyncio.gather(*map(work, planes))
    commits = {(it.tenant, it.id, it.version): it.events async for it, _ in planes[0].commits(invoices)}
    for plane in planes:
        await states(plane, strong=True)
        events = plane.api.trusted().strong().events(invoices).stream()
        found = {
            (it.tenant_id, it.aggregate_id, it.version): [e.body for e in it.events] async for it in events
        }
        assert found == {key: it for key, it in commits.items() if it}
        assert await plane.verify(invoices) == []
    assert await planes[0].verify(customers) == []


@pytest.mark.parametrize("seed", range(SEEDS))
async def test_every_generation_equals_a_replay_whatever_races(memory_url, monkeypatch, seed):
    if seed % 2:
        for module, name in (
            (redactions, "BATCH_SIZE"),
            (batch_applier, "BATCH_SIZE"),
            (applier, "_MOST_TOMBSTONES"),
        ):
            monkeypatch.setattr(module, name, 2)
    if seed % 3:
        monkeypatch.setattr(refold, "BATCH_SIZE", 1)
        monkeypatch.setattr(refold, "_MOST_BY_KEY", 1000 if seed % 3 == 1 else 1)
    copy = f"{memory_url}-copy"
    async with (
        plane_at(memory_url, invoices, customers, copy=copy, poll="5ms") as plane,
        plane_at(memory_url, invoices, customers, copy=copy) as peer,
        plane_at(memory_url, other_code, copy=copy) as other,
    ):
        await churn([plane, peer, other], seed, 25)


async def test_a_row_keeps_nothing_of_a_redaction_that_was_read_early_and_then_erased(
    memory_url, monkeypatch
):
    async def then_erase(self, *arguments):
        await up_to(self, *arguments)
        monkeypatch.setattr(refold.Refold, "up_to", up_to)
        await repository.writer.erase(("(0)", "early"))

    up_to = refold.Refold.up_to
    monkeypatch.setattr(applier, "_MOST_TOMBSTONES", 1)
    monkeypatch.setattr(refold, "_MOST_BY_KEY", 0)
    async with plane_at(memory_url, invoices, customers) as plane, plane_at(memory_url) as other:
        names = {"gone": "ash", "kept": "ash", "early": "beech"}
        await plane.append_all(invoices, [Commit(id, [Issued(name)]) for id, name in names.items()])
        await states(plane, customers)
        [repository] = other.container.repositories()
        monkeypatch.setattr(repository, "_remove_erased", lambda: asyncio.sleep(0))
        await other.erase(invoices, "gone")
        await other.redact(invoices, "early", renaming("beech", "ash"))
        monkeypatch.setattr(refold.Refold, "up_to", then_erase)
        await states(plane, customers, strong=True)
        assert await states(plane, customers, strong=True) == {"ash": ("ash", 1)}


def test_the_blocking_plane_redacts_and_erases_a_tenant(memory_url):
    with plane_at(memory_url).blocking() as plane:
        plane.append(invoices, "i", [Issued("ash")], tenant=7)
        assert plane.redact(invoices, "i", renaming("ash"), tenant=7)
        assert plane.load(invoices, "i", tenant=7).state.name == "nobody"
        assert plane.erase_tenant(7) == 1
