"""`Select.after` as ranges of an index, so that a late page costs what the first does."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import TypeAlias

import sqlalchemy as sa

from wowquery.spi.plan import AllOf, Compare, Condition, Field, Order
from wowquery.stores.shared.indexes import conjuncts
from wowquery_sql.bindings import Sql
from wowquery_sql.compiler.compilation import Compilation
from wowquery_sql.compiler.conditions import COMPARISONS
from wowquery_sql.statements import operand

Mark: TypeAlias = tuple[Order, int | None]
"""A term of the order, and the slot of the last row's key for it."""


def without_passed_bounds(compilation: Compilation, where: Condition, first: Mark) -> tuple[Condition, Mark]:
    """A server seeks to only one of two bounds on a side, so the filter's goes if the mark implies it."""
    order, slot = first
    field, parts = order.field, list(conjuncts(where))
    bounds = [part for part in parts if isinstance(part, Compare) and part.field == field]
    if slot is None or not bounds:
        return where, first
    for bound in bounds:
        if bound.comparison in (("lt", "lte") if order.descending else ("gt", "gte")):
            _assume(compilation, slot, bound.comparison, bound.slot)
            parts.remove(bound)
    # No null met a bound, so the ranges must hold none.
    return AllOf(tuple(parts)), (
        Order(Field(field.steps, field.type, nullable=False), order.descending),
        slot,
    )


def ranges(compilation: Compilation, marks: Sequence[Mark]) -> Iterator[list[Sql]]:
    """Disjoint ranges, each as terms of a WHERE, that together hold the rows after the marks."""
    relation = compilation.relation
    ties: list[Sql] = []
    while marks:
        order, slot = marks[0]
        if slot is None:
            if not order.descending:
                yield [*ties, sa.not_(relation.is_null(order.field))]
            ties.append(relation.is_null(order.field))
            marks = marks[1:]
            continue
        run = _run(marks)
        sides = [_sides(compilation, order, slot) for order, slot in run]
        fields, keys = (
            sides[0] if len(sides) == 1 else (sa.tuple_(*side) for side in zip(*sides, strict=True))
        )
        yield [*ties, fields < keys if order.descending else fields > keys]
        for (order, _), (field, key) in zip(run, sides, strict=True):
            if order.descending and order.field.nullable and relation.bind(order.field).nullable:
                yield [*ties, field.is_(None)]
            ties.append(field == key)
        marks = marks[len(run) :]


def _run(marks: Sequence[Mark]) -> list[tuple[Order, int]]:
    """The leading marks that one row value can compare."""
    alike = takewhile(
        lambda mark: mark[1] is not None and mark[0].descending == marks[0][0].descending, marks
    )
    return [(order, slot) for order, slot in alike if slot is not None]


def _sides(compilation: Compilation, order: Order, slot: int) -> tuple[Sql, Sql]:
    binding = compilation.comparable(compilation.relation, order.field, slot)
    return binding.sql, operand(slot, binding.codec.type, binding.codec.encode)


def _assume(compilation: Compilation, left: int, comparison: str, right: int) -> None:
    holds = COMPARISONS[comparison]
    compilation.assumptions.append(lambda values: holds(values[left], values[right]))
