"""Old and new code that read one table in different ways, side by side on one store."""

import json
from dataclasses import dataclass, make_dataclass
from typing import Annotated

import msgspec
import pytest

from tests.accounts import Account, Deposited, accounts_with, evolve
from tests.plugins.sql.following.conftest import as_format_1, log_of, not_importing, sums
from tests.sources.lists import held
from wowquery import AggregateType, Caller, FormerNames, ModelError, NotCaughtUp, event
from wowquery.sources.checkpoint import SourceCheckpoint
from wowquery.sources.readings import READINGS_KEPT
from wowquery.sources.reimport import Reimporter, would_be_read_again, would_stop
from wowquery_sql import TableSource

pytestmark = pytest.mark.usefixtures("no_notice")


def times(factor):
    return lambda name, body: Deposited(json.loads(body)["amount"] * factor)


def by_msgspec(name, body):
    return msgspec.json.decode(body, type=Deposited)


async def owned_by(plane, owner):
    return await plane.api.of(Caller(tenant="(0)", owner=owner)).strong().snapshots(plane.model).count()


async def test_the_follower_that_started_last_decides_the_columns(events, release):
    events.add("a", 1, org="clerk", holder="ann")
    async with release(events, owner="org") as old:
        assert await owned_by(old, "clerk") == 1
        async with release(events, owner="holder") as new:
            assert (await owned_by(new, "clerk"), await owned_by(new, "ann")) == (0, 1)
            events.add("b", 1, org="clerk", holder="ann")
            with pytest.raises(NotCaughtUp, match=r"reads its source in another way \(with another owner"):
                await sums(old)
            assert await owned_by(new, "ann") == 2
            async with release(events, owner="org") as rolled_back:
                assert await owned_by(rolled_back, "clerk") == await owned_by(old, "clerk") == 2
                with pytest.raises(NotCaughtUp, match="has stopped"):
                    await owned_by(new, "ann")


async def test_a_process_that_does_not_follow_neither_drops_nor_serves_the_old_scope(table, release):
    table.add("a", 1, org="clerk", holder="ann")
    async with release(table, owner="org") as old, release(table, follow=False, owner="holder") as new:
        await sums(old)
        head, reader = await log_of(old).head(), new.api.of(Caller(tenant="(0)", owner="clerk"))
        for kind in (reader, reader.strong(), reader.stale()):
            with pytest.raises(NotCaughtUp):
                await kind.snapshots(new.model).get("a")
            with pytest.raises(NotCaughtUp):
                await kind.snapshots(new.model).count()
        assert "`wowquery rebuild bank.account`" in (await new.status())[new.model.name].error
        assert "another owner" in await would_be_read_again(new.model, log_of(new))
        assert await would_be_read_again(old.model, log_of(old)) is None
        assert await log_of(old).head() == head
        await new.rebuild(new.model)
        assert await owned_by(new, "ann") == 1


@pytest.mark.parametrize("deleted", [1, 2, 3])
@pytest.mark.parametrize("change", [{"owner": "holder"}, {"decode": times(2)}], ids=["column", "code"])
async def test_an_import_of_rows_that_were_deleted_is_dropped_only_on_request(
    table, release, deleted, change
):
    for id in "abc":
        table.add(id, 1)
    async with release(table) as old:
        await sums(old)
        table.run("DELETE FROM events WHERE position = ?", [deleted])
        async with release(table, **change) as new:
            for call in (sums(new), new.rebuild(new.model)):
                with pytest.raises(NotCaughtUp, match=r"`wowquery rebuild bank\.account --reread`"):
                    await call
            assert await sums(old) == {"a": 1, "b": 1, "c": 1}
            await new.rebuild(new.model, reread=True)
            assert len(await sums(new)) == 2


async def test_code_that_gives_the_same_commits_keeps_the_log_and_stops_nobody(events, release):
    for version in (1, 2, 3):
        events.add("a", version)
    async with release(events, decode=times(1)) as old:
        await sums(old)
        events.run("DELETE FROM events WHERE position = 1")
        async with release(events, follow=False, decode=by_msgspec) as new:
            assert "compared" in await would_be_read_again(new.model, log_of(new))
            await new.rebuild(new.model)
            assert await would_be_read_again(new.model, log_of(new)) is None
            for version, planes in (4, (old, new)), (5, (new, old)):
                events.add("a", version)
                assert [await sums(each) for each in planes] == [{"a": version}] * 2
            assert (await log_of(new).head()).position == 5


