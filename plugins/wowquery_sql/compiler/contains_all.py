"""`contains-all` arrives as a test for each value. Many of them are cheaper to compile and to run as one."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from wowquery.spi.plan import AnyElement, Compare, Condition, Field

_MOST_APART = 4


@dataclass(frozen=True)
class ContainsAll:
    field: Field
    slots: tuple[int, ...]


def gathered(conjuncts: Sequence[Condition]) -> list[Condition | ContainsAll]:
    wanted: dict[Field, dict[Condition, int]] = defaultdict(dict)
    for part in conjuncts:
        match part:
            case AnyElement(field, Compare(Field(()), "eq", slot)):
                wanted[field][part] = slot
    many = {field: tests for field, tests in wanted.items() if len(tests) > _MOST_APART}
    taken = {part for tests in many.values() for part in tests}
    rest = (part for part in conjuncts if part not in taken)
    return [*rest, *(ContainsAll(field, tuple(tests.values())) for field, tests in many.items())]
