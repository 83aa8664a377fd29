"""Numbers that the kit's table does not hold."""

import sys
from decimal import Decimal

import pytest

from tests.plugins.sql.datasets.opening import opened, run
from wowquery import F, InvalidQuery, ModelError


@pytest.fixture
def duckdb_url(tmp_path):
    return f"duckdb:///{tmp_path}/shop.duckdb"


async def test_duckdb_multiplies_columns_with_many_places_or_refuses(duckdb_url):
    run(
        duckdb_url,
        """CREATE TABLE t (id INT, v DECIMAL(38, 18), rate DECIMAL(38, 18));
        INSERT INTO t VALUES (1, 1234567.89, 1.083456),
        (2, 1234567.000000000000000001, 0.333333333333333333)""",
    )
    product = F.v * F.rate
    async with opened(duckdb_url, v=Decimal, rate=Decimal) as reader:
        assert await reader.aggregate(F["id"] == 1, metrics=[product.sum("n")]) == [
            {"n": Decimal("1234567.89") * Decimal("1.083456")}
        ]
        assert await reader.count((product > 0) & (F["id"] == 1)) == 1
        for refused in product, F.v * 1e-50, F.v + 1e50:
            with pytest.raises(InvalidQuery, match="more than 38 digits"):
                await reader.count(refused > 0)


async def test_floats_on_duckdb_overflow_only_if_the_figure_does(duckdb_url):
    most = sys.float_info.max
    groups = [[most, most, -most], [most, most], [1e154, -1e154] * 2, [1e15 + 0.125, 1e15 + 0.625], [5e-324]]
    rows = ", ".join(f"({number}, '{each!r}')" for number, own in enumerate(groups) for each in own)
    run(
        duckdb_url,
        f"CREATE TABLE t AS SELECT row_number() OVER () id, g, v::DOUBLE v FROM (VALUES {rows}) r(g, v)",
    )
    async with opened(duckdb_url, g=int, v=float) as reader:
        found = await reader.aggregate(
            group_by=[F.g.terms()], metrics=[F.v.sum("sum"), F.v.variance("variance")]
        )
        assert await reader.count(F.v / 2 == 0) == 1
    assert [row["sum"] for row in found] == [most, None, 0, 2e15 + 0.75, 5e-324]
    assert [row["variance"] for row in found] == [None, 0, pytest.approx(1e308), 0.0625, 0]


async def test_a_decimal_in_sqlite_that_no_sum_could_hold_is_refused(sqlite_url):
    run(sqlite_url, "CREATE TABLE t (id INT, v TEXT); INSERT INTO t VALUES (1, '1'), (2, '1E+999999999')")
    with pytest.raises(ModelError, match="the column v"):
        async with opened(sqlite_url, v=Decimal):
            pass