async def test_code_that_gives_other_commits_imports_them_anew_and_keeps_erasures(table, release):
    for id in ("a", "erased"):
        table.add(id, 1)
    async with release(table, decode=times(1)) as old:
        await old.erase(old.model, "erased")
        async with release(table, decode=times(100)) as new:
            assert await sums(new) == {"a": 100}
            table.add("a", 2)
            with pytest.raises(NotCaughtUp, match="started a reimport"):
                await sums(old)
            assert await sums(new) == {"a": 200}
        async with release(table, decode=times(1)) as rolled_back:
            assert await sums(rolled_back) == await sums(old) == {"a": 2}


@pytest.mark.parametrize("first", ["old", "new"])
async def test_the_later_code_wins_whichever_imports_the_row_that_they_disagree_on(table, release, first):
    table.add("a", 1, 0)
    async with release(table, decode=times(1)) as old:
        await sums(old)
        async with release(table, decode=times(100)) as new:
            await sums(new)
            earlier, later = (old, new) if first == "old" else (new, old)
            async with not_importing(later):
                table.add("a", 2)
                await sums(earlier)
            assert await sums(new) == {"a": 100}
            with pytest.raises(NotCaughtUp, match="in another way"):
                await sums(old)
            assert await sums(new) == {"a": 100}


async def test_with_track_code_off_only_the_revision_tells_of_other_code(table, release):
    def untracked(**keywords):
        return accounts_with(track_code=False, **keywords)

    table.add("a", 1)
    for factor, revision, balance in (1, 1, 1), (2, 1, 1), (2, 2, 2):
        async with release(table, model=untracked, revision_of_code=revision, decode=times(factor)) as plane:
            assert await sums(plane) == {"a": balance}


async def test_old_readings_are_forgotten_but_not_that_rows_were_deleted(table, release):
    table.add("a", 1)
    table.add("b", 1)
    for revision in range(1, READINGS_KEPT + 2):
        async with release(table, revision_of_code=revision, decode=by_msgspec) as plane:
            assert await sums(plane) == {"a": 1, "b": 1}
            table.run("DELETE FROM events WHERE position = 1")
            kept = len((await SourceCheckpoint.read(log_of(plane))).readings)
    assert kept == READINGS_KEPT
    async with release(table, owner="holder") as plane:
        with pytest.raises(NotCaughtUp, match="--reread"):
            await sums(plane)


async def test_new_code_notices_a_restore_that_took_what_old_code_had_imported(table, release):
    table.add("a", 1)
    table.add("lost", 1)
    async with release(table) as old:
        await sums(old)
    table.restore_to(1)
    async with release(table, decode=by_msgspec) as new:
        with pytest.raises(NotCaughtUp, match="restored or renumbered"):
            await sums(new)
        await new.rebuild(new.model)
        assert await sums(new) == {"a": 1}


async def test_an_erased_aggregate_stays_erased_in_its_new_tenant(table, release):
    for id, tenant in ("alone", "x"), ("shared", "x"), ("shared", "y"):
        table.add(id, 1, org=tenant, kind=tenant.upper())
    async with release(table, tenant="org") as old:
        for id in ("alone", "shared"):
            await old.erase(old.model, id, tenant="x")
    async with release(table, tenant="kind") as new:
        with pytest.raises(NotCaughtUp, match=r"id 'shared'.*erased in 'x' before"):
            await sums(new)
        await new.erase(new.model, "shared", tenant="X")
        table.add("alone", 1, kind="Z")
        assert await held(new, new.model) == {("Y", "shared"): 1, ("Z", "alone"): 1}


@pytest.mark.parametrize("is_outbox", [True, False])
async def test_a_checkpoint_of_format_1_is_adopted_and_its_scope_is_compared(table, release, is_outbox):
    for id in "ab":
        table.add(id, 1, org="clerk", holder="ann")
    async with release(table, follow=False, owner="org") as released:
        await sums(released)
        await as_format_1(released)
    if is_outbox:
        table.run("DELETE FROM events")
    table.add("a", 2, org="clerk", holder="ann")
    async with release(table, owner="org" if is_outbox else "holder") as plane:
        assert await sums(plane) == {"a": 2, "b": 1}
        assert await owned_by(plane, "clerk" if is_outbox else "ann") == 2


