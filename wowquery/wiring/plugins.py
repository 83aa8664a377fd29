"""Finds store plugins by their entry points."""

from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import Distribution, EntryPoint, distributions

from wowquery.errors import SettingsError
from wowquery.stores.store import Store

GROUP = "wowquery.stores"

_UNREADABLE = TypeError, ValueError, OSError, KeyError


class Plugins:
    """A plugin is imported only when a store's URL has its scheme, so a broken one stops no other."""

    def __init__(self, extra: Mapping[str, type[Store]] | None = None) -> None:
        self._extra = extra or {}
        self._installed: dict[str, dict[str, EntryPoint]] = {}
        """By scheme, then by the package that declares it."""
        self._unreadable: list[str] = []
        # One package at a time, since `entry_points` fails whole if any package's list is malformed.
        for package in distributions():
            try:
                for plugin in package.entry_points.select(group=GROUP):
                    self._installed.setdefault(plugin.name, {}).setdefault(_name(package), plugin)
            except _UNREADABLE:
                self._unreadable.append(_name(package))

    def store_type(self, store: str, scheme: str) -> type[Store]:
        setting, name = f"wow.stores.{store}.url", scheme.partition("+")[0]
        if name in self._extra:
            return self._extra[name]
        if name not in self._installed:
            raise SettingsError.at(setting, "unknown-value", self._unserved(scheme))
        [(package, plugin), *rivals] = self._installed[name].items()
        if rivals:
            message = f"both {package} and {rivals[0][0]} serve {name!r} URLs: uninstall one"
            raise SettingsError.at(setting, "invalid-value", message)
        return _loaded(setting, package, plugin)

    def _unserved(self, scheme: str) -> str:
        message = f"no plugin serves {scheme!r} URLs"
        if scheme in ("http", "https"):
            start = "elasticsearch+https" if scheme == "https" else "elasticsearch"
            return f"{message}: for Elasticsearch or OpenSearch, write {start}:// in place of {scheme}://"
        unreadable = "".join(f", and the entry points of {it} cannot be read" for it in self._unreadable)
        return f"{message}; there are {', '.join(sorted({*self._installed, *self._extra}))}{unreadable}"


def _name(package: Distribution) -> str:
    """An uninstall that was cut short may leave none."""
    with suppress(*_UNREADABLE):
        if name := package.name:
            return name
    return f"a package in {package.locate_file('')}"


def _loaded(setting: str, package: str, plugin: EntryPoint) -> type[Store]:
    try:
        loaded = plugin.load()
    except ImportError as error:
        # A driver that is too old lacks a name, where one that is missing lacks the module.
        remedy = (
            f": install {package} with its extra, as `{package}[{plugin.extras[0]}]`" if plugin.extras else ""
        )
        message = f"{plugin.name} stores cannot import what they need ({error}){remedy}"
        raise SettingsError.at(setting, "missing-driver", message) from error
    except Exception as error:
        message = f"the plugin {plugin.value}, of {package}, raised {type(error).__name__} as it was loaded"
        raise SettingsError.at(setting, "invalid-value", message) from error
    if not (isinstance(loaded, type) and issubclass(loaded, Store)):
        message = f"the plugin {plugin.value}, of {package}, does not extend wowquery.spi.Store"
        raise SettingsError.at(setting, "invalid-value", message)
    return loaded
