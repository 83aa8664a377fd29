"""How other programs write a UUID: with or without hyphens, in either case, in braces, or as bytes."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Final, TypeAlias
from uuid import UUID

SpellingsByRole: TypeAlias = dict[str, tuple[str, ...]]
"""For each of `id`, `tenant`, `owner` and `space`, the names of the spellings that it has had."""

_CANONICAL: Final = "h-"
_DIGITS: Final = "(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32})"
_TEXT: Final = re.compile(rf"{_DIGITS}|\{{{_DIGITS}\}}", re.IGNORECASE | re.ASCII)


def as_uuid(value: object) -> UUID | None:
    """The UUID that a value is, spells, or holds as 16 bytes. `None` for any other value."""
    if isinstance(value, str):
        return UUID(value) if _TEXT.fullmatch(value) else None
    if isinstance(value, bytes):
        return UUID(bytes=value) if len(value) == 16 else None
    if isinstance(value, UUID):
        return value if type(value) is UUID else UUID(int=value.int)
    return None


def canonical(text: str) -> str:
    """An identifier as `str(UUID)` writes it, if it spells a UUID, and otherwise as it is."""
    return str(as_uuid(text) or text)


class UuidSpellings:
    """The spellings of UUID that a followed log has in its ids, tenants, owners and spaces.

    The log keeps each as its source spells it, since that may be a hash, or text that others refer to. So a
    reader's UUID is looked for in those spellings. They are kept up to date as the source is imported.
    """

    def __init__(self) -> None:
        self.by_role: SpellingsByRole = {}

    def of(self, role: str, texts: Sequence[str]) -> Sequence[str]:
        """The identifiers under which the log may hold a reader's. Each that was given comes first.

        An id is always looked for as it was given too. A tenant, owner or space is not, as an index could not
        then give their rows in order.
        """
        if len(texts) == 1 and self._is_as_given(role, texts[0]):
            return texts
        found: list[str] = []
        for text in texts:
            others = self.by_role.get(role, ()) if spelling_of(text) else ()
            others = tuple(_spelled(UUID(text), it) for it in others)
            found += [text, *others] if role == "id" or text in others or not others else others
        return list(dict.fromkeys(found))

    def keys(self, key: tuple[str, str]) -> list[tuple[str, str]]:
        """The tenants and ids under which the log may hold an aggregate, the likeliest first."""
        if self._is_as_given("tenant", key[0]) and self._is_as_given("id", key[1]):
            return [key]
        return list(product(self.of("tenant", key[:1]), self.of("id", key[1:])))

    def lacks_canonical_ids(self) -> bool:
        """Whether the log has UUIDs for ids, and none as `str(UUID)` writes it."""
        return _CANONICAL not in self.by_role.get("id", (_CANONICAL,))

    def _is_as_given(self, role: str, text: str) -> bool:
        """A quick test for the usual cases: the log has no UUIDs, or both sides have the canonical form."""
        spellings = self.by_role.get(role)
        return not spellings or (spellings == (_CANONICAL,) and len(text) == 36 and text == text.lower())


def spelling_of(identifier: str) -> str | None:
    """The name of the way in which an identifier spells a UUID, such as `{H-}`, or `None` if it does not.

    It has `h` or `H` for the case, `-` for hyphens, and braces. Text in mixed case is no UUID's.
    """
    if not (32 <= len(identifier) <= 38 and _TEXT.fullmatch(identifier)):
        return None
    is_lower = identifier == identifier.lower()
    if not (is_lower or identifier.isupper()):
        return None
    name = ("h" if is_lower else "H") + "-" * ("-" in identifier)
    return f"{{{name}}}" if identifier[0] == "{" else name


def with_spellings(known: SpellingsByRole, identifiers: Mapping[str, Iterable[str]]) -> SpellingsByRole:
    """The spellings that are known, with those of more identifiers, which are given by role."""
    found = {role: {*known.get(role, ()), *map(spelling_of, its)} for role, its in identifiers.items()}
    return {role: names for role, its in found.items() if (names := tuple(sorted(filter(None, its))))}


def _spelled(uuid: UUID, spelling: str) -> str:
    text = str(uuid) if "-" in spelling else uuid.hex
    text = text.upper() if "H" in spelling else text
    return f"{{{text}}}" if "{" in spelling else text
