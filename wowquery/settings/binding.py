"""Binds raw settings to `Properties` objects: picks each key's winning value, converts it, notes its origin.

Binding goes on past a mistake, so that one `SettingsError` lists them all.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from wowquery.errors import SettingsError, Violation, nearest
from wowquery.settings.layers import RawSetting
from wowquery.settings.names import (
    KeyMatch,
    candidate_keys,
    declared_names,
    is_mistyped_variable,
    match_key,
    unknown_key,
)
from wowquery.settings.properties import (
    KeyPath,
    KeySpec,
    NamedTablesSpec,
    Properties,
    TableSpec,
    dotted,
    key_paths,
    members,
)
from wowquery.settings.sections.wow import StoreProperties, WowProperties
from wowquery.settings.values import BadValue, convert_value

P = TypeVar("P", bound=Properties)


def bind_settings(
    settings: Sequence[RawSetting], models: Iterable[str], violations: Iterable[Violation]
) -> WowProperties:
    """Bind the core's keys. Later settings win.

    `models` are the aggregate types' names. `violations` were found while reading the layers, and are
    reported with those found here.
    """
    declared = declared_names(settings, models)
    binder = _Binder(violations)
    for raw in settings:
        if matches := match_key(WowProperties, raw, declared):
            binder.add(raw, matches)
        else:
            candidates = candidate_keys(raw, declared)
            if not raw.variable or is_mistyped_variable(raw, candidates):
                binder.violations.append(unknown_key(raw, candidates))
    return replace(binder.build(WowProperties, ()), origins=binder.origins)


def bind_options(store: StoreProperties, options_type: type[P]) -> P:
    """Bind the keys that a plugin adds to a store, which it declares as `options_type`.

    A key that neither the plugin nor the core knows is a `SettingsError`.
    """
    return bind_options_with_origins(store, options_type)[0]


def bind_options_with_origins(store: StoreProperties, options_type: type[P]) -> tuple[P, dict[str, str]]:
    """As `bind_options`, together with the origin of each key that was set."""
    prefix = ("stores", store.name)
    candidates = [
        path for table in (options_type, StoreProperties) for path in key_paths(table, list, prefix)
    ]
    binder = _Binder(())
    for raw in store.options:
        if matches := match_key(options_type, raw, {}):
            binder.add(raw, [replace(match, path=prefix + match.path) for match in matches])
        else:
            binder.violations.append(unknown_key(replace(raw, path=prefix + raw.path), candidates))
    return binder.build(options_type, prefix), binder.origins


class _Binder:
    """Collects raw settings by the key that they match, and then builds the `Properties` from them."""

    def __init__(self, violations: Iterable[Violation]) -> None:
        self.violations = list(violations)
        self._winners: dict[KeyPath, RawSetting] = {}
        """The last setting of each key."""
        self._first_in_section: dict[KeyPath, RawSetting] = {}
        """By the first two parts of a key, such as `("stores", "main")`."""
        self._plugin_options: dict[KeyPath, list[RawSetting]] = {}
        """For each store, the settings that match no key of the core."""

    @property
    def origins(self) -> dict[str, str]:
        return {dotted(path): raw.origin for path, raw in self._winners.items()}

    def add(self, raw: RawSetting, matches: Sequence[KeyMatch]) -> None:
        """Take a setting for its best match, in the place of any earlier setting of that key."""
        best, *others = matches
        path = best.path
        if others and others[0].rank == best.rank and not best.guessed:
            reason = f"{dotted(others[0].path)} may be meant too: write __ between the parts of the key"
            self.violations.append(raw.violation(dotted(path), "ambiguous-variable", reason))
            return
        self._first_in_section.setdefault(path[:2], raw)
        if best.member is None:
            self._plugin_options.setdefault(path, []).append(replace(raw, path=best.plugin_path))
        elif isinstance(best.member, KeySpec):
            self._override(path, raw)
        elif raw.value != {}:
            reason = "this is a table: set the keys in it"
            self.violations.append(raw.violation(dotted(path), "wrong-type", reason))

    def build(self, table: type[P], path: KeyPath) -> P:
        """Build the table at `path`, or raise a `SettingsError` that lists every violation."""
        built = self._build_table(table, path, None)
        if built is None or self.violations:
            lines = "".join(f"\n  {violation}" for violation in self.violations)
            raise SettingsError(f"the settings cannot be used:{lines}", self.violations)
        return built

    def _override(self, path: KeyPath, raw: RawSetting) -> None:
        earlier = self._winners.get(path)
        if earlier and earlier.layer == raw.layer and earlier.value != raw.value:
            reason = f"also set as {earlier.variable or dotted(earlier.path)}: keep one spelling"
            self.violations.append(raw.violation(dotted(path), "duplicate-key", reason))
        self._winners[path] = raw

    def _build_table(self, table: type[P], path: KeyPath, default: P | None) -> P | None:
        """Build one table, or give None if a key in it is refused.

        `default` is the instance that its parent declares, whose values hold for the keys that are not set.
        """
        before = len(self.violations)
        values = self._attribute_values(table, path, default)
        if len(self.violations) > before:
            return None
        if table is StoreProperties:
            values |= {"name": path[1], "options": tuple(self._plugin_options.get(path, ()))}
        built = replace(default, **values) if default else table(**values)
        for word, reason in built.conflicts():
            self._refuse((*path, word), "conflicting-keys", reason)
        return built

    def _attribute_values(self, table: type[P], path: KeyPath, default: P | None) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for word, member in members(table).items():
            here = (*path, word)
            match member:
                case TableSpec(attribute, inner):
                    inner_default = getattr(default or table, attribute, None)
                    values[attribute] = self._build_table(inner, here, inner_default)
                case NamedTablesSpec(attribute, inner):
                    names = [section[1] for section in self._first_in_section if section[:-1] == here]
                    values[attribute] = {
                        name: self._build_table(inner, (*here, name), None) for name in names
                    }
                case KeySpec(attribute) if here in self._winners:
                    values[attribute] = self._convert(member, here)
                case KeySpec(required=True) if not default:
                    self._refuse(here, "missing-key", self._missing_message(here))
        return values

    def _convert(self, key: KeySpec, path: KeyPath) -> Any:
        try:
            return convert_value(key, self._winners[path].value)
        except BadValue as bad:
            self._refuse(path, bad.code, bad.reason)

    def _missing_message(self, path: KeyPath) -> str:
        # A mistyped key of a store has been put aside for its plugin.
        written = ["-".join(raw.path).lower() for raw in self._plugin_options.get(path[:-1], ())]
        near = nearest(path[-1], written)
        return f"must be set; was `{near}` meant for it?" if near else "must be set"

    def _refuse(self, path: KeyPath, code: str, reason: str) -> None:
        """Note a violation, with the origin of the key's value, or else of the first in its section."""
        settings: Mapping[KeyPath, RawSetting] = self._first_in_section | self._winners
        raw = settings.get(path) or settings.get(path[:2])
        key = dotted(path)
        self.violations.append(raw.violation(key, code, reason) if raw else Violation(key, code, reason))
