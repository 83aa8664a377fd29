"""Fields and operands in the language of pipeline expressions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Any, TypeAlias

from bson import Decimal128

from wowquery.spi.plan import Entry
from wowquery.stores.shared.encoding import safe_name
from wowquery.stores.shared.keys import Steps

Term: TypeAlias = Any

ROOT = "$$ROOT"

_LAST_POSITION = 2**31 - 1


@dataclass(frozen=True, slots=True)
class Level:
    """The record or the element that fields are relative to, and the call's operands."""

    values: Sequence[Any]
    holder: str = ROOT

    def within(self, holder: str) -> "Level":
        return Level(self.values, holder)


def stored(key: Any) -> Any:
    """A key as BSON holds it."""
    if isinstance(key, Decimal) or (isinstance(key, int) and not -(2**63) <= key < 2**63):
        return Decimal128(Decimal(key))
    return key


def literal(key: Any) -> Term:
    """Text that starts with `$` would otherwise name a field."""
    return {"$literal": stored(key)}


@lru_cache(maxsize=4096)
def path(steps: Steps) -> str | None:
    """`None` if it has a position, which in a dotted path would also name a member of each element."""
    names = []
    for step in steps:
        if isinstance(step, int):
            return None
        names.append(safe_name(step.name if isinstance(step, Entry) else step))
    return ".".join(names)


def place(steps: Steps, holder: str) -> Term:
    """It is missing if a step is absent or a null is on the way."""
    positions = [(number, step) for number, step in enumerate(steps) if isinstance(step, int)]
    if not positions:
        if not steps:
            return holder
        return f"${path(steps)}" if holder == ROOT else f"{holder}.{path(steps)}"
    (first, _), (last, position) = positions[0], positions[-1]
    found = place(steps[:first], holder)
    for step in steps[first:last]:
        found = (
            _at(found, step)
            if isinstance(step, int)
            else {"$getField": {"input": found, "field": path((step,))}}
        )
    return let(place(steps[last + 1 :], "$$at"), at=_at({"$ifNull": [found, []]}, position))


def _at(elements: Term, position: int) -> Term:
    return {"$arrayElemAt": [elements, min(position, _LAST_POSITION)]}


def elements(steps: Steps, holder: str) -> Term:
    return {"$ifNull": [place(steps, holder), []]}


def let(body: Term, **names: Term) -> Term:
    """Never nest it in `names` as deep as a query says: each level doubles the server's time to plan."""
    return {"$let": {"vars": names, "in": body}}


def when(test: Term, then: Term, otherwise: Term = None) -> Term:
    return {"$cond": [test, then, otherwise]}


def present(term: Term) -> Term:
    """Null and missing are less than every value."""
    return {"$gt": [term, None]}


def or_null(term: Term) -> Term:
    return {"$ifNull": [term, None]}


def finite(term: Term) -> Term:
    # NaN and null are less than every number.
    return let(when({"$and": [{"$gt": ["$$x", -math.inf]}, {"$lt": ["$$x", math.inf]}]}, "$$x"), x=term)
