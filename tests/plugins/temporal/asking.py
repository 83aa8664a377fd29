"""Asking, starting and signalling."""

import asyncio
import dataclasses
import logging
from datetime import UTC, datetime, timedelta

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.client import Client
from temporalio.converter import DataConverter, PayloadCodec
from temporalio.worker import Worker

from tests.plugins.temporal.runs import Shop, eventually, keywords, orders_of, plane_of
from tests.plugins.temporal.shop import Callback, Contact, Line, Order
from wowquery import (
    AggregateNotFound,
    Busy,
    Caller,
    F,
    Forbidden,
    HandlerFailed,
    InvalidCommit,
    InvalidQuery,
    ModelError,
    QueryTimeout,
    Receipt,
    Rejected,
    UnknownQuery,
    VersionConflict,
)
from wowquery_temporal import engine


class TestAsking:
    async def test_a_run_is_asked_at_once_through_its_activities_and_timers_and_after_its_end(self, acme):
        assert await acme.start("o", {"round": 3}) == Receipt(0, 0)
        assert await acme.ask("o", "summary") == {"customer": "ann", "round": 3, "total": 0}
        for line in Line("tea", 2), Line("jam", 1):
            await acme.signal("o", "add", {"line": line})
        assert await acme.ask("o", "lines", {"most": 1}, returns=list[Line]) == [Line("tea", 2)]
        assert await acme.ask("o", "in_the_old_style", {"extra": 1}) == 4
        assert "Stack for" in await acme.ask("o", "__stack_trace", by=acme.reader.strong())

        await acme.signal("o", "end", {"how": "later"})
        await acme.handle("o").result()
        assert (await acme.ask("o", "summary", reject="not-completed-cleanly"))["total"] == 21
        for call in acme.ask("o", "summary", reject="not-open"), acme.signal("o", "end", {"how": "fail"}):
            with pytest.raises(Rejected, match="is completed") as caught:
                await call
            assert caught.value.run_status == "completed"

    async def test_wrong_names_and_arguments_get_the_errors_of_any_workflow(self, acme):
        await acme.start("o")
        for name in "nope", "__enhanced_stack_trace":
            with pytest.raises(UnknownQuery) as unknown:
                await acme.ask("o", name)
            assert {"lines", "times", "__stack_trace"} < set(unknown.value.known)
        with pytest.raises(InvalidQuery, match="most"):
            await acme.ask("o", "lines", {"most": "all"})
        with pytest.raises(InvalidCommit, match="no signal 'ad': it takes add, end, finish, label"):
            await acme.signal("o", "ad")
        with pytest.raises(InvalidCommit, match="how"):
            await acme.signal("o", "end")
        with pytest.raises(InvalidCommit, match="round"):
            await acme.start("p", {"round": "two"})
        with pytest.raises(InvalidCommit, match="name: is empty"):
            await acme.signal("o", "")
        for size in 3_000_000, 5_000_000:
            with pytest.raises(InvalidCommit, match="size limit"):
                await acme.signal("o", "end", {"how": "x" * size})
        with pytest.raises(ModelError, match="complex"):
            await acme.ask("o", "unstorable")
        for call in acme.ask("p", "summary"), acme.signal("p", "end", {"how": "fail"}):
            with pytest.raises(AggregateNotFound):
                await call

    async def test_handlers_that_a_run_sets_itself_are_reached(self, acme):
        await acme.start("o", {"round": 2})
        assert await acme.ask("o", "times", {"factor": 4}) == 8
        types = {it["name"]: it for it in await acme.ask("o", "__query_types")}
        assert (types["lines"]["description"], types["times"]["returns"]) == (
            "The lines, oldest first.",
            "Any",
        )
        await acme.signal("o", "finish")
        await acme.handle("o").result()

    async def test_the_text_of_a_handlers_exception_is_only_in_the_cause(self, acme):
        await acme.start("o")
        with pytest.raises(HandlerFailed, match="'broken'") as caught:
            await acme.ask("o", "broken")
        assert "555" not in str(caught.value)
        assert "555" in str(caught.value.__cause__)

    async def test_a_signal_and_a_query_follow_a_run_that_continues_as_new(self, acme):
        await acme.start("o")
        await acme.signal("o", "end", {"how": "continue"})
        await eventually(lambda: acme.ask("o", "times", {"factor": 1}), 2)
        await acme.signal("o", "add", {"line": Line("tea", 1)})
        assert await acme.ask("o", "lines", reject="not-open") == [{"product": "tea", "count": 1}]

    async def test_a_repeated_request_starts_and_signals_once(self, acme):
        for _ in range(2):
            await acme.start("o", request_id="r-1", operator="ann")
            await acme.signal("o", "add", {"line": Line("tea", 1)}, request_id="r-2")
        assert len(await acme.ask("o", "lines")) == 1
        for _ in range(2):
            await acme.signal("o", "end", {"how": "complete"}, request_id="r-3")
            await acme.handle("o").result()
        with pytest.raises(Rejected):
            await acme.signal("o", "end", {"how": "complete"}, request_id="r-4")
        started = (
            (await acme.handle("o").fetch_history()).events[0].workflow_execution_started_event_attributes
        )
        assert started.identity == "ann"

    async def test_with_no_worker_an_ask_fails_in_time_and_holds_a_permit_meanwhile(self, acme, monkeypatch):
        await acme.start_directly("o", task_queue="nobody")
        query = {
            "budgets": {"in-process": {"timeout": "300ms"}},
            "handlers": {"max-concurrent": 1, "max-wait": "10ms"},
        }
        async with Shop(acme.client, acme.tenant, settings={"query": query}) as hasty:
            late, busy = await asyncio.gather(
                *(hasty.ask("o", "summary") for _ in "12"), return_exceptions=True
            )
        assert (type(late), type(busy)) == (QueryTimeout, Busy)
        assert "check that a worker is running" in str(late)

        monkeypatch.setattr(engine, "_WORKER_WAIT", 0.05)
        with pytest.raises(QueryTimeout, match="no worker polls its task queue 'nobody'"):
            await acme.ask("o", "summary")
        monkeypatch.setattr(engine, "_WORKER_WAIT", 60)
        await acme.handle("o").terminate()
        with pytest.raises(Rejected, match="terminated before any worker ran it"):
            await acme.ask("o", "summary")

    async def test_a_run_that_waits_to_begin_is_rejected_and_not_taken_to_fail(self, acme):
        await acme.start_directly("cron", cron_schedule="0 0 29 2 *")
        await acme.start_directly("delayed", start_delay=timedelta(days=1))
        for name in "cron", "delayed":
            with pytest.raises(Rejected, match="has not begun") as caught:
                await acme.ask(name, "summary")
            assert caught.value.run_status == "running"

    async def test_a_start_needs_the_task_queue(self, acme):
        async with Shop(acme.client, acme.tenant, task_queue=None) as shop:
            with pytest.raises(ModelError, match="task_queue="):
                await shop.start("o")

    async def test_the_clients_data_converter_is_used(self, acme):
        class Reversing(PayloadCodec):
            async def encode(self, payloads):
                return [
                    Payload(metadata={"encoding": b"reversed"}, data=it.SerializeToString()[::-1])
                    for it in payloads
                ]

            async def decode(self, payloads):
                return [Payload.FromString(it.data[::-1]) for it in payloads]

        converter = dataclasses.replace(DataConverter.default, payload_codec=Reversing())
        client = Client(**acme.client.config() | {"data_converter": converter})
        async with (
            Worker(client, task_queue=acme.tenant, workflows=[Order]),
            Shop(client, acme.tenant, task_queue=acme.tenant) as coded,
        ):
            await coded.start("o", {"customer": "bo"}, request_id="r-1")
            assert (await coded.ask("o", "summary"))["customer"] == "bo"
            await coded.signal("o", "end", {"how": "complete"}, request_id="r-2")
            await coded.handle("o").result()


