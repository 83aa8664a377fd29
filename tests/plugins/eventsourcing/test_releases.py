"""Two releases of an application whose classes differ, side by side on one store."""

import json
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

OLD = """
from eventsourcing.domain import Aggregate, event

class Dog(Aggregate):
    name: str
    branch: str

    @event("Renamed")
    def rename(self, name: str):
        self.name = name

class Cat(Aggregate):
    name: str
    branch: str
"""
NEW = """
from eventsourcing.domain import Aggregate, event
from eventsourcing.utils import register_topic

class Dog(Aggregate):
    name: str
    branch: str

    class Renamed(Aggregate.Event):
        to: str
        class_version = 2

        @staticmethod
        def upcast_v1_v2(state):
            state["to"] = state.pop("name")

    @event(Renamed)
    def rename(self, to: str):
        self.name = to

    @event("Moved")
    def move(self, branch: str):
        self.branch = branch

class Puppy(Dog): ...

class Tabby(Aggregate):
    name: str
    branch: str

def register_cats():
    register_topic("domain:Cat", Tabby)

def stray(name, branch):
    from strays import Stray

    return Stray(name, branch)
"""
STRAYS = "from domain import Dog\n\nclass Stray(Dog): ...\n"
BY_BRANCH = "tenant=lambda dog: dog.branch"


class Process:
    def __init__(self, folder, exits, **modules):
        for name, text in modules.items():
            (folder / f"{name}.py").write_text(text)
        command = [sys.executable, "-B", "-m", "tests.plugins.eventsourcing.release", str(folder)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        root = Path(__file__).parents[3]
        self._process = exits.enter_context(subprocess.Popen(command, cwd=root, text=True, **pipes))

    def __call__(self, expression):
        print(expression, file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())


@pytest.fixture(scope="module")
def processes(tmp_path_factory):
    with ExitStack() as exits:
        old = Process(tmp_path_factory.mktemp("old"), exits, domain=OLD)
        yield old, Process(tmp_path_factory.mktemp("new"), exits, domain=NEW, strays=STRAYS)


@pytest.fixture
def releases(processes):
    yield processes
    for each in processes:
        each("stop()")


@pytest.fixture
def start(tmp_path):
    def start(release, arguments="Dog"):
        return release(f"start({str(tmp_path)!r}, {arguments})")

    return start


@pytest.mark.parametrize("scope", ["", BY_BRANCH], ids=["no tenants", "tenants"])
def test_a_subclass_that_old_code_passed_over_is_added_and_stops_nobody(releases, start, scope):
    (old, new), tenant = releases, "'north'" if scope else ""
    start(old, f"Dog, {scope}")
    old("save(Dog('a', 'north'))")
    start(new, f"Dog, {scope}")
    new("save(Puppy('b', 'north'))")
    assert old(f"names({tenant})") == ["a"]
    assert new(f"names({tenant})") == ["a", "b"]
    assert "set aside" in old(f"names({tenant})")
    old("save(Dog('c', 'south'))")
    assert old("commits()") == new("commits()") == 3


@pytest.mark.parametrize("scope", [BY_BRANCH, "owner=lambda dog: dog.branch"], ids=["tenant", "owner"])
def test_an_event_that_old_code_imported_gets_its_scope_from_code_that_reads_it(releases, start, scope):
    old, new = releases

    def seen_in(release, branch):
        return release(f"names({scope.partition('=')[0]}={branch!r})")

    start(old, f"Dog, {scope}")
    start(new, f"Dog, {scope}")
    id = old("save(Dog('a', 'north'))")
    moved = new(f"call({id!r}, 'move', 'south')")
    new(f"call({id!r}, 'rename', 'b')")
    assert "set aside" in seen_in(old, "north")
    assert (seen_in(new, "north"), seen_in(new, "south")) == ([], ["b"])
    times = new(f"times({id!r}, 'south')" if scope == BY_BRANCH else f"times({id!r})")
    assert times[1] == pytest.approx(moved, abs=0.001)

    new(f"call({id!r}, 'rename', 'c')")
    assert start(old, f"Dog, {scope}") is None
    assert "set aside" in seen_in(old, "south")
    assert (seen_in(new, "north"), seen_in(new, "south")) == ([], ["c"])


def test_a_field_that_an_upcast_renames_gives_the_repository_s_state_or_a_refusal(releases, start):
    old, new = releases
    start(old)
    id = old("save(Dog('a', 'north'))")
    old(f"call({id!r}, 'rename', 'b')")
    start(new)
    assert old("names()") == new("names()") == ["b"]
    new(f"call({id!r}, 'rename', 'c')")
    assert "set aside" in old("names()")
    assert new("names()") == ["c"]


def test_a_renamed_class_gets_its_old_aggregates_once_their_topic_is_registered(releases, start):
    old, new = releases
    start(old, "Dog")
    old("save(Cat('a', 'north'))")
    old("stop()")
    start(new, "Tabby")
    new("save(Tabby('b', 'north'))")
    assert new("names()") == ["b"]
    new("register_cats()")
    start(new, "Tabby")
    assert new("names()") == ["a", "b"]
    assert new("commits()") == 2


def test_a_subclass_in_a_module_that_is_not_imported_is_found_by_code_that_has_it(releases, start):
    old, new = releases
    for each in releases:
        start(each, "Dog, track_code=False")
    new("save(stray('a', 'north'))")
    assert old("names()") == []
    start(new, "Dog, track_code=False")
    assert new("names()") == ["a"]
