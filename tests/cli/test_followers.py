import signal
import sys
from pathlib import Path

import pytest

from tests.cli.lines import added, written
from wowquery.projections import generations

NEXT = """
from tests.cli.notes import AggregateType, Added, Note, Removed, Tagged, Written, evolve, replace

def doubled(note, event):
    return evolve(note, replace(event, amount=event.amount * {factor}))

events = [Written, Added, Tagged, Removed]
notes = AggregateType("desk.note", state=Note, events=events, evolve=doubled, revision=2)
"""


@pytest.fixture
def deploy(load, monkeypatch):
    """Stores two commits, then changes the model."""

    def deploy(factor="2"):
        load(written("a"), added("a"))
        Path("next_notes.py").write_text(NEXT.format(factor=factor))
        monkeypatch.setenv("WOW_MODELS", "next_notes")

    yield deploy
    sys.modules.pop("next_notes", None)


def standing(run):
    [status] = run("status").json
    return status["commits"], status["lag"]


def test_status_builds_nothing_and_rebuild_does(run, deploy):
    deploy()
    assert standing(run) == standing(run) == (2, 2)
    assert run("rebuild").json == [{"model": "desk.note", "commits": 2, "pruned": [], "set_aside": 0}]
    assert standing(run) == (2, 0)
    assert run("query", "desk.note").json[0]["state"]["amount"] == 4


def test_prune_drops_the_generations_that_nothing_uses(run, deploy, monkeypatch):
    deploy()
    monkeypatch.setattr(generations, "_UNUSED_AFTER", -1)
    assert (
        run("rebuild", "desk.note", "--prune", "--format", "table").out.count("Dropped main/desk.note/") == 2
    )
    assert run("rebuild", "--prune").json[0]["pruned"] == []


def test_an_aggregate_that_is_set_aside_is_named(run, deploy):
    deploy("None")
    rebuilt = run("rebuild", "--format", "table")
    assert (rebuilt.status, "Set aside: 1." in rebuilt.out) == (1, True)
    assert "'a' in tenant" in run("query", "desk.note").refusal
    [status] = run("status").json
    assert (status["set_aside"][0]["id"], status["set_aside_total"], status["error"]) == ("a", 1, None)
    assert "id 'a', version 1: evolve, given Written" in run("status", "--format", "table").out


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_follow_runs_whatever_the_settings_say_until_a_signal(run, deploy, start, monkeypatch, number):
    deploy()
    monkeypatch.setenv("WOW_FOLLOW", "false")
    process = start("follow")
    assert any(line.startswith("Following") for line in process.stderr)
    assert standing(run) == (2, 0)
    process.send_signal(number)
    assert (process.communicate(), process.returncode) == (("", "Stopped.\n"), 0)
