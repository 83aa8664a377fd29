import inspect
import os
import signal
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

from tests.accounts import Deposited, accounts, plane_on
from wowquery import Caller, Commit, F, Forbidden, InvalidCommit, InvalidQuery, PlaneClosed, SettingsError
from wowquery.testing import memory_plane


@pytest.fixture
def plane(tmp_path):
    with plane_on(tmp_path).blocking() as plane:
        yield plane


def public(thing):
    return {name for name, member in inspect.getmembers(type(thing), callable) if not name.startswith("_")}


async def test_every_async_method_has_its_blocking_form(plane):
    async with memory_plane([accounts]) as twin:
        pairs = [
            (twin, plane),
            (twin.api, plane.api),
            (twin.api.trusted(), plane.api.trusted()),
            (twin.api.trusted().snapshots(accounts), plane.api.trusted().snapshots(accounts)),
            (twin.api.trusted().events(accounts), plane.api.trusted().events(accounts)),
        ]
        missing = {name for one, other in pairs for name in public(one) if not hasattr(other, name)}
    assert missing <= {"blocking", "abandon", "asgi", "lifespan"}


def test_many_threads_share_a_plane_that_opens_on_first_use(tmp_path):
    plane = plane_on(tmp_path).blocking()

    def work(number):
        plane.append(accounts, number % 5, [Deposited(1)], tenant="t")
        return plane.api.of(Caller(tenant="t")).snapshots(accounts).get(number % 5).state.balance

    with ThreadPoolExecutor(8) as threads:
        assert min(threads.map(work, range(200))) >= 1
    assert [row.state.balance for row in plane.api.trusted().snapshots(accounts).list()] == [40] * 5
    plane.close()
    with pytest.raises(PlaneClosed):
        plane.status()
    assert not [thread for thread in threading.enumerate() if thread.name == "wowquery"]


def test_errors_arrive_as_they_are(plane):
    with pytest.raises(InvalidQuery):
        plane.api.trusted().snapshots(accounts).list(F.state.nothing == 1)
    with pytest.raises(InvalidQuery):
        next(plane.api.trusted().snapshots(accounts).stream(F.state.nothing == 1))
    with pytest.raises(Forbidden):
        plane.api.of(Caller(tenant="t")).unbounded()


def test_a_start_that_fails_leaves_no_thread(tmp_path):
    before = threading.active_count()
    with pytest.raises(SettingsError):
        plane_on(tmp_path, aggregates={"no.such": {"tenant": "t"}}).blocking().open()
    assert threading.active_count() == before


@pytest.mark.parametrize("size", [0, 200, 1234])
def test_append_all_draws_its_commits_on_the_callers_thread(plane, size):
    own = sqlite3.connect(":memory:")

    def commits():
        for number in range(size):
            assert plane.load(accounts, "nobody") is None
            yield Commit(f"{number:04}", [Deposited(own.execute("select 1").fetchone()[0])])

    assert plane.append_all(accounts, commits()) == (size, 0)
    own.close()
    rows = plane.api.trusted().snapshots(accounts).stream()
    assert [row.aggregate_id for row in rows] == [f"{number:04}" for number in range(size)]
    assert len(list(islice(plane.commits(accounts), 600))) == min(size, 600)


def test_append_all_reports_the_prefix_whoever_failed(plane):
    def commits():
        yield from (Commit(number, [Deposited(1)]) for number in range(250))
        raise OSError("gone")

    with pytest.raises(OSError, match="the 250 before it"):
        plane.append_all(accounts, commits())
    with pytest.raises(InvalidCommit) as refusal:
        plane.append_all(accounts, [Commit("a", [Deposited(amount)]) for amount in range(500)])
    assert refusal.value.stored == 13


def test_an_interrupt_ends_the_call_and_leaves_the_plane_usable(plane):
    def commits():
        for number in range(10**6):
            if number == 2500:
                signal.raise_signal(signal.SIGINT)
            yield Commit(number, [Deposited(1)])

    with pytest.raises(KeyboardInterrupt):
        plane.append_all(accounts, commits())
    assert plane.append(accounts, "a", [Deposited(1)]).position == 2001


FORKING = """
import os, sys
from tests.accounts import Deposited, accounts, plane_on

plane = plane_on(sys.argv[1]).blocking()
reader = plane.api.trusted().strong().snapshots(accounts)
plane.append(accounts, "a", [Deposited(1)])
parent_closed, closing = os.pipe()
child_opened, opening = os.pipe()
if os.fork() == 0:
    plane.append(accounts, "a", [Deposited(1)])
    os.write(opening, b".")
    os.read(parent_closed, 1)
    plane.append(accounts, "a", [Deposited(1)])
    os._exit(0 if reader.get("a").state.balance == 4 else 1)
os.read(child_opened, 1)
plane.append(accounts, "a", [Deposited(1)])
plane.close()
os.write(closing, b".")
assert os.wait()[1] == 0
with plane:
    print(reader.get("a").state.balance)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
def test_a_forked_child_opens_its_own_plane_and_outlives_the_parents(tmp_path):
    run = subprocess.run(
        [sys.executable, "-c", FORKING, tmp_path], capture_output=True, text=True, timeout=60
    )
    assert (run.stdout, run.returncode) == ("4\n", 0), run.stderr
