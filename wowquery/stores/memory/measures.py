"""What each measure means."""

import decimal
import math
import statistics
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, assert_never

from wowquery.ir.conditions import ALWAYS
from wowquery.ir.statements import Measure
from wowquery.model.exact import EXACT
from wowquery.stores.memory.fields import Evaluator, Run, evaluator, float_evaluator
from wowquery.stores.memory.matching import matcher


def sampler(measure: Measure) -> Evaluator:
    """What a row adds to the measure's sample, or `None`."""
    if measure.value is None:
        evaluate: Evaluator = _one
    elif measure.order is not None:
        evaluate = _in_order(evaluator(measure.order), evaluator(measure.value))
    elif measure.function == "variance":
        evaluate = float_evaluator(measure.value)
    else:
        evaluate = evaluator(measure.value)
    if measure.where == ALWAYS:
        return evaluate
    matches = matcher(measure.where)
    return lambda keys, run: evaluate(keys, run) if matches(keys, run) else None


def _one(keys: Any, run: Run) -> int:
    return 1


def _in_order(order: Evaluator, evaluate: Evaluator) -> Evaluator:
    def sample(keys: Any, run: Run) -> tuple[Any, ...] | None:
        rank, value = order(keys, run), evaluate(keys, run)
        if rank is None or value is None:
            return None
        return rank, *[run.root[name] for name in run.schema.key], value

    return sample


def figure(measure: Measure, sample: Sequence[Any], run: Run) -> Any:
    match measure.function:
        case "count":
            return len(sample)
        case "distinct":
            return len(set(sample))
        case _ if not sample:
            return None
        case "sum" | "variance":
            try:
                return _sum(sample) if measure.function == "sum" else statistics.pvariance(sample)
            except OverflowError:
                return None
        case "min":
            return min(sample)
        case "max":
            return max(sample)
        case "percentile":
            share = Fraction(0 if measure.slot is None else run.values[measure.slot]) / 100
            return sorted(sample)[max(math.ceil(share * len(sample)), 1) - 1]
        case "first":
            return min(sample)[-1]
        case "last":
            return max(sample)[-1]
        case _:
            assert_never(measure.function)


def _sum(sample: Sequence[Any]) -> Any:
    if isinstance(sample[0], float):
        try:
            return math.fsum(sample)
        except OverflowError:
            # The sum itself may be finite though a part of it is not.
            return float(sum(map(Fraction, sample)))
    with decimal.localcontext(EXACT):
        return sum(sample)
