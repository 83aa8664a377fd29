"""Matches a key as it was written, or a variable's name, to the declared key that it stands for.

A key has many spellings, and in a variable `_` may part two words, two tables, or the words of a store's
name. So one name can match several keys, which are ranked. For a name that matches none, this module finds
the nearest key, to suggest it.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher, get_close_matches

from wowquery.errors import Violation
from wowquery.settings.layers import RawSetting
from wowquery.settings.properties import (
    KeyPath,
    KeySpec,
    MemberSpec,
    NamedTablesSpec,
    Properties,
    TableSpec,
    dotted,
    key_paths,
    members,
)
from wowquery.settings.sections.wow import WowProperties

DeclaredNames = Mapping[str, Iterable[str]]
"""The names that are known under `stores`, and those under `aggregates`."""

_TYPO_SIMILARITY = 0.85


def normalized(*parts: str) -> str:
    """A name in lower case and without separators, which is the same for all its spellings."""
    return re.sub(r"[-_.]", "", "".join(parts)).lower()


@dataclass(frozen=True)
class KeyMatch:
    """One declared key or table that a written name may stand for."""

    path: KeyPath
    member: MemberSpec | None
    """What is declared at `path`. None if `path` is a store, and `plugin_path` is left to its plugin."""
    plugin_path: KeyPath = ()
    guessed: bool = False
    """Whether `path` holds the name of a store or an aggregate type that nothing has declared."""

    @property
    def rank(self) -> tuple[int, int]:
        """The lower, the better: first a core key, then a plugin's, then a key under a guessed name.

        For a plugin's key the longest store name is best, and for a guess the shortest name.
        """
        if self.guessed:
            return 2, len(self.path[1])
        return (0, 0) if self.member else (1, -len(self.path[1]))


def match_key(table: type[Properties], raw: RawSetting, declared: DeclaredNames) -> list[KeyMatch]:
    """Everything beneath `table` that the setting's name may stand for, best first."""
    matches = _KeyMatcher(raw.variable is not None, declared).match(TableSpec("", table), (), raw.path)
    return sorted(dict.fromkeys(matches), key=lambda match: match.rank)


def declared_names(settings: Sequence[RawSetting], models: Iterable[str]) -> DeclaredNames:
    """The names of the stores and aggregate types, by which variables are then matched.

    A file declares a name by using it, and a variable declares a store by giving its URL. Short variables go
    first, so that `WOW_STORES_MAIN_QUERY_URL` is a key of `main` and not the URL of a store `main_query`.
    """
    # Dicts serve as ordered sets.
    declared = {"stores": {}, "aggregates": dict.fromkeys(models)}
    for raw in sorted(settings, key=lambda raw: (raw.variable is not None, len("".join(raw.path)))):
        matches = match_key(WowProperties, raw, declared)
        path = next((match.path for match in matches if match.member or not raw.variable), ())
        if path[1:] and path[0] in declared and (not raw.variable or path[2:] == ("url",)):
            declared[path[0]][path[1]] = None
    return declared


