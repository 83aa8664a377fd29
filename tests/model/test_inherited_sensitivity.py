import dataclasses
import json
from typing import Annotated, Literal

import pydantic
import pytest

from tests.model.models import COMMIT, KINDS, define, model_of, record_of
from wowquery import FormerNames, ModelError, Sensitive

Secret = Annotated[str, Sensitive("confidential")]


def shown(model, state):
    return json.loads(model.snapshots.json(record_of(model, state), revealed=True))["state"]


def shown_body(model, event):
    record, _ = model.events.record(COMMIT, model.event_codec.encode([event]))
    return json.loads(model.events.json(record, revealed=True))["events"][0]["body"]


@pytest.mark.parametrize("kind", KINDS)
def test_an_events_mark_reaches_the_states_fields_of_that_name_at_any_depth(kind):
    person = define(kind, "Person", ssn=str)
    state = define(kind, ssn=str, people=list[person], name=str)
    model = model_of(state, [define(kind, "Joined", ssn=Secret)])
    given = state(ssn="078", people=[person(ssn="05")], name="Ann")
    assert shown(model, given) == {"ssn": "***", "people": [{"ssn": "**"}], "name": "Ann"}


def test_an_events_mark_reaches_other_events_at_another_path():
    person = define("dataclass", "Person", ssn=str)
    moved = define("dataclass", "Moved", person=person)
    model = model_of(define("dataclass", n=int), [define("dataclass", "Joined", ssn=Secret), moved])
    assert shown_body(model, moved(person("078"))) == {"person": {"ssn": "***"}}


@pytest.mark.parametrize("former", ["ssn", "state.person.ssn"])
def test_a_mark_carries_between_a_renamed_state_field_and_an_event_with_the_old_name(former):
    renamed = FormerNames(former)
    plain = define("dataclass", "Joined", ssn=str)
    assert shown_body(
        model_of(define("dataclass", tax_id=Annotated[Secret, renamed]), [plain]), plain("078")
    ) == {"ssn": "***"}
    state = define("dataclass", tax_id=Annotated[str, renamed])
    assert shown(model_of(state, [define("dataclass", "Joined", ssn=Secret)]), state("078")) == {
        "tax_id": "***"
    }


def test_a_mark_carries_between_a_renamed_event_field_and_a_state_with_the_old_name():
    state, renamed = define("dataclass", ssn=str), FormerNames("ssn")
    marked = define("dataclass", "Joined", tax_id=Annotated[Secret, renamed])
    assert shown(model_of(state, [marked]), state("078")) == {"ssn": "***"}
    plain = define("dataclass", "Joined", tax_id=Annotated[str, renamed])
    assert shown_body(model_of(define("dataclass", ssn=Secret), [plain]), plain("078")) == {"tax_id": "***"}


def test_a_marked_object_covers_its_fields_in_a_state_that_flattens_it_and_in_no_other():
    card = define("dataclass", "Card", name=str)
    added = define("dataclass", "Added", card=Annotated[card, Sensitive("confidential")])
    flat, whole = define("dataclass", name=str, card=str), define("dataclass", name=str, card=card)
    assert shown(model_of(flat, [added]), flat("Ann", "x")) == {"name": "***", "card": "*"}
    assert shown(model_of(whole, [added]), whole("Ann", card("Bo"))) == {
        "name": "Ann",
        "card": {"name": "**"},
    }


def test_a_state_that_is_its_own_event_keeps_its_marks_where_they_stand():
    shop = define("dataclass", "Shop", phone=str)
    state = define("dataclass", phone=Secret, shop=shop)
    assert shown(model_of(state, [state]), state("1", shop("2"))) == {"phone": "*", "shop": {"phone": "2"}}


def test_a_state_that_keeps_an_event_is_covered_all_the_same():
    joined = define("dataclass", "Joined", phone=Secret)
    state = define("dataclass", phone=str, _phone=str, last=joined)
    assert shown(model_of(state, [joined]), state("1", "2", joined("3"))) == {
        "phone": "*",
        "_phone": "*",
        "last": {"phone": "*"},
    }


def test_a_tag_that_pydantic_excludes_is_no_secret():
    cls = pydantic.create_model("Card", kind=(Literal["card"], pydantic.Field("card", exclude=True)))
    assert shown(model_of(cls), cls()) == {"kind": "card"}


def test_an_inherited_mark_on_a_number_asks_for_an_optional_type():
    raised = define("dataclass", "Raised", salary=Annotated[int | None, Sensitive()])
    with pytest.raises(ModelError, match=r"state\.salary: .* optional.* an event's field of that name"):
        model_of(define("dataclass", salary=int), [raised])


class AsDefault(pydantic.BaseModel):
    digest: str = pydantic.Field(exclude=True)


class InAnnotation(pydantic.BaseModel):
    digest: Annotated[str, pydantic.Field(exclude=True)]


@pydantic.dataclasses.dataclass
class PydanticDataclass:
    digest: str = pydantic.Field(exclude=True)


@dataclasses.dataclass
class PlainDataclass:
    digest: Annotated[str, pydantic.Field(exclude=True)]


class Inheriting(AsDefault): ...


@pytest.mark.parametrize("cls", [AsDefault, InAnnotation, PydanticDataclass, PlainDataclass, Inheriting])
def test_a_field_that_pydantic_excludes_is_confidential(cls):
    model = model_of(cls)
    assert shown(model, cls(digest="abc")) == {"digest": "***"}
    assert model.snapshots.unmasked(record_of(model, cls(digest="abc"))).state.digest == "abc"
    state = define("dataclass", digest=str)
    assert shown(model_of(state, [cls]), state("abc")) == {"digest": "***"}
