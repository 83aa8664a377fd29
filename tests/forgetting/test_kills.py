"""A process is killed just after a redaction's write, or between the writes of a tenant's erasure."""

import asyncio
import os
import signal

import pytest

from tests.accounts import eventually
from tests.faults.processes import FORKS
from tests.forgetting.people import customers, files_with, invoices, letters, plane_at, renaming, states
from tests.forgetting.test_tenants import fill, nothing_is_pending
from wowquery.log import tenant_tombstones
from wowquery.repository import tenant_erasure

MODELS = invoices, customers, letters

pytestmark = pytest.mark.slow


def call_and_die(url, copy, call):
    async def main():
        async def write_and_die(*arguments):
            await write(*arguments)
            os.kill(os.getpid(), signal.SIGKILL)

        plane = await plane_at(url, *MODELS, copy=copy).open()
        logs = type(plane.container.stores()["main"].logs)
        write, logs.write = logs.write, write_and_die
        if call == "redact":
            await plane.redact(invoices, "gone0", renaming("zzsecret"), tenant="gone")
        else:
            await plane.erase_tenant("gone")

    tenant_tombstones.TOMBSTONES_PER_WRITE = 2
    asyncio.run(main())


@pytest.fixture(
    params=["sqlite", *(pytest.param(it, marks=pytest.mark.server) for it in ("postgres", "mongo"))]
)
def store_url(request):
    return request.getfixturevalue(f"{request.param}_url")


async def test_the_others_finish_what_a_killed_process_began(store_url, tmp_path, monkeypatch):
    async def killed_in(call):
        process = FORKS.Process(target=call_and_die, args=(store_url, copy, call))
        process.start()
        await asyncio.to_thread(process.join)
        assert process.exitcode == -signal.SIGKILL

    async def is_gone():
        return not files_with(tmp_path, "secret")

    copy = f"sqlite:///{tmp_path}/copy.db"
    monkeypatch.setattr(tenant_erasure, "TAKE_OVER_AFTER", 0.05)
    async with plane_at(store_url, *MODELS, copy=copy) as plane:
        await fill(plane, count=1)
        await states(plane, strong=True), await states(plane, customers)
    await killed_in("redact")
    assert "copy" in files_with(tmp_path, "secret")

    async with plane_at(store_url, *MODELS, copy=copy, poll="10ms") as plane:
        await eventually(is_gone)
        assert await states(plane, strong=True) == {"gone0": ("nobody", 2)}
        assert [*await states(plane, customers, strong=True)] == ["nobody"]

        await fill(plane), await fill(plane, letters)
        await states(plane, customers)
        await killed_in("erase_tenant")
        await eventually(lambda: nothing_is_pending(plane))
        assert await is_gone()
        assert [await states(plane, model, strong=True) for model in MODELS] == [{}, {}, {}]
