"""A JSON document with `"{{name}}"` placeholders.

Values go into the parsed document, never into its text, so none can change its structure.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from wowquery.errors import InvalidEntry, InvalidQuery, Violation
from wowquery.language.nodes import MAX_DEPTH
from wowquery.language.parsing.faults import ParseFaults, describe_type, quote_name, too_deep
from wowquery.language.parsing.text import ObjectWithDuplicates, parse_json

Steps: TypeAlias = tuple[str | int, ...]
_Branch: TypeAlias = "dict[str | int, _Branch | int]"
"""The ways to the placeholders, as a tree. Each leaf is a placeholder's index."""

_PLACEHOLDER = re.compile(r"\{\{([^{}]+)\}\}")


class Placeholder(NamedTuple):
    """One use of `"{{name}}"`. `steps` are the member names and indexes that lead to it."""

    name: str
    steps: Steps

    def misplaced(self) -> InvalidEntry:
        """Returns the error for a placeholder that stands where none may."""
        where = ".".join(map(str, self.steps))
        return InvalidEntry(f"{{{{{self.name}}}}} is at {where}, but a placeholder stands only for a value")

    def mismatch(self, message: str) -> InvalidQuery:
        """Returns the error for a value that does not suit this placeholder."""
        return InvalidQuery.at(self.name, "value-mismatch", message)


class UnreadableEntity(NamedTuple):
    """Stands in for an entity that could not be read from its file, so that it fails in its turn like any
    other.
    """

    reason: str


class Template:
    """A parsed JSON object, and the placeholders in it."""

    def __init__(self, text: str) -> None:
        try:
            document = parse_json(text)
            if not isinstance(document, dict):
                raise InvalidEntry(f"an object is expected, not {describe_type(document)}")
            self.placeholders = tuple(_find_placeholders(document, ()))
        except ParseFaults as faults:
            raise faults.error() from None
        self.document: dict[str, Any] = document
        self.names = tuple(dict.fromkeys(placeholder.name for placeholder in self.placeholders))
        self._tree: dict[Any, Any] = {}
        for index, placeholder in enumerate(self.placeholders):
            branch = self._tree
            for step in placeholder.steps[:-1]:
                branch = branch.setdefault(step, {})
            branch[placeholder.steps[-1]] = index

    def values_in(self, entity: Mapping[str, Any] | UnreadableEntity) -> list[Any]:
        """Returns an entity's value for each of `placeholders`, or raises `InvalidQuery`.

        Its other fields are ignored.
        """
        if not isinstance(entity, (dict, Mapping)):
            if isinstance(entity, UnreadableEntity):
                raise InvalidQuery.at("", "value-mismatch", entity.reason)
            raise InvalidQuery.at(
                "", "value-mismatch", f"an entity is an object, not {describe_type(entity)}"
            )
        if missing := [name for name in self.names if name not in entity]:
            raise InvalidQuery(
                violations=[Violation(name, "value-mismatch", "is missing") for name in missing]
            )
        return [entity[placeholder.name] for placeholder in self.placeholders]

    def filled(self, values: Sequence[Any]) -> dict[str, Any]:
        """Returns the document with one value in place of each placeholder.

        Parts that have none are shared, not copied.
        """
        filled: dict[str, Any] = _filled(self.document, self._tree, values)
        return filled


def _filled(node: Any, branch: _Branch, values: Sequence[Any]) -> Any:
    copy = node.copy()
    for step, under in branch.items():
        copy[step] = values[under] if isinstance(under, int) else _filled(node[step], under, values)
    return copy


def _find_placeholders(value: Any, steps: Steps) -> Iterator[Placeholder]:
    # A node of a query takes two levels of JSON: an object, and the array of its operands.
    if len(steps) > 2 * MAX_DEPTH + 2:
        raise too_deep()
    if isinstance(value, ObjectWithDuplicates):
        raise ParseFaults.one("duplicate-property", "given more than once", *steps, value.repeated[0])
    if isinstance(value, dict | list):
        for step, each in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(step, str) and _PLACEHOLDER.search(step):
                raise InvalidEntry(
                    f"{quote_name(step)} names a member, but a placeholder stands only for a value"
                )
            yield from _find_placeholders(each, (*steps, step))
    elif isinstance(value, str) and (found := _PLACEHOLDER.search(value)):
        if found[0] != value or not found[1].strip():
            raise InvalidEntry(
                f'a placeholder is a whole string, as "{{{{name}}}}" is: {quote_name(value)} is not'
            )
        yield Placeholder(found[1].strip(), steps)
