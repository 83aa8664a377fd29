"""How other programs write a UUID: with or without hyphens, in either case, in braces, or as bytes."""

import re
from collections.abc import Collection, Iterable, Sequence
from itertools import product
from typing import Final, TypeAlias
from uuid import UUID

from wowquery.errors import InvalidQuery

SpellingsByRole: TypeAlias = dict[str, tuple[str, ...]]
"""For each of `id`, `tenant`, `owner` and `space`, the names of the spellings that it has had."""

RoleAndText: TypeAlias = tuple[str, str]
"""An identifier, after the one of those roles that it has."""

_CANONICAL: Final = "h-"
_MIXED_CASE: Final = "mixed"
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
    reader's UUID is looked for in those spellings. They are kept up to date as the source is imported, which
    stops before the log would have one UUID in two of them.
    """

    def __init__(self) -> None:
        self.by_role: SpellingsByRole = {}

    @property
    def state(self) -> object:
        """A value that changes whenever the spellings do."""
        return self.by_role

    def of(self, role: str, texts: Sequence[str]) -> Sequence[str]:
        """The identifiers under which the log may hold a reader's. Each that was given comes first.

        An id is always looked for as it was given too. A tenant, owner or space is not, as an index could not
        then give their rows in order.
        """
        spellings = self.by_role.get(role)
        if not spellings or (spellings == (_CANONICAL,) and all(map(_is_plain, texts))):
            return texts
        return _in_spellings(texts, spellings, as_given=role == "id")

    def keys(self, key: tuple[str, str]) -> list[tuple[str, str]]:
        """The tenants and ids under which the log may hold an aggregate, the likeliest first."""
        return list(product(self.of("tenant", key[:1]), self.of("id", key[1:])))

    def has_other_ids(self) -> bool:
        """Whether an id may be a UUID that is not spelled as `str(UUID)` writes it."""
        return self.by_role.get("id", (_CANONICAL,)) != (_CANONICAL,)


class ProjectionSpellings(UuidSpellings):
    """The spellings of UUID in a projection, as far as those of its `sources` tell.

    A source that follows nothing is `None`. `made` are the roles, of `owner` and `space`, that the projection
    has functions for.
    """

    def __init__(self, name: str, sources: Sequence[UuidSpellings | None], made: Collection[str]) -> None:
        super().__init__()
        self._name = name
        self._followed = [it for it in sources if it is not None]
        self._has_own_log = None in sources
        self._made = made

    @property
    def state(self) -> object:
        return [it.by_role for it in self._followed]

    def of(self, role: str, texts: Sequence[str]) -> Sequence[str]:
        """As for a log. Raises `InvalidQuery` if a tenant, owner or space could miss some of its rows."""
        if role == "id":
            names = self._of_ids()
            return _in_spellings(texts, sorted({_CANONICAL, *names}), as_given=True) if names else texts
        if role != "tenant" and role not in self._made:
            return texts
        found = [it.of(role, texts) for it in self._followed if role in it.by_role]
        if role != "tenant" or self._has_own_log or not found:
            # No import has checked these for two spellings of one UUID, so only the one given is safe.
            found.append(texts)
        if any(set(each) != set(found[0]) for each in found[1:]):
            raise InvalidQuery.at(
                "",
                "unsupported-capability",
                f"{self._name} may hold this {role} in another spelling, which a source of it has: "
                "have its sources read those columns as UUIDs, with uuids=[...], and give a UUID",
            )
        return found[0]

    def has_other_ids(self) -> bool:
        return not self._of_ids() <= {_CANONICAL}

    def _of_ids(self) -> set[str]:
        """The spellings of all its sources' identifiers, of any of which a row's id may have been made."""
        return {name for it in self._followed for names in it.by_role.values() for name in names}


def spelling_of(identifier: str) -> str | None:
    """The name of the way in which an identifier spells a UUID, such as `{H-}`, or `None` if it does not.

    It has `h` or `H` for the case, `-` for hyphens, and braces. All text in mixed case has one name.
    """
    if not (32 <= len(identifier) <= 38 and _TEXT.fullmatch(identifier)):
        return None
    is_lower = identifier == identifier.lower()
    if not (is_lower or identifier.isupper()):
        return _MIXED_CASE
    name = ("h" if is_lower else "H") + "-" * ("-" in identifier)
    return f"{{{name}}}" if identifier[0] == "{" else name


def with_spellings(known: SpellingsByRole, identifiers: Iterable[RoleAndText]) -> SpellingsByRole:
    """The spellings that are known, with those of more identifiers."""
    found = dict(known)
    for role, text in set(identifiers):
        if (name := spelling_of(text)) and name not in (names := found.get(role, ())):
            found[role] = tuple(sorted((*names, name)))
    return found


def _is_plain(text: str) -> bool:
    """A quick test for the usual case: it is the canonical form, or no UUID at all."""
    return len(text) == 36 and text == text.lower()


def _in_spellings(texts: Sequence[str], spellings: Sequence[str], as_given: bool) -> list[str]:
    found: list[str] = []
    for text in texts:
        others = [_spelled(text, it) for it in spellings] if spelling_of(text) else [text]
        found += [text, *others] if as_given or text in others else others
    return list(dict.fromkeys(found))


def _spelled(given: str, spelling: str) -> str:
    if spelling == _MIXED_CASE:
        return given
    text = str(UUID(given)) if "-" in spelling else UUID(given).hex
    text = text.upper() if "H" in spelling else text
    return f"{{{text}}}" if "{" in spelling else text
