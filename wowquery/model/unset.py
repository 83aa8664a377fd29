"""Keeps which fields of a pydantic event were left to their defaults, for `exclude_unset`.

The log has such a field's value, so that a later change of the default does not change history. The names are
stored beside the JSON, as a tree of its shape. To read both, each object's names are first written into it.
"""

from contextlib import suppress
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


def with_unset(json: bytes, unset: Unset, stored: bytes | None = None) -> bytes:
    """The JSON with the lists in it. If an upcast made it from `stored`, a field that it changed is set."""
    document = decode_json(json)
    _place(document, unset, document if stored is None else decode_json(stored))
    return encode_json(document)


def _place(document: Any, unset: Unset, stored: Any) -> None:
    for step, inner in unset.items():
        # An upcast may have moved or dropped the object.
        with suppress(LookupError, TypeError):
            if type(inner) is list:
                document[step] = [it for it in inner if it not in document or document[it] == stored[it]]
            else:
                place = int(step) if type(stored) is list else step
                _place(document[place], inner, stored[place])
