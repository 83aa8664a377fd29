import csv
import io
import json
from pathlib import Path

import pytest

from tests.gateway.billing import NAMES, ROWS, customers, invoices, names, tags
from tests.gateway.shop import PHONE
from wowquery import BlockingPlane, Commit, QueryPlane

BOTH = {"include": ["customer", "tags"]}


@pytest.fixture(autouse=True)
def stored(folder):
    settings = '[wow]\nmodels = ["tests.gateway.billing"]\nstores.main.url = "sqlite:///billing.db"\n'
    Path("settings.toml").write_text(settings)
    with BlockingPlane(QueryPlane([customers, tags, invoices])) as plane:
        for model, states in ROWS.items():
            plane.append_all(model, [Commit(id, [it]) for id, it in states.items()])


def test_a_query_shows_its_targets_in_every_format(run):
    def shown(query, format):
        outcome = run("query", "billing.invoice", json.dumps(query), "--format", format)
        assert PHONE not in outcome.out
        return outcome

    assert names(shown(BOTH, "json").json) == NAMES
    assert names(map(json.loads, shown(BOTH, "jsonl").out.splitlines())) == NAMES
    exported = list(csv.DictReader(io.StringIO(shown(BOTH, "csv").out)))
    assert [row["refs.customer.state.name"] or None for row in exported] == NAMES
    assert json.loads(exported[1]["refs.tags"])[0]["state"] == {"label": "New"}
    narrow = {"include": ["customer"], "projection": {"include": ["aggregateId", "refs.customer.state.name"]}}
    assert shown(narrow, "csv").out.split() == [
        "aggregateId,refs.customer.state.name",
        "i1,Bob",
        "i2,Ann",
        "i3,",
        "i4,",
    ]
    assert ["i1", "Bob"] in shown(narrow, "table").rows
    assert "Bob" in shown({"include": ["customer"]}, "table").out


def test_one_state_comes_with_its_targets(run):
    assert names([run("state", "billing.invoice", "i1", "--include", "tags,customer").json]) == ["Bob"]
    both = "--include", "customer", "--include", "tags"
    assert "Bob" in run("state", "billing.invoice", "i1", "--version", "1", *both, "--format", "table").out
    assert "the nearest is tags" in run("state", "billing.invoice", "i1", "--include", "tag").refusal
    assert "timeline" in run("state", "billing.invoice", "i1", *both, "--to-version", "1").refusal


def test_a_projection_has_rows_and_a_state_but_no_timeline_or_events(run):
    assert names(run("query", "billing.balance", '{"include": ["customer"]}').json) == ["Ann", "Bob", None]
    assert run("state", "billing.balance", "ann").json["state"]["owed"] == 20
    assert "has no history" in run("state", "billing.balance", "ann", "--to-version", "1").refusal
    assert "has no events" in run("query", "billing.balance", "--events").refusal
