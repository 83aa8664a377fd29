"""The faults that parsing finds in a document, and the wording of their messages.

A fault gains its path step by step as the exception travels outwards, so a valid document builds no paths.
"""

from collections.abc import Collection, Mapping
from decimal import Decimal
from typing import NamedTuple, Self

from wowquery.errors import MalformedQuery, Violation, nearest
from wowquery.language.nodes import MAX_DEPTH

MAX_FAULTS = 20
LONGEST_QUOTED = 60
MOST_LISTED = 12


class ParseFault(NamedTuple):
    """One thing that is wrong with a document. `steps` are the member names and indexes that lead to it."""

    steps: tuple[str | int, ...]
    code: str
    message: str


class ParseFaults(Exception):
    """Carries faults out of the readers.

    Whoever started the parsing turns it into a `MalformedQuery` with `error`.
    """

    def __init__(self, found: list[ParseFault]) -> None:
        self.found = found

    @classmethod
    def one(cls, code: str, message: str, *steps: str | int) -> Self:
        return cls([ParseFault(steps, code, message)])

    def under(self, step: str | int) -> list[ParseFault]:
        """Returns the faults with one more step at the front of their paths."""
        return [ParseFault((step, *steps), code, message) for steps, code, message in self.found]

    def error(self) -> MalformedQuery:
        """Returns the error that the caller sees."""
        listed = self.found[:MAX_FAULTS]
        return MalformedQuery(violations=[Violation(_path(f.steps), f.code, f.message) for f in listed])


def _path(steps: tuple[str | int, ...]) -> str:
    parts = (f"[{step}]" if isinstance(step, int) else "." + quote_name(step)[1:-1] for step in steps)
    return "".join(parts).removeprefix(".")


def too_deep() -> ParseFaults:
    """Returns the fault for a document that is nested too deeply."""
    return ParseFaults.one("invalid-request", f"nested more than {MAX_DEPTH} levels deep: flatten the query")


def wrong_type(what: str, value: object) -> ParseFaults:
    """Returns the fault for a value of the wrong type.

    The message names only the value's type, since an operand may be sensitive.
    """
    return ParseFaults.one("invalid-value", f"expected {what}, not {describe_type(value)}")


def describe_type(value: object) -> str:
    """Names the type of a value in JSON's terms, such as "an array"."""
    match value:
        case None:
            return "null"
        case bool():
            return "a boolean"
        case str():
            return "text"
        case int() | float() | Decimal():
            return "a number"
        case list() | tuple():
            return "an array"
        case Mapping():
            return "an object"
        case _:
            return getattr(type(value), "described_as", type(value).__name__)


def quote_name(name: str) -> str:
    """Quotes a name for a message, and shortens a long one."""
    return repr(name if len(name) <= LONGEST_QUOTED else name[:LONGEST_QUOTED] + "...")


def unknown(what: str, name: str, known: Collection[str]) -> str:
    """Returns the message for an unknown name, with the nearest known name or else the choices, if few."""
    if near := nearest(name, known):
        return f"unknown {what} {quote_name(name)}: did you mean {near!r}?"
    choices = f": use one of {', '.join(known)}" if len(known) <= MOST_LISTED else ""
    return f"unknown {what} {quote_name(name)}{choices}"
