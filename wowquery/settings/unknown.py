"""What to say about a key that does not exist."""

import re
from collections.abc import Iterable, Mapping
from difflib import SequenceMatcher, get_close_matches

from wowquery.errors import Violation
from wowquery.settings.given import Given
from wowquery.settings.keys import Key, KeyPath, dotted, key_paths, members
from wowquery.settings.names import squashed
from wowquery.settings.wow import WowProperties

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
