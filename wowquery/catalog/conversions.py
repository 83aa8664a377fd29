"""Converts a placeholder's value, such as text from a CSV file or a command line, to the type of its field.

Text that does not convert is left as it is, for the planner or the event's codec to refuse in the usual
words.
"""

import re
from collections.abc import Collection, Iterable, Set
from decimal import Decimal
from typing import Any

from wowquery.csv_files.cells import EXACT_IN_A_FLOAT, NUMBER_TYPES, CellType, CsvColumn
from wowquery.language.parsing.faults import ParseFaults
from wowquery.language.parsing.text import parse_json
from wowquery.model.schema.shapes import Scalar, ValueType

NUMBER = Scalar("decimal")
IDENTIFIER = Scalar("text", identifier=True)

_NUMBER = re.compile(r"([+-]?)0*(0|[1-9][0-9]*|(?=\.[0-9]))(\.[0-9]+)?([eE][+-]?[0-9]+)?")
# Fewer digits may be a date, as 20250131 is.
_EPOCH_MILLISECONDS = re.compile(r"-?[0-9]{10,16}")
_BOOLEANS = {"true": True, "false": False}


def convert_scalar(value: Any, shapes: Collection[Scalar]) -> Any:
    """Converts text, or a whole number such as 2.0, to suit a field with these shapes.

    If the field may hold text, text stays as it is. Data frames give the integer or the id 2 as 2.0.
    """
    if isinstance(value, str):
        return _from_text(value, {shape.type for shape in shapes})
    if isinstance(value, float | Decimal) and shapes and all(map(_takes_whole_numbers, shapes)):
        number = Decimal(value)
        if number.is_finite() and number.copy_abs() < EXACT_IN_A_FLOAT and number == int(number):
            return int(number)
    return value


def csv_columns(uses: Iterable[tuple[str, Collection[Scalar], bool]]) -> list[CsvColumn]:
    """Returns a CSV column for each placeholder name, given the name and shapes of each use and whether it
    takes a list.
    """
    columns: dict[str, CsvColumn] = {}
    for name, shapes, lists in uses:
        column = CsvColumn(name, _cell_type(shapes), lists=lists)
        if name not in columns or columns[name].type == "text" or column.type == "identifier":
            columns[name] = column
    return list(columns.values())


def _cell_type(shapes: Collection[Scalar]) -> CellType:
    """Returns the type to read a CSV column as.

    Unless the shapes agree that is text, which is converted later.
    """
    types = {shape.type for shape in shapes}
    if any(shape.identifier for shape in shapes):
        return "identifier"
    if any(shape.epoch for shape in shapes):
        return "text"
    if len(types) == 1:
        return types.pop()
    return "decimal" if types and types.issubset(NUMBER_TYPES) else "text"


def _takes_whole_numbers(shape: Scalar) -> bool:
    return shape.identifier or shape.type == "integer"


def _from_text(text: str, types: Set[ValueType]) -> Any:
    if not types or "text" in types:
        return text
    text = text.strip()
    if "boolean" in types and text.lower() in _BOOLEANS:
        return _BOOLEANS[text.lower()]
    if "instant" in types and _EPOCH_MILLISECONDS.fullmatch(text):
        return int(text)
    if not types.isdisjoint(NUMBER_TYPES) and (found := _NUMBER.fullmatch(text)):
        sign, whole, fraction, exponent = found.groups("")
        if "integer" in types and not fraction.strip(".0"):
            fraction = ""
        return parse_json(f"{sign.strip('+')}{whole or 0}{fraction}{exponent}")
    return text


def parse_container(text: str) -> Any:
    """Returns the array or object that the text holds as JSON, or else the text itself."""
    try:
        found = parse_json(text)
    except ParseFaults:
        return text
    return found if isinstance(found, list | dict) else text
