from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated

import pytest

from tests.model.models import COMMIT, define, model_of
from wowquery.errors import DecodeFailed, InvalidCommit, ModelError
from wowquery.model.event_classes import event
from wowquery.model.markers import FormerNames, Sensitive


@event(
    revision=2,
    former_names=["Made"],
    upcast=lambda body, revision: body | {"total": body["cents"] / Decimal(100)},
)
@dataclass
class Placed:
    total: Decimal
    phone: Annotated[str, FormerNames("tel")]
    note: str = "none"


@event
@dataclass
class Counted:
    total: int


MODEL = model_of(define("dataclass", phone=Annotated[str, Sensitive()]), [Placed, Counted])


@pytest.mark.parametrize("given", [2, "Placed", len])
def test_the_event_decorator_is_only_for_a_class(given):
    with pytest.raises(ModelError, match="it goes on a class"):
        event(given)


def test_an_old_event_comes_back_current():
    stored = b'[{"name":"shop.order.Made","revision":1,"body":{"cents":150,"tel":"555"}}]'
    decoded, current = MODEL.event_codec.decode(stored), [Placed(Decimal("1.5"), "555")]
    assert (decoded.events, decoded.json) == (current, MODEL.event_codec.encode(current).json)


@pytest.mark.parametrize(
    ("name", "revision", "why"),
    [(b"Placed", 3, "newer"), (b"Placed", 1, "KeyError"), (b"Placed", 2, "total"), (b"Gone", 1, "Gone")],
)
def test_an_unreadable_event_says_why(name, revision, why):
    with pytest.raises(DecodeFailed, match=why):
        MODEL.event_codec.decode(b'[{"name":"shop.order.%b","revision":%d,"body":{}}]' % (name, revision))


def test_bodies_merge_inherit_marks_and_can_be_left_out():
    record, keys = MODEL.events.record(
        COMMIT, MODEL.event_codec.encode([Placed(Decimal(1), "555"), Counted(2)])
    )
    assert [each["body"]["total"] for each in keys["events"]] == [{"decimal": 1}, {"integer": 2}]
    assert [each.body for each in MODEL.events.rows([record], False)[0].events] == [
        Placed(1, "***"),
        Counted(2),
    ]
    assert [each.body for each in MODEL.events.rows([record], True, bodies=False)[0].events] == [None, None]
    assert MODEL.guards_bodies


def test_an_imported_event_is_read_strictly():
    assert MODEL.event_codec.from_json("Counted", b'{"total": 1}') == Counted(1)
    for body in (b'{"total": 1, "totl": 2}', b'{"total": "1"}', b"{"):
        with pytest.raises(InvalidCommit):
            MODEL.event_codec.from_json("shop.order.Counted", body)
