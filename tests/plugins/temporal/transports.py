"""Temporal's runs over HTTP, from the command line, in a blocking plane and in the manual."""

import ast
import asyncio
import inspect
import json
import shlex
import shutil
import subprocess
import sys
from types import ModuleType

import httpx
import pytest
from openapi_spec_validator import validate
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from tests.http.shop import by_header
from tests.manual import ROOT, fences
from tests.plugins.temporal.runs import Shop, eventually
from tests.servers.processes import wait_until
from wowquery import ModelError, NotCaughtUp, OutcomeUnknown, StorageFailed, StorageUnavailable
from wowquery_temporal import engine

FORKING = """
import os, sys
from temporalio.client import Client
from tests.plugins.temporal.runs import orders_of, plane_of

address, tenant = sys.argv[1:]
models = [orders_of(address), orders_of(lambda: Client.connect(address), name="shop.made")]
plane = plane_of(*models).blocking()

def use(process):
    for model in models:
        id, reader = f"{tenant}-{process}-{model.name}", plane.api.trusted(tenant=tenant)
        plane.start(model, id, {"customer": process}, tenant=tenant)
        print(reader.ask(model, id, "summary")["customer"], flush=True)
        reader.snapshots(model).count()

use("parent")
if not (child := os.fork()):
    use("child")
    os._exit(0)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


class TestTransports:
    async def test_http_asks_lists_and_describes_runs(self, acme):
        await acme.start("o")
        await eventually(acme.rows.count, 1)
        run, query = f"/shop/order/{acme.id('o')}", "/shop/order/snapshot/query"
        transport = httpx.ASGITransport(acme.plane.asgi(caller=by_header))
        headers = {"Authorization": json.dumps({"tenant": acme.tenant})}
        async with httpx.AsyncClient(transport=transport, base_url="http://test", headers=headers) as http:
            assert (await http.post(f"{run}/ask/times", json={"factor": 1.5})).json() == 1.5
            assert (await http.post(f"{run}/ask/contact?reject=not-open")).json()["phone"] == "******1234"
            assert (await http.get(f"{run}/state")).json()["state"]["status"] == "running"
            assert len((await http.post(query, json={"kind": "list"})).json()) == 1
            for status, response in (
                (404, await http.post(f"{run}/ask/summary", headers={"Authorization": '{"tenant": "b"}'})),
                (403, await http.post(f"{run}/ask/__stack_trace")),
                (400, await http.post(f"{run}/ask/lines", json={"most": "all"})),
                (500, await http.post(f"{run}/ask/broken")),
                (400, await http.post(query, json={"kind": "count"}, headers={"Wow-Consistency": "strong"})),
                (400, await http.get(f"{run}/state/trace")),
                (400, await http.post("/shop/order/events/query", json={"kind": "count"})),
            ):
                assert (response.status_code, "5550001234" in response.text) == (status, False)
            document = (await http.get("/wow/openapi")).json()
        validate(document)
        ask = document["paths"]["/shop/order/{id}/ask/{name}"]["post"]
        assert "reject" in [it.get("name") for it in ask["parameters"]]
        assert "The lines, oldest first." in json.dumps(ask["requestBody"])
        assert not [path for path in document["paths"] if "events" in path or "trace" in path]

    def test_a_blocking_plane_connects_by_itself_and_again_after_a_fork(self, client, temporal_server):
        command = [sys.executable, "-c", FORKING, temporal_server.address, "forking"]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60, check=False)
        assert (done.returncode, done.stdout.split()) == (0, ["parent", "parent", "child", "child"]), (
            done.stderr
        )

    def test_the_commands_of_the_example_print_what_it_shows(
        self, temporal_server, run, tmp_path, monkeypatch
    ):
        def prints(command, shown):
            _, *words = shlex.split(command)
            outcome = run(*words, *([] if "--format" in words else ["--format", "table"]))
            assert outcome.status == 0, outcome.err
            return outcome.out.splitlines() == shown.splitlines()

        monkeypatch.chdir(folder := shutil.copytree(ROOT / "examples/temporal", tmp_path / "example"))
        monkeypatch.setenv("TEMPORAL_ADDRESS", temporal_server.address)
        # The worker is still starting when the run is asked.
        monkeypatch.setattr(engine, "_WORKER_WAIT", 60)
        [console] = fences(folder / "README.md", "console")
        *calls, listing = (it.split("\n", 1) for it in console.content.split("$ ")[1:])
        with subprocess.Popen([sys.executable, "worker.py"]) as worker:
            try:
                assert all(prints(*each) for each in calls)
                wait_until(lambda: prints(*listing), "the run to be listed as shipped", 20)
            finally:
                worker.kill()
                for module in "delivery_queries", "worker":
                    sys.modules.pop(module, None)

    async def test_the_page_of_the_manual_runs(self, client, temporal_server, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setitem(sys.modules, "page", page := ModuleType("page"))

        async def run(block):
            source = block.content.replace("localhost:7233", temporal_server.address)
            code = compile(source, "temporal.md", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if inspect.isawaitable(outcome := eval(code, vars(page))):
                await outcome

        given, attaching, using = fences(ROOT / "docs/temporal.md", "python")
        assert len(attaching.content.splitlines()) <= 10
        await run(given)
        runner = UnsandboxedWorkflowRunner()
        async with Worker(
            client, task_queue="orders", workflows=[page.OrderWorkflow], workflow_runner=runner
        ):
            await run(attaching)
            await run(using)

    async def test_a_wrong_namespace_or_attribute_is_told_and_is_not_a_missing_run(
        self, acme, temporal_server
    ):
        async with Shop(temporal_server.address, acme.tenant, namespace="nowhere") as shop:
            with pytest.raises(StorageFailed, match="check the namespace"):
                await shop.ask("o", "summary")
        for options in {"tenant": "Lost"}, {"owner": "Lost"}, {"attributes": {"Lost": str}}:
            async with Shop(acme.client, acme.tenant, **options) as shop:
                rows = shop.plane.api.trusted().snapshots(shop.model)
                for call in shop.ask("o", "summary"), shop.start("o"), rows.count():
                    with pytest.raises((ModelError, NotCaughtUp), match="search attribute Lost, which"):
                        await call

    async def test_a_server_that_goes_away_and_comes_back_is_followed_again(self, acme, temporal_server):
        async def error_of(shop):
            return (await shop.plane.status())["shop.order"].error is not None

        await acme.start("before")
        await eventually(acme.listed, {"before": "running"})
        settings = {"write-timeout": "200ms", "query": {"state": {"min-version-wait": "100ms"}}}
        async with Shop(acme.client, acme.tenant, settings=settings) as connected:
            await connected.ask("before", "summary")
            temporal_server.kill()
            [unconfirmed] = await asyncio.gather(
                connected.start("after", request_id="r-1"), return_exceptions=True
            )
        async with Shop(temporal_server.address, acme.tenant, settings=settings) as late:
            try:
                assert isinstance(unconfirmed, OutcomeUnknown)
                assert "repeat it with a request_id" in str(unconfirmed)
                await eventually(lambda: error_of(late), True)
                for call in acme.ask("before", "summary"), late.ask("before", "summary"), late.rows.count():
                    with pytest.raises(StorageUnavailable, match="Temporal is unavailable"):
                        await call
                await eventually(lambda: error_of(acme), True)
                assert await acme.listed() == {"before": "running"}
            finally:
                await asyncio.to_thread(temporal_server.start)
            await eventually(lambda: error_of(late), False)
            await acme.start("after", request_id="r-1")
            await acme.handle("before").terminate()
            await eventually(acme.listed, {"before": "terminated", "after": "running"})
            await eventually(late.listed, {"before": "terminated", "after": "running"})
