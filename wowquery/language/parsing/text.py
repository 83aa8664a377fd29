"""Parses JSON text into Python values, keeping every digit of a number and noticing repeated members.

It serves queries, and the other JSON that users send: arguments, entities and stored queries.
"""

import json
from collections import Counter
from decimal import Decimal, InvalidOperation
from typing import Any, NoReturn

from wowquery.language.parsing.faults import ParseFaults, too_deep
from wowquery.language.parsing.scalars import MAX_DIGITS, MAX_EXPONENT

# Replaces a number that is too large to parse. A later check refuses it, and can name its path.
OUT_OF_RANGE = Decimal(f"1E{MAX_EXPONENT + 1}")


class ObjectWithDuplicates(dict[str, Any]):
    """A JSON object that named some members more than once.

    `repeated` lists them, so that code which knows the object's path can refuse it.
    """

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.repeated = [name for name, times in Counter(name for name, _ in pairs).items() if times > 1]


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    return members if len(members) == len(pairs) else ObjectWithDuplicates(pairs)


def _integer(text: str) -> int | Decimal:
    # The extra character is for a minus sign.
    return int(text) if len(text) <= MAX_DIGITS + 1 else OUT_OF_RANGE


def _fraction(text: str) -> Decimal:
    try:
        return Decimal(text)
    except InvalidOperation:
        return OUT_OF_RANGE


def _constant(text: str) -> NoReturn:
    raise ValueError(f"{text} is not a JSON value")


# msgspec's decoder is faster, but keeps the last of a repeated member silently.
DECODER = json.JSONDecoder(
    object_pairs_hook=_object, parse_int=_integer, parse_float=_fraction, parse_constant=_constant
)


def parse_json(body: bytes | str) -> Any:
    """Parses UTF-8 JSON, with a `Decimal` for each fraction.

    Raises `ParseFaults` if it is empty or malformed.
    """
    try:
        text = (body if isinstance(body, str) else body.decode()).removeprefix("\ufeff")
        if not text or text.isspace():
            raise ParseFaults.one(
                "empty-body", 'the JSON is empty: send an object, such as {"kind": "list"} for a query'
            )
        return DECODER.decode(text)
    except UnicodeDecodeError as error:
        raise ParseFaults.one("invalid-json", f"not UTF-8, at byte {error.start}") from None
    except ValueError as error:
        raise ParseFaults.one("invalid-json", f"not JSON: {error}") from None
    except RecursionError:
        raise too_deep() from None
