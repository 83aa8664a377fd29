"""A field that was ever sensitive stays so, until the code says otherwise."""

from dataclasses import dataclass, make_dataclass
from typing import Annotated

import pytest

from wowquery import (
    AggregateType,
    Caller,
    F,
    Forbidden,
    FormerNames,
    InvalidQuery,
    Sensitive,
    query,
    workflow,
)

Secret = Annotated[str, Sensitive(keep_suffix=1)]


@dataclass
class Address:
    street: str


@dataclass
class Joined:
    phone: str
    salary: int
    home: Address


JOINED = Joined("555", 9, Address("Elm"))
VALUES = {**vars(JOINED), "mobile": "555", "work": Address("Oak"), "street": "Elm", "name": "Bo"}


def customers(*fields, **keywords):
    state = make_dataclass("Customer", [("name", str), *fields])

    def evolve(*_):
        return state(**{name: VALUES[name] for name in state.__annotations__})

    return AggregateType("crm.customer", state=state, events=[Joined], evolve=evolve, **keywords)


async def after(start, before, model):
    await (await start(before)).append(before, 1, [JOINED], tenant="acme")
    return (await start(model)).api


async def answers(api, model):
    reader = api.trusted(tenant="acme")
    state, [record] = (await reader.snapshots(model).get(1)).state, await reader.events(model).list()
    return vars(state), record.events[0].body


async def test_dropping_a_sensitive_field_leaves_its_events_covered(start):
    api = await after(start, customers(("phone", Secret)), model := customers())
    assert (await answers(api, model))[1].phone == "**5"
    [record] = await api.of(Caller(tenant="acme")).events(model).list()
    assert record.events[0].body is None
    [entry] = await api.trusted(tenant="acme").revealed().snapshots(model).history(1)
    assert entry.events[0].body == JOINED


@pytest.mark.parametrize(
    ("before", "now", "state"),
    [
        ([("phone", Secret)], [("phone", str)], {"phone": "**5"}),
        ([("phone", Secret)], [("mobile", Annotated[str, FormerNames("phone")])], {"mobile": "**5"}),
        ([("salary", Annotated[int | None, Sensitive()])], [("salary", int)], {"salary": None}),
        ([("phone", Secret)], [("phone", Annotated[str, Sensitive(keep_prefix=2)])], {"phone": "55*"}),
        ([("home", Annotated[Address, Sensitive()])], [("street", str)], {"street": "***"}),
        (
            [("home", Annotated[Address, Sensitive()]), ("work", Address)],
            [("work", Address)],
            {"work": Address("Oak")},
        ),
        (
            [("home", Annotated[Address, Sensitive()]), ("work", Address)],
            [("home", Address), ("work", Address)],
            {"home": Address("***"), "work": Address("Oak")},
        ),
    ],
)
async def test_a_mark_that_is_gone_covers_what_it_did_and_no_more(start, before, now, state):
    api = await after(start, customers(*before), model := customers(*now))
    assert (await answers(api, model))[0] == {"name": "Bo", **state}


async def test_a_former_mark_holds_for_filters_and_named_queries(start, caplog):
    model = customers(("phone", str))

    @model.query(revealed=True)
    def contact(customer) -> dict[str, str]:
        return {"phone": customer.phone}

    api = await after(start, customers(("phone", Secret)), model)
    assert "not_sensitive=['phone']" in caplog.text
    with pytest.raises(InvalidQuery, match="sensitive"):
        await api.trusted(tenant="acme").snapshots(model).count(F.state.phone == "555")
    assert await api.of(Caller(tenant="acme")).ask(model, 1, "contact") == {"phone": "**5"}


async def test_not_sensitive_uncovers_a_field_for_good(start):
    shown = customers(("phone", str), not_sensitive=["phone"])
    uncovered = {"name": "Bo", "phone": "555"}, JOINED
    assert await answers(await after(start, customers(("phone", Secret)), shown), shown) == uncovered
    assert await answers((await start(later := customers(("phone", str)))).api, later) == uncovered


async def test_a_mark_that_one_store_remembers_leaves_the_model_as_it_is(start):
    await after(start, customers(("phone", Secret)), model := customers(("phone", str)))
    assert not model.guards_bodies


async def test_a_field_that_was_masked_by_its_former_name_stays_so(start):
    await after(
        start, customers(("phone", Secret)), customers(("mobile", Annotated[str, FormerNames("phone")]))
    )
    api = (await start(model := customers(("mobile", str)))).api
    assert (await answers(api, model))[0]["mobile"] == "**5"


def calls(annotation):
    @workflow("crm.call")
    class Call:
        number: annotation = "555"

        async def run(self) -> None: ...

        @query
        def dialled(self) -> str:
            return self.number

    return Call


async def test_a_workflow_s_attribute_stays_sensitive(start):
    await (await start(before := calls(Secret))).start(before, 1)
    with pytest.raises(Forbidden, match="sensitive values"):
        await (await start(model := calls(str))).api.trusted().ask(model, 1, "dialled")
