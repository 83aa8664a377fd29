"""UUIDs in a followed table, in each way that a column may spell them."""

import asyncio
from contextlib import aclosing
from dataclasses import dataclass
from hashlib import md5
from typing import Annotated
from uuid import UUID

import pytest

from tests.accounts import Deposited, balances
from tests.plugins.sql.following.conftest import as_format_1, following, sums
from tests.sources.lists import QUICK_POLLS, held
from wowquery import AggregateType, Caller, F, InvalidQuery, NotCaughtUp, Projection, Ref

pytestmark = pytest.mark.usefixtures("no_notice")

ID, OTHER, TENANT, OWNER, KIND = (UUID(f"{digit}be0c1de-0000-4000-8000-00000000000f") for digit in range(5))
SPELLINGS = {
    "hyphens": str,
    "hex": lambda it: it.hex,
    "upper": lambda it: str(it).upper(),
    "braces": lambda it: f"{{{it}}}".upper(),
    "bytes": lambda it: it.bytes,
}
SCOPE = {"tenant": "org", "owner": "holder"}


def add(events, spell, id=ID, version=1, **columns):
    row = {"org": TENANT, "holder": OWNER, "kind": KIND} | columns
    events.add(spell(id), version, **{name: spell(it) for name, it in row.items()})


async def check_that_every_read_finds_it(events, spell):
    add(events, spell)
    add(events, spell, version=2)
    add(events, spell, OTHER, holder=OTHER)
    add(events, spell, KIND, kind=OTHER)
    async with events.follow(where={"kind": KIND}, **SCOPE) as plane:
        for given in (lambda it: it, str, SPELLINGS["hex"], SPELLINGS["braces"]):
            reader = plane.api.of(Caller(tenant=given(TENANT), owner=given(OWNER))).strong()
            rows, id = reader.snapshots(events.model), given(ID)
            assert (await rows.get(id)).version == await reader.events(events.model).count() == 2
            assert len(await rows.history(id)) == 2
            assert await rows.get(given(OTHER)) is None
            rows = plane.api.trusted().snapshots(events.model)
            for where in (F.id(id), F.aggregate_id == id, F.aggregate_id.in_([id, "x"])):
                assert await rows.count(where) == 1
            assert await rows.count(F.owner_id != given(OWNER)) == 1
            assert await rows.count(F.tenant_id == given(TENANT)) == 2
        assert (await plane.load(events.model, ID, tenant=TENANT)).version == 2
        assert await plane.erase(events.model, ID, tenant=TENANT)
        assert await plane.erase_tenant(TENANT) == 1
        assert await balances(plane, events.model) == {}


@pytest.mark.parametrize("spelling", SPELLINGS)
async def test_a_uuid_is_found_however_sqlite_spells_it(table, spelling):
    await check_that_every_read_finds_it(table, SPELLINGS[spelling])


@pytest.mark.parametrize(("type", "spelling"), [("uuid", "hex"), ("text", "upper"), ("bytea", "bytes")])
async def test_a_uuid_is_found_however_postgresql_spells_it(postgres_events, type, spelling):
    for name in ("aggregate_id", "org", "holder", "kind"):
        postgres_events.run(f"ALTER TABLE events ALTER {name} TYPE {type} USING NULL")
    await check_that_every_read_finds_it(postgres_events, SPELLINGS[spelling])


async def test_text_stays_as_it_is_in_a_column_with_several_spellings(table):
    ids = {md5(b"a").hexdigest(): 1, ID.hex: 2, str(KIND): 3, OTHER.hex.title(): 4}
    for id, amount in ids.items():
        table.add(id, 1, amount)
    async with table.follow() as plane:
        assert await balances(plane, table.model) == ids
        rows = plane.api.trusted().snapshots(table.model)
        assert {id: (await rows.get(id)).state.balance for id in ids} == ids
        assert {id: (await plane.load(table.model, id)).state.balance for id in ids} == ids


@pytest.mark.parametrize("column", ["id", "org", "holder"])
async def test_a_second_spelling_of_one_uuid_stops_the_follower(table, release, column):
    for spell in (SPELLINGS["hex"], str):
        row = {"id": f"a{spell(ID)}", "org": "t", "holder": "u"} | {column: spell(ID)}
        table.add(row.pop("id"), 1, **row)
        async with release(table, version=None, **SCOPE) as plane:
            if spell is str:
                with pytest.raises(NotCaughtUp, match=f"'{ID.hex}' and '{ID}' spell the same UUID.*uuids="):
                    await sums(plane)
            else:
                await sums(plane)


async def test_an_erased_aggregate_does_not_come_back_in_another_spelling(table, release):
    table.add(ID.hex, 1)
    async with release(table, version=None) as plane:
        assert await plane.erase(plane.model, ID)
        table.add(ID.hex.title(), 2)
        with pytest.raises(NotCaughtUp, match="spell the same UUID"):
            await sums(plane)
    async with release(table, version=None, uuids=["aggregate_id"]) as plane:
        assert await sums(plane) == {}


