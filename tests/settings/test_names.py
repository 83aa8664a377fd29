from datetime import timedelta

import pytest

from tests.settings.loading import faults, overridden, refusal
from wowquery.settings import WowProperties, load_settings
from wowquery.settings.layers import from_variables
from wowquery.settings.names import match_key
from wowquery.settings.properties import dotted, key_paths

MEMORY = "memory://"


def stores(*names):
    return {"wow": {"stores": {name: {"url": MEMORY} for name in names}}}


@pytest.mark.parametrize("name", ["max-wait", "max_wait", "maxWait", "MAX_WAIT"])
def test_a_key_has_many_spellings(name):
    assert overridden(query={name: "2s"}).query.max_wait == timedelta(seconds=2)


@pytest.mark.parametrize(
    "name", ["WOW_QUERY_MAX_WAIT", "WOW_QUERY__MAX_WAIT", "WOW__QUERY__MAX_WAIT", "WOW_QUERY_MAXWAIT"]
)
def test_a_variable_has_many_spellings(name):
    assert load_settings(environ={name: "2s"}).query.max_wait == timedelta(seconds=2)


@pytest.mark.parametrize("separator", ["_", "__"])
def test_every_key_has_a_variable_that_means_it_alone(separator):
    declared = {"stores": ["read-replica"], "aggregates": ["my_shop.order-line"]}
    for path in key_paths(WowProperties, declared.get):
        name = separator.join(("wow", *path)).replace("-", "_").replace(".", "_").upper()
        [raw] = from_variables({name: ""}, "test")
        best, *others = match_key(WowProperties, raw, declared)
        assert best.path == path, dotted(path)
        assert all(other.rank > best.rank for other in others)


def test_variables_alone_declare_stores():
    environ = {
        "WOW_STORES_MAIN_URL": "postgresql://primary/shop",
        "WOW_STORES_MAIN_QUERY_URL": "postgresql://replica/shop",
        "WOW_STORES_MAIN_EU_URL": MEMORY,
        "WOW_STORES_MAIN_EU_POOL_SIZE": "3",
    }
    found = load_settings(environ=environ).stores
    assert set(found) == {"main", "main_eu"}
    assert found["main"].query_url.reveal() == "postgresql://replica/shop"
    assert (found["main"].pool_size, found["main_eu"].pool_size) == (16, 3)


def test_a_double_underscore_settles_a_doubt():
    both = stores("main", "main-query")
    error = refusal(overrides=both, environ={"WOW_STORES_MAIN_QUERY_URL": "sqlite:///a"})
    assert [code for _, code in faults(error)] == ["ambiguous-variable"]
    settings = load_settings(overrides=both, environ={"WOW_STORES_MAIN__QUERY_URL": "sqlite:///a"})
    assert settings.stores["main"].query_url.reveal() == "sqlite:///a"


@pytest.mark.parametrize(
    ("variable", "models", "name"),
    [
        ("WOW_AGGREGATES_SHOP_ORDER_LOG_STORE", [], "shop.order"),
        ("WOW_AGGREGATES_SHOP_ORDER_LINE_LOG_STORE", [], "shop.order_line"),
        ("WOW_AGGREGATES_MY_SHOP__ORDER__LOG_STORE", [], "my_shop.order"),
        ("WOW_AGGREGATES_MY_SHOP_ORDER_LINE_LOG_STORE", ["my-shop.orderLine"], "my-shop.orderLine"),
    ],
)
def test_an_aggregate_is_found_among_the_models_or_else_guessed(variable, models, name):
    aggregates = load_settings(environ={variable: "eu"}, models=models).aggregates
    assert {name: aggregate.log.store for name, aggregate in aggregates.items()} == {name: "eu"}


@pytest.mark.parametrize("table", ['wow.aggregates."shop.order"', "wow.aggregates.shop.order"])
def test_an_aggregates_name_may_be_quoted_or_not(folder, table):
    (folder / "settings.toml").write_text(f"[{table}]\ntenant = 'acme'")
    settings = load_settings()
    assert settings.aggregates["shop.order"].tenant == "acme"
    assert settings.origins == {'wow.aggregates."shop.order".tenant': "settings.toml"}


@pytest.mark.parametrize(
    ("variable", "nearest"),
    [
        ("WOW_STORE_MAIN_URL", "WOW_STORES_MAIN_URL"),
        ("WOW_STORES_MAIN_ULR", "WOW_STORES_MAIN_URL"),
        ("WOW_QUERY_MAX_WIAT", "WOW_QUERY_MAX_WAIT"),
        ("WOW_QEURY_MAX_WAIT", "WOW_QUERY_MAX_WAIT"),
        ("WOW_MAX_WAIT", "WOW_QUERY_MAX_WAIT"),
        ("WOW_AGGREGATE_SHOP_ORDER_TENANT", "WOW_AGGREGATES_SHOP_ORDER_TENANT"),
        ("WOW_PROFILE", "WOW_PROFILES"),
        ("WOW_MODEL", "WOW_MODELS"),
        ("WOW_HTTP_JWT_SECRET_KEY", "WOW_HTTP_JWT_KEY"),
    ],
)
def test_a_mistyped_variable_is_refused_with_the_nearest(variable, nearest):
    error = refusal(environ={variable: "x"})
    assert faults(error) == [(variable, "unknown-key")]
    assert f"the nearest is {nearest}," in str(error)


@pytest.mark.parametrize("variable", ["WOW_HOME", "WOW_MODE", "WOW_API_TOKEN", "WOW_", "WOWQUERY_TEST_CACHE"])
def test_another_programs_variable_is_left_alone(variable):
    assert load_settings(environ={variable: "x"}) == WowProperties()


@pytest.mark.parametrize(
    ("key", "nearest"),
    [
        ("wow.query.max-wiat", "wow.query.max-wait"),
        ("wow.max-wait", "wow.query.max-wait"),
        ("wow.store.main.url", "wow.stores.main.url"),
        ("wow.query.budget.http.timeout", "wow.query.budgets.http.timeout"),
        ("wow.aggregates.shop.order.log.stor", 'wow.aggregates."shop.order".log.store'),
    ],
)
def test_a_mistyped_key_is_refused_with_the_nearest(key, nearest):
    assert f"{key}: unknown key; the nearest is {nearest} (from overrides)" in str(
        refusal(overrides={key: 1})
    )


def test_two_spellings_that_disagree_in_one_layer_are_refused():
    error = refusal(overrides={"wow": {"query": {"max-wait": 1, "max_wait": 2}}})
    assert faults(error) == [("wow.query.max-wait", "duplicate-key")]
