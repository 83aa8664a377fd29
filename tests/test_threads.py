import os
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
