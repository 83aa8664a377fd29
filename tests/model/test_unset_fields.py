from typing import Annotated

import pydantic
import pytest

from tests.model.models import Touched, model_of
from wowquery import FormerNames, event


class Alerts(pydantic.BaseModel):
    by_mail: bool = True
    by_phone: bool = True


class Edited(pydantic.BaseModel):
    name: str | None = None
    currency: str = "EUR"
    alerts: list[Alerts] = []
    default: Alerts = Alerts()
    counts: dict[str, list[str]] = {}


def read_by(cls, given):
    """The event as `evolve` gets it from the log."""
    encoded = model_of(Touched, [Edited]).event_codec.encode([given])
    return model_of(Touched, [cls]).event_codec.decode(encoded.stored or encoded.json).events[0]


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"currency": "EUR"},
        {"name": None, "alerts": [{}, {"by_mail": True}]},
        {"counts": {"(unset)": ["counts"]}},
    ],
)
def test_evolve_can_patch_with_just_the_fields_that_were_given(given):
    [live] = model_of(Touched, [Edited]).event_codec.encode([Edited(**given)]).events
    for each in (live, read_by(Edited, Edited(**given))):
        assert (each, each.model_dump(exclude_unset=True)) == (Edited(**given), given)


def test_an_unset_field_keeps_its_stored_value_through_a_rename_and_a_new_default():
    renamed = pydantic.create_model("Edited", money=(Annotated[str, FormerNames("currency")], "USD"))
    read = read_by(renamed, Edited())
    assert (read.money, read.model_fields_set) == ("EUR", set())


def test_a_field_is_set_once_an_upcast_changes_it():
    lowered = event(revision=2, upcast=lambda body, _: body | {"currency": body["currency"].lower()})
    changed = lowered(pydantic.create_model("Edited", __base__=Edited))
    assert read_by(changed, Edited()).model_dump(exclude_unset=True) == {"currency": "eur"}


def test_an_object_that_an_upcast_turns_into_a_dict_holds_just_its_values():
    unchanged = event(revision=2, upcast=lambda body, _: body)
    changed = unchanged(pydantic.create_model("Edited", default=(dict[str, bool], {})))
    read = read_by(changed, Edited())
    assert (read.default, read.model_fields_set) == ({"by_mail": True, "by_phone": True}, set())
