from dataclasses import FrozenInstanceError
from datetime import timedelta
from operator import attrgetter
from pathlib import Path

import pytest

from tests.settings.loading import faults, overridden, refusal
from wowquery.settings import Url, list_settings, load_settings


@pytest.mark.parametrize(
    ("key", "given", "expected"),
    [
        ("query.max_wait", "200ms", timedelta(milliseconds=200)),
        ("query.max_wait", " 1.5 S ", timedelta(seconds=1.5)),
        ("query.max_wait", "5m", timedelta(minutes=5)),
        ("query.max_wait", "PT30S", timedelta(seconds=30)),
        ("query.max_wait", "250", timedelta(milliseconds=250)),
        ("query.max_wait", 250, timedelta(milliseconds=250)),
        ("query.max_wait", 0.5, timedelta(microseconds=500)),
        ("query.max_wait", timedelta(0), timedelta(0)),
        ("query.enabled", "False", False),
        ("query.max_concurrent", "10_000", 10_000),
        ("query.max_concurrent", "", None),
        ("query.max_concurrent", 0, 0),
        ("ddl", "VALIDATE", "validate"),
        ("models", "a.b, c", ("a.b", "c")),
        ("models", '["a.b", "c"]', ("a.b", "c")),
        ("http.max_body_size", "1 MiB", 2**20),
        ("http.max_body_size", "2kb", 2000),
        ("catalog.directory", "queries", Path("queries")),
    ],
)
def test_a_value_is_converted_by_its_keys_type(key, given, expected):
    assert attrgetter(key)(overridden(**{key: given})) == expected


@pytest.mark.parametrize(
    ("key", "given", "code"),
    [
        ("query.max-wait", "soon", "wrong-type"),
        ("query.max-wait", True, "wrong-type"),
        ("query.max-wait", float("nan"), "wrong-type"),
        ("query.max-wait", "9" * 30 + "d", "wrong-type"),
        ("query.max-wait", "-1s", "out-of-range"),
        ("query.max-queued", "1e5", "wrong-type"),
        ("query.max-queued", 1.5, "wrong-type"),
        ("query.max-queued", True, "wrong-type"),
        ("query.max-queued", -1, "out-of-range"),
        ("query.max-queued", 2**63, "out-of-range"),
        ("query.enabled", "maybe", "wrong-type"),
        ("query.enabled", None, "wrong-type"),
        ("query.count-cache.ttl", 0, "out-of-range"),
        ("query.stream.chunk-size", 0, "out-of-range"),
        ("query", 5, "wrong-type"),
        ("ddl", "create", "wrong-type"),
        ("models", [["a"]], "wrong-type"),
        ("stores.main.url", "shop.db", "wrong-type"),
        ("http.jwt.audience", " ", "out-of-range"),
        ("http.jwt.claims.owner", "", "out-of-range"),
        ("http.jwt.claims.owner", True, "wrong-type"),
        ("http.jwt.key", "${JWT_SECRET}", "wrong-type"),
        ("http.jwt.key", "$JWT_SECRET", "wrong-type"),
        ("http.jwt.key", "@format {env[JWT_SECRET]}", "wrong-type"),
        ("catalog.directory", "${HOME:-.}/catalog", "wrong-type"),
    ],
)
def test_a_bad_value_is_refused_by_key(key, given, code):
    assert faults(refusal(overrides={f"wow.{key}": given})) == [(f"wow.{key}", code)]


def test_a_prefix_must_be_a_plain_name():
    store = {"url": "memory://", "prefix": 'x"; drop'}
    assert faults(refusal(overrides={"wow.stores.a": store})) == [("wow.stores.a.prefix", "out-of-range")]