async def test_tenants_that_spell_one_uuid_never_see_each_other(table, release):
    tenants = {"a": TENANT.hex, "b": str(TENANT)}
    for id, tenant in tenants.items():
        table.add(id, 1, org=tenant)

    async def check(plane):
        for id, tenant in tenants.items():
            rows = plane.api.of(Caller(tenant=tenant)).stale().snapshots(plane.model)
            assert [it.aggregate_id for it in await rows.list()] == [id]

    async with release(table, tenant="org", uuids=False) as plane:
        await sums(plane)
        await check(plane)
    async with release(table, tenant="org") as plane:
        with pytest.raises(NotCaughtUp, match=r"tenants .* spell the same UUID.*--reread.*uuids=False"):
            await sums(plane)
        await check(plane)


async def test_spellings_are_found_in_a_log_whose_rows_have_gone(table, release):
    table.add(ID.hex, 1, org=TENANT.hex)
    async with release(table, tenant="org", follow=False) as old:
        await sums(old)
        await as_format_1(old)
    table.add("kept", 1, org=str(OTHER))
    async with release(table, tenant="org", uuids=False) as plane:
        await sums(plane)
    table.run("DELETE FROM events WHERE position = 1")
    async with release(table, tenant="org") as plane:
        assert await plane.api.of(Caller(tenant=TENANT)).snapshots(plane.model).get(ID)


async def test_a_read_that_waits_for_a_version_finds_the_first_row_of_a_spelling(table):
    async with table.follow(QUICK_POLLS) as plane, asyncio.timeout(5):
        await balances(plane, table.model)
        table.add(ID.hex, 1)
        assert await plane.api.trusted().snapshots(table.model).get(ID, min_version=1)


@dataclass(frozen=True)
class Total:
    holder: str


def totals_of(*sources, **keywords):
    return Projection(
        "bank.total",
        state=Total,
        sources=sources,
        key=lambda _, source: [source.aggregate_id, OTHER, OTHER.hex],
        evolve=lambda total, event, source: Total(source.owner_id or ""),
        **keywords,
    )


async def test_erasing_a_tenant_leaves_another_spelling_in_a_model_that_follows_nothing(table):
    add(table, SPELLINGS["hex"])
    table.follow(tenant="org")
    async with following(table.model, cards) as plane:
        await plane.append(cards, "c", [Card(ID, "")], tenant=TENANT.hex)
        assert await plane.erase_tenant(TENANT) == 1
        assert await balances(plane, table.model) == {}
        assert await plane.load(cards, "c", tenant=TENANT.hex)


async def test_a_projection_is_found_by_a_uuid_in_any_spelling(table):
    add(table, SPELLINGS["hex"])
    table.follow(tenant="org")
    async with following(table.model, totals := totals_of(table.model)) as plane:
        for tenant in (TENANT, TENANT.hex, SPELLINGS["braces"](TENANT)):
            rows = plane.api.of(Caller(tenant=tenant)).strong().snapshots(totals)
            assert (await rows.get(ID)).aggregate_id == ID.hex
            assert await rows.count(F.id(ID)) == 1
            for id in (str(OTHER), OTHER.hex):
                assert (await rows.get(id)).aggregate_id == id
        assert await plane.api.of(Caller(tenant=OTHER)).snapshots(totals).count() == 0


async def test_a_live_query_of_a_projection_sees_the_first_row_of_a_spelling(table):
    table.follow(tenant="org")
    async with following(table.model, totals := totals_of(table.model), query=QUICK_POLLS) as plane:
        rows = plane.api.of(Caller(tenant=TENANT)).snapshots(totals)
        async with aclosing(rows.watch({"kind": "count"})) as answers, asyncio.timeout(5):
            assert (await anext(answers))["count"] == 0
            add(table, SPELLINGS["hex"])
            assert (await anext(answers))["count"] == 3


async def test_a_reference_that_worked_is_refused_once_its_target_has_another_spelling(table):
    table.follow(tenant="org")
    async with following(table.model, cards) as plane:
        rows = plane.api.of(Caller(tenant=TENANT)).strong().snapshots(cards)
        for _ in range(3):
            assert await rows.count(F.refs["account"].state.balance == 1) == 0
        add(table, SPELLINGS["hex"])
        for _ in range(2):
            with pytest.raises(InvalidQuery, match="spells in another way"):
                await rows.count(F.refs["account"].state.balance == 1)


@dataclass(frozen=True)
class Note:
    total_id: Annotated[UUID, Ref("bank.total")]


async def test_a_reference_to_a_projection_whose_ids_may_be_spelled_otherwise_is_refused(table):
    table.add(str(KIND), 1)
    table.add(ID.hex, 1)
    table.follow()
    notes = AggregateType("bank.note", state=Note, events=[Note], evolve=lambda _, it: it)
    async with following(table.model, totals_of(table.model), notes, cards) as plane:
        for model, name in ((notes, "total"), (cards, "account")):
            with pytest.raises(InvalidQuery, match="spells in another way"):
                await plane.api.trusted().strong().snapshots(model).list(include=[name])


