import threading
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from tests.catalog.entries import appending, ran, save, where
from tests.gateway.shop import PHONE, Line, Order, Status, orders
from tests.log.test_unique import model_with
from wowquery import AggregateType, Caller, F, Forbidden, Masked, RunFailed
from wowquery.testing import memory_plane

PLACING = appending("Placed", {"order": {"note": "{{note}}"}})


async def test_an_update_appends_values_of_their_fields_types_and_gives_nothing(plane, reader):
    given = {"total": "1.50", "items": "2.0", "gift": "true", "note": "12", "tags": '["x"]', "weight": None}
    order = {name: f"{{{{{name}}}}}" for name in given} | {"lines": [{"sku": "{{n}}", "quantity": "{{n}}"}]}
    query = appending("Placed", {"order": order}, expectedVersion="{{v}}", time="{{at}}", owner="ann")
    entity = given | {"id": 5, "n": "3", "v": "0", "at": "2024-01-01T00:00:00Z"}
    assert await ran(reader, query, [entity], type="update") == []
    row = await plane.load(orders, "5")
    assert row.state == Order(
        total=Decimal("1.50"), items=2, gift=True, note="12", tags=["x"], lines=[Line("3", 3)]
    )
    assert (row.owner_id, row.last_event_time) == ("ann", datetime(2024, 1, 1, tzinfo=UTC))


async def test_a_field_has_the_type_that_its_own_event_gives_it():
    @dataclass
    class Named:
        value: str

    @dataclass
    class Counted:
        value: int

    model = AggregateType("a.b", state=Counted, events=[Named, Counted], evolve=lambda _, event: event)
    async with memory_plane([model]) as plane:
        query = appending("Counted", {"value": "{{v}}"})
        await ran(plane.api.trusted(), query, [{"id": 1, "v": "7"}], model="a.b", type="update")
        assert (await plane.load(model, 1)).state == Counted(7)


@pytest.mark.parametrize(
    "wrong", [{"id": None}, {"id": ""}, {"note": 5}, {"note": object()}, {"note": Masked("**")}]
)
async def test_an_unfit_value_stores_nothing(reader, wrong):
    with pytest.raises(RunFailed):
        await ran(reader, PLACING, [{"id": "new", "note": "x"} | wrong], type="update")
    assert await reader.events(orders).count() == 2


async def test_a_failure_does_not_quote_a_sensitive_value(reader):
    query = appending("Placed", {"order": {"phone": "{{phone}}", "items": "{{n}}"}})
    with pytest.raises(RunFailed) as caught:
        await ran(reader, query, [{"id": "new", "phone": PHONE, "n": "x"}], type="update")
    assert PHONE not in f"{caught.value!r} {caught.value.failures!r}"


async def test_a_pinned_reader_writes_in_its_tenant_alone(plane):
    pinned, entity = plane.api.trusted(tenant="acme"), {"id": "new", "note": "x", "t": "rival"}
    await ran(pinned, PLACING, [entity], type="update")
    elsewhere = {"append": PLACING["append"] | {"tenant": "{{t}}"}}
    with pytest.raises(RunFailed) as caught:
        await ran(pinned, elsewhere, [entity], type="update")
    assert isinstance(caught.value.failures[0].error, Forbidden)
    rows = await plane.api.trusted().snapshots(orders).list(F.aggregate_id == "new")
    assert [row.tenant_id for row in rows] == ["acme"]
    await ran(plane.api.trusted(), elsewhere, [entity], type="update")
    assert await plane.load(orders, "new", tenant="rival")


@pytest.mark.parametrize("kind", ["read", "update"])
async def test_no_caller_runs_an_update(plane, kind):
    save("pay", appending("Paid"), type="update")
    with pytest.raises(Forbidden):
        await plane.api.of(Caller(cross_scope=True)).catalog.bind("sales", "pay", kind=kind)


def test_the_blocking_form_runs_an_update_at_once_and_reads_entities_on_the_callers_thread():
    def entities():
        yield {"id": "a", "note": threading.current_thread().name}

    save("place", PLACING, type="update")
    save("find", where("state.status"))
    with memory_plane([orders]).blocking() as plane:
        catalog = plane.api.trusted().catalog
        assert [(it.reads, it.writes) for it in catalog.catalogs()] == [(1, 1)]
        assert catalog.list("sales", "read") == [catalog.get("sales", "find")]
        catalog.bind("sales", "place", kind="update").run(entities())
        (row,) = catalog.bind("sales", "find").run([{"v": Status.OPEN}])
        assert row["state"]["note"] == threading.current_thread().name


@pytest.mark.parametrize("weight", [float("nan"), float("inf")])
async def test_a_number_that_is_not_finite_is_refused_and_not_stored_as_none(plane, reader, weight):
    query = appending("Placed", {"order": {"weight": "{{weight}}"}})
    with pytest.raises(RunFailed, match="NaN or infinity"):
        await ran(reader, query, [{"id": "new", "weight": weight}], type="update")
    assert await plane.load(orders, "new") is None


@pytest.mark.parametrize(
    ("entities", "refused"),
    [
        ("a=1 held=2 a=0", []),
        ("held=1 a=2 b=3 c=0", []),
        ("a=1 b=2 c=3 d=1 e=0", [3, 4]),
        ("held=0 a=0 held=1 a=0", [1]),
    ],
)
async def test_unique_values_are_tried_in_the_order_of_the_entities(monkeypatch, entities, refused):
    monkeypatch.setattr("wowquery.log.bulk.BATCH_SIZE", 2)
    model, event = model_with(str, unique=[["state.value"]])
    given = [dict(zip(("id", "v"), it.split("="), strict=True)) for it in entities.split()]
    async with memory_plane([model]) as plane:
        await plane.append(model, "held", [event("0")])
        query, failed = appending("Set", {"value": "{{v}}"}), []
        try:
            await ran(plane.api.trusted(), query, given, model=model.name, type="update")
        except RunFailed as error:
            failed = [it.index for it in error.failures]
        assert (failed, await plane.load(model, "a") is None) == (refused, bool(refused))
