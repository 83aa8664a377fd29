"""Finds the store class for a URL's scheme, among the entry points of the installed packages."""

from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import Distribution, EntryPoint, distributions

from wowquery.errors import SettingsError
from wowquery.stores.store import Store

GROUP = "wowquery.stores"

_METADATA_ERRORS = TypeError, ValueError, OSError, KeyError


class Plugins:
    """The installed store plugins, by URL scheme. `extra` adds classes, which win over entry points.

    A plugin is imported only when a store's URL has its scheme, so a broken one stops no other.
    """

    def __init__(self, extra: Mapping[str, type[Store]] | None = None) -> None:
        self._extra = extra or {}
        self._installed: dict[str, dict[str, EntryPoint]] = {}
        """By scheme, then by the package that declares it."""
        self._unreadable_packages: list[str] = []
        # One package at a time, since `entry_points` fails whole if any package's list is malformed.
        for package in distributions():
            try:
                for plugin in package.entry_points.select(group=GROUP):
                    self._installed.setdefault(plugin.name, {}).setdefault(_package_name(package), plugin)
            except _METADATA_ERRORS:
                self._unreadable_packages.append(_package_name(package))

    def store_type(self, store: str, scheme: str) -> type[Store]:
        """Import the class that serves `scheme`. An error names the setting of the store `store`."""
        setting, name = f"wow.stores.{store}.url", scheme.partition("+")[0]
        if name in self._extra:
            return self._extra[name]
        if name not in self._installed:
            raise SettingsError.at(setting, "unknown-value", self._no_plugin_message(scheme))
        [(package, plugin), *others] = self._installed[name].items()
        if others:
            message = f"both {package} and {others[0][0]} serve {name!r} URLs: uninstall one"
            raise SettingsError.at(setting, "invalid-value", message)
        return _load_store_class(setting, package, plugin)

    def _no_plugin_message(self, scheme: str) -> str:
        message = f"no plugin serves {scheme!r} URLs"
        if scheme in ("http", "https"):
            start = "elasticsearch+https" if scheme == "https" else "elasticsearch"
            return f"{message}: for Elasticsearch or OpenSearch, write {start}:// in place of {scheme}://"
        unreadable = "".join(
            f", and the entry points of {it} cannot be read" for it in self._unreadable_packages
        )
        return f"{message}; there are {', '.join(sorted({*self._installed, *self._extra}))}{unreadable}"


def _package_name(package: Distribution) -> str:
    """A package's name, or its location if an uninstall that was cut short has left it none."""
    with suppress(*_METADATA_ERRORS):
        if name := package.name:
            return name
    return f"a package in {package.locate_file('')}"


def _load_store_class(setting: str, package: str, plugin: EntryPoint) -> type[Store]:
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
