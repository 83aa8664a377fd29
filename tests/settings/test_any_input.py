"""Whatever is given, the outcome is settings or a `SettingsError`."""

from contextlib import suppress

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from wowquery.errors import SettingsError
from wowquery.settings import Properties, WowProperties, bind_options, list_settings, load_settings
from wowquery.settings.properties import key_paths

PATHS = list(key_paths(WowProperties, {"stores": ["main"], "aggregates": ["shop.order"]}.get))
words = st.sampled_from(sorted({part for path in PATHS for part in path})) | st.text("ab_-.", max_size=3)
paths = st.sampled_from(PATHS) | st.lists(words, max_size=5).map(tuple)
texts = st.text(max_size=8) | st.text("0123456789.-_ePTSmsd", max_size=8) | st.just("memory://")
values = st.recursive(
    texts | st.none() | st.booleans() | st.integers() | st.floats() | st.timedeltas() | st.dates(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=2),
    max_leaves=3,
)


def load_fully(**layers):
    with suppress(SettingsError):
        loaded = load_settings(**layers)
        assert list_settings(loaded)
        for store in loaded.stores.values():
            bind_options(store, Properties)


@settings(max_examples=150)
@given(st.dictionaries(paths, values, max_size=3), st.dictionaries(paths, texts, max_size=3))
def test_any_keys_and_values(tables, variables):
    load_fully(
        overrides={".".join(("wow", *path)): value for path, value in tables.items()},
        environ={"_".join(("wow", *path)).upper(): value for path, value in variables.items()},
    )


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(st.lists(st.sampled_from([*"[]{}=.'\"\n\r#\\ 1é\0", "wow", "WOW_DDL", "stores", "\\x"])).map("".join))
def test_any_file(folder, content):
    for name in ["settings.toml", ".env"]:
        (folder / name).write_text(content)
    load_fully()
