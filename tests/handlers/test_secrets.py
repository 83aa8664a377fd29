import logging
import traceback
from dataclasses import dataclass
from typing import Annotated

import pytest

from tests.handlers.shop import PHONE, PIN, Order, plane_of, shop
from wowquery import (
    AggregateNotFound,
    Caller,
    Forbidden,
    HandlerFailed,
    InvalidCommit,
    InvalidQuery,
    Masked,
    Sensitive,
    query,
    register_query,
    signal,
    until,
    workflow,
)

STARRED, STARS = "******1234", "*" * len(PIN)


def logged(error):
    return "".join(traceback.format_exception(error))


def both(order: Order) -> dict:
    return {"number": order.phone, "pin": order.pin}


async def test_a_handler_sees_what_it_was_registered_to_see(orders, caplog):
    orders.query(name="masked")(lambda order: {"phone": order.phone, "pin": order.pin})
    orders.query(name="revealed", revealed=True)(both)
    async with shop(orders) as plane:
        reader = plane.api.of(Caller(subject="ann"))
        with caplog.at_level(logging.INFO, "wowquery.audit"):
            assert await reader.ask(orders, "o-1", "masked") == {"phone": STARRED, "pin": STARS}
            assert not caplog.records
            assert await reader.ask(orders, "o-1", "revealed") == {"number": PHONE, "pin": STARS}
            assert ["revealed read of shop.order" in it and "'ann'" in it for it in caplog.messages] == [True]


@dataclass
class Card:
    phone: str
    digits: Annotated[int | None, Sensitive()]

    def __post_init__(self):
        assert self.phone.isdigit()


async def test_a_replys_marks_and_inherited_marks_hold_for_the_reader(orders):
    @orders.query(revealed=True)
    def card(order: Order) -> Card:
        return Card(order.phone, int(order.phone))

    async with shop(orders) as plane:
        reader = plane.api.trusted()
        assert await reader.ask(orders, "o-1", "card") == {"phone": STARRED, "digits": None}
        typed = await reader.ask(orders, "o-1", "card", returns=Card)
        assert (type(typed.phone), typed.phone, typed.digits) == (Masked, STARRED, None)
        assert await reader.revealed().ask(orders, "o-1", "card", returns=Card) == Card(PHONE, int(PHONE))


async def test_a_dicts_entry_that_is_named_like_a_sensitive_field_is_masked(orders):
    orders.query(name="contact", revealed=True)(lambda it: [{"phone": [it.phone, int(it.phone)], "n": 1}])

    @orders.query(revealed=True)
    def words(order: Order) -> dict[str, int]:
        return {"phone": 3}

    async with shop(orders) as plane:
        reader = plane.api.trusted()
        assert await reader.ask(orders, "o-1", "contact") == [{"phone": [STARRED, None], "n": 1}]
        assert await reader.revealed().ask(orders, "o-1", "contact") == [
            {"phone": [PHONE, int(PHONE)], "n": 1}
        ]
        assert await reader.ask(orders, "o-1", "words") == {"phone": 3}


async def test_no_error_quotes_a_sensitive_value(orders):
    @orders.query(revealed=True)
    def from_state(order: Order) -> None:
        raise ValueError(order.phone)

    @orders.query
    def from_argument(order: Order, guess: Annotated[str, Sensitive()], tries: int = 1) -> None:
        raise ValueError(guess)

    async with shop(orders) as plane:
        for name, args in [
            ("from_state", {}),
            ("from_argument", {"guess": PHONE}),
            ("from_argument", {"guess": "", "tries": PHONE}),
        ]:
            with pytest.raises((HandlerFailed, InvalidQuery)) as caught:
                await plane.api.trusted().ask(orders, "o-1", name, args)
            assert PHONE not in logged(caught.value)