def model_of(*classes, **options):
    def fold(account, event):
        return evolve(account, Deposited(*vars(event).values()))

    return lambda **keywords: AggregateType(
        "bank.account", state=Account, events=classes, evolve=fold, **options, **keywords
    )


@event(former_names=["Deposited"])
@dataclass(frozen=True)
class Credited:
    sum: Annotated[int, FormerNames("amount")] = 0


@event(revision=2, former_names=["Deposited"], upcast=lambda body, _: {"amount": body["amount"] * 100})
@dataclass(frozen=True)
class InCents:
    amount: int


@pytest.mark.parametrize(
    ("row", "later"),
    [
        ({"name": "Credited", "body": '{"sum": 5}'}, {"model": model_of(Credited)}),
        ({"body": '{"sum": 5}'}, {"model": model_of(Credited)}),
        ({"body": "5"}, {"decode": lambda name, body: Deposited(5 if body == b"5" else 1)}),
    ],
    ids=["class", "field", "decode"],
)
async def test_a_row_that_cannot_be_read_sets_its_aggregate_aside_for_later_code(table, release, row, later):
    table.add("a", 1, org="x")
    async with release(table, tenant="org") as old:
        await sums(old)
        table.add("a", 2, org="x", **row)
        table.add("a", 3, org="x")
        table.add("b", 1, org="y")
        assert await old.api.of(Caller(tenant="y")).strong().snapshots(old.model).count() == 1
        with pytest.raises(NotCaughtUp, match="set aside"):
            await old.load(old.model, "a", tenant="x")
        table.run("DELETE FROM events")
        async with release(table, tenant="org", **later) as new:
            assert await sums(new) == {"a": 7, "b": 1}


async def test_a_renamed_field_is_never_read_as_its_default(table, release):
    @dataclass(frozen=True)
    class Deposited:
        sum: int = 0

    table.add("a", 1)
    async with release(table, model=model_of(Deposited)) as plane:
        with pytest.raises(NotCaughtUp, match=r"set aside.*amount"):
            await plane.load(plane.model, "a")


@pytest.mark.parametrize("decode", [None, by_msgspec])
async def test_rows_of_an_ignored_class_are_kept_for_code_that_wants_them(table, release, decode):
    table.add("a", 1)
    table.add("a", 2, 5, name="Credited")
    ignoring = model_of(Deposited, ignore_events=["Credited"])
    async with release(table, model=ignoring, decode=decode) as plane:
        assert await sums(plane) == {"a": 1}
    table.run("DELETE FROM events")
    async with release(table, model=model_of(Deposited if decode else Credited), decode=decode) as plane:
        assert await sums(plane) == {"a": 6}


async def test_a_column_of_revisions_has_rows_upcast_and_may_be_added_to_an_outbox(events, release):
    events.add("a", 1, 1)
    async with release(events) as old:
        await sums(old)
    events.run("DELETE FROM events")
    events.run("ALTER TABLE events ADD COLUMN revision int")
    for version, amount, revision in (2, 2, None), (3, 3, 1), (4, 4, 2):
        events.add("a", version, amount, revision=revision)
    events.add("newer", 1, revision=3)
    async with release(events, model=model_of(InCents), revision="revision") as new:
        assert (await new.load(new.model, "a")).state.balance == 604
        with pytest.raises(NotCaughtUp, match="newer than this code's revision"):
            await new.load(new.model, "newer")
    with pytest.raises(ModelError, match="decode or revision"):
        TableSource(events.url, "events", revision="revision", decode=by_msgspec)


async def test_rows_whose_revisions_only_the_log_knows_are_not_read_again_unasked(table, release):
    table.add("a", 1)
    async with release(table) as old:
        await sums(old)
    async with release(table, model=model_of(InCents), owner="holder") as new:
        with pytest.raises(NotCaughtUp, match="--reread"):
            await sums(new)


