import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import pytest

from tests.cli.lines import line
from wowquery import AggregateType, Sensitive, SettingsError
from wowquery.http.tokens import PublishedKeys
from wowquery.settings import Url


@dataclass
class User:
    password: Annotated[str, Sensitive("confidential")]


@dataclass
class Changed:
    new_password: str


def evolve(_, event):
    if event.new_password.endswith("!"):
        raise ValueError(event.new_password)
    return User(event.new_password)


users = AggregateType("crm.user", state=User, events=[Changed], evolve=evolve)

BODY = {"type": "terms", "alias": "key", "field": "body.new_password"}
GUESS = {"op": "starts-with", "field": "body.new_password", "value": "h"}
MATCH = {"filter": {"op": "element-match", "field": "events", "predicate": GUESS}}
GROUPS = {
    "kind": "aggregate",
    "elements": [{"path": "events"}],
    "groupBy": [BODY],
    "metrics": [{"type": "count", "alias": "count"}],
}


@pytest.fixture
def change(run, monkeypatch):
    monkeypatch.setenv("WOW_MODELS", __name__)
    return lambda value: run("import", "crm.user", stdin=line(1, "Changed", {"new_password": value}))


@pytest.mark.parametrize("format", ["table", "json", "jsonl", "csv"])
def test_guarded_bodies_are_shown_only_when_asked_for(run, change, format):
    change("hunter2")
    single = {"kind": "single"}
    commands = [
        ("query", "crm.user", json.dumps(query), "--events")
        for query in (single, single | {"projection": {"include": ["events"]}})
    ]
    for command in commands + [("state", "crm.user", "1")] * (format == "json"):
        hidden, shown = (run(*command, "--format", format, *flag) for flag in ((), ("--bodies",)))
        assert (hidden.status, "hunter2" in hidden.out, "--bodies" in hidden.err) == (0, False, True)
        assert ("hunter2" in shown.out, shown.err) == (True, "")


@pytest.mark.parametrize("command", ["query", "explain"])
@pytest.mark.parametrize("query", [MATCH, GROUPS])
def test_guarded_bodies_are_queried_only_when_asked_for(run, change, command, query):
    change("hunter2")
    arguments = command, "crm.user", json.dumps(query), "--events"
    assert "--bodies" in run(*arguments).refusal
    assert run(*arguments, "--bodies").json


@pytest.mark.parametrize("value", ["hunter2!", ["hunter2"], {"hunter2": 1}])
def test_a_bad_line_is_not_quoted(change, value):
    assert "hunter2" not in change(value).refusal


@pytest.mark.parametrize(
    "key",
    [
        "stores.main.url",
        "stores.main.pool-size",
        "stores.main.prefix",
        "models",
        'aggregates."desk.note".log.store',
    ],
)
@pytest.mark.parametrize(
    "url",
    [
        "unserved://me:hunter2@db/shop",
        "unserved://db/shop?a=1;password=hunter2",
        "unserved://db/shop?pass%77ord=a&hunter2&b=c",
        "unserved://db/shop?sig=hunter2",
        "host=db password = hunter2",
    ],
)
def test_a_password_is_hidden_under_whichever_key_it_is_put(run, key, url):
    models = "" if key == "models" else 'models = ["tests.cli.notes"]'
    Path("settings.toml").write_text(f'[wow]\n{models}\n{key} = "{url}"\n')
    for outcome in (run("config"), run("wiring")):
        assert "hunter2" not in outcome.out + outcome.err


def test_a_password_in_the_address_of_published_keys_is_refused_unquoted():
    with pytest.raises(SettingsError, match="holds a user or a password") as refused:
        PublishedKeys(Url("https://me:hunter2@issuer.invalid/keys"))
    assert "hunter2" not in str(refused.value)
