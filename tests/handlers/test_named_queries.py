from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest

from tests.handlers.shop import Cancelled, Order, commits, new_orders, placed, plane_of, shop
from wowquery import (
    AggregateNotFound,
    Caller,
    DecodeFailed,
    F,
    HandlerFailed,
    InvalidQuery,
    ModelError,
    UnknownQuery,
)


@dataclass
class Quote:
    amount: Decimal
    due: date


def quote(order: Order, due: date, discount: Decimal = Decimal(0)) -> Quote:
    """What is owed."""
    return Quote(order.total - discount, due)


DUE = date(2030, 1, 2)


async def test_a_reply_is_plain_unless_the_caller_names_its_type(orders):
    orders.query(quote)
    async with shop(orders) as plane:
        ask = plane.api.trusted().ask
        assert await ask(orders, "o-1", "quote", {"due": DUE}) == {
            "amount": Decimal("120.50"),
            "due": "2030-01-02",
        }
        typed = await ask("shop.order", "o-1", "quote", {"due": DUE, "discount": 20}, returns=Quote)
        assert typed == Quote(Decimal("100.50"), DUE)
        assert await commits(plane) == 1


async def test_a_wrong_type_and_a_wrong_name_are_different_errors(orders):
    orders.query(quote)
    async with shop(orders) as plane:
        with pytest.raises(DecodeFailed, match=r"'quote' of shop\.order does not fit int"):
            await plane.api.trusted().ask(orders, "o-1", "quote", {"due": DUE}, returns=int)
        with pytest.raises(UnknownQuery, match="it has quote, __query_types") as caught:
            await plane.api.trusted().ask(orders, "o-1", "__stack_trace", returns=int)
        assert (caught.value.code, caught.value.known) == (
            "wow.query.unknown-query",
            ("quote", "__query_types"),
        )


async def test_every_bad_argument_is_named(orders):
    orders.query(quote)
    async with shop(orders) as plane:
        ask = plane.api.trusted().ask
        with pytest.raises(InvalidQuery) as caught:
            await ask(orders, "o-1", "quote", {"discount": "ten", "dew": DUE})
        assert [each.path for each in caught.value.violations] == ["dew", "due", "discount"]
        for name, args, keywords, path in [
            ("quote", [DUE], {}, "args"),
            (quote, {}, {}, "name"),
            ("__query_types", {"all": True}, {}, "all"),
            ("quote", {"due": DUE}, {"reject": "closed"}, "reject"),
            ("quote", {"due": DUE}, {"reject": "not-open"}, "reject"),
        ]:
            with pytest.raises(InvalidQuery, match=f"^{path}: "):
                await ask(orders, "o-1", name, args, **keywords)


async def coroutine(order): ...


def generator(order):
    yield


def unresolved(order, when: "Someday"): ...  # noqa: F821


def unstorable(order) -> complex: ...


@pytest.mark.parametrize(
    ("name", "handler", "message"),
    [
        ("quote", lambda order: 1, "two queries named 'quote'"),
        ("__mine", lambda order: 1, "cannot name a query"),
        ("a/b", lambda order: 1, "cannot name a query"),
        (None, lambda order: 1, "cannot name a query"),
        (None, coroutine, "not async"),
        (None, generator, "returns its reply"),
        ("bare", lambda: 1, "first parameter for the state"),
        ("any", lambda order, **more: 1, "name each one"),
        (None, unresolved, "Someday"),
        (None, unstorable, "unstorable.reply: complex cannot be stored"),
    ],
)
def test_a_handler_is_refused_when_it_is_registered(orders, name, handler, message):
    orders.query(quote)
    with pytest.raises(ModelError, match=message):
        orders.query(name=name)(handler)
    assert list(orders.queries.by_name) == ["quote"]


async def test_a_handler_changes_neither_the_state_nor_the_callers_arguments(orders):
    @orders.query
    def greedy(order: Order, more: list[str]) -> list[str]:
        order.lines.append(more.pop())
        return order.lines

    async with shop(orders) as plane:
        args = {"more": ["jam"]}
        replies = [await plane.api.trusted().ask(orders, "o-1", "greedy", args) for _ in range(2)]
        assert replies == [["tea", "jam"]] * 2
        assert (await plane.load(orders, "o-1")).state.lines == ["tea"]


@pytest.mark.parametrize("error", [KeyError("x"), AggregateNotFound("x"), SystemExit(1), StopIteration()])
async def test_whatever_a_handler_raises_is_a_handler_failure(orders, error):
    @orders.query
    def broken(order):
        raise error

    async with shop(orders) as plane:
        with pytest.raises(HandlerFailed, match=f"raised {type(error).__name__} in broken, line") as caught:
            await plane.api.trusted().ask(orders, "o-1", "broken")
        assert caught.value.__cause__ is error


async def test_a_reply_that_is_not_of_its_declared_type_is_the_handlers_fault(orders):
    @orders.query
    def liar(order) -> Quote:
        return Quote(order.total, "soon")

    async with shop(orders) as plane:
        with pytest.raises(HandlerFailed, match=r"reply\.due: is of type str"):
            await plane.api.trusted().ask(orders, "o-1", "liar")


async def test_an_undeclared_reply_may_hold_standard_values_but_no_class(orders):
    orders.query(name="loose")(lambda order: {"total": order.total, "due": (DUE,), "phone": order.phone})
    orders.query(name="whole", revealed=True)(lambda order: [order])
    async with shop(orders) as plane:
        ask = plane.api.trusted().ask
        loose = {"total": Decimal("120.50"), "due": ["2030-01-02"], "phone": "******1234"}
        assert await ask(orders, "o-1", "loose") == loose
        with pytest.raises(HandlerFailed, match="declare its type"):
            await ask(orders, "o-1", "whole")
        with pytest.raises(ModelError, match="returns: "):
            await ask(orders, "o-1", "loose", returns=[int])


async def test_a_deleted_aggregate_answers(orders):
    orders.query(name="lines")(lambda order: order.lines)
    async with shop(orders) as plane:
        await plane.append(orders, "o-1", [Cancelled()])
        assert await plane.api.trusted().ask(orders, "o-1", "lines") == ["tea"]


@pytest.mark.parametrize("name", ["lines", "__query_types"])
@pytest.mark.parametrize("policy", [None, lambda caller: F.owner_id == caller.owner])
async def test_a_hidden_aggregate_is_as_a_missing_one(policy, name):
    orders = new_orders(policy=policy)
    orders.query(name="lines")(lambda order: order.lines)
    async with plane_of(orders) as plane:

        async def refusal(**caller):
            with pytest.raises(AggregateNotFound) as caught:
                await plane.api.of(Caller(**caller)).ask(orders, "o-1", name)
            return str(caught.value)

        missing = await refusal(tenant="acme", owner="ann")
        await plane.append(orders, "o-1", placed(), tenant="acme", owner="ann")
        assert await plane.api.of(Caller(tenant="acme", owner="ann")).ask(orders, "o-1", name)
        assert await refusal(tenant="acme", owner="bob") == missing
        assert await refusal(tenant="rival", owner="ann") == missing


async def test_the_queries_are_listed(orders):
    orders.query(quote)
    async with shop(orders) as plane:
        own, built_in = await plane.api.trusted().ask(orders, "o-1", "__query_types")
    parameters = [
        {"name": "due", "type": "date", "required": True},
        {"name": "discount", "type": "Decimal", "required": False},
    ]
    assert own == {
        "name": "quote",
        "parameters": parameters,
        "returns": "Quote",
        "description": "What is owed.",
    }
    assert built_in["name"] == "__query_types"
