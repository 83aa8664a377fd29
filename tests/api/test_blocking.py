import inspect
import os
import pydoc
import re
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Self, get_overloads, get_type_hints
from unittest.mock import MagicMock, Mock, create_autospec

import pytest

from tests.accounts import Deposited, accounts, plane_on
from wowquery import (
    BlockingPlane,
    Caller,
    Catalog,
    CatalogTask,
    Commit,
    F,
    Forbidden,
    InvalidCommit,
    InvalidQuery,
    PlaneClosed,
    QueryApi,
    QueryPlane,
    Reader,
    RecordReader,
    SettingsError,
    SnapshotReader,
)
from wowquery.api.blocking import readers


@pytest.fixture
def plane(tmp_path):
    with plane_on(tmp_path).blocking() as plane:
        yield plane


TWINS = {
    QueryPlane: BlockingPlane,
    QueryApi: readers.BlockingQueryApi,
    Reader: readers.BlockingReader,
    RecordReader: readers.BlockingRecordReader,
    SnapshotReader: readers.BlockingSnapshotReader,
    Catalog: readers.BlockingCatalog,
    CatalogTask: readers.BlockingCatalogTask,
}
# For the event loop, for transports and for the command line.
ASYNC_ONLY = {
    QueryPlane: {"abandon", "asgi", "blocking", "gateway", "has_subscriptions", "lifespan", "settings"},
    Catalog: {"adopt"},
    CatalogTask: {"columns", "executions", "reload"},
}
METHODS = [
    pytest.param(original, twin, name, id=f"{original.__name__}.{name}")
    for original, twin in TWINS.items()
    for name, member in inspect.getmembers(original)
    if inspect.isfunction(member) or isinstance(member, property)
    if not name.startswith("_") and name not in ASYNC_ONLY.get(original, ())
]


def blocking_form(annotation):
    """An annotation as text, without what must differ between the twins."""
    text = re.sub(r"<class '(.+?)'>", r"\1", str(annotation))
    text = re.sub(r"[\w.]+\.|Blocking|Async|Query(?=Plane)", "", text)
    text = re.sub(r"~\w+", "T", text).replace("None, None]", "None]")
    return re.sub(r"(Iterable\[.+\])(?: \||,) \1", r"\1", text)


def signatures(owner, name):
    """Those of a method and of its overloads, comparable with its twin's."""
    member = getattr(owner, name)
    function = inspect.unwrap(getattr(member, "fget", member))
    found = []
    for each in [function, *get_overloads(function)]:
        hints = {
            key: blocking_form(owner if hint is Self else hint) for key, hint in get_type_hints(each).items()
        }
        parameters = inspect.signature(each).parameters.values()
        found.append(
            [*((it.name, it.kind, it.default, hints.get(it.name)) for it in parameters), hints["return"]]
        )
    return found


@pytest.mark.parametrize(("original", "twin", "name"), METHODS)
def test_every_async_method_has_a_blocking_twin_with_its_signature(original, twin, name):
    expected, found = signatures(original, name), signatures(twin, name)
    if original is CatalogTask:
        # A run is awaitable, where its twin gives an iterator.
        expected[0][-1] = "Iterator[Any]"
    assert found == expected
    own, summary = (inspect.getdoc(getattr(it, name)).splitlines()[0] for it in (twin, original))
    assert own == summary or name in {"open", "run"}


@pytest.mark.parametrize(
    ("original", "twin", "name"),
    [
        it
        for it in METHODS
        if it.values[2] not in {"open", "close", "api", "catalog", "append_all", "execute", "run"}
    ],
)
def test_a_blocking_method_passes_on_every_argument(original, twin, name, monkeypatch):
    method, target, bridge = inspect.signature(getattr(original, name)), Mock(), MagicMock()
    bridge.call = bridge.derive = bridge.iterate = lambda work, **_: (work(target), MagicMock())[1]
    monkeypatch.setattr(original, name, getattr(target, name))
    blocking = twin(None if twin is BlockingPlane else bridge)
    blocking._bridge, blocking.async_plane = bridge, target
    given = {"tenant" if key == "options" else key: object() for key in list(method.parameters)[1:]}
    result = getattr(blocking, name)(**given)
    if inspect.isgenerator(result):
        list(result)
    [call] = getattr(target, name).call_args_list
    passed = method.bind(target, *(it for it in call.args if it is not target), **call.kwargs).arguments
    assert passed.pop("options", {}) | passed == given | {"self": target}


def test_the_blocking_methods_can_be_mocked_and_looked_up():
    plane = create_autospec(BlockingPlane, instance=True)
    plane.append(accounts, "a", [], tenant="t")
    with pytest.raises(TypeError, match="events"):
        plane.append(accounts, "a")
    assert QueryPlane.append.__doc__.splitlines()[0] in pydoc.render_doc(BlockingPlane)


def test_many_threads_share_a_plane_that_opens_on_first_use(tmp_path, new_threads):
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
    assert "wowquery" not in new_threads()


def test_errors_arrive_as_they_are(plane):
    with pytest.raises(InvalidQuery):
        plane.api.trusted().snapshots(accounts).list(F.state.nothing == 1)
    with pytest.raises(InvalidQuery):
        next(plane.api.trusted().snapshots(accounts).stream(F.state.nothing == 1))
    with pytest.raises(Forbidden):
        plane.api.of(Caller(tenant="t")).unbounded()


def test_a_start_that_fails_leaves_no_thread(tmp_path, new_threads):
    with pytest.raises(SettingsError):
        plane_on(tmp_path, aggregates={"no.such": {"tenant": "t"}}).blocking().open()
    assert new_threads() == []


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
