"""Splits a query into its *shape*, which keys the plan cache, and the operands of one call."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import astuple

from wowquery.language.filters import (
    Comparison,
    Deletion,
    ElementMatch,
    FilterNode,
    Logical,
    Referrers,
)
from wowquery.language.nodes import QueryNode
from wowquery.language.queries import CountQuery, CursorQuery, ListQuery, PagedQuery, Query, RecordQuery
from wowquery.planning.operators import LEAF_OPERATORS

MAX_PARTS = 600
"""The most parts of a shape that is cached. It also bounds the time that a huge query spends here."""


class NotCached(Exception):
    """Raised for a query that is planned anew on each call."""


def split_query(query: Query) -> tuple[list[object], list[Any]]:
    """Returns a query's shape and its operands, or raises `NotCached`.

    The operands are the query itself, and then one for each leaf of its filters, in the order in which those
    are lowered: a comparison's value, or any other leaf whole. The planner reads all that the shape leaves
    out through `PlanContext.per_call`.
    """
    shape: list[object]
    operands: list[Any] = [query]
    # A size goes with its type, as `True` and `1.0` equal 1 but are refused.
    if isinstance(query, RecordQuery):
        shape = [type(query), query.sort, query.projection, query.include]
        if isinstance(query, ListQuery):
            shape += query.limit, type(query.limit)
        elif isinstance(query, CursorQuery):
            shape += query.size, type(query.size), query.cursor is None
        elif isinstance(query, PagedQuery):
            shape += query.pagination.size, type(query.pagination.size), query.total
    elif isinstance(query, CountQuery):
        shape = [CountQuery, query.limit, type(query.limit)]
    else:
        _split_node(query, shape := [], operands)
        return shape, operands
    _split_filter(query.filter, shape, operands)
    return shape, operands


def _split_filter(node: Any, shape: list[object], operands: list[Any]) -> None:
    kind = type(node)
    if len(shape) > MAX_PARTS:
        raise NotCached
    if kind is Comparison:
        shape += kind, node.op, node.field, node.value is None
        operands.append(node.value)
    elif kind is Logical:
        shape += kind, node.op, len(node.operands)
        for each in node.operands:
            _split_filter(each, shape, operands)
    elif kind in LEAF_OPERATORS:
        shape += kind, node.op, getattr(node, "field", None)
        operands.append(node)
    elif kind is ElementMatch or kind is Referrers:
        shape += (kind, node.field) if kind is ElementMatch else (kind, node.model, node.reference)
        _split_filter(node.predicate, shape, operands)
    elif kind is Deletion:
        shape.append(node)
    else:
        # Such as an `expression`, whose constants decide the types of its steps.
        raise NotCached


def _split_node(value: object, shape: list[object], operands: list[Any]) -> None:
    """Adds a part of an aggregate query. All of it is shape, but for the operands of its filters."""
    if len(shape) > MAX_PARTS:
        raise NotCached
    if value is None or type(value) is str:
        shape.append(value)
    elif isinstance(value, FilterNode):
        _split_filter(value, shape, operands)
    elif isinstance(value, (QueryNode, Sequence)) and not isinstance(value, str):
        parts = astuple(value) if isinstance(value, QueryNode) else value
        shape += type(value), len(parts)
        for each in parts:
            _split_node(each, shape, operands)
    else:
        # Numbers that are equal may differ in type or scale, which the answer shows.
        shape += type(value), value, repr(value)