async def test_a_projection_refuses_a_scope_that_it_may_hold_in_another_spelling(table):
    add(table, SPELLINGS["hex"])
    table.follow(**SCOPE)
    totals = totals_of(table.model, owner=lambda it: it.holder)
    async with following(table.model, totals) as plane:
        rows = plane.api.of(Caller(tenant=TENANT, owner=OWNER.hex)).strong().snapshots(totals)
        assert await rows.count() == 3
        with pytest.raises(InvalidQuery, match=r"may hold this owner in another spelling.*uuids="):
            await plane.api.of(Caller(tenant=TENANT, owner=OWNER)).snapshots(totals).count()
    own = AggregateType("bank.cash", state=Total, events=[Deposited], evolve=lambda *_: Total(""))
    async with following(table.model, own, totals := totals_of(table.model, own)) as plane:
        with pytest.raises(InvalidQuery, match="may hold this tenant in another spelling"):
            await plane.api.of(Caller(tenant=TENANT)).strong().snapshots(totals).count()


async def test_columns_that_are_named_as_uuids_have_one_spelling(table):
    for version, spell in enumerate(SPELLINGS.values(), 1):
        add(table, spell, version=version)
    async with table.follow(uuids=["aggregate_id", "org"], tenant="org") as plane:
        assert await held(plane, table.model) == {(str(TENANT), str(ID)): 5}
        assert await plane.api.of(Caller(tenant=TENANT.hex)).snapshots(table.model).get(ID.hex)


async def test_a_live_query_sees_the_first_row_in_a_spelling_that_was_not_known(table):
    async with table.follow(QUICK_POLLS, **SCOPE) as plane:
        rows = plane.api.of(Caller(tenant=TENANT)).snapshots(table.model)
        async with aclosing(rows.watch({"kind": "count", "filter": F.id(ID)})) as answers, asyncio.timeout(5):
            assert (await anext(answers))["count"] == 0
            add(table, SPELLINGS["hex"])
            assert (await anext(answers))["count"] == 1


async def test_a_process_that_only_reads_knows_the_spellings_after_the_rows_have_gone(table, release):
    add(table, SPELLINGS["hex"])
    async with release(table, **SCOPE) as plane:
        await sums(plane)
    table.run("DELETE FROM events")
    async with release(table, follow=False, **SCOPE) as plane:
        assert await plane.api.of(Caller(tenant=TENANT)).stale().snapshots(plane.model).get(ID)


@pytest.mark.parametrize("is_format_1", [False, True])
async def test_naming_uuids_later_splits_no_aggregate_and_keeps_erasures(table, release, is_format_1):
    for id in (ID, OTHER):
        table.add(id.hex, 1)
    async with release(table, follow=False) as old:
        assert await old.erase(old.model, OTHER.hex)
        if is_format_1:
            await as_format_1(old)
    table.add(ID.hex, 2)
    async with release(table, uuids=["aggregate_id"]) as new:
        assert await sums(new) == {str(ID): 2}


async def test_a_log_of_format_1_keeps_its_ids_and_finds_them_by_a_uuid_too(table, release):
    table.add(ID.hex, 1)
    async with release(table, follow=False) as old:
        await sums(old)
        await as_format_1(old)
    async with release(table) as new:
        assert await sums(new) == {ID.hex: 1}
        assert await new.load(new.model, ID)


@dataclass(frozen=True)
class Card:
    account_id: Annotated[UUID, Ref("bank.account")]
    text_id: Annotated[str, Ref("bank.account")]


cards = AggregateType("bank.card", state=Card, events=[Card], evolve=lambda _, it: it)


@pytest.mark.parametrize(
    ("keywords", "tenant", "works", "refused"),
    [
        ({}, TENANT.hex, "text", {"account": "spells in another way.*uuids="}),
        ({"uuids": ["aggregate_id"]}, TENANT, None, {"account": "spell their tenants differently"}),
        ({"uuids": ["aggregate_id", "org"]}, TENANT, "account", {}),
    ],
)
async def test_a_reference_finds_its_target_or_says_what_to_declare(table, keywords, tenant, works, refused):
    add(table, SPELLINGS["hex"])
    table.follow(tenant="org", **keywords)
    async with following(table.model, cards) as plane:
        await plane.append(cards, "c", [Card(ID, ID.hex)], tenant=tenant)
        rows = plane.api.of(Caller(tenant=tenant)).strong().snapshots(cards)
        for name, message in refused.items():
            for read in (rows.get("c", include=[name]), rows.count(F.refs[name].state.balance == 1)):
                with pytest.raises(InvalidQuery, match=message):
                    await read
        if works:
            assert await rows.count(F.refs[works].state.balance == 1) == 1
            assert (await rows.get("c", include=[works])).refs[works].state.balance == 1
