import logging
import random
from collections import Counter, OrderedDict, defaultdict, deque
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from functools import partial
from types import SimpleNamespace
from uuid import UUID

import msgspec
import pydantic
import pytest

from wowquery.handlers.workflows.state_digest import state_digest


class Slotted:
    __slots__ = ("a", "b")


class Forgetful:
    def __getstate__(self):
        return {}


class Bare(msgspec.Struct, gc=False):
    n: int


class Validated(pydantic.BaseModel):
    numbers: list[int]


def counter():
    n = 0

    def count():
        nonlocal n
        n += 1
        return count

    return count


def cycle():
    it = Forgetful()
    it.me = it
    return it


CHANGES = {
    "nested": (lambda: SimpleNamespace(a={"b": [{1}]}), lambda it: it.a["b"][0].add(2)),
    "an equal value of another type": (lambda: [1], lambda it: it.__setitem__(0, True)),
    "a key": (lambda: {"a": 1}, lambda it: it.update(b=it.pop("a"))),
    "order": (lambda: OrderedDict(a=1, b=2), lambda it: it.move_to_end("a")),
    "sharing": (lambda: [[], []], lambda it: it.__setitem__(0, it[1])),
    "a default": (lambda: defaultdict(lambda: 0), lambda it: it["a"]),
    "a counter": (Counter, lambda it: it.update("a")),
    "a deque": (lambda: deque([1, 2]), deque.rotate),
    "bytes": (lambda: bytearray(1000), lambda it: it.__setitem__(999, 1)),
    "a slot": (Slotted, lambda it: setattr(it, "b", 1)),
    "what a pickle leaves out": (cycle, lambda it: setattr(it, "a", 1)),
    "a struct": (lambda: Bare(1), lambda it: setattr(it, "n", 2)),
    "a model": (lambda: Validated(numbers=[]), lambda it: it.numbers.append(1)),
    "dice": (lambda: random.Random(1), lambda it: it.random()),
    "an iterator": (lambda: iter([1, 2]), next),
    "a closure": (counter, lambda it: it()),
    "a default argument": (lambda: lambda seen=[]: seen.append(1), lambda it: it()),
    "a bound method": (lambda: [].append, lambda it: it(1)),
    "a partial": (lambda: partial(list.append, []), lambda it: it(1)),
}


@pytest.mark.parametrize("case", CHANGES)
def test_a_change_shows_and_nothing_else_does(case):
    make, change = CHANGES[case]
    it = make()
    before = state_digest(it)
    assert before is not None
    assert state_digest(it) == before
    change(it)
    assert state_digest(it) != before


def test_what_a_run_commonly_holds_can_be_looked_into():
    local = Enum("Local", "A")
    values = [local.A, local, logging.getLogger("a"), len, random, object(), UUID(int=1), Decimal(1)]
    values += [datetime.now(UTC), ValueError("a"), Slotted().__repr__]
    assert state_digest(values) == state_digest(values) is not None


def test_what_cannot_be_looked_into_has_no_digest():
    assert state_digest([(n for n in range(2))]) is None
