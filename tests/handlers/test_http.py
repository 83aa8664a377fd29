from datetime import date

import pytest
from openapi_spec_validator import OpenAPIV31SpecValidator

from examples.greeter.greeter import Greeter
from tests.handlers.shop import PHONE, Order, placed, plane_of
from tests.http.shop import by_header, client_of, refusal, signed

JSON = {"Content-Type": "application/json"}


@pytest.fixture
async def client(orders):
    @orders.query
    def due(order: Order, days: list[date]) -> date:
        return max(days)

    @orders.query(revealed=True)
    def broken(order: Order) -> None:
        raise ValueError(order.phone)

    async with plane_of(orders, Greeter) as plane:
        await plane.append(orders, "o/1", placed(), tenant="acme")
        await plane.start(Greeter, "g", {"name": "Ann"}, tenant="acme")
        await plane.signal(Greeter, "g", "update_greeting", {"greeting": "Bye"}, tenant="acme")
        async with client_of(plane.asgi(caller=by_header, models=[orders, Greeter])) as client:
            yield client


async def test_the_body_holds_the_arguments_and_may_be_left_out(client):
    response = await client.post("/shop/order/o/1/ask/due", json={"days": ["2030-01-02", "2029-01-01"]})
    assert (response.json(), response.headers["cache-control"]) == ("2030-01-02", "no-store")
    assert (await client.post("/hello/greeter/g/ask/count")).json() == 2


@pytest.mark.parametrize(
    ("body", "code", "violation"),
    [
        ("{", "malformed", "invalid-json"),
        ("[]", "malformed", "body-not-object"),
        ('{"days": [], "days": []}', "malformed", "duplicate-property"),
        ('{"days": %s}' % ("[" * 40 + "]" * 40), "malformed", "invalid-request"),
        ('{"days": %s}' % ("9" * 5000), "malformed", "invalid-value"),
        ('{"days": ["soon"]}', "invalid", "value-mismatch"),
        ('{"days": ["\\ud800"]}', "invalid", "value-mismatch"),
        ('{"days": [], "weeks": 1}', "invalid", "unknown-field"),
    ],
    ids=lambda value: value[:30],
)
async def test_bad_arguments_are_refused(client, body, code, violation):
    response = await client.post("/shop/order/o/1/ask/due", content=body, headers=JSON)
    assert refusal(response) == (400, f"wow.query.{code}", violation)


async def test_text_that_is_not_unicode_is_named_as_the_cause(client):
    response = await client.post("/shop/order/o/1/ask/due", content='{"days": ["\\ud800"]}', headers=JSON)
    assert response.json()["detail"] == "days: holds a lone surrogate, which is not Unicode text"


async def test_each_failure_has_its_code(client, caplog):
    assert refusal(await client.post("/shop/order/o/1/ask/dew")) == (404, "wow.query.unknown-query")
    assert refusal(await client.post("/hello/greeter/h/ask/count")) == (404, "wow.aggregate.not-found")
    rejected = await client.post("/hello/greeter/g/ask/count?reject=not-open")
    assert (*refusal(rejected), rejected.json()["runStatus"]) == (409, "wow.query.rejected", "completed")
    failed = await client.post("/shop/order/o/1/ask/broken")
    assert refusal(failed) == (500, "wow.query.handler-failed")
    assert ("ValueError" in failed.text, "ValueError" in caplog.text) == (False, True)
    assert PHONE not in caplog.text


async def test_the_stack_trace_is_for_a_cross_scope_caller(client):
    path = "/hello/greeter/g/ask/__stack_trace"
    assert refusal(await client.post(path)) == (403, "wow.auth.forbidden")
    response = await client.post(path, headers=signed(tenant="acme", cross_scope=True))
    assert response.json() == "The run has completed.\n"


async def test_the_document_has_each_querys_types(client):
    document = (await client.get("/wow/openapi")).json()
    OpenAPIV31SpecValidator(document).validate()
    operation = document["paths"]["/shop/order/{id}/ask/{name}"]["post"]
    body, reply = (
        next(it for it in part["content"]["application/json"]["schema"]["anyOf"] if it["title"] == "due")
        for part in (operation["requestBody"], operation["responses"]["200"])
    )
    assert (body["required"], body["properties"]["days"]["items"]["format"]) == (["days"], "date")
    assert reply["format"] == "date"