class TestScope:
    async def test_a_run_of_another_tenant_or_type_or_with_no_tenant_is_not_found(self, acme):
        await acme.start("theirs", tenant=acme.id("other"))
        await acme.start_directly("bare", keywords())
        await acme.start_directly("typed", workflow="Unknown", task_queue="nobody")
        await acme.start("reused")
        await acme.handle("reused").terminate()
        await acme.start_directly("reused", keywords(Tenant=acme.id("other")))
        for name in "theirs", "bare", "typed", "reused":
            for call in acme.ask(name, "summary"), acme.signal(name, "end", {"how": "fail"}):
                with pytest.raises(AggregateNotFound):
                    await call
        with pytest.raises(AggregateNotFound):
            await acme.ask("bare", "summary", by=acme.plane.api.trusted(tenant="(0)"))
        for call in (
            acme.ask("bare", "summary", by=acme.plane.api.trusted()),
            acme.plane.start(acme.model, "x"),
        ):
            with pytest.raises((InvalidQuery, InvalidCommit), match="tenant: is left out"):
                await call

    async def test_a_start_neither_takes_over_a_run_nor_tells_whose_it_is(self, acme):
        async def refusal(tenant, **options):
            with pytest.raises(VersionConflict) as caught:
                await acme.start("o", {"customer": "eve"}, tenant=tenant, **options)
            return str(caught.value), caught.value.version, caught.value.__cause__, caught.value.__context__

        await acme.start("o", request_id="r-1")
        own = await refusal(acme.tenant)
        assert await refusal("other", request_id="r-1") == own
        await acme.signal("o", "end", {"how": "complete"})
        await acme.handle("o").result()
        assert await refusal("other") == own
        assert (await acme.ask("o", "summary"))["customer"] == "ann"

    async def test_the_owner_the_space_and_the_policy_go_by_the_live_attributes(self, acme):
        def policy(caller):
            return F.state.attributes.Stage != "hidden"

        async with Shop(acme.client, acme.tenant, policy=policy) as shop:
            await shop.start("o", owner="ann", space="north")
            assert await shop.ask("o", "summary", by=shop.reader_of(owner="ann", space="north"))
            for reader in shop.reader_of(owner="bo"), shop.reader_of(space="south"):
                with pytest.raises(AggregateNotFound):
                    await shop.ask("o", "summary", by=reader)
            # The query waits for the signal, so the run is hidden only by the time that it answers.
            await shop.signal("o", "label", {"name": "Stage", "value": "hidden"})
            with pytest.raises(AggregateNotFound):
                await shop.ask("o", "summary")

    async def test_a_model_without_a_tenant_has_its_runs_in_the_default_one(self, acme):
        model, id = orders_of(acme.client, tenant=None, owner=None), acme.id("o")
        async with plane_of(model) as plane:
            await plane.start(model, id)
            assert await plane.api.trusted().ask(model, id, "summary")
            with pytest.raises(AggregateNotFound):
                await plane.api.of(Caller(tenant="acme")).ask(model, id, "summary")
            for keyword in "tenant", "owner":
                with pytest.raises(InvalidCommit, match=f"declare the model with {keyword}="):
                    await plane.start(model, acme.id("p"), **{keyword: "acme"})

    async def test_replies_are_masked_by_their_type(self, acme):
        await acme.start("o")
        assert (await acme.ask("o", "contact"))["phone"] == "******1234"
        revealed = acme.plane.api.trusted(tenant=acme.tenant).revealed()
        assert await acme.ask("o", "contact", by=revealed, returns=Contact) == Contact("ann", "5550001234")

    async def test_a_workflow_that_takes_a_secret_answers_only_what_is_declared(self, acme, caplog):
        caplog.set_level(logging.INFO, "wowquery.audit")
        async with Shop(acme.client, acme.tenant, Callback, safe=["card", "broken"]) as shop:
            await shop.start("c", {"contact": Contact("ann", "5550001234")})
            assert await shop.ask("c", "card") == {"name": "ann", "phone": "******1234"}
            with pytest.raises(Forbidden, match=r"name it in safe=\["):
                await shop.ask("c", "area_code")
            with pytest.raises(HandlerFailed) as caught:
                await shop.ask("c", "broken")
            assert (caught.value.__cause__, caught.value.__context__) == (None, None)
            assert not caplog.records
            revealed = shop.plane.api.trusted(tenant=shop.tenant).revealed()
            assert await shop.ask("c", "area_code", by=revealed) == "555"
            assert len(caplog.records) == 1

    async def test_what_temporal_cannot_promise_is_refused_by_name(self, acme):
        plane, model, tenant, now = acme.plane, acme.model, acme.tenant, datetime.now(UTC)
        for call, cause in (
            (acme.reader.strong().snapshots(model).count(), "no read of them can be strong"),
            (acme.reader.strong().snapshots(model).get("o"), "no read of them can be strong"),
            (acme.rows.get("o", version=1), "has no past"),
            (acme.rows.get("o", at=now), "has no past"),
            (acme.rows.get("o", min_version=1), "has no version to wait for"),
            (acme.rows.history("o"), "has no history"),
            (plane.load(model, "o", tenant=tenant), "cannot be loaded"),
            (plane.append(model, "o", [object()], tenant=tenant), "takes no appends"),
            (plane.erase(model, "o", tenant=tenant), "delete the run there"),
            (plane.redact(model, "o", lambda it: it, tenant=tenant), "delete the run there"),
            (acme.start("o", time=now), "time"),
            (acme.signal("o", "end", expected_version=1), "expected_version"),
            (acme.signal("o", "end", owner="bo"), "owner"),
        ):
            with pytest.raises((InvalidQuery, InvalidCommit), match=cause) as caught:
                await call
            assert "Temporal" in str(caught.value)
            assert caught.value.violations[0].code == "unsupported-capability"
        with pytest.raises(InvalidQuery, match="Temporal's runs, which has no events"):
            acme.reader.events(model)
