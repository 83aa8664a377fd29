"""Finds the key that a relaxed name or a variable stands for."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from wowquery.settings.given import Given
from wowquery.settings.keys import Key, KeyPath, Member, Named, Table, members
from wowquery.settings.properties import Properties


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
