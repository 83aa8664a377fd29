"""What a user's type checker sees. Under --strict an ignore that is not needed is an error."""

from tests.type_checking import assert_well_typed

PROGRAM = """
from decimal import Decimal
from typing import assert_type

from wowquery import F, Filter, Group, Having, Metric, Sort

assert_type((F.state.status == "OPEN") & ~(F.state.total >= Decimal(1)) | F.state.tags.is_empty(), Filter)
assert_type(F.state.desc.desc(), Sort)
assert_type(F.id == 1, Filter)
assert_type(F.id(1), Filter)
assert_type(F.all(F.state.count > 1, F["a"][0].in_(["x"]), 2 * F.a / F.b < 1), Filter)
assert_type(F.at.date_histogram("month", time_zone="UTC"), Group)
assert_type((F.a * F.b).sum("total"), Metric)
assert_type((F.metric_ref("n") / F.metric_ref("n").total()).derived("share"), Metric)
assert_type((F.metric_ref("n") > 1) & F.metric_ref("m").is_null(), Having)

F.at.date_histogram("fortnight")  # type: ignore[arg-type]
F.name.starts_with(1)  # type: ignore[arg-type]
F.name.startswith("x")  # type: ignore[operator]
(F.a == 1) & F.b  # type: ignore[operator]
(F.a == 1) & (F.metric_ref("n") > 1)  # type: ignore[operator]
"""


def test_builders_are_typed(tmp_path):
    assert_well_typed(PROGRAM, tmp_path)
