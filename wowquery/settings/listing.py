"""Every key with its value, origin and meaning."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from wowquery.settings.binding import bind_options_with_origins
from wowquery.settings.properties import Key, KeyPath, Named, Properties, Table, dotted, members
from wowquery.settings.secrets import HIDDEN, without_passwords
from wowquery.settings.sections.wow import StoreProperties, WowProperties
from wowquery.settings.values import shown


@dataclass(frozen=True)
class Setting:
    key: str
    value: str
    """With passwords hidden."""
    origin: str
    """The file or variable, or `default`."""
    doc: str


def list_settings(
    settings: WowProperties, options_types: Mapping[str, type[Properties]] | None = None
) -> list[Setting]:
    """`options_types` has the plugin's keys by store name. Without them, those keys' values are hidden."""
    listed = list(_listed(settings, (), settings.origins))
    for name, store in settings.stores.items():
        if options_type := (options_types or {}).get(name):
            options, origins = bind_options_with_origins(store, options_type)
            listed += _listed(options, ("stores", name), origins)
        else:
            listed += _unbound_options(store)
    return listed


def _listed(table: Properties, path: KeyPath, origins: Mapping[str, str]) -> Iterator[Setting]:
    for word, member in members(type(table)).items():
        value, here = getattr(table, member.attribute), (*path, word)
        match member:
            case Key(doc=doc):
                key = dotted(here)
                yield Setting(key, without_passwords(shown(member, value)), origins.get(key, "default"), doc)
            case Table():
                yield from _listed(value, here, origins)
            case Named():
                for name, named in value.items():
                    yield from _listed(named, (*here, name), origins)


def _unbound_options(store: StoreProperties) -> Iterator[Setting]:
    for given in store.options:
        key = dotted(("stores", store.name, *given.path)).lower()
        yield Setting(key, HIDDEN, given.origin, "A key of the store's plugin.")
