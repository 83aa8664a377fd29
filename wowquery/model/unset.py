"""Keeps which fields of a pydantic event were left to their defaults, for `exclude_unset`.

The log has such a field's value, so that a later change of the default does not change history. The names are
stored beside the JSON, as a tree of its shape. To read both, each object's names are first written into it.
"""

from typing import Any, Final, TypeAlias

from wowquery.model.exact import decode_json, encode_json

UNSET_FIELDS: Final = "(unset)"
"""The member that lists an object's unset fields. A writer gives them as a tuple, which no value is."""

Unset: TypeAlias = dict[str, Any]
"""By member, key or position, down to lists of names."""


def take_unset(plain: Any) -> Unset:
    """Take the lists out of what a writer gave."""
    if type(plain) is list:
        return {str(number): inner for number, each in enumerate(plain) if (inner := take_unset(each))}
    if type(plain) is not dict:
        return {}
    unset: Unset = {name: inner for name, each in plain.items() if (inner := take_unset(each))}
    if type(plain.get(UNSET_FIELDS)) is tuple:
        unset[UNSET_FIELDS] = list(plain.pop(UNSET_FIELDS))
    return unset


def with_unset(json: bytes, unset: Unset) -> bytes:
    """The JSON with the lists in it."""
    document = decode_json(json)
    _place(document, unset)
    return encode_json(document)


def _place(document: Any, unset: Unset) -> None:
    for step, inner in unset.items():
        if type(inner) is list:
            document[step] = inner
        else:
            _place(document[int(step) if type(document) is list else step], inner)
