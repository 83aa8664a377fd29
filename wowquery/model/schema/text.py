"""Case folding and word splitting for text comparisons and full-text search, and the text to be searched.

They are done here, and not by each database, so that every store gives the same answer.
"""

import re
import unicodedata
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

from wowquery.model.schema.shapes import Route, Schema, scalar_routes, values_at

# Unicode has no cased letter or combining accent past its first two planes.
_CHARACTERS = range(0x20000)
_ASCII_WORD = re.compile("[a-z0-9]+")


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
            " ".join(found) for route in routes for text in values_at(route, keys) if (found := words(text))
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
def _searchable_routes(schema: Schema) -> dict[str, list[Route]]:
    routes: dict[str, list[Route]] = {}
    for path, route, scalar in scalar_routes(schema.root, lambda shape: not shape.sensitive):
        if scalar.searchable:
            routes.setdefault(".".join(path), []).append(route)
    return routes
