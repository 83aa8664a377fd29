"""What `Ref` declares, and the declarations that are refused."""

from dataclasses import dataclass, make_dataclass
from decimal import Decimal
from typing import Annotated, Literal
from uuid import UUID

import pytest

from wowquery import AggregateType, Dataset, Index, ModelError, Ref
from wowquery.testing import memory_plane

CUSTOMER = Ref("crm.customer")
CustomerId = Annotated[str, CUSTOMER]


@dataclass(frozen=True)
class Opened:
    pass


@dataclass(frozen=True)
class Address:
    country_id: Annotated[str, Ref("crm.country")]


@dataclass(frozen=True)
class Contact:
    id: CustomerId


@dataclass(frozen=True)
class Member:
    id: CustomerId
    kind: Literal["member"] = "member"


@dataclass(frozen=True)
class Guest:
    id: str
    kind: Literal["guest"] = "guest"


@dataclass(frozen=True)
class Nobody:
    kind: Literal["nobody"] = "nobody"


def evolve(state, event):
    return state


def model(name="billing.invoice", /, former_names=(), **fields):
    state = make_dataclass("State", list(fields.items()) or [("note", str)])
    return AggregateType(name, state=state, events=[Opened], evolve=evolve, former_names=former_names)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"customer_id": CustomerId | None}, {"customer": ("state.customer_id", False)}),
        ({"customerId": Annotated[UUID, CUSTOMER]}, {"customer": ("state.customerId", False)}),
        ({"paid": Annotated[int | None, CUSTOMER]}, {"paid": ("state.paid", False)}),
        ({"x_id": Annotated[str, Ref("crm.customer", name="buyer")]}, {"buyer": ("state.x_id", False)}),
        ({"tag_ids": Annotated[list[str], CUSTOMER]}, {"tags": ("state.tag_ids", True)}),
        ({"company_ids": frozenset[CustomerId]}, {"companies": ("state.company_ids", True)}),
        ({"address_ids": tuple[CustomerId, ...]}, {"addresses": ("state.address_ids", True)}),
        ({"payer": Contact | None}, {"payer": ("state.payer.id", False)}),
        ({"payer": Member | Nobody}, {"payer": ("state.payer.id", False)}),
        ({"stops": list[Address]}, {"country": ("state.stops.country_id", True)}),
        (
            {"billing": Address, "shipping": Address},
            {
                "billing_country": ("state.billing.country_id", False),
                "shipping_country": ("state.shipping.country_id", False),
            },
        ),
    ],
)
def test_a_reference_is_named_after_its_field_and_indexed(fields, expected):
    schema = model(**fields).snapshots.schema
    assert {name: (each.path, each.many) for name, each in schema.references.items()} == expected
    assert schema.indexes == tuple((path,) for path, _ in expected.values())


def test_a_model_may_stand_for_its_name():
    assert Ref(model("crm.customer")) == CUSTOMER


def test_an_index_that_begins_with_the_id_is_not_doubled():
    schema = model(customer_id=Annotated[CustomerId, Index(then=["version"])]).snapshots.schema
    assert schema.indexes == (("state.customer_id", "version"),)


def test_adding_a_reference_starts_no_generation():
    assert model(customer_id=CustomerId).fingerprint == model(customer_id=str).fingerprint


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: Ref("customer"), "give a model or its name"),
        (lambda: Ref(Address), "give a model or its name"),
        (lambda: Ref("crm.customer", name="a.b"), "Ref name is 'a.b'"),
        (lambda: model(a=Annotated[str, Ref]), "Ref"),
        (lambda: model(a=Annotated[Decimal, CUSTOMER]), "state.a.*not for Decimal"),
        (lambda: model(a=Annotated[str | int, CUSTOMER]), r"not for str \| int"),
        (lambda: model(a=Annotated[Address, CUSTOMER]), "not for Address"),
        (lambda: model(a=dict[str, CustomerId]), "within a dict"),
        (lambda: model(a=dict[CustomerId, int]), "not for dict"),
        (lambda: model(a=list[list[CustomerId]]), "within a list of lists"),
        (lambda: model(a=Member | Guest), "state.a.id.*same Ref.. in each class"),
        (lambda: model(a=tuple[CustomerId, str]), "within a tuple"),
        (lambda: model(a=Address | str), "within a union"),
        (lambda: model(customer=CustomerId, customer_id=CustomerId), "named customer, as is state.customer:"),
        (
            lambda: Dataset("a.b", row=Address, table="t", store="main", shared=True),
            "country_id.*not for a dataset",
        ),
    ],
)
def test_a_wrong_declaration_names_its_cause(declare, message):
    with pytest.raises(ModelError, match=message):
        declare()


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (model("crm.customers"), "refers to crm.customer, which is no model.*did you mean crm.customers"),
        (model("sales.buyer", former_names=["crm.customer"]), "did you mean sales.buyer"),
        (model("crm.tag"), "pass it to QueryPlane, or name its module in wow.models$"),
        (model("cmr.customer"), "did you mean cmr.customer"),
        (
            Dataset(
                "crm.customer", row=make_dataclass("Row", [("a", str)]), table="t", store="main", shared=True
            ),
            "which is a dataset",
        ),
    ],
)
async def test_a_plane_refuses_a_target_that_is_not_among_its_aggregate_types(other, message):
    with pytest.raises(ModelError, match=message):
        async with memory_plane([model(customer_id=CustomerId), other]):
            pass