def test_every_fault_is_listed_with_its_origin(folder):
    (folder / "settings.toml").write_text(
        "[wow]\nfolow = true\nquery.max-wait = 'soon'\n[wow.stores.a]\nuri = 'x'"
    )
    error = refusal(environ={"WOW_QUERY_STREAM_CHUNK_SIZE": "0"})
    assert str(error).splitlines()[1:] == [
        "  wow.folow: unknown key; the nearest is wow.follow (from settings.toml)",
        "  wow.query.max-wait: 'soon' is not a duration, such as 200ms, 2s, 5m, PT30S or a number of "
        "milliseconds (from settings.toml)",
        "  wow.query.stream.chunk-size: 0 is too low: it must be above 0 "
        "(from WOW_QUERY_STREAM_CHUNK_SIZE in the environment)",
        "  wow.stores.a.url: must be set; was `uri` meant for it? (from settings.toml)",
    ]


@pytest.mark.parametrize(
    ("table", "given", "key"),
    [
        ("query.adaptive", {"floor": 5, "ceiling": 4}, "floor"),
        ("http.jwt", {"key": "k"}, "algorithms"),
        ("http.jwt", {"key": "k", "algorithms": ["HS256", "None"]}, "algorithms"),
        ("http.jwt", {"key": "k", "jwks-url": "https://id.example", "algorithms": "RS256"}, "jwks-url"),
        ("http.jwt", {"issuer": "me"}, "key"),
    ],
)
def test_keys_that_contradict_each_other_are_refused(table, given, key):
    assert faults(refusal(overrides={f"wow.{table}": given})) == [(f"wow.{table}.{key}", "conflicting-keys")]


def test_a_claim_that_is_read_by_default_can_be_turned_off():
    jwt = overridden(http={"jwt": {"key": "k", "algorithms": "HS256", "claims": {"subject": ""}}}).http.jwt
    assert (jwt.claims.tenant, jwt.claims.subject) == ("tenant", None)


def test_one_key_of_a_budget_leaves_its_other_defaults():
    both = overridden(query={"budgets": {"in-process": {"max-list-size": 5}}}).query.budgets
    budgets = [both.http, both.in_process]
    assert [(b.max_list_size, b.default_list_size, b.count_limit, b.allow_exact_count) for b in budgets] == [
        (1000, 100, 10_000, False),
        (5, 0, 0, True),
    ]


def test_settings_are_frozen():
    with pytest.raises(FrozenInstanceError):
        load_settings().query.enabled = False


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("postgresql://me:hunter2@db:5432/shop", "postgresql://me:***@db:5432/shop"),
        ("postgresql://me:hun@ter/2?#@db/shop", "postgresql://me:***@db/shop"),
        (
            "postgresql://db/shop?password=hunter2&sslmode=require",
            "postgresql://db/shop?password=***&sslmode=require",
        ),
        ("postgresql://db:5432/shop?password=hun@ter2", "postgresql://db:***"),
        ("elasticsearch://db?api_key=hunter2", "elasticsearch://db?api_key=***"),
        ("sqlite:///C:/me@home/shop.db", "sqlite:///C:/me@home/shop.db"),
    ],
)
def test_a_url_is_shown_without_its_password(url, shown):
    assert (str(Url(url)), Url(url).reveal()) == (shown, url)


def test_no_password_is_in_a_repr_or_a_listing():
    url = "postgresql://me:hunter2@db/shop"
    store = {"url": url, "query-url": url, "password": "hunter2", "api-key": "hunter2"}
    settings = overridden(stores={"main": store}, http={"jwt": {"key": "hunter2", "algorithms": "HS256"}})
    assert "hunter2" not in f"{settings} {settings.stores['main'].options} {list_settings(settings)}"


def test_no_password_is_in_an_error():
    store = {"url": "me:hunter2@db", "password": ["hunter2"], "pool-size": "postgresql://me:hunter2@db"}
    error = refusal(overrides={"wow": {"stores": {"main": store}, "password": "hunter2"}})
    assert len(error.violations) == 4
    assert "hunter2" not in f"{error} {error.violations} {error.__context__}"
