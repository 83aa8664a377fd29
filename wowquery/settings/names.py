"""Finds the key that a relaxed name or a variable stands for.

What to say about a key that does not exist.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from difflib import SequenceMatcher, get_close_matches

from wowquery.errors import Violation
from wowquery.settings.layers import Given
from wowquery.settings.properties import (
    Key,
    KeyPath,
    Member,
    Named,
    Properties,
    Table,
    dotted,
    key_paths,
    members,
)
from wowquery.settings.sections.wow import WowProperties


def squashed(*parts: str) -> str:
    """What all spellings of a name have in common."""
    return re.sub(r"[-_.]", "", "".join(parts)).lower()


@dataclass(frozen=True)
class Reading:
    """One way to understand a given key."""

    path: KeyPath
    member: Member | None
    """None if `path` is a store, and `rest` is for its plugin to understand."""
    rest: KeyPath = ()
    guessed: bool = False
    """Whether it holds a name that nothing declared."""

    @property
    def rank(self) -> tuple[int, int]:
        """A declared name's own key is best, then its plugin's, then a key under the shortest new name."""
        if self.guessed:
            return 2, len(self.path[1])
        return (0, 0) if self.member else (1, -len(self.path[1]))


def readings(table: type[Properties], given: Given, declared: Mapping[str, Iterable[str]]) -> list[Reading]:
    """Every reading, best first. `declared` has the known names under `stores` and `aggregates`."""
    found = _Reader(given.variable is not None, declared).beneath(Table("", table), (), given.path)
    return sorted(dict.fromkeys(found), key=lambda reading: reading.rank)


@dataclass(frozen=True)
class _Reader:
    variable: bool
    declared: Mapping[str, Iterable[str]]

    def beneath(self, member: Member, path: KeyPath, parts: KeyPath) -> Iterator[Reading]:
        if not parts:
            if isinstance(member, Key) or not self.variable:
                yield Reading(path, member)
        elif isinstance(member, Named):
            yield from self._named(member, path, parts)
        elif isinstance(member, Table):
            children = members(member.kind)
            words = {squashed(word): word for word in children}
            for head, rest in self._heads(parts):
                if word := words.get(squashed(head)):
                    yield from self.beneath(children[word], (*path, word), rest)

    def _named(self, member: Named, path: KeyPath, parts: KeyPath) -> Iterator[Reading]:
        [section] = path
        for written, rest in self._heads(parts) if section == "stores" else self._dotted_heads(parts):
            for name, guessed in self._names(section, written):
                for reading in self.beneath(Table(name, member.kind), (section, name), rest):
                    yield replace(reading, guessed=guessed)
                if section == "stores" and rest and not guessed:
                    yield Reading((section, name), None, rest)

    def _names(self, section: str, written: str) -> list[tuple[str, bool]]:
        if not self.variable:
            return [(written, False)]
        known = [name for name in self.declared.get(section, ()) if squashed(name) == squashed(written)]
        return [(name, False) for name in known] or [(written.lower(), True)]

    def _heads(self, parts: KeyPath) -> Iterator[tuple[str, KeyPath]]:
        """Each way to take one name off the front. In a variable, any underscore may end it."""
        first, rest = parts[0], parts[1:]
        if self.variable:
            for gap in re.finditer("(?<=.)_(?=.)", first):
                yield first[: gap.start()], (first[gap.end() :], *rest)
        yield first, rest

    def _dotted_heads(self, parts: KeyPath) -> Iterator[tuple[str, KeyPath]]:
        """The same for an aggregate's name, which has two parts."""
        for context, after in self._heads(parts):
            for aggregate, rest in self._heads(after) if after else ():
                yield f"{context}.{aggregate}", rest


_NEAR = 0.85


def unknown_key(given: Given, known: Iterable[KeyPath]) -> Violation:
    nearest = max(known, key=lambda path: _likeness(given, path))
    if given.variable:
        name = re.sub(r"[-.]", "_", "_".join(("wow", *nearest))).upper()
        reason = f"unknown variable; the nearest is {name}, for {dotted(nearest)} (from {given.layer})"
        return Violation(given.variable, "unknown-key", reason)
    return given.fault(dotted(given.path), "unknown-key", f"unknown key; the nearest is {dotted(nearest)}")


def candidates(given: Given, declared: Mapping[str, Iterable[str]]) -> list[KeyPath]:
    """The keys that may have been meant, under the declared names and under the one that it seems to hold."""
    words = _words(given)[1:] if given.variable else given.path[1:]
    guesses = {"stores": "".join(words[:1]), "aggregates": ".".join(words[:2])}
    paths = key_paths(WowProperties, lambda section: [*declared[section], guesses[section] or "<name>"])
    return [*paths, ("profiles",)] if given.variable else list(paths)


def is_meant_for_us(variable: Given, known: Iterable[KeyPath]) -> bool:
    """Other programs have `WOW_*` variables too. Ours are in a section, or nearly a key."""
    words = _words(variable)
    sections = [word for word, member in members(WowProperties).items() if not isinstance(member, Key)]
    if words and (words[0] in sections or (words[2:] and get_close_matches(words[0], sections, cutoff=0.8))):
        return True
    return any(_likeness(variable, path) >= _NEAR for path in known)


def _words(given: Given) -> list[str]:
    return re.findall(r"[^-_.]+", "_".join(given.path).lower())


def _likeness(given: Given, path: KeyPath) -> float:
    written, key = squashed(*given.path), squashed(*path)
    likeness = SequenceMatcher(None, written, key).ratio()
    lacks_its_tables = key.endswith(written) and len(_words(given)) > 1
    return likeness + lacks_its_tables
