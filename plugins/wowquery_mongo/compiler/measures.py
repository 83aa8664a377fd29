"""Compiles the measures of a grouping, such as counts, sums and percentiles.

Each row gives a *sample* for each measure, and `$group` accumulates those. No measure collects a group's
values in an array, which the server limits to 100 MB. Those that need them in order use windows, which spill
to disk.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, assert_never

from wowquery.spi.plan import ALWAYS, Measure, Value
from wowquery_mongo.compiler.arithmetic import (
    add_split_sums,
    float_term,
    key_term,
    may_have_rounded,
    split_decimal,
)
from wowquery_mongo.compiler.conditions import predicate
from wowquery_mongo.compiler.group_keys import decode_key
from wowquery_mongo.compiler.terms import Term, TermContext, bson_key, finite_or_null, is_present, when
from wowquery_mongo.documents import Document, Pipeline

GROUP = "group"
"""The field of a row that holds the keys of its group."""

_DEVIATIONS_FROM_ZERO = 10_000
"""A variance is rechecked if its values lie further from 0 than this many standard deviations."""
_SCALE = 2.0**200
"""Once floats are divided by this, no step on the way to a finite result overflows."""
_WHOLE_PARTITION = {"documents": ["unbounded", "unbounded"]}


@dataclass
class CompiledMeasure:
    """The parts of a pipeline that work out one measure from the rows' samples."""

    accumulators: Document
    """The fields to add to the `$group` stage."""
    result: Term
    """The measure's value, in terms of those fields."""
    decode: Callable[[Any], Any] = decode_key
    """Turns the server's result into the measure's value. It is never given a null."""
    windows: Pipeline = field(default_factory=list)
    """Stages to run before `$group`."""
    recheck: Term = None
    """A term that is true if the result may be rounded, or may have overflowed on the way."""
    sortable: bool = True
    """Whether the server can sort by the result. If not, only the decoded value has the right order."""


def sample_term(measure: Measure, context: TermContext, key: Sequence[str]) -> Term:
    """What one row contributes to a measure, or null. `key` names the fields that identify a record."""
    term: Term
    if measure.value is None:
        term = {"$literal": 1}
    elif measure.order is not None:
        order, value = key_term(measure.order, context), key_term(measure.value, context)
        ranked = {"order": order, **{name: f"${name}" for name in key}, "value": value}
        term = when({"$and": [is_present(order), is_present(value)]}, ranked)
    else:
        term = (float_term if measure.function == "variance" else key_term)(measure.value, context)
    return term if measure.where == ALWAYS else when(predicate(measure.where, context), term)


def compile_measure(measure: Measure, name: str, values: Sequence[Any], *, precise: bool) -> CompiledMeasure:
    """Compile a measure whose sample is in each row's field `name`. Its own fields start with that name.

    With `precise` it takes the slower way, which never needs a recheck.
    """
    ref = f"${name}"
    match measure.function:
        case "count":
            return CompiledMeasure({name: _count_present(ref)}, ref)
        case "distinct":
            ranks = _sorted_window(name, {f"{name}rank": {"$denseRank": {}}})
            return CompiledMeasure(
                {name: {"$max": when(is_present(ref), f"{ref}rank", 0)}}, ref, windows=[ranks]
            )
        case "sum":
            return _sum(measure, name, precise)
        case "min" | "max":
            return CompiledMeasure({name: {f"${measure.function}": ref}}, ref)
        case "variance":
            return _variance(name, precise)
        case "percentile":
            return _percentile(name, 0 if measure.slot is None else values[measure.slot])
        case "first" | "last":
            return CompiledMeasure(
                {name: {"$min" if measure.function == "first" else "$max": ref}}, f"{ref}.value"
            )
        case _:
            assert_never(measure.function)


def _count_present(term: Term) -> Document:
    return {"$sum": when(is_present(term), 1, 0)}


def _sorted_window(name: str, output: Document) -> Document:
    """A window stage over each group, sorted by sample. It descends, so that the nulls come last."""
    return {"$setWindowFields": {"partitionBy": f"${GROUP}", "sortBy": {name: -1}, "output": output}}


