"""Stores that the released wowquery wrote open whole."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from itertools import accumulate
from pathlib import Path

import pytest

from tests.migration.application import (
    BULK,
    ODD_ID,
    Added,
    Approval,
    Journal,
    contents,
    day,
    every_model,
    plane_of,
    shop,
)
from wowquery import Caller, Committed, F, RequestConflict, StorageFailed

# They run the released code, which cannot on the lowest versions that this one allows.
pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]

on_each_log = pytest.mark.parametrize(
    "wow",
    ["sqlite", *(pytest.param(name, marks=pytest.mark.server) for name in ("postgres", "mongo"))],
    indirect=True,
)


async def migrate_knowing_only_orders(wow):
    async with plane_of([shop()], wow) as plane:
        await plane.api.trusted().strong().snapshots("shop.order").count()


async def contents_of(wow):
    async with plane_of(every_model(), wow) as plane:
        return await contents(plane)


async def log_of(plane, model):
    return await plane.container.stores()["main"].logs.log(model)


async def assert_sequences_follow_time(plane):
    for model in ("shop.order", "shop.refund"):
        commits = await (await log_of(plane, model)).read(0, 1000)
        latest = accumulate((it.time * 1000 - it.position for it in commits), max)
        expected = [it.position + time - 10**18 for it, time in zip(commits, latest, strict=True)]
        assert [it.sequence for it in commits] == expected == sorted(set(expected))


async def test_every_model_opens_whole_and_takes_appends(released, wow):
    written = released("fill", wow)
    # Several at once, as in a deploy.
    await asyncio.gather(*(migrate_knowing_only_orders(wow) for _ in range(3)))

    async with plane_of(every_model(), wow) as plane:
        assert await contents(plane) == written
        orders = plane.api.of(Caller(tenant="acme", owner="ann")).strong().snapshots("shop.order")
        assert [row.aggregate_id for row in await orders.list(F.state.tags.contains("kite"))] == ["a"]
        assert [entry.state.total for entry in await orders.history("a")] == [1, 3]

        head = await (await log_of(plane, "shop.order")).head()
        assert (head.position, head.erased) == (9 + BULK, 8)
        for id, version in {"a": 3, "again": 2, "gone": 1}.items():
            assert (await plane.append("shop.order", id, [Added(1)], tenant="acme")).version == version
        assert (await plane.append("shop.refund", "r", [Added(1)], tenant="acme")).position == 4
        assert (await plane.append("shop.unused", "u", [Added(1)], tenant="acme")).position == 1
        await plane.erase("shop.order", "a", tenant="acme")
        assert await orders.get("a") is None


@on_each_log
async def test_requests_sources_and_runs_go_on_from_where_they_were(released, wow):
    released("fill", wow)
    journal = Journal(*(Committed(id, [Added(1)], version=2, tenant="acme") for id in ("kept", "erased")))

    async with plane_of(every_model(journal), wow) as plane:
        reader = plane.api.of(Caller(tenant="acme")).strong()
        repeat = await plane.append("shop.order", ODD_ID, [Added(5)], tenant="acme", request_id=ODD_ID)
        assert (repeat.version, repeat.position) == (1, 4)
        with pytest.raises(RequestConflict):
            await plane.append("shop.order", "a", [Added(99)], tenant="globex", request_id="first")

        entries = await reader.snapshots("bank.entry").list()
        assert [(row.aggregate_id, row.version) for row in entries] == [("kept", 2)]
        assert set(journal.read_after) <= {3, 5}

        await plane.signal(Approval, "run", "approve", {"by": "bob"}, tenant="acme")
        assert await reader.ask(Approval, "run", "approvers") == ["ann", "bob"]
        assert await reader.snapshots(Approval).count(F.state.status == "completed") == 1


@on_each_log
async def test_old_commits_are_ordered_by_time_and_before_new_ones(released, wow):
    released("fill", wow)
    async with plane_of(every_model(), wow) as plane:
        await assert_sequences_follow_time(plane)
        await plane.append("shop.refund", "r", [Added(1)], tenant="acme", time=day(1))
        logs = {kind: await log_of(plane, f"shop.{kind}") for kind in ("order", "refund")}
        commits = [
            (it.sequence, f"{kind} {it.position}") for kind in logs for it in await logs[kind].read(0, 1000)
        ]
    ordered = [name for _, name in sorted(commits)]
    # The third order is dated before the second, and before the second refund.
    assert ordered[:7] == ["refund 1", "order 1", "refund 2", "order 2", "order 3", "order 4", "refund 3"]
    assert ordered[-1] == "refund 4"


async def test_without_ddl_it_is_refused_until_the_command_has_run(released, wow, tmp_path):
    written = released("fill", wow)
    locked = wow | {"stores": {name: keys | {"ddl": "validate"} for name, keys in wow["stores"].items()}}
    with pytest.raises(StorageFailed, match=r"holds stored format 1.*wowquery migrate"):
        await contents_of(locked)
    released("start", wow)

    (tmp_path / "app.py").write_text(
        "from tests.migration.application import every_model\n"
        "order, refund, unused, entry, approval = every_model()\n"
    )
    settings = tmp_path / "settings.toml"
    settings.write_text(f"wow = {as_toml(locked | {'models': ['app']})}")
    command = [sys.executable, "-m", "wowquery", "migrate"]
    environment = {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'plugins'}"}
    ran = subprocess.run(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, check=True)

    assert json.loads(ran.stdout)["migrated"] == list(wow["stores"])
    # With no follower, a copy answers only if the command built it.
    assert await contents_of(locked | {"follow": False}) == written


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f'"{key}" = {as_toml(each)}' for key, each in value.items()) + "}"
    return json.dumps(value)


async def test_a_migration_that_is_killed_goes_on_at_the_next_start(released, wow):
    written = released("fill", wow)
    command = [sys.executable, "-m", "tests.migration.killed_process", json.dumps(wow)]
    refused = []
    with subprocess.Popen(
        command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as killer:
        step = 2
        while True:
            print(step, file=killer.stdin, flush=True)
            if (status := int(killer.stdout.readline())) != -signal.SIGKILL:
                break
            refused.append(refuses_to_start(released, wow))
            step += step // 3 + 1

    assert status == 0
    assert refused == sorted(refused)
    assert refused.count(True) >= 2
    async with plane_of(every_model(), wow) as plane:
        assert await contents(plane) == written
        await assert_sequences_follow_time(plane)


def refuses_to_start(released, wow):
    try:
        released("start", wow)
    except released.Error as error:
        assert "stored format 2" in str(error)  # noqa: PT017
        return True
    return False


async def test_a_released_process_fails_its_next_write_and_loses_none(released, wow):
    released("begin_appending", wow)
    try:
        async with plane_of([shop()], wow) as plane:
            acknowledged = released("await_refusal")
            orders = plane.api.of(Caller(tenant="acme")).strong().snapshots("shop.order")
            assert [position async for _, position in plane.commits("shop.order")] == acknowledged
            await plane.append("shop.order", "busy", [Added(1)], tenant="acme")
            with pytest.raises(released.Error):
                released("append")
            assert (await orders.get("busy")).state.total == len(acknowledged) + 1
            # It could not tell the new snapshots from half-built ones.
            with pytest.raises(released.Error):
                released("read")
    finally:
        released("close")
    assert refuses_to_start(released, wow)
