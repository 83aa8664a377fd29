"""The listing of runs, and what it costs to keep up."""

import asyncio
from collections import Counter
from contextlib import aclosing
from copy import copy
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated

import pytest
from temporalio.client import Client
from temporalio.common import SearchAttributeKey, SearchAttributePair, TypedSearchAttributes

from tests.plugins.temporal.runs import Shop, delete, eventually, keywords, orders_of, plane_of
from tests.plugins.temporal.shop import Parcel
from wowquery import AggregateNotFound, F, InvalidQuery, NotCaughtUp, Projection, Rejected, Sensitive
from wowquery_temporal import listing


@dataclass(frozen=True)
class Last:
    status: str


def stage(state):
    return state.attributes.Stage


async def commits_of(shop):
    return [it async for it, _ in shop.plane.commits(shop.model) if it.id.startswith(shop.tenant)]


class Metered:
    """A client that counts its calls of the visibility store, and the rows that they give."""

    def __init__(self, client):
        self.counts, self.queries = Counter(), []
        service = copy(client.service_client)
        service.workflow_service = calls = copy(service.workflow_service)
        for name in "list_workflow_executions", "count_workflow_executions":
            setattr(calls, name, self._counting(getattr(calls, name)))
        self.client = Client(**client.config() | {"service_client": service})

    def _counting(self, call):
        async def counted(request, **options):
            response = await call(request, **options)
            self.queries.append(request.query)
            rows = len(getattr(response, "executions", ()))
            self.counts.update(calls=1, rows=rows, passes=" OR " in request.query)
            return response

        return counted

    async def over(self, passes):
        """The counts of the next few passes."""
        self.counts.clear()
        while self.counts["passes"] < passes:
            await asyncio.sleep(0.002)
        return self.counts.copy()


