"""Finds store plugins by their entry points."""

from collections.abc import Mapping
from importlib.metadata import EntryPoint, entry_points

from wowquery.errors import SettingsError
from wowquery.stores.store import Store

GROUP = "wowquery.stores"


class Plugins:
    """A plugin is imported only when a store's URL has its scheme."""

    def __init__(self, extra: Mapping[str, type[Store]] | None = None) -> None:
        self._found: dict[str, EntryPoint | type[Store]] = {it.name: it for it in entry_points(group=GROUP)}
        self._found.update(extra or {})

    def store_type(self, store: str, scheme: str) -> type[Store]:
        found = self._found.get(scheme.partition("+")[0])
        if found is None:
            known = ", ".join(sorted(self._found))
            raise SettingsError.at(
                f"wow.stores.{store}.url",
                "unknown-value",
                f"no plugin serves {scheme!r} URLs; there are {known}",
            )
        if not isinstance(found, EntryPoint):
            return found
        try:
            store_type: type[Store] = found.load()
        except ModuleNotFoundError as error:
            raise SettingsError.at(
                f"wow.stores.{store}.url", "missing-driver", _remedy(found, error)
            ) from error
        return store_type


def _remedy(plugin: EntryPoint, error: ModuleNotFoundError) -> str:
    lack = f"{plugin.name} stores need the module {error.name}"
    if not plugin.extras or plugin.dist is None:
        return f"{lack}, which is not installed"
    return f"{lack}: install {plugin.dist.name} with its extra, as `{plugin.dist.name}[{plugin.extras[0]}]`"
