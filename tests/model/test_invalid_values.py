import math
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import pytest

from tests.model.models import define, model_of, record_of
from wowquery.errors import InvalidCommit
from wowquery.model.markers import Masked


@dataclass
class Line:
    sku: str


@dataclass
class GiftLine(Line):
    note: str


@dataclass
class Doubling:
    n: int

    def __post_init__(self):
        self.n *= 2


CYCLE = []
CYCLE += [CYCLE, CYCLE]


@pytest.mark.parametrize(
    ("annotation", "value", "path"),
    [
        (float, math.nan, ""),
        (float, math.inf, ""),
        (float, 2**53 + 1, ""),
        (int, 2**70, ""),
        (int, "secret", ""),
        (int, True, ""),
        (int, None, ""),
        (Decimal, Decimal("1" * 35), ""),
        (Decimal, Decimal("1E+7000"), ""),
        (Decimal, Decimal("NaN"), ""),
        (str, Masked("secret"), ""),
        (str, "secret\ud800", ""),
        (date, datetime(2025, 1, 1), ""),
        (list[Line], [Line("a"), GiftLine("a", "secret")], ".1"),
        (dict[str, Line], {"secret": Line(1)}, ".*.sku"),
        (Any, ("secret",), ""),
        (Any, CYCLE, ""),
        (Doubling, Doubling(1), ".n"),
    ],
)
def test_a_refusal_names_the_field_and_not_the_value(annotation, value, path):
    state = define("dataclass", it=annotation)
    with pytest.raises(InvalidCommit) as caught:
        model_of(state).state_codec.encode(state(value))
    assert caught.value.violations[0].path == f"state.it{path}"
    assert "secret" not in str(caught.value)


def test_a_lenient_encoding_keeps_values_with_null_keys():
    cls = define("dataclass", a=int, b=list[int], c=float, d=Any)
    model, state = model_of(cls), cls(2**70, [1, "x"], math.inf, CYCLE)
    encoded = model.state_codec.encode(state, lenient=True)
    assert (encoded.unkeyed, encoded.keys) == (4, {"a": None, "b": [1, None], "c": None, "d": None})
    row = model.snapshots.rows([record_of(model, state, lenient=True)], False)[0]
    assert row.state == encoded.copy == cls(2**70, [1, "x"], math.inf, None)
