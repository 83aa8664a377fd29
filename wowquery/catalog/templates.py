"""A JSON document with placeholders. Values go into the parsed document, never into its text."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from wowquery.errors import InvalidEntry, InvalidQuery, Violation
from wowquery.language.nodes import MAX_DEPTH
from wowquery.language.parsing.faults import ParseFaults, describe_type, quote_name, too_deep
from wowquery.language.parsing.text import ObjectWithDuplicates, parse_json

Steps: TypeAlias = tuple[str | int, ...]
_Branch: TypeAlias = "dict[str | int, _Branch | int]"

_PLACEHOLDER = re.compile(r"\{\{([^{}]+)\}\}")


class Hole(NamedTuple):
    name: str
    steps: Steps

    def misplaced(self) -> InvalidEntry:
        where = ".".join(map(str, self.steps))
        return InvalidEntry(f"{{{{{self.name}}}}} is at {where}, but a placeholder stands only for a value")

    def mismatch(self, message: str) -> InvalidQuery:
        return InvalidQuery.at(self.name, "value-mismatch", message)


class UnreadableEntity(NamedTuple):
    """Stands for an entity that could not be read from its file, and fails as any other would."""

    reason: str


class Template:
    def __init__(self, text: str) -> None:
        try:
            document = parse_json(text)
            if not isinstance(document, dict):
                raise InvalidEntry(f"an object is expected, not {describe_type(document)}")
            self.holes = tuple(_holes(document, ()))
        except ParseFaults as faults:
            raise faults.error() from None
        self.document: dict[str, Any] = document
        self.names = tuple(dict.fromkeys(hole.name for hole in self.holes))
        self._tree: dict[Any, Any] = {}
        for index, hole in enumerate(self.holes):
            branch = self._tree
            for step in hole.steps[:-1]:
                branch = branch.setdefault(step, {})
            branch[hole.steps[-1]] = index

    def values_in(self, entity: Mapping[str, Any] | UnreadableEntity) -> list[Any]:
        """One for each hole. An entity may have other fields too."""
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
        return [entity[hole.name] for hole in self.holes]

    def filled(self, values: Sequence[Any]) -> dict[str, Any]:
        """A copy that shares every part without a hole."""
        filled: dict[str, Any] = _filled(self.document, self._tree, values)
        return filled


def _filled(node: Any, branch: _Branch, values: Sequence[Any]) -> Any:
    copy = node.copy()
    for step, under in branch.items():
        copy[step] = values[under] if isinstance(under, int) else _filled(node[step], under, values)
    return copy


def _holes(value: Any, steps: Steps) -> Iterator[Hole]:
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
            yield from _holes(each, (*steps, step))
    elif isinstance(value, str) and (found := _PLACEHOLDER.search(value)):
        if found[0] != value or not found[1].strip():
            raise InvalidEntry(
                f'a placeholder is a whole string, as "{{{{name}}}}" is: {quote_name(value)} is not'
            )
        yield Hole(found[1].strip(), steps)
