"""Tables of aggregations."""

import math
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, TypeAlias

from wowquery import F
from wowquery.language.aggregation import Group, Metric
from wowquery.testing.kit.bench import Bench, Refused
from wowquery.testing.kit.specimens import Specimen

Asked: TypeAlias = Mapping[str, Any]

TOO_MANY_DIGITS = Refused("too-many-digits")


@dataclass(frozen=True)
class About:
    """Equals any number that is as near as stores must agree."""

    number: float

    def __eq__(self, other: object) -> bool:
        return isinstance(other, int | float | Decimal) and math.isclose(
            other, self.number, rel_tol=1e-9, abs_tol=1e-9
        )


@dataclass(frozen=True)
class _Spelt:
    number: int | float | Decimal

    def __eq__(self, other: object) -> bool:
        return repr(other) == repr(self.number)


def spelt(value: Any) -> Any:
    """For a number, what equals only the same type with the same digits."""
    return _Spelt(value) if isinstance(value, int | float | Decimal) else value


def by(*parts: Group | Metric, **more: Any) -> Asked:
    """The arguments of `aggregate`: groups, then metrics, which are a count if there are none."""
    groups = [part for part in parts if isinstance(part, Group)]
    return {"group_by": groups, "metrics": parts[len(groups) :] or [F.count()], **more}


class Groups:
    """States, and aggregations, each with its rows as tuples."""

    def __init__(
        self, states: Sequence[Specimen], *cases: tuple[Asked, Sequence[tuple[Any, ...]] | Refused]
    ) -> None:
        self._states = {f"s{index}": state for index, state in enumerate(states)}
        self._cases = cases

    async def check(self, bench: Bench) -> None:
        mine = await bench.seeded(self._states)
        for asked, expected in self._cases:
            await bench.expect(asked, tuples(mine.aggregate(**asked)), expected)


async def tuples(rows: Awaitable[Sequence[Mapping[str, Any]]]) -> list[tuple[Any, ...]]:
    return [tuple(row.values()) for row in await rows]
