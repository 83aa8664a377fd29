"""Reads text, as a CSV file or a command line gives it, as the type of its field.

Text that does not suit is left as it is: what checks every other value then refuses it in its own words.
"""

import re
from collections.abc import Collection
from typing import Any

from wowquery.language.parsing.faults import Faults
from wowquery.language.parsing.text import decode
from wowquery.model.shapes import Scalar

NUMBER = Scalar("decimal")

_NUMBER = re.compile(r"([+-]?)0*(0|[1-9][0-9]*|(?=\.[0-9]))(\.[0-9]+)?([eE][+-]?[0-9]+)?")
# Fewer digits may be a date, as 20250131 is.
_EPOCH_MILLISECONDS = re.compile(r"-?[0-9]{10,16}")
_BOOLEANS = {"true": True, "false": False}


def scalar_of(text: str, shapes: Collection[Scalar]) -> Any:
    """Where a field may hold text, it is text."""
    types = {shape.type for shape in shapes}
    if not types or "text" in types:
        return text
    text = text.strip()
    if "boolean" in types and text.lower() in _BOOLEANS:
        return _BOOLEANS[text.lower()]
    if "instant" in types and _EPOCH_MILLISECONDS.fullmatch(text):
        return int(text)
    if types & {"integer", "float", "decimal"} and (found := _NUMBER.fullmatch(text)):
        sign, whole, fraction, exponent = found.groups("")
        # Data frames write the integer 2 as 2.0.
        if "integer" in types and not fraction.strip(".0"):
            fraction = ""
        return decode(f"{sign.strip('+')}{whole or 0}{fraction}{exponent}")
    return text


def container_of(text: str) -> Any:
    """An array or an object is written as JSON."""
    try:
        found = decode(text)
    except Faults:
        return text
    return found if isinstance(found, list | dict) else text
