"""The tests' workflows. The worker's sandbox imports this module again for each run."""

import asyncio
import warnings
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated

from temporalio import activity, workflow
from temporalio.common import SearchAttributeKey
from temporalio.exceptions import ApplicationError

from wowquery import Sensitive
from wowquery_temporal import workflows


@dataclass
class Line:
    product: str
    count: int


@dataclass
class Contact:
    name: str
    phone: Annotated[str, Sensitive(keep_suffix=4)]


@activity.defn
async def price(line: Line) -> int:
    return 7 * line.count


@workflow.defn
class Order:
    def __init__(self) -> None:
        self.lines: list[Line] = []
        self.total = 0
        self.ending = ""

    @workflow.run
    async def run(self, customer: str = "ann", round: int = 1) -> None:
        self.customer, self.round = customer, round
        workflow.set_query_handler("times", lambda factor: self.round * factor)
        workflow.set_signal_handler("finish", lambda: self.end("complete"))
        await workflow.wait_condition(lambda: bool(self.ending) and workflow.all_handlers_finished())
        if self.ending == "fail":
            raise ApplicationError("out of stock")
        if self.ending == "continue":
            workflow.continue_as_new(args=[customer, round + 1])
        if self.ending == "later":
            await asyncio.sleep(0.05)

    @workflow.signal
    async def add(self, line: Line) -> None:
        self.lines.append(line)
        cost = await workflow.execute_activity(price, line, start_to_close_timeout=timedelta(seconds=10))
        self.total += cost

    @workflow.signal
    def end(self, how: str) -> None:
        self.ending = how

    @workflow.signal
    def label(self, name: str, value: str | None) -> None:
        key = SearchAttributeKey.for_keyword(name)
        workflow.upsert_search_attributes([key.value_unset() if value is None else key.value_set(value)])

    @workflow.query
    def summary(self) -> dict[str, int | str]:
        return {"customer": self.customer, "round": self.round, "total": self.total}

    @workflow.query(name="lines")
    def some_lines(self, skip: int = 0, most: int = 10) -> list[Line]:
        """The lines, oldest first."""
        return self.lines[skip:][:most]

    @workflow.query
    def contact(self) -> Contact:
        return Contact(self.customer, "5550001234")

    @workflow.query
    def broken(self) -> int:
        raise KeyError("5550001234")

    with warnings.catch_warnings(action="ignore"):

        @workflow.query
        async def in_the_old_style(self, extra: int) -> int:
            return self.round + extra

    @workflow.query
    def unstorable(self) -> complex:
        return 1j


@workflow.defn
class Callback:
    @workflow.run
    async def run(self, contact: Contact) -> None:
        self.contact = contact
        await workflow.wait_condition(lambda: False)

    @workflow.query
    def area_code(self) -> str:
        return self.contact.phone[:3]

    @workflow.query
    def card(self) -> dict[str, str]:
        return vars(self.contact)

    @workflow.query
    def broken(self) -> int:
        raise KeyError(self.contact.phone)


@workflow.defn
class Parcel:
    """No worker runs it. Only the test of costs starts it."""

    @workflow.run
    async def run(self) -> None: ...


def never_called():
    raise AssertionError("a declaration does not connect")


beside_its_class = workflows(never_called, Order, name="shop.beside")
