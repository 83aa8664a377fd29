import asyncio
import os
import sys
import threading
import time

import pytest

from wowquery.threads import Worker


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
async def test_a_child_process_inherits_no_lock_that_a_call_holds(monkeypatch):
    monkeypatch.setattr("wowquery.threads._FORK_WAIT", 60)
    worker, lock, holding = Worker("test"), threading.Lock(), threading.Event()

    def hold():
        with lock:
            holding.set()
            time.sleep(0.1)

    call = worker.call(hold)
    holding.wait()
    if not (child := os.fork()):
        os._exit(lock.locked())
    assert os.waitpid(child, 0)[1] == 0
    await call
    await worker.stop()


async def test_a_cancelled_call_is_skipped_unless_it_has_begun():
    worker, begun, go_on, made = Worker("test"), threading.Event(), threading.Event(), []

    def first():
        begun.set()
        go_on.wait(60)
        made.append("first")

    calls = worker.call(first), worker.call(made.append, "second")
    begun.wait()
    for call in calls:
        call.cancel()
    await asyncio.sleep(0)
    go_on.set()
    await worker.stop(lambda: made.append("last"))
    assert made == ["first", "last"]


async def test_a_call_that_raises_fails_alone():
    worker = Worker("test")
    with pytest.raises(ValueError, match="invalid literal"):
        await worker.call(int, "x")
    with pytest.raises(RuntimeError, match="it raised SystemExit"):
        await worker.call(sys.exit)
    assert await worker.call(int, "7") == 7
    await worker.stop()
