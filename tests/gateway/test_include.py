import asyncio
import logging
import pickle
from contextlib import aclosing
from functools import partial

import pytest

from tests.gateway.billing import (
    NAMES,
    ROWS,
    WITH_CUSTOMER,
    Closed,
    Customer,
    Invoice,
    Tag,
    acme,
    billing,
    billing_plane,
    customer_type,
    customers,
    invoices,
    names,
    store,
    tags,
)
from tests.gateway.shop import NO_POLLS, PHONE, Tap, ids, refused
from tests.planes import settings_with
from wowquery import (
    BlockingPlane,
    Caller,
    Commit,
    F,
    Forbidden,
    MalformedQuery,
    NotCaughtUp,
    QueryPlane,
    QueryTimeout,
    Snapshot,
)

CUSTOMER = ["customer"]
BY_ANN = F.refs.customer.state.name == "Ann"


def coming(answers):
    return asyncio.wait_for(anext(answers), 20)


async def test_a_row_has_its_targets_as_snapshots():
    async with billing() as plane:
        row = await acme(plane).first(include=["tags", "customer", "tags"])
        assert row.refs["customer"] == await acme(plane, customers).get("bob")
    assert isinstance(row, Snapshot)
    assert list(row.refs) == ["tags", "customer"]
    assert [each and each.state.label for each in row.refs["tags"]] == ["Big", None, "New", "Big"]
    assert pickle.loads(pickle.dumps(row)) == row
    assert dict(row)["refs"]["tags"][0]["state"] == {"label": "Big"}


async def test_a_reference_is_included_by_its_name_or_its_path_alone_or_in_a_list():
    async with billing() as plane:
        for given in ("customer", F.refs.customer, [F.refs.customer, "customer"]):
            assert list((await acme(plane).get("i1", include=given)).refs) == ["customer"]


async def test_a_row_with_targets_prints_as_a_snapshot_and_differs_only_by_a_target_that_both_have():
    async with billing() as plane:
        bob = partial(acme(plane, customers).get, "bob")
        plain, before = await bob(), await bob(include=["parent"])
        await store(plane, customers, {"ann": Customer("Anna")})
        after = await bob(include=["parent"])
    assert (plain == before, before != plain, len({plain, before})) == (True, False, 1)
    assert before != after != before.refs["parent"]
    assert repr(before) == f"{repr(plain)[:-1]}, refs={{'parent': {before.refs['parent']!r}}})"


async def test_a_reference_that_was_not_included_says_how_to_get_it():
    async with billing() as plane:
        plain, with_tags = await acme(plane).first(), await acme(plane).first(include=["tags"])
    assert (plain.refs, "refs" in dict(plain)) == ({}, False)
    for row in (plain, with_tags):
        with pytest.raises(KeyError, match=r"include=\['customer'\]"):
            row.refs["customer"]


def test_every_blocking_read_includes():
    with BlockingPlane(billing_plane()) as plane:
        for model, states in ROWS.items():
            plane.append_all(model, [Commit(id, [it], tenant="acme") for id, it in states.items()])
        mine = acme(plane)
        for rows in (
            mine.list(include=CUSTOMER),
            mine.paged(include=CUSTOMER).items,
            mine.cursor(include=CUSTOMER).items,
            mine.stream(include=CUSTOMER),
            mine.query(WITH_CUSTOMER),
        ):
            assert names(rows) == NAMES
        assert names([mine.first(include=CUSTOMER), mine.get("i2", include=CUSTOMER)]) == ["Bob", "Ann"]


async def test_it_takes_one_statement_for_each_reference_and_none_without_ids(monkeypatch):
    async with billing() as plane:
        tap = Tap(monkeypatch, "select")
        await acme(plane).list(include=["customer", "tags"])
        assert len(tap.calls) == 3
        await acme(plane).list(F.id("i4"), include=["customer", "tags"])
        assert len(tap.calls) == 4


async def test_a_past_snapshot_has_the_targets_that_it_named_as_they_are_now():
    async with billing() as plane:
        await store(plane, invoices, {"i1": Invoice("ann")})
        await store(plane, customers, {"bob": Customer("Robert")})
        rows = [
            await acme(plane).get("i1", include=CUSTOMER, **when)
            for when in ({"version": 1}, {"min_version": 2})
        ]
        assert names(rows) == ["Robert", "Ann"]
        assert await acme(plane).get("none", include=CUSTOMER) is None


