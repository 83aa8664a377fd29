"""One use of each operator, group and metric, for the descriptor to try."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import time
from typing import Any, get_args

from wowquery.language import aggregation as parts
from wowquery.language import filters as tree
from wowquery.language.expressions import Binary, ConstantValue, FieldValue
from wowquery.language.filters import MATCH_ALL, MATCH_NONE, Filter
from wowquery.language.nodes import Comparator, Operand
from wowquery.model.schema.shapes import ValueType
from wowquery.planning.places import Place

COUNT = parts.CountMetric("count")

RECORD_FILTERS: Sequence[Filter] = (
    MATCH_ALL,
    MATCH_NONE,
    tree.Logical("and", (MATCH_ALL,)),
    tree.Logical("or", (MATCH_ALL,)),
    tree.Logical("nor", (MATCH_ALL,)),
    tree.IdIs("id", "1"),
    tree.IdIn("ids", ("1",)),
    tree.IdIs("aggregate-id", "1"),
    tree.IdIn("aggregate-ids", ("1",)),
    tree.IdIs("tenant-id", "1"),
    tree.IdIs("owner-id", "1"),
    tree.IdIs("space-id", "1"),
    tree.Deletion("all"),
    tree.TextSearch("word"),
    tree.ExpressionTest(Binary("add", ConstantValue(1), ConstantValue(1)), "eq", 2),
)
"""The filters that name no field."""

_OPERANDS: Mapping[ValueType, Operand] = {
    "text": "a",
    "uuid": "00000000-0000-0000-0000-000000000000",
    "boolean": True,
    "date": "2000-01-01",
    "time": "00:00:00",
    "duration": "PT0S",
}


def filters(path: str, place: Place) -> Iterator[Filter]:
    for reach in place.scalars:
        value = reach.shape.enum[0] if reach.shape.enum else _OPERANDS.get(reach.shape.type, 0)
        yield from (tree.Comparison(op, path, value) for op in get_args(Comparator))
        yield tree.Between(path, value, value)
        yield from (tree.Membership(op, path, (value,)) for op in _ops(tree.Membership))
    yield from (tree.TextTest(op, path, "a") for op in _ops(tree.TextTest))
    yield from (tree.FieldTest(op, path) for op in _ops(tree.FieldTest))
    yield tree.ElementMatch(path, MATCH_ALL)
    yield from (tree.InPeriod(op, path) for op in _ops(tree.InPeriod))
    yield from (tree.DaysBack(op, path, 1) for op in _ops(tree.DaysBack))
    yield tree.BeforeToday(path, time())
    yield from (tree.AroundNow(op, path) for op in _ops(tree.AroundNow))


def groups(path: str) -> Sequence[parts.Group]:
    return (
        parts.TermsGroup("key", path),
        parts.HistogramGroup("key", 1, path),
        parts.DateHistogramGroup("key", path, "year"),
        parts.DatePartGroup("key", path, "month-of-year"),
    )


def metrics(path: str) -> Mapping[str, parts.Metric]:
    value = FieldValue(path)
    return {
        **{name: parts.NumericMetric(name, name, value) for name in get_args(parts.NumericFunction)},
        "distinct-count": parts.DistinctCountMetric("value", value),
        "percentile": parts.PercentileMetric("value", value, 50),
        "any": parts.AnyMetric("value", path),
        "first": parts.EdgeMetric("first", "value", path, path),
        "last": parts.EdgeMetric("last", "value", path, path),
    }


def _ops(node: type) -> tuple[Any, ...]:
    return get_args(node.__annotations__["op"])
