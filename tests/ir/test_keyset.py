from itertools import product

import pytest

from wowquery.spi.plan import Field, Order, beyond
from wowquery.stores.memory.fields import Run
from wowquery.stores.memory.matching import matcher


@pytest.mark.parametrize("directions", list(product([False, True], repeat=3)))
@pytest.mark.parametrize("values", [[None, 1, 2], [1, 2]])
def test_it_matches_exactly_the_rows_after_a_position(directions, values):
    order = [Order(Field((at,), "integer", None in values), down) for at, down in enumerate(directions)]
    rows = list(product(*(values[::-1] if descending else values for descending in directions)))
    for passed, row in enumerate(rows, 1):
        matches = matcher(beyond(order, [None if key is None else slot for slot, key in enumerate(row)]))
        assert [other for other in rows if matches(other, Run(row, None, {}))] == rows[passed:]
