"""examples/fastapi_app, run by uvicorn as its README says."""

import asyncio
import json
import shutil
from collections import Counter
from itertools import count

import pytest

from tests.http.processes import ROOT, running
from tests.http.shop import LIST, QUERY, refusal

ANN, BOB = ({"Authorization": f"Bearer {name}"} for name in ("ann", "bob"))
EXAMPLE = ROOT / "examples/fastapi_app"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("shop.db*"))
    limits = {"WOW_QUERY_MAX_CONCURRENT": "1", "WOW_QUERY_MAX_QUEUED": "1"}
    with running(folder, "uvicorn", "app:app", "--port", "0", "--no-access-log", **limits) as server:
        yield server
        server.process.terminate()
        server.process.wait(30)
    assert "Application shutdown complete" in server.output
    assert "Traceback" not in server.output


async def test_the_commands_of_the_readme_work(server):
    lines = (EXAMPLE / "README.md").read_text().replace("http://127.0.0.1:8000", server.url).splitlines()
    placed, paid, [row], past = (json.loads(server.run(line)) for line in lines if line.startswith("curl"))
    assert (placed, paid) == ({"version": 1}, {"version": 2})
    assert row["state"] == {"status": "PAID", "total": 120.5, "phone": "******1234"}
    assert past["state"]["status"] == "OPEN"
    async with server.client(BOB) as bob, server.client({}) as stranger:
        assert (await bob.get("/query/shop/order/o-1/state")).status_code == 404
        assert (await bob.post("/orders/o-1/payment")).status_code == 404
        assert (await bob.put("/orders/o-1", json={"total": 1, "phone": "1"})).status_code == 409
        assert (await stranger.post(f"/query{QUERY}", json=LIST)).status_code == 401


async def test_overload_is_refused_while_appends_go_on(server):
    answers = Counter()

    async def flood():
        while True:
            response = await client.post(f"/query{QUERY}", json={**LIST, "limit": 1000})
            answers[200 if response.is_success else refusal(response)] += 1

    async with server.client(BOB) as client, asyncio.timeout(60), asyncio.TaskGroup() as group:
        floods = [group.create_task(flood()) for _ in range(16)]
        for placed in count(1):
            response = await client.put(f"/orders/bob-{placed}", json={"total": 1, "phone": "1"})
            assert response.status_code == 201
            if placed >= 20 and len(answers) > 1:
                break
        for each in floods:
            each.cancel()
    assert answers.keys() == {200, (429, "wow.query.busy")}
