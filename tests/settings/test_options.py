from typing import Annotated, Literal

import pytest

from tests.settings.loading import faults
from wowquery.errors import SettingsError
from wowquery.settings import Doc, Properties, Secret, bind_options, list_settings, load_settings


class Tls(Properties):
    verify: Annotated[bool, Doc("Whether to verify.")] = True


class Options(Properties):
    driver: Annotated[Literal["pymongo", "motor"], Doc("Which driver.")] = "pymongo"
    key_password: Annotated[Secret | None, Doc("Opens the key.")] = None
    tls: Tls = Tls()


def settings_with(environ=None, **keys):
    return load_settings(environ=environ, overrides={"wow.stores.docs": {"url": "mongodb://db", **keys}})


def test_a_plugins_keys_bind_from_tables_and_variables():
    environ = {"WOW_STORES_DOCS_DRIVER": "pymongo", "WOW_STORES_DOCS_TLS_VERIFY": "no"}
    store = settings_with(environ | {"WOW_STORES_DOCS_KEY_PASSWORD": "007"}, driver="motor").stores["docs"]
    expected = Options(driver="motor", key_password=Secret("007"), tls=Tls(verify=False))
    assert bind_options(store, Options) == expected


def test_a_key_that_neither_plugin_nor_core_knows_is_refused():
    store = settings_with({"WOW_STORES_DOCS_DRIVR": "motor"}, pool_sise=3, driver="other").stores["docs"]
    with pytest.raises(SettingsError) as caught:
        bind_options(store, Options)
    assert faults(caught.value) == [
        ("WOW_STORES_DOCS_DRIVR", "unknown-key"),
        ("wow.stores.docs.pool_sise", "unknown-key"),
        ("wow.stores.docs.driver", "wrong-type"),
    ]
    assert "the nearest is WOW_STORES_DOCS_DRIVER" in str(caught.value)
    assert "the nearest is wow.stores.docs.pool-size (from overrides)" in str(caught.value)


def test_a_plugin_without_keys_gets_the_empty_table():
    assert bind_options(settings_with().stores["docs"], Properties) == Properties()


def test_the_listing_has_each_key_with_its_value_and_origin():
    settings = settings_with({"WOW_QUERY_MAX_WAIT": "PT2M"}, driver="motor", key_password="hunter2")
    listed = {each.key: (each.value, each.origin) for each in list_settings(settings, {"docs": Options})}
    assert listed["wow.query.max-wait"] == ("2m", "WOW_QUERY_MAX_WAIT in the environment")
    assert listed["wow.http.max-body-size"] == ("256KiB", "default")
    assert listed["wow.stores.docs.driver"] == ("motor", "overrides")
    assert listed["wow.stores.docs.key-password"] == ("***", "overrides")
    assert listed["wow.stores.docs.tls.verify"] == ("true", "default")
