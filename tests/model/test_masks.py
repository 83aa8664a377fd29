import json
from dataclasses import dataclass, field
from typing import Annotated

import msgspec
import pydantic
import pytest

from tests.model.models import KINDS, define, model_of, record_of
from wowquery.errors import InvalidCommit
from wowquery.model.markers import Masked, Sensitive

Phone = Annotated[str, Sensitive(keep_suffix=4)]


@pytest.mark.parametrize("kind", KINDS)
def test_rows_and_json_are_masked_alike(kind):
    home = define(kind, "Home", street=str, floor=int | None)
    cls = define(
        kind,
        phones=list[Phone],
        pin=Annotated[int, Sensitive("confidential")] | None,
        home=Annotated[home, Sensitive()],
        notes=Annotated[dict[str, str], Sensitive()],
    )
    model = model_of(cls)
    state = cls(
        phones=["5550001234", "123"], pin=7, home=home(street="Elm", floor=2), notes={"ab": "x", "cd": "y"}
    )
    record = record_of(model, state)
    masked = {"phones": ["******1234", "***"], "pin": None, "notes": {"**": "*", "**2": "*"}}
    row = model.snapshots.rows([record], False)[0]
    assert row.state == cls(**masked, home=home(street="***", floor=None))
    assert json.loads(model.snapshots.json(record, False))["state"] == masked | {
        "home": {"street": "***", "floor": None}
    }
    revealed = model.snapshots.rows([record], True)[0].state
    assert (revealed.phones, revealed.pin) == (state.phones, None)
    assert model.snapshots.unmasked(record).state == state
    with pytest.raises(InvalidCommit, match="masked"):
        model.state_codec.encode(row.state)


class CheckedStruct(msgspec.Struct, frozen=True):
    phone: Phone

    def __post_init__(self):
        int(self.phone)


class CheckedModel(pydantic.BaseModel):
    phone: Annotated[Phone, pydantic.Field(pattern=r"^\d+$")]


@dataclass
class Deriving:
    phone: Phone
    area: str = field(init=False)

    def __post_init__(self):
        self.area = self.cached = self.phone[:3]


@pytest.mark.parametrize("cls", [CheckedStruct, CheckedModel, Deriving])
def test_masking_trips_no_validator_and_hides_derived_values(cls):
    model = model_of(cls)
    record = record_of(model, cls(phone="5550001234"))
    state = model.snapshots.rows([record], False)[0].state
    assert (type(state), type(state.phone), state.phone) == (cls, Masked, "******1234")
    assert "555" not in f"{state} {getattr(state, '__dict__', '')} {model.snapshots.json(record, False)}"


def test_a_secret_str_is_confidential():
    cls = define("pydantic", token=pydantic.SecretStr)
    model = model_of(cls)
    record = record_of(model, cls(token="abc"))
    assert model.snapshots.rows([record], True)[0].state.token.get_secret_value() == "***"
    assert model.snapshots.unmasked(record).state.token.get_secret_value() == "abc"


def test_a_mistyped_value_on_the_way_to_a_mask_is_null():
    cls = define("dataclass", phones=list[Phone], phone=Phone)
    model = model_of(cls)
    record = record_of(model, cls("5550001234", 5550001234), lenient=True)
    assert model.snapshots.rows([record], False)[0].state == cls(None, None)


def test_a_record_with_nothing_to_mask_is_untouched():
    cls = define("dataclass", phone=Phone)
    model = model_of(cls)
    record = record_of(model, cls("1"))
    assert model.snapshots.json(record, True) is record
