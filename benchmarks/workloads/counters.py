"""Tiny aggregate types, for rows that measure how work grows with something other than the data."""

from dataclasses import dataclass
from time import thread_time
from typing import Annotated

from wowquery import AggregateType, Index

_SLOW_SECONDS = 0.001


@dataclass(frozen=True)
class Added:
    amount: int


@dataclass(frozen=True)
class Counter:
    total: Annotated[int, Index()]


@dataclass
class Ledger:
    entries: list[Added]


def _add(counter: Counter | None, event: Added) -> Counter:
    return Counter(event.amount + (counter.total if counter else 0))


def _add_slowly(counter: Counter | None, event: Added) -> Counter:
    end = thread_time() + _SLOW_SECONDS
    while thread_time() < end:
        pass
    return _add(counter, event)


def _enter(ledger: Ledger | None, event: Added) -> Ledger:
    # In place, since a copy would make the fold itself quadratic.
    ledger = ledger or Ledger([])
    ledger.entries.append(event)
    return ledger


def counter_types(count: int) -> list[AggregateType[Counter]]:
    return [
        AggregateType(f"bench.counter{number}", state=Counter, events=[Added], evolve=_add)
        for number in range(count)
    ]


[counters] = counter_types(1)
slow_counters = AggregateType("bench.slow", state=Counter, events=[Added], evolve=_add_slowly)
ledgers = AggregateType("bench.ledger", state=Ledger, events=[Added], evolve=_enter)
