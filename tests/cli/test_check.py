import json
import sqlite3
from contextlib import closing
from dataclasses import dataclass, make_dataclass
from pathlib import Path

import pytest

from wowquery import AggregateType, QueryPlane


@dataclass
class Total:
    amount: int


Paid = make_dataclass("Paid", [("amount", int, 0)])
Refunded = make_dataclass("Refunded", [("amount", int)])


def tills(*events, evolve=lambda _, event: Total(event.amount), **keywords):
    return AggregateType("shop.till", state=Total, events=events, evolve=evolve, **keywords)


def dump():
    with closing(sqlite3.connect("wowquery.db")) as database:
        return list(database.iterdump())


@pytest.fixture
def check(run, monkeypatch):
    """Checks a model against a store that the first version has written."""
    with QueryPlane([first := tills(Paid)]).blocking() as plane:
        for id in (1, 2):
            plane.append(first, id, [Paid(id)])
    monkeypatch.setenv("WOW_MODELS", __name__)

    def check(model, *flags):
        monkeypatch.setitem(globals(), "checked", model)
        before, outcome = dump(), run("check", "--format", "json", *flags)
        [found] = json.loads(outcome.out)
        assert (outcome.status, dump()) == (int(not found["passed"]), before)
        return found | {"text": run("check", "--format", "table", *flags).out}

    return check


def test_unchanged_code_passes_with_nothing_to_build(check):
    found = check(tills(Paid), "--replay")
    assert (found["passed"], found["commits"], found["rebuilds"]) == (True, 2, [])
    assert "would build nothing" in found["text"]


def test_a_change_of_evolve_passes_and_says_what_is_rebuilt(check):
    found = check(tills(Paid, evolve=lambda _, event: Total(-event.amount)))
    assert (found["passed"], found["rebuilds"]) == (True, ["the snapshots in wow.stores.main"])


def test_code_that_cannot_read_the_log_fails_with_the_line_to_write(check):
    found = check(tills(make_dataclass("Paid", [("sum", int, 0)])))
    assert not found["passed"]
    assert 'FormerNames("amount")' in found["text"]


def test_code_whose_events_the_running_code_cannot_read_fails_until_that_has_stopped(check, monkeypatch):
    found = check(tills(Paid, Refunded))
    assert (found["passed"], found["unreadable"]) == (False, [])
    assert found["unreadable_by_running_code"] == ["it does not have the event Refunded"]
    monkeypatch.setattr("wowquery.repository.binding.RUNNING_WITHIN", 0)
    assert check(tills(Paid, Refunded))["passed"]


def test_a_replay_finds_a_wrong_snapshot_and_an_evolve_that_raises(check):
    with closing(sqlite3.connect("wowquery.db")) as database, database:
        [(table,)] = database.execute("SELECT records_table FROM wow_checkpoints WHERE history_table NOTNULL")
        database.execute(
            f"""UPDATE {table} SET record = CAST(replace(record, '"amount":2', '"amount":3') AS BLOB)"""
        )
    assert check(tills(Paid))["passed"]
    assert check(tills(Paid), "--replay")["differing"] == [["(0)", "2"]]
    raising = tills(Paid, evolve=lambda _, event: Total(1 // (event.amount - 1)))
    assert "tenant '(0)', id '1'" in check(raising, "--replay")["text"]


def test_a_model_that_the_store_lacks_passes_and_gets_no_tables(check):
    other = AggregateType("shop.other", state=Total, events=[Paid], evolve=lambda *_: Total(0))
    assert check(other)["passed"]


def test_an_empty_database_stays_empty(run):
    sqlite3.connect("wowquery.db").close()
    assert run("check").json[0]["passed"]
    assert dump() == ["BEGIN TRANSACTION;", "COMMIT;"]


def test_a_copy_in_a_new_store_would_be_built(check, monkeypatch):
    with Path("settings.toml").open("a") as settings:
        settings.write('[wow.aggregates."shop.till".query.snapshot]\nstore = "copy"\n')
    for name, file in (("MAIN", "wowquery.db"), ("COPY", "copy.db")):
        monkeypatch.setenv(f"WOW_STORES__{name}__URL", f"sqlite:///{file}")
    found = check(tills(Paid), "--replay")
    assert (found["passed"], found["rebuilds"]) == (True, ["the snapshots in wow.stores.copy"])