@dataclass(frozen=True)
class _KeyMatcher:
    """Walks down the declared tables, trying each way to split a written name."""

    is_variable: bool
    declared: DeclaredNames

    def match(self, member: MemberSpec, path: KeyPath, parts: KeyPath) -> Iterator[KeyMatch]:
        """The matches beneath `member`, which is at `path`, for the written `parts` that are left."""
        if not parts:
            if isinstance(member, KeySpec) or not self.is_variable:
                yield KeyMatch(path, member)
        elif isinstance(member, NamedTablesSpec):
            yield from self._match_named(member, path, parts)
        elif isinstance(member, TableSpec):
            children = members(member.table_type)
            words = {normalized(word): word for word in children}
            for head, rest in self._splits(parts):
                if word := words.get(normalized(head)):
                    yield from self.match(children[word], (*path, word), rest)

    def _match_named(self, member: NamedTablesSpec, path: KeyPath, parts: KeyPath) -> Iterator[KeyMatch]:
        """As `match`, where `parts` begins with the name of a store or an aggregate type."""
        [section] = path
        for written, rest in self._splits(parts) if section == "stores" else self._aggregate_splits(parts):
            for name, guessed in self._resolve_name(section, written):
                for match in self.match(TableSpec(name, member.table_type), (section, name), rest):
                    yield replace(match, guessed=guessed)
                if section == "stores" and rest and not guessed:
                    yield KeyMatch((section, name), None, rest)

    def _resolve_name(self, section: str, written: str) -> list[tuple[str, bool]]:
        """Each name that `written` may be, and whether it is a guess. A file spells a name exactly."""
        if not self.is_variable:
            return [(written, False)]
        known = [name for name in self.declared.get(section, ()) if normalized(name) == normalized(written)]
        return [(name, False) for name in known] or [(written.lower(), True)]

    def _splits(self, parts: KeyPath) -> Iterator[tuple[str, KeyPath]]:
        """Each way to take one name off the front. In a variable, any underscore may end it."""
        first, rest = parts[0], parts[1:]
        if self.is_variable:
            for gap in re.finditer("(?<=.)_(?=.)", first):
                yield first[: gap.start()], (first[gap.end() :], *rest)
        yield first, rest

    def _aggregate_splits(self, parts: KeyPath) -> Iterator[tuple[str, KeyPath]]:
        """Each way to take an aggregate type's name, `<context>.<aggregate>`, off the front."""
        for context, after in self._splits(parts):
            for aggregate, rest in self._splits(after) if after else ():
                yield f"{context}.{aggregate}", rest


def unknown_key(raw: RawSetting, candidates: Iterable[KeyPath]) -> Violation:
    """The violation for a setting that matches no key. It suggests the nearest of `candidates`."""
    nearest = max(candidates, key=lambda path: _similarity(raw, path))
    if raw.variable:
        name = re.sub(r"[-.]", "_", "_".join(("wow", *nearest))).upper()
        reason = f"unknown variable; the nearest is {name}, for {dotted(nearest)} (from {raw.layer})"
        return Violation(raw.variable, "unknown-key", reason)
    return raw.violation(dotted(raw.path), "unknown-key", f"unknown key; the nearest is {dotted(nearest)}")


def candidate_keys(raw: RawSetting, declared: DeclaredNames) -> list[KeyPath]:
    """Every key that an unknown one may have meant, under the declared names and the one it seems to hold."""
    words = _words(raw)[1:] if raw.variable else raw.path[1:]
    guesses = {"stores": "".join(words[:1]), "aggregates": ".".join(words[:2])}
    paths = key_paths(WowProperties, lambda section: [*declared[section], guesses[section] or "<name>"])
    return [*paths, ("profiles",)] if raw.variable else list(paths)


def is_mistyped_variable(variable: RawSetting, candidates: Iterable[KeyPath]) -> bool:
    """Whether an unknown `WOW_*` variable was meant for wowquery, since other programs have some too.

    It was if it starts with the name of a section, or is nearly a key.
    """
    words = _words(variable)
    sections = [word for word, member in members(WowProperties).items() if not isinstance(member, KeySpec)]
    if words and (words[0] in sections or (words[2:] and get_close_matches(words[0], sections, cutoff=0.8))):
        return True
    return any(_similarity(variable, path) >= _TYPO_SIMILARITY for path in candidates)


def _words(raw: RawSetting) -> list[str]:
    return re.findall(r"[^-_.]+", "_".join(raw.path).lower())


def _similarity(raw: RawSetting, path: KeyPath) -> float:
    """From 0 to 1, and 1 more if the written name is the key with its leading tables left out."""
    written, key = normalized(*raw.path), normalized(*path)
    lacks_its_tables = key.endswith(written) and len(_words(raw)) > 1
    return SequenceMatcher(None, written, key).ratio() + lacks_its_tables
