"""Lists every setting with its value, origin and meaning, for `wowquery config`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from wowquery.settings.binding import bind_options_with_origins
from wowquery.settings.properties import (
    KeyPath,
    KeySpec,
    NamedTablesSpec,
    Properties,
    TableSpec,
    dotted,
    members,
)
from wowquery.settings.secrets import HIDDEN, without_passwords
from wowquery.settings.sections.wow import StoreProperties, WowProperties
from wowquery.settings.values import format_value


@dataclass(frozen=True)
class Setting:
    """One line of the listing: a key, its value as text, where that came from, and what the key means."""

    key: str
    value: str
    """With passwords hidden."""
    origin: str
    """The file or variable, or `default`."""
    doc: str


def list_settings(
    settings: WowProperties, options_types: Mapping[str, type[Properties]] | None = None
) -> list[Setting]:
    """Every setting, whether it is set or at its default.

    `options_types` gives each store's plugin options class, by the store's name. For a store that has none
    there, the plugin's keys are listed with their values hidden, since any of them may be a secret.
    """
    listed = list(_list_table(settings, (), settings.origins))
    for name, store in settings.stores.items():
        if options_type := (options_types or {}).get(name):
            options, origins = bind_options_with_origins(store, options_type)
            listed += _list_table(options, ("stores", name), origins)
        else:
            listed += _unbound_options(store)
    return listed


def _list_table(table: Properties, path: KeyPath, origins: Mapping[str, str]) -> Iterator[Setting]:
    for word, member in members(type(table)).items():
        value, here = getattr(table, member.attribute), (*path, word)
        match member:
            case KeySpec(doc=doc):
                key = dotted(here)
                yield Setting(
                    key, without_passwords(format_value(member, value)), origins.get(key, "default"), doc
                )
            case TableSpec():
                yield from _list_table(value, here, origins)
            case NamedTablesSpec():
                for name, named in value.items():
                    yield from _list_table(named, (*here, name), origins)


def _unbound_options(store: StoreProperties) -> Iterator[Setting]:
    for raw in store.options:
        key = dotted(("stores", store.name, *raw.path)).lower()
        yield Setting(key, HIDDEN, raw.origin, "A key of the store's plugin.")