class TestListing:
    async def test_runs_are_listed_counted_and_grouped_however_they_end(self, acme):
        endings = {"completed": "complete", "failed": "fail", "continued": "continue"}
        for name in *endings, "canceled", "terminated", "running":
            await acme.start(name)
        await acme.start_directly("timed_out", execution_timeout=timedelta(milliseconds=200))
        first_run = (await acme.handle("continued").describe()).run_id
        for name, how in endings.items():
            await acme.signal(name, "end", {"how": how})
        await acme.handle("canceled").cancel()
        await acme.handle("terminated").terminate()

        closed = "completed", "failed", "canceled", "terminated", "timed_out"
        await eventually(
            acme.listed, {it: it for it in closed} | {"running": "running", "continued": "running"}
        )
        await eventually(lambda: acme.rows.count(F.state.run_id == first_run), 0)
        assert await acme.rows.count(F.state.close_time > datetime.now(UTC) - timedelta(minutes=1)) == 5
        groups = await acme.rows.aggregate(group_by=[F.state.status.terms()], metrics=[F.count("runs")])
        assert {"status": "running", "runs": 2} in groups
        with pytest.raises(Rejected, match="is failed"):
            await acme.ask("failed", "summary", reject="not-completed-cleanly")
        assert await acme.ask("canceled", "summary")

    async def test_a_watch_sees_a_search_attribute_change_long_after_the_start(self, acme):
        async with Shop(acme.client, acme.tenant, overlap=timedelta(milliseconds=1), sweep=5) as shop:
            await shop.start("o")
            await eventually(shop.listed, {"o": "running"})
            packed = {"kind": "list", "filter": F.state.attributes.Stage == "packed"}
            async with aclosing(shop.rows.watch(packed)) as answers:
                assert await anext(answers) == []
                await shop.handle("o").signal("label", args=["Stage", "packed"])
                assert len(await asyncio.wait_for(anext(answers), 20)) == 1

    async def test_each_type_of_search_attribute_is_a_typed_field(self, acme):
        due = datetime(2030, 1, 2, 3, 4, 5, 678000, UTC)
        values = {
            SearchAttributeKey.for_int("Items"): 3,
            SearchAttributeKey.for_float("Weight"): 2.0,
            SearchAttributeKey.for_bool("Urgent"): False,
            SearchAttributeKey.for_datetime("Due"): due,
            SearchAttributeKey.for_keyword_list("Labels"): ["gift"],
            SearchAttributeKey.for_keyword("Tenant"): acme.tenant,
        }
        await acme.start_directly(
            "o", TypedSearchAttributes([SearchAttributePair(*it) for it in values.items()])
        )
        async with Shop(acme.client, acme.tenant, attributes=list(values)) as shop:
            expected = {key.name: value for key, value in values.items()}
            await eventually(lambda: shop.listed(lambda state: vars(state.attributes)), {"o": expected})
            assert (
                await shop.rows.count((F.state.attributes.Due == due) & (F.state.attributes.Items > 2)) == 1
            )
        async with Shop(acme.client, acme.tenant, attributes={"Items": Annotated[int, Sensitive()]}) as shop:
            assert await shop.listed(lambda state: state.attributes.Items) == {"o": None}
        async with Shop(acme.client, acme.tenant, attributes={"Items": str}) as shop:
            with pytest.raises(NotCaughtUp, match="declares the search attribute Items as str"):
                await shop.plane.api.trusted().snapshots(shop.model).count()

    async def test_a_row_follows_its_runs_tenant_and_takes_no_past_along(self, acme):
        other, everyone = acme.reader_of(tenant=acme.id("other")), acme.plane.api.trusted()
        for name in "moved", "dropped", "reused":
            await acme.start(name)
        await acme.start_directly("bare", keywords())
        await acme.start_directly("empty", keywords(Tenant=""))
        await acme.handle("reused").terminate()
        await eventually(acme.listed, {"moved": "running", "dropped": "running", "reused": "terminated"})

        await acme.signal("moved", "label", {"name": "Tenant", "value": acme.id("other")})
        await acme.signal("dropped", "label", {"name": "Tenant", "value": None})
        await acme.start_directly("reused", keywords(Tenant=acme.id("other")))
        await eventually(acme.listed, {})
        await eventually(lambda: acme.listed(by=other), {"moved": "running", "reused": "running"})
        assert [row.version for row in await other.snapshots(acme.model).list()] == [1, 1]
        assert not {"bare", "empty", "dropped"} & (await acme.listed(by=everyone)).keys()

        await acme.handle("bare").signal("label", args=["Tenant", acme.tenant])
        await acme.handle("moved").signal("label", args=["Tenant", acme.tenant])
        await eventually(acme.listed, {"bare": "running", "moved": "running"})

    async def test_an_ask_that_finds_a_run_in_another_tenant_has_its_row_moved(self, acme, monkeypatch):
        await acme.start("o")
        await eventually(acme.listed, {"o": "running"})
        await asyncio.sleep(0.05)
        # Neither the sweep nor the overlap is to find it.
        monkeypatch.setattr(listing, "_OPEN", "RunId = 'none'")
        async with Shop(acme.client, acme.tenant, overlap=timedelta(milliseconds=50)) as shop:
            assert await shop.listed() == {"o": "running"}
            await shop.handle("o").signal("label", args=["Tenant", acme.id("other")])

            async def listed_after_an_ask():
                with pytest.raises(AggregateNotFound):
                    await shop.ask("o", "summary")
                return await shop.listed()

            await eventually(listed_after_an_ask, {})

    async def test_a_run_with_an_overlong_id_or_an_empty_owner_is_listed(self, acme):
        for ending in "ab":
            await acme.start_directly("é" * 480 + ending)
        await acme.start_directly("o", keywords(Tenant=acme.tenant, Owner=""))
        await eventually(acme.rows.count, 3)
        assert await acme.rows.count(F.aggregate_id.starts_with(acme.id("é" * 200))) == 2

    async def test_a_deleted_run_is_erased_and_its_id_can_be_used_again(self, acme):
        for name in "kept", "deleted":
            await acme.start(name)
            await acme.handle(name).terminate()
        await eventually(acme.listed, {"kept": "terminated", "deleted": "terminated"})
        await delete(acme.client, acme.id("deleted"))
        await eventually(acme.listed, {"kept": "terminated"})
        assert [it.erased for it in await commits_of(acme) if it.id == acme.id("deleted")] == [True]
        await acme.start("deleted")
        await eventually(acme.listed, {"kept": "terminated", "deleted": "running"})

    async def test_no_text_of_a_users_gets_into_a_visibility_query(self, acme):
        text, metered = "x' OR Tenant != '\\\"", Metered(acme.client)
        async with Shop(metered.client, acme.id(text)) as shop:
            await shop.start(text)
            await shop.signal(text, "label", {"name": "Stage", "value": text})
            await eventually(lambda: shop.listed(stage), {text: text})
            assert await shop.rows.count(F.state.attributes.Stage == text) == 1
        assert not [query for query in metered.queries if "x'" in query]

    async def test_an_unchanged_run_adds_no_commit_with_two_followers_or_after_a_restart(
        self, acme, sqlite_url
    ):
        metered = Metered(acme.client)
        first, second = (Shop(metered.client, acme.tenant, settings={"url": sqlite_url}) for _ in "12")
        await acme.start("o")
        async with first, second:
            await eventually(lambda: second.listed(stage), {"o": None})
            for value in "packed", "sent", "packed":
                await acme.signal("o", "label", {"name": "Stage", "value": value})
                await eventually(lambda: first.listed(stage), {"o": value})
            await metered.over(4)
        async with first:
            await metered.over(4)
            assert [it.version for it in await commits_of(first)] == [1, 2, 3, 4]

    async def test_another_declaration_lists_the_runs_again(self, acme, sqlite_url):
        await acme.start("o", space=acme.id("north"))
        async with Shop(acme.client, acme.tenant, settings={"url": sqlite_url}) as shop:
            await eventually(shop.listed, {"o": "running"})
        async with Shop(acme.client, acme.tenant, settings={"url": sqlite_url}, owner="Mistyped") as shop:
            with pytest.raises(NotCaughtUp, match="search attribute Mistyped"):
                await shop.plane.api.trusted().snapshots(shop.model).count()
            assert await commits_of(shop)
        model = orders_of(acme.client, tenant="Team", space=None, attributes={"Tenant": str})
        async with plane_of(model, url=sqlite_url) as plane:
            [row] = await plane.api.trusted(tenant=acme.id("north")).snapshots(model).list()
            assert row.state.attributes.Tenant == acme.tenant
            assert await plane.api.trusted(tenant=acme.tenant).snapshots(model).count() == 0

    async def test_the_counts_find_a_start_and_a_close_that_showed_too_late(self, acme, monkeypatch):
        class AnHourAhead(datetime):
            @classmethod
            def now(cls, zone):
                return datetime.now(zone) + timedelta(hours=1)

        await acme.start("closed")
        monkeypatch.setattr(listing, "datetime", AnHourAhead)
        async with Shop(acme.client, acme.tenant) as shop:
            await eventually(shop.listed, {"closed": "running"})
            await acme.start("both")
            for name in "closed", "both":
                await acme.handle(name).terminate()
            await eventually(shop.listed, {"closed": "terminated", "both": "terminated"})

    async def test_a_rebuild_lists_the_runs_again_but_not_those_of_an_erased_tenant(self, acme):
        everyone = acme.plane.api.trusted()
        await acme.start("kept")
        await acme.start("erased", tenant=acme.id("other"))
        await eventually(lambda: everyone.snapshots(acme.model).count(F.aggregate_id == acme.id("erased")), 1)
        await eventually(acme.listed, {"kept": "running"})
        assert await acme.plane.erase_tenant(acme.id("other")) == 1
        # To report its progress, it also reads the source while the old rows are still there.
        await acme.plane.rebuild(acme.model, reread=True, on_progress=lambda *_: None)
        assert (await acme.listed(by=everyone)).keys() & {"kept", "erased"} == {"kept"}

    async def test_a_projection_of_runs_is_fed_and_is_never_strong(self, acme):
        await acme.start("o")
        model = orders_of(acme.client)
        last = Projection(
            "shop.last",
            state=Last,
            sources=[model],
            key=lambda event, source: "all",
            evolve=lambda _, event, source: Last(event.status),
        )
        async with plane_of(model, last) as plane:
            reader = plane.api.trusted(tenant=acme.tenant)
            await eventually(lambda: reader.snapshots(last).count(F.state.status == "running"), 1)
            with pytest.raises(InvalidQuery, match="can be strong"):
                await reader.strong().snapshots(last).count()

    async def test_keeping_up_costs_what_has_changed_and_not_the_number_of_runs(self, acme, monkeypatch):
        async def start(names):
            await asyncio.gather(
                *(acme.start_directly(it, workflow="Parcel", task_queue="nobody") for it in names)
            )

        # Each of the three changes may have a period of its own listed.
        monkeypatch.setattr(listing, "_FEW_RUNS", 10)
        metered, runs = Metered(acme.client), 150
        await start(range(runs))
        # With next to no overlap, only the counts find some of the changes.
        options = {"overlap": timedelta(milliseconds=1), "sweep": 5, "interval": timedelta(milliseconds=1)}
        async with Shop(metered.client, acme.tenant, Parcel, **options) as shop:
            await eventually(shop.rows.count, runs)
            idle = await metered.over(10)
            assert idle["calls"] <= 2 * 11 + 8
            assert idle["rows"] <= 5 * 11

            metered.counts.clear()
            await start(["new"])
            await acme.handle(7).terminate()
            await delete(acme.client, acme.id(100))
            await eventually(lambda: shop.rows.count(F.state.status == "running"), runs - 1)
            await eventually(shop.rows.count, runs)
            assert metered.counts["rows"] - 5 * metered.counts["passes"] < runs / 2
