import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

MODEL = """
from tests.accounts import accounts_with
from wowquery_sql import TableSource

accounts = accounts_with(source=TableSource("sqlite:///app.db", "events"))
"""


@pytest.fixture
def app(monkeypatch):
    Path("followed.py").write_text(MODEL)
    monkeypatch.setenv("WOW_MODELS", "followed")
    with closing(sqlite3.connect("app.db", isolation_level=None)) as app:
        app.execute("CREATE TABLE events (position INTEGER PRIMARY KEY, aggregate_id, version, name, body)")
        app.execute("""INSERT INTO events VALUES (1, 'a', 1, 'Deposited', '{"amount": 1}')""")
        app.execute("""INSERT INTO events VALUES (2, 'a', 2, 'Deposited', '{"amount": 2}')""")
        yield app
    sys.modules.pop("followed", None)


def balance(run):
    return run("state", "bank.account", "a", "--strong", "--at", "2999-01-01T00:00:00Z").json["state"][
        "balance"
    ]


def test_status_shows_the_source_and_rebuild_imports_it(run, app):
    assert "bank.account is 2 behind its source" in run("status", "--format", "table").out
    assert run("rebuild").json[0]["commits"] == 2
    app.execute("""UPDATE events SET body = '{"amount": 40}' WHERE position = 1""")
    assert balance(run) == 3
    assert run("rebuild", "--reread").status == 0
    assert balance(run) == 42


def test_a_restored_source_names_the_command_that_mends_it(run, app):
    assert balance(run) == 3
    app.execute("DELETE FROM events WHERE position = 2")
    assert "`wowquery rebuild bank.account`" in run("state", "bank.account", "a", "--strong").refusal
    assert "no longer has event 2" in run("status").json[0]["source"]["error"]
    assert run("rebuild", "bank.account").status == 0
    assert balance(run) == 1


def test_a_query_with_other_columns_leaves_the_log_to_a_rebuild(run, app):
    assert balance(run) == 3
    Path("followed.py").write_text(MODEL.replace('"events"', '"events", owner="name"'))
    del sys.modules["followed"]
    assert "with another owner" in run("state", "bank.account", "a", "--strong").refusal
    assert "`wowquery rebuild bank.account`" in run("status").json[0]["error"]
    assert "would be reimported" in run("check", "--format", "table").out
    assert run("rebuild").status == 0
    assert balance(run) == 3


def test_a_copy_that_builds_imports_nothing_and_its_target_goes_on_importing(run, app, monkeypatch):
    assert balance(run) == 3
    app.execute("""INSERT INTO events VALUES (3, 'a', 3, 'Deposited', '{"amount": 4}')""")
    for _ in range(2):
        assert run("copy", "--to", "sqlite:///new.db", "--build").json["positions"] == {"bank.account": 2}
    monkeypatch.setenv("WOW_STORES_MAIN_URL", "sqlite:///new.db")
    assert balance(run) == 7
