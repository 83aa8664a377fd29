"""Names that stores keep or that fingerprints cover. Renaming them would strand or rebuild deployed data."""

from dataclasses import dataclass, fields
from typing import Annotated

import msgspec

from wowquery import AggregateType, Sensitive
from wowquery.model.event_classes import History
from wowquery.model.versions.description import ModelDescription


@dataclass
class Contact:
    name: str


@dataclass
class Joined:
    name: str
    contact: Annotated[Contact, Sensitive()]
    scores: dict[str, list[int]]


MODEL = AggregateType("crm.member", state=Joined, events=[Joined], evolve=lambda _, it: it, track_code=False)


def test_the_fingerprints_of_unchanged_types_stay_the_same():
    assert (MODEL.fingerprint, MODEL.events_fingerprint) == ("1c3b84705b4e", "f42ed21b9d2b")


def test_a_description_keeps_its_stored_field_names():
    description = ModelDescription(sensitive_fields=MODEL.sensitive_fields).with_code("id", "digest", [], [])
    stored = msgspec.json.decode(description.encoded())
    assert stored["codes"] == {"id": {"reader": "digest", "types": []}}
    assert stored["marks"]["state.contact"] == {
        "mark": {"level": "display", "keep_prefix": 0, "keep_suffix": 0},
        "held": ["name"],
        "shown": ["name"],
    }


def test_history_keeps_the_names_that_a_workflow_s_fingerprint_covers():
    names = ["revision", "former_names", "upcast", "dropped", "overrides", "revised_by"]
    assert (History.__qualname__, [each.name for each in fields(History)]) == ("History", names)
