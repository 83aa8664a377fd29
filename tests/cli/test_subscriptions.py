import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.lines import written
from wowquery.subscriptions import stored

APPLICATION = """
from tests.cli.notes import Tagged, Written, notes
from wowquery import QueryPlane

plane = QueryPlane().blocking()

@plane.subscribe("tagger", [notes], on_error="park", attempts=1)
def tag(commit):
    if commit.id == "bad":
        raise OSError
    if isinstance(commit.events[0], Written):
        plane.append(notes, commit.id, [Tagged("seen")])
    print(commit.id, commit.version, flush=True)
"""


@pytest.fixture
def application(load, monkeypatch):
    load(written("bad"), written("a"))
    Path("tagging.py").write_text(APPLICATION)
    monkeypatch.setenv("WOW_MODELS", "tagging")
    yield
    sys.modules.pop("tagging", None)


def test_only_a_command_that_keeps_running_delivers_and_any_can_rewind(run, application, start, monkeypatch):
    assert run("query", "desk.note").status == 0
    assert run("subscriptions").json == []
    assert run("migrate").status == 0
    assert [(it["name"], it["lag"]) for it in run("subscriptions", "list").json] == [("tagger", 2)]

    process = start("follow")
    assert [process.stdout.readline() for _ in range(2)] == ["a 1\n", "a 2\n"]
    process.send_signal(signal.SIGTERM)
    out, messages = process.communicate()
    assert (out, "Delivering to tagger." in messages, process.returncode) == ("", True, 0)

    monkeypatch.delenv("WOW_MODELS")
    assert ["tagger", "main", "desk.note=3", "0", "1"] in run(
        "subscriptions", "--format", "table", "list"
    ).rows
    assert "id 'bad', version 1: the handler raised OSError" in run("status", "--format", "table").out
    assert run("status").json[0]["subscriptions"] == run("subscriptions", "retry", "tagger").json
    for to, lag in [(["--to", "desk.note=1"], 2), (["--to", "now"], 0), ([], 3)]:
        assert run("subscriptions", "rewind", "tagger", *to).json[0]["lag"] == lag
    assert "such as shop.order=120" in run("subscriptions", "rewind", "tagger", "--to", "7").refusal
    assert "there are tagger" in run("subscriptions", "retry", "mailer").refusal
    monkeypatch.setattr(stored, "IN_USE_FOR", 0)
    assert run("subscriptions", "remove", "tagger").status == 0
    assert run("subscriptions").json == []


def test_the_command_decides_whether_a_plane_that_opens_on_import_delivers(
    run, application, start, monkeypatch
):
    Path("tagging.py").write_text(f"{APPLICATION}\nplane.open()\nimport time\ntime.sleep(0.1)")
    monkeypatch.setenv("WOW_MODELS", "tests.cli.notes,tagging")
    out, messages = start("subscriptions").communicate()
    assert (json.loads(out)[0]["lag"], messages) == (2, "")

    monkeypatch.setenv("WOW_FOLLOW", "false")
    assert "a 1\n" in start("follow", stderr=subprocess.STDOUT).stdout