@workflow("shop.check")
class Check:
    pins = ()
    doomed = False

    async def run(self, phone: Annotated[str, Sensitive(keep_suffix=4)]):
        self.phone = phone
        await until(lambda: self.doomed)
        raise ValueError(phone)

    @signal
    def enter(self, pins: Annotated[list[str], Sensitive("confidential")]):
        if not pins:
            raise ValueError(self.phone)
        self.pins = pins

    @signal
    def doom(self):
        self.doomed = True

    @query
    def told(self) -> list[str]:
        return [self.phone, *self.pins]

    @query(revealed=True)
    def in_clear(self) -> list[str]:
        return self.told()

    @query(safe=True)
    def marked(self) -> Annotated[list[str], Sensitive("confidential")]:
        return self.pins

    @query(safe=True)
    def broken(self) -> None:
        raise ValueError(self.phone)


@pytest.fixture
async def plane():
    async with plane_of(Check) as plane:
        await plane.start(Check, "c", {"phone": PHONE})
        await plane.signal(Check, "c", "enter", {"pins": [PIN, "7"]})
        yield plane


@pytest.mark.parametrize("name", ["told", "in_clear"])
async def test_a_run_that_takes_confidential_values_answers_safe_queries_only(plane, name):
    for reader in (plane.api.of(Caller()), plane.api.trusted().revealed()):
        with pytest.raises(Forbidden, match=f"'{name}' of shop.check sees confidential .* safe=True"):
            await reader.ask(Check, "c", name)
        assert await reader.ask(Check, "c", "marked") == [STARS, "*"]


@workflow("shop.loan")
class Loan:
    async def run(self, salary: Annotated[int | None, Sensitive()]):
        register_query("monthly", lambda: salary // 12)
        register_query("band", lambda: salary // 50_000, revealed=True)
        register_query("stated", lambda: salary is not None, safe=True)


async def test_what_a_run_makes_of_a_sensitive_value_reaches_only_those_who_may_see_it():
    async with plane_of(Loan) as plane:
        await plane.start(Loan, "l", {"salary": 120_000})
        for reader in (plane.api.of(Caller()), plane.api.trusted()):
            with pytest.raises(Forbidden, match="ask as a revealed reader, or register it with safe=True"):
                await reader.ask(Loan, "l", "monthly")
            assert [await reader.ask(Loan, "l", name) for name in ("band", "stated")] == [2, True]
        assert await plane.api.of(Caller(reveal=True)).ask(Loan, "l", "monthly") == 10_000
        with pytest.raises(AggregateNotFound):
            await plane.api.of(Caller(tenant="other")).ask(Loan, "l", "monthly")


async def test_a_mark_on_a_workflows_attribute_guards_its_queries_too():
    @workflow("shop.payment")
    class Payment:
        clock: "OnlyForTheTypeChecker"  # noqa: F821
        cards: "list[Annotated[str, Sensitive('confidential')]]"

        async def run(self, card: str):
            self.cards = [card]

        @query(revealed=True)
        def last(self) -> str:
            return self.cards[-1]

    async with plane_of(Payment) as plane:
        await plane.start(Payment, "p", {"card": PIN})
        with pytest.raises(Forbidden, match="sees confidential values"):
            await plane.api.trusted().revealed().ask(Payment, "p", "last")


async def test_a_runs_failures_do_not_quote_what_it_was_sent(plane):
    with pytest.raises(HandlerFailed) as asked:
        await plane.api.trusted().ask(Check, "c", "broken")
    with pytest.raises(InvalidCommit) as signalled:
        await plane.signal(Check, "c", "enter", {"pins": []})
    await plane.signal(Check, "c", "doom")
    trace = await plane.api.trusted().ask(Check, "c", "__stack_trace")
    assert "failed with ValueError" in trace
    assert PHONE not in logged(asked.value) + logged(signalled.value) + trace


async def test_a_runs_inputs_are_masked_and_for_trusted_readers_only(plane):
    trusted = await plane.api.trusted().events(Check).query({"kind": "list"})
    bodies = [row["events"][0]["body"] for row in sorted(trusted, key=lambda row: row["version"])]
    assert bodies == [{"phone": STARRED}, {"pins": [STARS, "*"]}]
    callers = await plane.api.of(Caller()).events(Check).query({"kind": "list"})
    assert ["body" in row["events"][0] for row in callers] == [False, False]
