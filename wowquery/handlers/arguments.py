"""Checks arguments that came as JSON, over HTTP or in a command, such as those of a named query."""

from typing import Any

from wowquery.errors import MalformedQuery
from wowquery.language.nodes import MAX_DEPTH
from wowquery.language.parsing.faults import describe_type, too_deep
from wowquery.language.parsing.text import OUT_OF_RANGE, ObjectWithDuplicates
from wowquery.model.named_queries.parameters import JsonArguments


def json_arguments(document: object) -> JsonArguments:
    """Check that decoded JSON is an object of arguments, or raise `MalformedQuery`.

    `document` is from the query language's JSON decoder, which leaves a marker where the text repeated a name
    or had too large a number.
    """
    if not isinstance(document, dict):
        raise MalformedQuery.at(
            "",
            "body-not-object",
            f'arguments are an object, such as {{"name": "x"}}, not {describe_type(document)}',
        )
    _refuse_repeated_names(document, "")
    for name, value in document.items():
        _check_value(value, name[:100], 2)
    return JsonArguments(document)


def _check_value(value: Any, argument: str, depth: int) -> None:
    if value is OUT_OF_RANGE:
        raise MalformedQuery.at(argument, "invalid-value", "holds a number that is too large")
    if isinstance(value, dict | list):
        if depth > MAX_DEPTH:
            raise too_deep().error()
        _refuse_repeated_names(value, argument)
        for each in value.values() if isinstance(value, dict) else value:
            _check_value(each, argument, depth + 1)


def _refuse_repeated_names(value: object, argument: str) -> None:
    if isinstance(value, ObjectWithDuplicates):
        path = argument or value.repeated[0][:100]
        raise MalformedQuery.at(path, "duplicate-property", "has a name that is given more than once")
