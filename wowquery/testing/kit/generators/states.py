"""Makes random specimens. A test keeps to a few fields and values, or its filters would seldom match."""

import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from random import Random
from typing import Any, TypeAlias

from hypothesis import strategies as st

from wowquery.testing.kit.specimens import Card, Cash, Colour, Scalars, Specimen, SpecimenLine

Pools: TypeAlias = Mapping[str, Sequence[Any]]
"""The values that an example uses, by the name of the field."""

_TEXT = st.text("aAb \0\x01\n%_\\\"'$.éÉßΣςİ\uffff\U0001f600", max_size=4) | st.text(max_size=6)
_DECIMALS = st.builds(
    lambda digits, exponent: Decimal(f"{digits}E{exponent}"),
    st.integers(-20, 20) | st.integers(1 - 10**34, 10**34 - 1),
    st.integers(-2, 2) | st.integers(-40, 40),
)
_EXTREME: Mapping[str, st.SearchStrategy[Any]] = {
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
_SMALL: Mapping[str, st.SearchStrategy[Any]] = {
    **_EXTREME,
    "number": st.integers(-9, 9),
    "real": st.integers(-40, 40).map(lambda quarters: quarters / 4),
    "amount": st.integers(-900, 900).map(lambda cents: Decimal(cents) / 100),
}
NUMBERS = ("number", "real", "amount")
LISTS = {"text": "tags", "number": "numbers", "amount": "amounts"}
"""The list of scalars that holds each field's kind of value."""
NAMES = ("k", "K", "0", '"$\\', "é\0")
"""Of a map's entries."""
IDS = ("a", "b", "B", "c", "ab", "a b", "10", "9", "é", "z")


@dataclass(frozen=True)
class StateGenerator:
    """Makes one test's states from its pools of values.

    Hypothesis supplies the values. They are placed by `random`, whose choices are spread more evenly.
    """

    random: Random
    pools: Pools
    places: Collection[str]
    """The members of a state, beside its own scalars, that may be filled."""
    small_numbers: bool
    """Numbers are small, so that the order in which floats are added hardly matters."""

    def value(self, name: str) -> Any:
        return self.random.choice(self.pools[name])

    def states(self) -> dict[str, Specimen]:
        return {id: self.state() for id in self.random.sample(IDS, self.random.randint(4, 8))}

    def state(self) -> Specimen:
        members: dict[str, Any] = {}
        for place in self.places:
            members |= self._members(place)
        return Specimen(**self._own(), **{name: it for name, it in members.items() if self._filled()})

    def _members(self, place: str) -> dict[str, Any]:
        match place:
            case "inner":
                return {"inner": Scalars(**self._own())}
            case "named":
                return {"named": {name: Scalars(**self._own()) for name in self.random.sample(NAMES, 3)}}
            case "lines":
                return {"lines": [self._line() for _ in self._few()]}
            case "lists":
                return {LISTS[name]: self._list(name) for name in self.pools if name in LISTS}
        own = self._own()
        return {
            "mixed": own.get(self.random.choice(["number", "text"])),
            "payment": self.random.choice([Card(number=own.get("number")), Cash(amount=own.get("amount"))]),
            "labels": {name: self._own().get("text") for name in self.random.sample(NAMES, 3)},
        }

    def _line(self) -> SpecimenLine:
        tags, parts = self._list("text"), [Scalars(**self._own()) for _ in self._few()]
        return SpecimenLine(**self._own(), tags=tags if self._filled() else None, parts=parts)

    def _own(self) -> dict[str, Any]:
        return {name: self.value(name) for name in self.pools if self._filled()}

    def _list(self, name: str) -> list[Any]:
        return [self.value(name) for _ in self._few()]

    def _few(self) -> range:
        return range(self.random.randint(0, 3))

    def _filled(self) -> bool:
        return self.random.random() < 0.8


@st.composite
def state_generators(draw: st.DrawFn, random: Random) -> StateGenerator:
    """The strategy for a `StateGenerator`: it picks the fields and draws their values."""
    small_numbers = random.random() < 0.5
    others = sorted(_EXTREME.keys() - {"text", "at", *NUMBERS})
    names = [
        "text",
        *random.sample(NUMBERS, random.choice([1, 2])),
        random.choice(["at", random.choice(others)]),
    ]
    values = _SMALL if small_numbers else _EXTREME
    pools = {name: draw(st.lists(values[name], min_size=2, max_size=4, unique=True)) for name in names}
    return StateGenerator(
        random, pools, random.sample(["inner", "named", "lines", "lists", "unions"], 2), small_numbers
    )