async def test_a_wrong_include_is_refused_whether_or_not_a_row_matches():
    async with billing() as plane:
        with refused("unknown-field", saying="the nearest is customer"):
            await acme(plane).list(F.match_none(), include=["costumer"])
        with refused("unknown-field", saying="the nearest is customer"):
            await acme(plane).get("none", include=["costumer"])
        with refused("unsupported-capability", saying="only snapshots have references"):
            await plane.api.trusted().events(invoices).list(include=CUSTOMER)
        for wrong in (None, [1], F.state.customer_id):
            with pytest.raises(MalformedQuery, match="include"):
                await acme(plane).list(include=wrong)


async def test_targets_are_masked_for_the_reader_and_an_unmasking_is_audited_once_for_each_model(caplog):
    async with billing(query={"stream": {"chunk-size": 1}}) as plane:
        assert PHONE not in repr(
            [await acme(plane).list(include=CUSTOMER), await acme(plane).query(WITH_CUSTOMER)]
        )
        revealed = plane.api.of(Caller(tenant="acme", reveal=True)).snapshots(invoices)
        with caplog.at_level(logging.INFO, "wowquery.audit"):
            rows = [row async for row in revealed.stream(include=CUSTOMER)]
            await revealed.count(BY_ANN)
            await revealed.get("i1", include=CUSTOMER)
    assert rows[0].refs["customer"].state.phone == PHONE
    for model in ("crm.customer", "billing.invoice"):
        assert sum(model in each for each in caplog.messages) == 3


async def test_a_targets_policy_that_forbids_refuses_the_read_even_of_no_rows():
    def policy(caller):
        raise Forbidden("no customers for you")

    async with billing(customer_type(policy=policy)) as plane:
        mine = plane.api.of(Caller(tenant="acme")).snapshots(invoices)
        for read in (mine.list(F.match_none(), include=CUSTOMER), mine.get("none", include=CUSTOMER)):
            with pytest.raises(Forbidden):
                await read
        assert len(await mine.list(include=["tags"])) == 4


async def test_every_tenant_finds_a_target_whose_tenant_is_fixed():
    async with billing_plane(aggregates={"crm.tag": {"tenant": "shared"}}) as plane:
        await plane.append("crm.tag", "new", [Tag("New")])
        for tenant in "ab":
            await store(plane, invoices, {"i": Invoice(tag_ids=["new"])}, tenant)
        for reader in (plane.api.trusted(), plane.api.of(Caller(tenant="a"))):
            rows = await reader.snapshots(invoices).list(include=["tags"])
            assert {row.refs["tags"][0].tenant_id for row in rows} == {"shared"}


async def test_a_projection_keeps_a_target_whole_unless_it_names_paths_in_it():
    async with billing() as plane:

        async def projected(*paths):
            return await acme(plane).query(
                WITH_CUSTOMER | {"kind": "single", "projection": {"include": paths}}
            )

        assert (await projected("version"))["refs"]["customer"]["aggregateId"] == "bob"
        assert await projected("refs") == await projected("refs.customer")
        assert await projected("refs.customer.state.name") == {
            "refs": {"customer": {"state": {"name": "Bob"}}}
        }


async def test_too_many_targets_refuse_a_list_and_shorten_the_chunks_of_a_stream(monkeypatch):
    async with billing(budget={"max-included-rows": 4}) as plane:
        assert len(await acme(plane).list(limit=1, include=["tags"])) == 1
        with refused("size-out-of-range", saying="in-process.max-included-rows"):
            await acme(plane).list(include=["tags"])
        rows = [row async for row in acme(plane).stream(include=["tags"], with_positions=True)]
        assert [(row.aggregate_id, len(row.refs["tags"])) for row, _ in rows] == [
            ("i1", 4),
            ("i2", 1),
            ("i3", 0),
            ("i4", 0),
        ]
        assert ids([row async for row in acme(plane).stream(include=["tags"], after=rows[1][1])]) == [
            "i3",
            "i4",
        ]


