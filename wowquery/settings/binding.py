"""Merges what the layers gave, converts it, and builds the property objects."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from wowquery.errors import SettingsError, Violation, nearest
from wowquery.settings.layers import Given
from wowquery.settings.names import Reading, candidates, is_meant_for_us, readings, unknown_key
from wowquery.settings.properties import Key, KeyPath, Named, Properties, Table, dotted, key_paths, members
from wowquery.settings.sections.wow import StoreProperties, WowProperties
from wowquery.settings.values import BadValue, convert

P = TypeVar("P", bound=Properties)


def bind(given: Sequence[Given], models: Iterable[str], faults: Iterable[Violation]) -> WowProperties:
    """Later values win. `faults` are those found while reading, to be reported with the rest."""
    declared = _declared_names(given, models)
    binder = _Binder(faults)
    for each in given:
        if found := readings(WowProperties, each, declared):
            binder.take(each, found)
        else:
            known = candidates(each, declared)
            if not each.variable or is_meant_for_us(each, known):
                binder.faults.append(unknown_key(each, known))
    return replace(binder.finish(WowProperties, ()), origins=binder.origins)


def bind_options(store: StoreProperties, options_type: type[P]) -> P:
    """The keys that a plugin adds to a store. One that neither it nor the core knows is a `SettingsError`."""
    return bind_options_with_origins(store, options_type)[0]


def bind_options_with_origins(store: StoreProperties, options_type: type[P]) -> tuple[P, dict[str, str]]:
    prefix = ("stores", store.name)
    known = [path for kind in (options_type, StoreProperties) for path in key_paths(kind, list, prefix)]
    binder = _Binder(())
    for each in store.options:
        if found := readings(options_type, each, {}):
            binder.take(each, [replace(reading, path=prefix + reading.path) for reading in found])
        else:
            binder.faults.append(unknown_key(replace(each, path=prefix + each.path), known))
    return binder.finish(options_type, prefix), binder.origins


def _declared_names(given: Sequence[Given], models: Iterable[str]) -> dict[str, dict[str, None]]:
    """Files declare a name by using it. A variable declares a store by giving its URL."""
    declared = {"stores": {}, "aggregates": dict.fromkeys(models)}
    for each in sorted(given, key=lambda each: (each.variable is not None, len("".join(each.path)))):
        found = readings(WowProperties, each, declared)
        path = next((reading.path for reading in found if reading.member or not each.variable), ())
        if path[1:] and path[0] in declared and (not each.variable or path[2:] == ("url",)):
            declared[path[0]][path[1]] = None
    return declared


class _Binder:
    def __init__(self, faults: Iterable[Violation]) -> None:
        self.faults = list(faults)
        self._winners: dict[KeyPath, Given] = {}
        self._named: dict[KeyPath, Given] = {}
        self._options: dict[KeyPath, list[Given]] = {}

    @property
    def origins(self) -> dict[str, str]:
        return {dotted(path): given.origin for path, given in self._winners.items()}

    def take(self, given: Given, found: Sequence[Reading]) -> None:
        best, *others = found
        path = best.path
        if others and others[0].rank == best.rank and not best.guessed:
            reason = f"{dotted(others[0].path)} may be meant too: write __ between the parts of the key"
            self.faults.append(given.fault(dotted(path), "ambiguous-variable", reason))
            return
        self._named.setdefault(path[:2], given)
        if best.member is None:
            self._options.setdefault(path, []).append(replace(given, path=best.rest))
        elif isinstance(best.member, Key):
            self._override(path, given)
        elif given.value != {}:
            self.faults.append(given.fault(dotted(path), "wrong-type", "this is a table: set the keys in it"))

    def _override(self, path: KeyPath, given: Given) -> None:
        earlier = self._winners.get(path)
        if earlier and earlier.layer == given.layer and earlier.value != given.value:
            reason = f"also set as {earlier.variable or dotted(earlier.path)}: keep one spelling"
            self.faults.append(given.fault(dotted(path), "duplicate-key", reason))
        self._winners[path] = given

    def finish(self, kind: type[P], path: KeyPath) -> P:
        built = self._table(kind, path, None)
        if built is None or self.faults:
            lines = "".join(f"\n  {fault}" for fault in self.faults)
            raise SettingsError(f"the settings cannot be used:{lines}", self.faults)
        return built

    def _table(self, kind: type[P], path: KeyPath, default: P | None) -> P | None:
        """None if there is a fault in it."""
        before = len(self.faults)
        values = self._values(kind, path, default)
        if len(self.faults) > before:
            return None
        if kind is StoreProperties:
            values |= {"name": path[1], "options": tuple(self._options.get(path, ()))}
        built = replace(default, **values) if default else kind(**values)
        for word, reason in built.conflicts():
            self._refuse((*path, word), "conflicting-keys", reason)
        return built

    def _values(self, kind: type[P], path: KeyPath, default: P | None) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for word, member in members(kind).items():
            here = (*path, word)
            match member:
                case Table(attribute, inner):
                    values[attribute] = self._table(inner, here, getattr(default or kind, attribute, None))
                case Named(attribute, inner):
                    names = [named[1] for named in self._named if named[:-1] == here]
                    values[attribute] = {name: self._table(inner, (*here, name), None) for name in names}
                case Key(attribute) if here in self._winners:
                    values[attribute] = self._converted(member, here)
                case Key(required=True) if not default:
                    self._refuse(here, "missing-key", self._why_missing(here))
        return values

    def _converted(self, key: Key, path: KeyPath) -> Any:
        try:
            return convert(key, self._winners[path].value)
        except BadValue as bad:
            self._refuse(path, bad.code, bad.reason)

    def _why_missing(self, path: KeyPath) -> str:
        written = ["-".join(given.path).lower() for given in self._options.get(path[:-1], ())]
        near = nearest(path[-1], written)
        return f"must be set; was `{near}` meant for it?" if near else "must be set"

    def _refuse(self, path: KeyPath, code: str, reason: str) -> None:
        """Blames the key's own value, or else the first that was given in its section."""
        blamed: Mapping[KeyPath, Given] = self._named | self._winners
        given = blamed.get(path) or blamed.get(path[:2])
        key = dotted(path)
        self.faults.append(given.fault(key, code, reason) if given else Violation(key, code, reason))