def _percentile(name: str, share: Any) -> CompiledMeasure:
    """The least sample that has at least `share` percent of its group at or below it."""
    ref = f"${name}"
    size = _count_present(ref) | {"window": _WHOLE_PARTITION}
    places = _sorted_window(name, {f"{name}place": {"$documentNumber": {}}, f"{name}size": size})
    from_below = {"$add": [{"$subtract": [f"{ref}size", f"{ref}place"]}, 1]}
    reaches = {"$gte": [{"$multiply": [from_below, 100]}, {"$multiply": [f"{ref}size", bson_key(share)]}]}
    return CompiledMeasure({name: {"$min": when(reaches, ref)}}, ref, windows=[places])


def _variance(name: str, precise: bool) -> CompiledMeasure:
    """The population variance.

    The server loses digits on values that are close together and far from 0. So the precise way first
    subtracts the group's least value.
    """
    ref = f"${name}"
    least, most, result = f"{ref}least", f"{ref}most", _squared(ref)
    if precise:
        output = {f"{name}least": {"$min": ref, "window": _WHOLE_PARTITION}}
        window = {"$setWindowFields": {"partitionBy": f"${GROUP}", "output": output}}
        moved = {"$subtract": [ref, least]}
        sums = {name: {"$stdDevPop": moved}, f"{name}scaled": {"$stdDevPop": {"$divide": [moved, _SCALE]}}}
        scaled = _squared({"$multiply": [f"{ref}scaled", _SCALE]})
        return CompiledMeasure(sums, {"$ifNull": [result, scaled]}, windows=[window])
    sums = {name: {"$stdDevPop": ref}, f"{name}least": {"$min": ref}, f"{name}most": {"$max": ref}}
    far = {"$gt": [{"$abs": least}, {"$multiply": [ref, _DEVIATIONS_FROM_ZERO]}]}
    recheck = {"$and": [{"$ne": [least, most]}, {"$or": [far, {"$not": [is_present(result)]}]}]}
    return CompiledMeasure(sums, result, recheck=recheck)


def _squared(term: Term) -> Term:
    return finite_or_null({"$multiply": [term, term]})


def _sum(measure: Measure, name: str, precise: bool) -> CompiledMeasure:
    """A sum, which is null if there are no samples. Floats may overflow, and decimals may be rounded."""
    ref = f"${name}"
    size, result = {f"{name}size": _count_present(ref)}, when(f"{ref}size", ref)
    if measure.value is None or measure.value.type == "float":
        if precise:
            sums = {name: {"$sum": ref}, f"{name}scaled": {"$sum": {"$divide": [ref, _SCALE]}}, **size}
            either = {
                "$ifNull": [finite_or_null(ref), finite_or_null({"$multiply": [f"{ref}scaled", _SCALE]})]
            }
            return CompiledMeasure(sums, when(f"{ref}size", either))
        return CompiledMeasure(
            {name: {"$sum": ref}, **size}, result, recheck={"$not": [is_present(finite_or_null(ref))]}
        )
    if isinstance(measure.value, Value) and measure.value.type == "integer":
        # Past 64 bits the server would go on in floats.
        return CompiledMeasure({name: {"$sum": {"$toDecimal": ref}}, **size}, result)
    if precise:
        return _exact_sum(name)
    sums = {name: {"$sum": ref}, f"{name}bulk": {"$sum": {"$abs": ref}}, **size}
    return CompiledMeasure(sums, result, recheck=may_have_rounded(f"{ref}bulk"))


def _exact_sum(name: str) -> CompiledMeasure:
    """A sum of decimals that is never rounded: the server adds up their parts, and Python those sums."""
    ref, sides = f"${name}", ("whole", "fraction")
    sums = {name + side: {"$sum": f"{ref}.{side}", "window": _WHOLE_PARTITION} for side in sides}
    windows: Pipeline = [
        {"$set": {name: when(is_present(ref), split_decimal(ref))}},
        {
            "$setWindowFields": {
                "partitionBy": {GROUP: f"${GROUP}", "exponent": f"{ref}.exponent"},
                "output": sums,
            }
        },
    ]
    part = {"exponent": f"{ref}.exponent", **{side: ref + side for side in sides}}
    parts = {name: {"$addToSet": when(is_present(ref), part, "$$REMOVE")}}
    return CompiledMeasure(parts, when({"$size": ref}, ref), add_split_sums, windows, sortable=False)