async def test_the_budget_bounds_the_query_and_not_the_reading_of_its_targets():
    budget = {"max-filter-values": 1, "max-filter-nodes": 1, "max-references": 1}
    async with billing(budget=budget) as plane:
        assert names(await acme(plane).list(include=CUSTOMER)) == NAMES
        with refused("size-out-of-range", saying="max-references"):
            await acme(plane).list(BY_ANN, include=["tags"])


async def test_one_permit_is_enough():
    async with billing(query={"max-concurrent": 1, "max-wait": 0}) as plane:
        assert names(await acme(plane).list(BY_ANN, include=["customer", "tags"])) == ["Ann"]


async def test_the_rows_and_their_targets_share_one_timeout(monkeypatch):
    async with billing(budget={"timeout": "150ms"}) as plane:
        records = type(plane.gateway.target(invoices, "snapshot").records)
        select = records.select

        async def slow(*arguments):
            await asyncio.sleep(0.06)
            return await select(*arguments)

        monkeypatch.setattr(records, "select", slow)
        with pytest.raises(QueryTimeout, match=r"0\.15s"):
            await acme(plane).list(include=["customer", "tags"])


async def test_a_cached_count_is_dropped_by_a_write_to_a_joined_model_and_to_no_other(monkeypatch):
    async with billing() as plane:
        tap = Tap(monkeypatch, "count")
        assert await acme(plane).count(BY_ANN) == 1
        await store(plane, tags, {"old": Tag("Old")})
        assert (await acme(plane).count(BY_ANN), len(tap.calls)) == (1, 1)
        await store(plane, customers, {"bob": Customer("Ann")})
        assert await acme(plane).count(BY_ANN) == 2
        large = F.referrers(invoices, "customer").any(F.state.total > 15)
        assert await acme(plane, customers).count(large) == 1
        await store(plane, invoices, {"i1": Invoice("bob", 99)})
        assert await acme(plane, customers).count(large) == 2


async def test_callers_whom_a_targets_policy_tells_apart_share_no_count():
    ranked = customer_type(policy=lambda caller: F.state.rank <= caller.attributes["rank"])
    async with billing(ranked) as plane:
        readers = [plane.api.of(Caller(tenant="acme", attributes={"rank": rank})) for rank in range(3)]
        found = F.refs.customer.is_not_null()
        assert [await each.snapshots(invoices).count(found) for each in readers] == [0, 1, 2]


async def test_a_watch_follows_its_included_and_its_joined_models_and_then_lets_go():
    async with billing(query=NO_POLLS) as plane:
        async with (
            aclosing(acme(plane).watch(WITH_CUSTOMER)) as rows,
            aclosing(acme(plane).watch({"kind": "count", "filter": BY_ANN})) as counts,
        ):
            assert (names(await coming(rows)), (await coming(counts))["count"]) == (NAMES, 1)
            await store(plane, customers, {"nobody": Customer("Ann"), "bob": Closed()})
            assert names(await coming(rows)) == [None, "Ann", "Ann", None]
            assert (await coming(counts))["count"] == 2
        assert not plane.gateway.target(customers, "snapshot").followers[0].watchers


async def test_a_watch_sees_another_process_change_a_target():
    shared = {"stores": {"main": {"url": "memory://watched-target"}}}
    polling = billing(query={"watch": {"poll-interval": "2ms"}}, **shared)
    async with (
        polling as plane,
        billing_plane(**shared) as other,
        aclosing(acme(plane).watch(WITH_CUSTOMER)) as rows,
    ):
        await coming(rows)
        await store(other, customers, {"bob": Customer("Robert")})
        assert names(await coming(rows))[0] == "Robert"