async def test_a_plain_rebuild_keeps_what_was_purged_before_a_reading_began(table, release):
    for id in "abc":
        table.add(id, 1)
    async with release(table, decode=times(1)) as old:
        await sums(old)
    table.run("DELETE FROM events WHERE position = 1")
    async with release(table, decode=by_msgspec) as new:
        await sums(new)
        table.restore_to(2)
        with pytest.raises(NotCaughtUp, match="--reread"):
            await new.rebuild(new.model)
        assert await log_of(new).size() == 3


async def test_a_purge_before_the_first_removal_keeps_the_log(table, release, monkeypatch):
    async def start_and_purge(reimporter, start=Reimporter.start, **keywords):
        await start(reimporter, **keywords)
        table.run("DELETE FROM events WHERE position = 1")

    for id in "ab":
        table.add(id, 1)
    async with release(table) as old:
        await sums(old)
    monkeypatch.setattr(Reimporter, "start", start_and_purge)
    async with release(table, operator="kind") as new:
        with pytest.raises(NotCaughtUp, match="--reread"):
            await sums(new)
        assert await log_of(new).size() == 2
        await new.rebuild(new.model, reread=True)
        assert await sums(new) == {"b": 1}


async def test_a_check_foresees_that_a_purged_table_cannot_be_reimported(table, release):
    for id in "ab":
        table.add(id, 1)
    new = release(table, owner="holder").model
    async with release(table) as old:
        await sums(old)
        assert await would_stop(new, log_of(old)) is None
        table.run("DELETE FROM events WHERE position = 1")
        assert "--reread" in await would_stop(new, log_of(old))


async def test_each_erasure_of_a_shared_id_has_to_be_made_again(table, release):
    for tenant in "xyz":
        table.add("shared", 1, org=tenant, kind=tenant.upper())
    async with release(table, tenant="org") as old:
        for tenant in "xy":
            await old.erase(old.model, "shared", tenant=tenant)
        async with release(table, tenant="kind") as new:
            for tenant in "XY":
                with pytest.raises(NotCaughtUp, match="erased in 'x' and 'y'"):
                    await sums(new)
                await new.erase(new.model, "shared", tenant=tenant)
            assert await held(new, new.model) == {("Z", "shared"): 1}
            with pytest.raises(NotCaughtUp, match="nothing was erased"):
                await old.erase(old.model, "shared", tenant="z")


async def test_an_erasure_outlasts_a_selection_that_leaves_its_aggregate_out(table, release):
    for id in "ab":
        table.add(id, 1, org="x", kind="X", holder=id)
    async with release(table, tenant="org") as first:
        await first.erase(first.model, "a", tenant="x")
    for where in ({"holder": "b"}, {}):
        async with release(table, tenant="kind", where=where) as later:
            assert await held(later, later.model) == {("X", "b"): 1}


async def test_a_process_that_does_not_follow_compares_what_other_code_has_imported(table, release):
    table.add("a", 1, amount=0)
    async with release(table, decode=times(1)) as old, release(table, follow=False, decode=times(2)) as new:
        assert await sums(old) == await sums(new) == {"a": 0}
        table.add("b", 1)
        await sums(old)
        [repository] = new.container.repositories()
        await repository.source_follower.poll.until(lambda: not repository.source_follower.ready)
        with pytest.raises(NotCaughtUp, match="other events"):
            await new.api.trusted().snapshots(new.model).get("b")


async def test_a_row_that_was_imported_unread_does_not_miss_a_later_upcast(table, release):
    def having(*more):
        events = [Deposited, *more]
        return lambda **keywords: AggregateType(
            "bank.account", state=Account, events=events, evolve=evolve, **keywords
        )

    def fee(**history):
        return event(**history)(make_dataclass("Fee", [("amount", int)]))

    table.add("a", 1, name="Fee")
    async with release(table, model=having()) as first:
        with pytest.raises(NotCaughtUp, match="set aside"):
            await sums(first)
    async with release(table, model=having(fee())) as second:
        assert await sums(second) == {"a": 1}
    in_cents = fee(revision=2, upcast=lambda body, _: {"amount": body["amount"] * 100})
    async with release(table, model=having(in_cents)) as third:
        with pytest.raises(NotCaughtUp, match="column of revisions"):
            await sums(third)
