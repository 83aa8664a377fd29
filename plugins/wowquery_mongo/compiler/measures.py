"""The figures of groups.

None collects a group's values in an array, which the server limits to 100 MB: those that need them in
order use windows, which spill to disk.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, assert_never

from wowquery.spi.plan import ALWAYS, Measure, Value
from wowquery_mongo.compiler.arithmetic import float_of, halves, key_of, may_have_rounded, total
from wowquery_mongo.compiler.conditions import predicate
from wowquery_mongo.compiler.group_keys import as_key
from wowquery_mongo.compiler.terms import Level, Term, finite, present, stored, when
from wowquery_mongo.documents import Document, Pipeline

GROUP = "group"

_DEVIATIONS_FROM_ZERO = 10_000
_SCALE = 2.0**200
"""Floats that are divided by it overflow no step on the way to a finite figure."""
_WHOLE_PARTITION = {"documents": ["unbounded", "unbounded"]}


@dataclass
class Figure:
    """How a measure is taken from the rows' samples."""

    accumulators: Document
    result: Term
    decode: Callable[[Any], Any] = as_key
    """Never given a null."""
    windows: Pipeline = field(default_factory=list)
    doubt: Term = None
    """Whether the result may be rounded, or may have overflowed on the way."""
    sortable: bool = True


def sample(measure: Measure, level: Level, key: Sequence[str]) -> Term:
    """What a row adds to the measure, or null. `key` names the members that identify a record."""
    term: Term
    if measure.value is None:
        term = {"$literal": 1}
    elif measure.order is not None:
        order, value = key_of(measure.order, level), key_of(measure.value, level)
        ranked = {"order": order, **{name: f"${name}" for name in key}, "value": value}
        term = when({"$and": [present(order), present(value)]}, ranked)
    else:
        term = (float_of if measure.function == "variance" else key_of)(measure.value, level)
    return term if measure.where == ALWAYS else when(predicate(measure.where, level), term)


def figure(measure: Measure, name: str, values: Sequence[Any], *, careful: bool) -> Figure:
    """`name` holds the sample in a row, and begins the name of all that is made of it."""
    own = f"${name}"
    match measure.function:
        case "count":
            return Figure({name: _counted(own)}, own)
        case "distinct":
            ranks = _in_order(name, {f"{name}rank": {"$denseRank": {}}})
            return Figure({name: {"$max": when(present(own), f"{own}rank", 0)}}, own, windows=[ranks])
        case "sum":
            return _sum(measure, name, careful)
        case "min" | "max":
            return Figure({name: {f"${measure.function}": own}}, own)
        case "variance":
            return _variance(name, careful)
        case "percentile":
            return _percentile(name, 0 if measure.slot is None else values[measure.slot])
        case "first" | "last":
            return Figure({name: {"$min" if measure.function == "first" else "$max": own}}, f"{own}.value")
        case _:
            assert_never(measure.function)


def _counted(term: Term) -> Document:
    return {"$sum": when(present(term), 1, 0)}


def _in_order(name: str, output: Document) -> Document:
    """Descending, so that the nulls come last."""
    return {"$setWindowFields": {"partitionBy": f"${GROUP}", "sortBy": {name: -1}, "output": output}}


def _percentile(name: str, share: Any) -> Figure:
    own = f"${name}"
    size = _counted(own) | {"window": _WHOLE_PARTITION}
    places = _in_order(name, {f"{name}place": {"$documentNumber": {}}, f"{name}size": size})
    from_below = {"$add": [{"$subtract": [f"{own}size", f"{own}place"]}, 1]}
    reaches = {"$gte": [{"$multiply": [from_below, 100]}, {"$multiply": [f"{own}size", stored(share)]}]}
    return Figure({name: {"$min": when(reaches, own)}}, own, windows=[places])


def _variance(name: str, careful: bool) -> Figure:
    """The server loses digits on values that are close together and far from 0, until they are moved."""
    own = f"${name}"
    least, most, result = f"{own}least", f"{own}most", _squared(own)
    if careful:
        output = {f"{name}least": {"$min": own, "window": _WHOLE_PARTITION}}
        window = {"$setWindowFields": {"partitionBy": f"${GROUP}", "output": output}}
        moved = {"$subtract": [own, least]}
        sums = {name: {"$stdDevPop": moved}, f"{name}scaled": {"$stdDevPop": {"$divide": [moved, _SCALE]}}}
        scaled = _squared({"$multiply": [f"{own}scaled", _SCALE]})
        return Figure(sums, {"$ifNull": [result, scaled]}, windows=[window])
    sums = {name: {"$stdDevPop": own}, f"{name}least": {"$min": own}, f"{name}most": {"$max": own}}
    far = {"$gt": [{"$abs": least}, {"$multiply": [own, _DEVIATIONS_FROM_ZERO]}]}
    doubt = {"$and": [{"$ne": [least, most]}, {"$or": [far, {"$not": [present(result)]}]}]}
    return Figure(sums, result, doubt=doubt)


def _squared(term: Term) -> Term:
    return finite({"$multiply": [term, term]})


def _sum(measure: Measure, name: str, careful: bool) -> Figure:
    own = f"${name}"
    size, result = {f"{name}size": _counted(own)}, when(f"{own}size", own)
    if measure.value is None or measure.value.type == "float":
        if careful:
            sums = {name: {"$sum": own}, f"{name}scaled": {"$sum": {"$divide": [own, _SCALE]}}, **size}
            either = {"$ifNull": [finite(own), finite({"$multiply": [f"{own}scaled", _SCALE]})]}
            return Figure(sums, when(f"{own}size", either))
        return Figure({name: {"$sum": own}, **size}, result, doubt={"$not": [present(finite(own))]})
    if isinstance(measure.value, Value) and measure.value.type == "integer":
        # Past 64 bits the server would go on in floats.
        return Figure({name: {"$sum": {"$toDecimal": own}}, **size}, result)
    if careful:
        return _exact_sum(name)
    sums = {name: {"$sum": own}, f"{name}bulk": {"$sum": {"$abs": own}}, **size}
    return Figure(sums, result, doubt=may_have_rounded(f"{own}bulk"))


def _exact_sum(name: str) -> Figure:
    own, sides = f"${name}", ("whole", "fraction")
    sums = {name + half: {"$sum": f"{own}.{half}", "window": _WHOLE_PARTITION} for half in sides}
    windows: Pipeline = [
        {"$set": {name: when(present(own), halves(own))}},
        {
            "$setWindowFields": {
                "partitionBy": {GROUP: f"${GROUP}", "exponent": f"{own}.exponent"},
                "output": sums,
            }
        },
    ]
    part = {"exponent": f"{own}.exponent", **{half: own + half for half in sides}}
    parts = {name: {"$addToSet": when(present(own), part, "$$REMOVE")}}
    return Figure(parts, when({"$size": own}, own), total, windows, sortable=False)
