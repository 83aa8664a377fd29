import logging
import traceback
from dataclasses import dataclass
from typing import Annotated

import pytest

from tests.handlers.shop import PHONE, PIN, Order, plane_of, shop
from wowquery import (
    Caller,
    HandlerFailed,
    InvalidCommit,
    InvalidQuery,
    Masked,
    Sensitive,
    query,
    signal,
    until,
    workflow,
)

STARRED, STARS = "******1234", "*" * len(PIN)


def logged(error):
    return "".join(traceback.format_exception(error))


def both(order: Order) -> list[str]:
    return [order.phone, order.pin]


async def test_a_handler_sees_what_it_was_registered_to_see(orders, caplog):
    orders.query(both)
    orders.query(name="revealed", revealed=True)(both)
    async with shop(orders) as plane:
        reader = plane.api.of(Caller(subject="ann"))
        with caplog.at_level(logging.INFO, "wowquery.audit"):
            assert await reader.ask(orders, "o-1", "both") == [STARRED, STARS]
            assert not caplog.records
            assert await reader.ask(orders, "o-1", "revealed") == [PHONE, STARS]
            assert ["revealed read of shop.order" in it and "'ann'" in it for it in caplog.messages] == [True]
        assert await plane.api.trusted().revealed().ask(orders, "o-1", "both") == [STARRED, STARS]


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
    def told(self) -> dict[str, list[str]]:
        return {self.phone: [f"call {self.phone} at 7", *self.pins]}

    @query(revealed=True)
    def in_clear(self) -> list[str]:
        return [self.phone, *self.pins]

    @query
    def broken(self) -> None:
        raise ValueError(self.phone)


@pytest.fixture
async def plane():
    async with plane_of(Check) as plane:
        await plane.start(Check, "c", {"phone": PHONE})
        await plane.signal(Check, "c", "enter", {"pins": [PIN, "7"]})
        yield plane


async def test_a_runs_replies_mask_the_sensitive_text_that_it_was_sent(plane):
    reader = plane.api.trusted()
    assert await reader.ask(Check, "c", "told") == {STARRED: [f"call {STARRED} at 7", STARS, "*"]}
    assert await reader.revealed().ask(Check, "c", "told") == {PHONE: [f"call {PHONE} at 7", STARS, "*"]}
    assert await reader.ask(Check, "c", "in_clear") == [PHONE, STARS, "*"]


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
