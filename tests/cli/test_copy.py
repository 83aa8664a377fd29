"""How `copy` finds its two stores, and what it says. What it moves is in tests/copying."""

import shlex
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.cli.lines import added, written
from tests.manual import ROOT, fences

NEW = "sqlite:///new.db"


def tables(file):
    with closing(sqlite3.connect(file)) as database:
        return [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]


@pytest.fixture
def loaded(load):
    assert load(written("a"), added("a")).status == 0


def test_it_needs_no_models_and_says_what_comes_next(run, loaded, folder, monkeypatch):
    monkeypatch.setenv("WOW_MODELS", "gone")
    monkeypatch.setenv("WOW_DDL", "validate")
    assert run("copy", "--to", NEW, "--format", "table").out.splitlines() == [
        f"Copied 2 commits to {folder}/new.db, and checked its 1 log and 0 subscriptions.",
        "The source has not moved on: the target has all that it holds.",
        "The first start on the target builds its snapshots. To do that now, add --build.",
    ]
    assert run("copy", "--to", NEW).json == {
        "copied": 0,
        "tombstones": 0,
        "positions": {"desk.note": 2},
        "subscriptions": [],
        "behind": 0,
        "source_moved_on": False,
    }


def test_it_builds_in_the_target_alone_and_with_the_prefix_of_the_source(run, load, monkeypatch):
    with Path("settings.toml").open("a") as settings:
        settings.write(
            'stores.main = {url = "sqlite:///old.db", prefix = "desk_"}\nstores.copy.url = "sqlite:///copy.db"\n'
            'aggregates."desk.note".query.snapshot.store = "copy"\n'
        )
    load(written("a"), added("a"))
    assert run("migrate").status == 0
    assert "built from another store's log" in run("copy", "--to", "copy").refusal
    Path("copy.db").unlink()
    assert run("copy", "--to", NEW, "--build").status == 0
    assert not Path("copy.db").exists()
    monkeypatch.setenv("WOW_STORES_MAIN_URL", NEW)
    [status] = run("status").json
    assert {it["lag"] for it in status["stores"] if it["store"] == "main"} == {0}
    assert status["commits"] == 2


def test_a_target_may_be_named_even_if_it_is_the_only_store_that_is_declared(run, loaded, monkeypatch):
    monkeypatch.setenv("WOW_STORES__NEW__URL", NEW)
    monkeypatch.setenv("WOW_STORES__NEW__PREFIX", "own_")
    assert run("copy", "--to", "new", "--build").json["copied"] == 2
    assert {it.partition("_")[0] for it in tables("new.db")} == {"own"}


def test_it_asks_which_of_several_stores_with_logs_is_meant(run, load):
    with Path("settings.toml").open("a") as settings:
        settings.write(
            'stores.main.url = "sqlite:///main.db"\nstores.desk.url = "sqlite:///desk.db"\n'
            'aggregates."desk.note".log.store = "desk"\n'
        )
    load(written("a"))
    assert "desk and main: say which" in run("copy", "--to", NEW).refusal
    assert run("copy", "--to", NEW, "--from", "desk", "--build").json["copied"] == 1
    Path("desk.db").unlink()
    assert run("copy", "--from", NEW, "--to", "desk", "--build").json["copied"] == 1
    assert [(it["commits"], it["lag"]) for it in run("status").json] == [(1, 0)]


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("--to sqlite:///./link.db", "the source itself"),
        ("--to main", "the source itself"),
        ("--to new.db", "--to takes a URL, such as sqlite:///shop.db, or a name under wow.stores (main)"),
        ("--to user:hunter2@host/db", "is neither"),
        ("--to postgress://user:hunter2@host/db", "--to: no plugin serves 'postgress' URLs"),
        ("--to sqlite://user:hunter2@host/db", "--to: 'host' stands where a host would"),
        ("--to memory://", "--to is in memory"),
        (f"--to {NEW} --from sqlite:///missing.db", "there is no database at"),
        (f"--to {NEW} --from sqlite:///empty.db", "nothing to copy"),
        (f"--to {NEW} --abandon", "there is no database at"),
    ],
)
def test_a_store_that_cannot_be_meant_is_refused_and_no_password_is_shown(run, loaded, arguments, reason):
    Path("link.db").symlink_to("wowquery.db")
    Path("empty.db").touch()
    message = run("copy", *arguments.split()).refusal
    assert (reason in message, "hunter2" in message) == (True, False), message
    assert not Path("new.db").exists()


@pytest.mark.parametrize("option", ["--from", "--to"])
def test_a_store_of_format_1_is_left_as_it_is(run, loaded, option):
    with closing(sqlite3.connect("old.db")) as database:
        database.executescript("CREATE TABLE wow_format (version BIGINT); INSERT INTO wow_format VALUES (1)")
    other = ["--to", NEW] if option == "--from" else []
    assert f"{option} holds stored format 1" in run("copy", option, "sqlite:///old.db", *other).refusal
    assert tables("old.db") == ["wow_format"]


def test_the_move_that_the_manual_shows_runs(run, loaded, postgres_url, monkeypatch):
    [settings] = fences(ROOT / "docs/backup-and-moving.md", "toml")
    with Path("settings.toml").open("a") as file:
        file.write(settings.content)
    monkeypatch.setenv("WOW_STORES__MAIN__URL", "sqlite:///wowquery.db")
    monkeypatch.setenv("WOW_STORES__SERVER__URL", postgres_url)
    lines = [
        it for block in fences(ROOT / "docs/backup-and-moving.md", "sh") for it in block.content.splitlines()
    ]
    outcomes = [run(*shlex.split(it, comments=True)[1:]) for it in lines if "--to server" in it]
    assert [it.json["copied"] for it in outcomes] == [2, 0]
    monkeypatch.setenv("WOW_STORES__MAIN__URL", postgres_url)
    assert [(it["commits"], it["lag"]) for it in run("status").json] == [(2, 0)]
