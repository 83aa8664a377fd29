"""Builds *terms*: the small pipeline expressions, for fields and operands, that the compiler combines."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Any, TypeAlias

from bson import Decimal128

from wowquery.spi.plan import Entry, Link
from wowquery.stores.shared.encoding import safe_name, short_digest
from wowquery.stores.shared.keys import Steps
from wowquery.stores.shared.references import SemiJoin

Term: TypeAlias = Any
"""A pipeline expression, such as `"$name"` or `{"$add": [a, b]}`."""

ROOT = "$$ROOT"

_MAX_ARRAY_INDEX = 2**31 - 1


@dataclass(frozen=True, slots=True)
class TermContext:
    """What a term is compiled against: the operands, by slot, and the value that fields are relative to."""

    values: Sequence[Any]
    base: str = ROOT
    """The term of the document or list element that fields are relative to."""

    def within(self, base: str) -> "TermContext":
        """The same context, with fields relative to another term, such as a list's element."""
        return TermContext(self.values, base)


def bson_key(key: Any) -> Any:
    """A key as BSON holds it: decimals, and integers beyond 64 bits, become `Decimal128`."""
    if isinstance(key, Decimal) or (isinstance(key, int) and not -(2**63) <= key < 2**63):
        return Decimal128(Decimal(key))
    return key


def literal(key: Any) -> Term:
    """An operand as a term. It is wrapped, since text that starts with `$` would otherwise name a field."""
    return {"$literal": bson_key(key)}


@lru_cache(maxsize=4096)
def dotted_path(steps: Steps) -> str | None:
    """A field's path in a document, as filters and indexes spell it.

    It is `None` if a step is a list position, which in a dotted path would also name a member of each
    element.
    """
    names = []
    for step in steps:
        if isinstance(step, int):
            return None
        names.append(
            join_field(step)
            if isinstance(step, Link)
            else safe_name(step.name if isinstance(step, Entry) else step)
        )
    return ".".join(names)


@lru_cache(maxsize=1024)
def join_field(join: Link | SemiJoin) -> str:
    """The field in which a pipeline puts a link's target, or whether a semi-join holds."""
    return f"join_{short_digest(repr(join))}"


def field_term(steps: Steps, base: str) -> Term:
    """The value of a field under `base`. It is missing if a step is absent or a null is on the way."""
    positions = [(number, step) for number, step in enumerate(steps) if isinstance(step, int)]
    if not positions:
        if not steps:
            return base
        return f"${dotted_path(steps)}" if base == ROOT else f"{base}.{dotted_path(steps)}"
    (first, _), (last, position) = positions[0], positions[-1]
    found = field_term(steps[:first], base)
    for step in steps[first:last]:
        found = (
            _element_at(found, step)
            if isinstance(step, int)
            else {"$getField": {"input": found, "field": dotted_path((step,))}}
        )
    return let(field_term(steps[last + 1 :], "$$at"), at=_element_at({"$ifNull": [found, []]}, position))


def _element_at(array: Term, position: int) -> Term:
    return {"$arrayElemAt": [array, min(position, _MAX_ARRAY_INDEX)]}


def elements_term(steps: Steps, base: str) -> Term:
    """The elements of a list field, or an empty list if it is null or missing."""
    return {"$ifNull": [field_term(steps, base), []]}


def let(body: Term, **names: Term) -> Term:
    """Evaluate `body` with variables, each of which it reads as `$$name`.

    Do not nest `let` inside the variables to a depth that a query chooses: each level doubles the server's
    planning time.
    """
    return {"$let": {"vars": names, "in": body}}


def when(test: Term, then: Term, otherwise: Term = None) -> Term:
    """A conditional, which is null unless `otherwise` is given."""
    return {"$cond": [test, then, otherwise]}


def is_present(term: Term) -> Term:
    """True unless a term is null or missing, both of which are less than every value."""
    return {"$gt": [term, None]}


def or_null(term: Term) -> Term:
    """A term's value, or null if it is missing."""
    return {"$ifNull": [term, None]}


def finite_or_null(term: Term) -> Term:
    """A number, or null if it is infinite or NaN."""
    # NaN and null are less than every number.
    return let(when({"$and": [{"$gt": ["$$x", -math.inf]}, {"$lt": ["$$x", math.inf]}]}, "$$x"), x=term)
