from itertools import product

import pytest

from wowquery.spi.plan import Field, Order, after_position
from wowquery.stores.evaluation.conditions import EvaluationContext, matcher


@pytest.mark.parametrize("directions", list(product([False, True], repeat=3)))
@pytest.mark.parametrize("values", [[None, 1, 2], [1, 2]])
def test_it_matches_exactly_the_rows_after_a_position(directions, values):
    order = [Order(Field((at,), "integer", None in values), down) for at, down in enumerate(directions)]
    rows = list(product(*(values[::-1] if descending else values for descending in directions)))
    for passed, row in enumerate(rows, 1):
        matches = matcher(
            after_position(order, [None if key is None else slot for slot, key in enumerate(row)])
        )
        assert [other for other in rows if matches(other, EvaluationContext(row, None, {}))] == rows[passed:]