async def test_a_strong_read_waits_for_the_copy_of_a_target_in_another_store(tmp_path):
    def plane_of(**wow):
        stores = {name: {"url": f"sqlite:///{tmp_path}/{name}.db"} for name in ("main", "copy")}
        copied = {"crm.customer": {"query": {"snapshot": {"store": "copy"}}}}
        settings = settings_with(stores=stores, aggregates=copied, query=NO_POLLS, **wow)
        return QueryPlane([customers, tags, invoices], settings=settings)

    async with plane_of() as plane, plane_of(follow=False) as writer:
        await store(writer, invoices, {"i": Invoice("ann")})
        strong = plane.api.trusted(tenant="acme").strong().snapshots(invoices)
        for name in ("Ann", "Anne"):
            await store(writer, customers, {"ann": Customer(name)})
            assert names(await strong.list(include=CUSTOMER)) == [name]
        await store(writer, customers, {"ann": Customer("Anna")})
        assert names([await strong.get("i", include=CUSTOMER)]) == ["Anna"]
        with refused("unsupported-capability", saying="different stores"):
            await strong.list(BY_ANN)


async def test_a_target_that_is_set_aside_refuses_the_reads_that_touch_its_model_unless_stale():
    shared = {"stores": {"main": {"url": "memory://set-aside-target"}}}
    async with billing(customer_type(events=[Customer]), **shared) as old, billing_plane(**shared) as new:
        await store(new, customers, {"bob": Closed()})
        reader = old.api.trusted(tenant="acme")
        mine = reader.strong().snapshots(invoices)
        for read in (
            mine.list(include=CUSTOMER),
            mine.count(BY_ANN),
            mine.get("i2", include=CUSTOMER),
            anext(mine.stream(include=CUSTOMER)),
            anext(mine.watch(WITH_CUSTOMER)),
        ):
            with pytest.raises(NotCaughtUp, match=r"crm\.customer"):
                await read
        assert len(await mine.list(include=["tags"])) == 4
        assert names(await reader.stale().snapshots(invoices).list(include=CUSTOMER)) == NAMES


async def test_explain_has_a_line_for_each_include_and_hides_a_targets_policy():
    async with billing(customer_type(policy=lambda _: F.state.rank > 1)) as plane:
        trusted = await acme(plane).explain(WITH_CUSTOMER)
        mine = plane.api.of(Caller(tenant="acme")).snapshots(invoices)
        for query in (WITH_CUSTOMER, {"kind": "count", "filter": BY_ANN}):
            explained = await mine.explain(query)
            assert (explained.statement, "rank" in repr(explained)) == (None, False)
    assert trusted.query.splitlines()[1].startswith("include customer from crm.customer: select where")
    assert "include customer from crm.customer:" in trusted.plan


async def test_the_descriptor_offers_only_the_references_that_work():
    async with billing() as plane:
        offered = {each["name"]: each for each in (await acme(plane).describe())["references"]}
        referrers = (await acme(plane, tags).describe())["referrers"]
    assert [(it["include"], it["filter"], it["sort"]["paged"]) for it in offered.values()] == [
        (True, True, True),
        (True, True, False),
    ]
    assert referrers == [{"model": "billing.invoice", "reference": "tags"}]


async def test_a_histogram_may_follow_a_reference():
    async with billing() as plane:
        months = await acme(plane).aggregate(
            BY_ANN, group_by=[F.state.due.date_histogram("month")], metrics=[F.count("n")]
        )
    assert [row["n"] for row in months] == [1]


@pytest.mark.parametrize(
    ("query", "shape"),
    [
        ({"include": ["customer", "hush"]}, "include=[customer, ?]"),
        ({"filter": BY_ANN}, "filter=eq(refs.customer.state.name, value=?)"),
        ({"filter": F.refs.hush.state.name == "hush"}, "filter=eq(?, value=?)"),
        (
            {"filter": F.refs.tags.any(F.state.label == "hush")},
            "filter=element-match(refs.tags, eq(state.label, value=?))",
        ),
        (
            {"filter": F.referrers(customers, "parent").any(F.state.rank == 7)},
            "filter=referrers(model=crm.customer, reference=parent, eq(state.rank, value=?))",
        ),
        ({"filter": F.referrers("hu.sh", "hush").any()}, "filter=referrers(model=?, reference=?)"),
    ],
)
async def test_the_slow_log_names_only_the_references_that_are_declared(caplog, query, shape):
    async with billing_plane(query={"slow-threshold": "PT0.000001S"}) as plane:
        await asyncio.gather(acme(plane).query({"kind": "list", **query}), return_exceptions=True)
    assert [each.partition("shape=")[2] for each in caplog.messages] == [f"list({shape})"]
