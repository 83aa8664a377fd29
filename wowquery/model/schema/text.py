"""Case folding and word splitting for text comparisons and full-text search, and the text to be searched.

They are done here, and not by each database, so that every store gives the same answer.
"""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from typing import Any

from wowquery.model.schema.shapes import Either, ListOf, MapOf, Object, Scalar, Schema, Shape

# Unicode has no cased letter or combining accent past its first two planes.
_CHARACTERS = range(0x20000)
_ASCII_WORD = re.compile("[a-z0-9]+")

_Route = tuple[str | None, ...]
"""Steps through keys: a name, or `None` for each element of a list or map."""


def fold_case(text: str) -> str:
    """Unicode's simple case folding, which maps one character to one."""
    folded = text.casefold()
    return folded if len(folded) == len(text) else "".join(map(_fold_character, text))


def case_variants(character: str) -> str:
    """All the characters that fold as this one does, itself included."""
    return _variants_by_folded().get(fold_case(character), character)


def words(text: str) -> list[str]:
    """The case-folded runs of letters and digits. Accents are kept, however they were typed."""
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    return _word_pattern().findall(fold_case(unicodedata.normalize("NFC", text)))


def searchable_paths(schema: Schema) -> tuple[str, ...]:
    """The paths of the `Text()` fields that are not sensitive. Lists and maps add no segment to a path."""
    return tuple(_searchable_routes(schema))


def passages(schema: Schema, keys: Mapping[str, Any]) -> dict[str, list[str]]:
    """The text of a record that a store indexes for search, by searchable path.

    Each value that has words is given as those words, joined by single spaces.
    """
    return {
        path: [
            " ".join(found) for route in routes for text in _values_at(route, keys) if (found := words(text))
        ]
        for path, routes in _searchable_routes(schema).items()
    }


def _fold_character(character: str) -> str:
    for folded in (character.casefold(), character.lower()):
        if len(folded) == 1:
            return folded
    return character


@cache
def _variants_by_folded() -> dict[str, str]:
    groups: dict[str, str] = {}
    for character in map(chr, _CHARACTERS):
        if character.casefold() != character and (folded := _fold_character(character)) != character:
            groups[folded] = groups.get(folded, folded) + character
    return groups


@cache
def _word_pattern() -> re.Pattern[str]:
    accents = "".join(each for each in map(chr, _CHARACTERS) if unicodedata.category(each)[0] == "M")
    return re.compile(rf"[^\W_]+(?:[{accents}]+[^\W_]*)*")


@lru_cache(maxsize=1024)
def _searchable_routes(schema: Schema) -> dict[str, list[_Route]]:
    routes: dict[str, list[_Route]] = {}
    for path, route in _find_searchable(schema.root, (), ()):
        routes.setdefault(".".join(path), []).append(route)
    return routes


def _find_searchable(
    shape: Shape, path: tuple[str, ...], route: _Route
) -> Iterator[tuple[tuple[str, ...], _Route]]:
    if shape.sensitive:
        return
    match shape:
        case Scalar(searchable=True):
            yield path, route
        case Object(members, recursive=False):
            for name, member in members.items():
                yield from _find_searchable(member, (*path, name), (*route, name))
        case ListOf(inner) | MapOf(inner):
            yield from _find_searchable(inner, path, (*route, None))
        case Either(options):
            for name, option in options.items():
                yield from _find_searchable(option, path, (*route, name))


def _values_at(route: _Route, keys: Mapping[str, Any]) -> list[Any]:
    """The values that a route leads to in a record's keys, without the nulls."""
    found: list[Any] = [keys]
    for step in route:
        if step is None:
            found = [each for many in found for each in (many.values() if isinstance(many, dict) else many)]
        else:
            found = [holder.get(step) for holder in found]
        found = [each for each in found if each is not None]
    return found
