"""States. An example keeps to a few fields and a few values of each, or filters would hardly ever match."""

import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, TypeAlias

from hypothesis import strategies as st

from wowquery.testing.kit.specimens import Card, Cash, Colour, Line, Scalars, Specimen

Pools: TypeAlias = Mapping[str, Sequence[Any]]
"""The values that an example uses, by the name of the field."""

_TEXT = st.text("aAb \0\x01\n%_\\\"'$.éÉßΣςİ\uffff\U0001f600", max_size=4) | st.text(max_size=6)
_DECIMALS = st.builds(
    lambda digits, exponent: Decimal(f"{digits}E{exponent}"),
    st.integers(-20, 20) | st.integers(1 - 10**34, 10**34 - 1),
    st.integers(-2, 2) | st.integers(-40, 40),
)
_WILD: Mapping[str, st.SearchStrategy[Any]] = {
    "text": _TEXT,
    "number": st.integers(-(2**63), 2**63 - 1) | st.sampled_from([2**53, 2**53 + 1, -(2**63), 2**63 - 1]),
    "real": st.floats(allow_nan=False, allow_infinity=False) | st.sampled_from([-0.0, sys.float_info.max]),
    "amount": _DECIMALS,
    "flag": st.booleans(),
    "at": st.datetimes(datetime(1960, 1, 1), datetime(2040, 1, 1), timezones=st.just(UTC)),
    "day": st.dates(),
    "clock": st.times(),
    "span": st.timedeltas(timedelta(days=-9999), timedelta(days=9999)),
    "uuid": st.uuids(),
    "colour": st.sampled_from(Colour),
}
_TAME: Mapping[str, st.SearchStrategy[Any]] = {
    **_WILD,
    "number": st.integers(-9, 9),
    "real": st.integers(-40, 40).map(lambda quarters: quarters / 4),
    "amount": st.integers(-900, 900).map(lambda cents: Decimal(cents) / 100),
}
NUMBERS = ("number", "real", "amount")
LISTS = {"text": "tags", "number": "numbers", "amount": "amounts"}
"""The list of scalars that holds each field's kind of value."""
NAMES = ("k", "K", "0", '"$\\', "é\0")
"""Of a map's entries."""


@dataclass(frozen=True)
class World:
    pools: Pools
    places: Collection[str]
    """The members of a state, beside its own scalars, that may be filled."""
    tame: bool
    """Numbers are small, so that the order in which floats are added hardly matters."""

    def value(self, name: str) -> st.SearchStrategy[Any]:
        return st.sampled_from(self.pools[name])


@st.composite
def worlds(draw: st.DrawFn) -> World:
    tame = draw(st.booleans())
    names = {
        draw(st.sampled_from(["text", *NUMBERS])),
        *draw(st.sets(st.sampled_from(list(_WILD)), max_size=2)),
    }
    values = _TAME if tame else _WILD
    pools = {
        name: draw(st.lists(values[name], min_size=2, max_size=4, unique=True)) for name in sorted(names)
    }
    places = draw(
        st.lists(st.sampled_from(["inner", "named", "lines", "lists", "unions"]), min_size=1, max_size=2)
    )
    return World(pools, places, tame)


def populations(world: World) -> st.SearchStrategy[dict[str, Specimen]]:
    ids = st.sampled_from(["a", "b", "B", "c", "ab", "a b", "10", "9", "é", "z"])
    return st.dictionaries(ids, _states(world), min_size=3, max_size=8)


def _states(world: World) -> st.SearchStrategy[Specimen]:
    own = {name: _nullable(world.value(name)) for name in world.pools}
    scalars = st.builds(Scalars, **own)
    lists = {LISTS[name]: _lists(world.value(name)) for name in world.pools if name in LISTS}
    tags = {"tags": lists["tags"]} if "tags" in lists else {}
    lines = st.builds(Line, **own, **tags, parts=st.lists(scalars, max_size=2))
    numbers, amounts, texts = (own.get(name, st.none()) for name in ("number", "amount", "text"))
    members: dict[str, dict[str, st.SearchStrategy[Any]]] = {
        "inner": {"inner": _nullable(scalars)},
        "named": {"named": st.dictionaries(st.sampled_from(NAMES), scalars, max_size=3)},
        "lines": {"lines": _lists(lines)},
        "lists": lists,
        "unions": {
            "mixed": numbers | texts,
            "payment": st.none() | st.builds(Card, number=numbers) | st.builds(Cash, amount=amounts),
            "labels": _nullable(st.dictionaries(st.sampled_from(NAMES), texts, max_size=3)),
        },
    }
    filled = {name: strategy for place in world.places for name, strategy in members[place].items()}
    return st.builds(Specimen, **own, **filled)


def _nullable(values: st.SearchStrategy[Any]) -> st.SearchStrategy[Any]:
    return st.integers(0, 3).flatmap(lambda choice: st.none() if choice == 3 else values)


def _lists(values: st.SearchStrategy[Any]) -> st.SearchStrategy[Any]:
    return _nullable(st.lists(values, max_size=3))
