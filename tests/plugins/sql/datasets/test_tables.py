"""What holds on every server, for tables as other programs make them."""

import asyncio
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Literal, TypedDict

import pytest

from tests.plugins.sql.datasets.opening import ids, opened, plane_of, run, values
from wowquery import Caller, Dataset, DecodeFailed, F, ModelError, QueryTimeout, Sensitive, WowError


@pytest.mark.parametrize("name", ["Order Lines", "a.b", 'say "hi"; --', "select", "100% $1 :x ?", "x.csv"])
async def test_a_table_may_have_any_name(url, name):
    table = '"' + name.replace('"', '""') + '"'
    run(
        url,
        f"""CREATE TABLE {table} ("ID" INTEGER, "order" TEXT, c0 TEXT);
        INSERT INTO {table} VALUES (1, 'a', 'b')""",
    )
    async with opened(url, name, order=str, c0=str) as reader:
        assert (await reader.paged(F.order == "a", sort=[F.c0.desc()])).items[0].c0 == "b"


async def test_a_columns_name_may_have_dots(url):
    run(
        url,
        """CREATE TABLE t ("row.no" INTEGER, "shop.id" TEXT, "row" TEXT, "e.mail" TEXT);
        INSERT INTO t VALUES (1, 'a', 'x', 'ann'), (2, 'a', 'y', 'bob'), (3, 'b', 'x', 'cy')""",
    )
    row = TypedDict("Row", {"row.no": int, "shop.id": str, "row": str, "e.mail": Annotated[str, Sensitive()]})
    dataset = Dataset("legacy.row", row=row, table="t", identity="row.no", tenant="shop.id")
    async with plane_of(url, dataset, query={"stream": {"chunk-size": 1}}) as plane:
        mine = plane.api.of(Caller(tenant="a")).dataset(dataset)
        rows = [(each["row.no"], each["e.mail"]) async for each in mine.stream(sort=[F["row.no"].desc()])]
        assert rows == [(2, "***"), (1, "***")]
        query = {"kind": "list", "filter": F["row.no"] > 1, "projection": {"include": ["row.no", "e.mail"]}}
        assert await mine.query(query) == [{"row.no": 2, "e.mail": "***"}]
        groups = await mine.aggregate(
            F["row"] == "y", group_by=[F["shop.id"].terms()], metrics=[F["row.no"].sum()]
        )
        assert [list(each.values()) for each in groups] == [["a", 2]]


@pytest.mark.parametrize("name", ['size (")', "two\nlines", ""])
def test_a_name_that_no_record_can_hold_is_refused(name):
    with pytest.raises(ModelError, match="the column name"):
        Dataset("legacy.row", row=TypedDict("Row", {name: str}), table="t", shared=True)


async def test_decimals_of_more_than_34_digits_are_found_and_paged(url):
    held = "TEXT" if url.startswith("sqlite") else "DECIMAL(38, 18)"
    amounts = [Decimal(f"{'1' * 20}.{'1' * 17}{last}") for last in (3, 1, 2)]
    rows = ", ".join(f"({id}, '{each}')" for id, each in enumerate(amounts))
    run(url, f"CREATE TABLE t (id INTEGER, v {held}); INSERT INTO t VALUES {rows}")
    async with opened(url, v=Decimal, query={"stream": {"chunk-size": 1}}) as reader:
        assert await ids(reader, F.v == amounts[2]) == await ids(reader, F.v.in_(amounts[2:])) == [2]
        assert await ids(reader, F.v > amounts[1], sort=[F.v.asc()]) == [2, 0]
        assert await reader.count(F.v.between(Decimal("1E-6199"), Decimal("1E+6199"))) == 3


async def test_a_view_is_found_in_its_schema(url):
    if url.startswith("sqlite"):
        name = 'main."v.1"'
    else:
        name = '"Old Sales"."v.1"'
        run(url, 'CREATE SCHEMA "Old Sales"')
    run(
        url,
        f"CREATE TABLE t (n INTEGER); INSERT INTO t VALUES (4);"
        f" CREATE VIEW {name} AS SELECT n AS id, n * 2 AS v FROM t",
    )
    async with opened(url, name, v=int) as reader:
        assert await values(reader) == [8]


async def test_numbers_that_are_not_finite_are_null(url):
    odd = ["9e999", "-9e999", "'NaN'"] if url.startswith("sqlite") else ["'Infinity'", "'-Infinity'", "'NaN'"]
    rows = ", ".join(f"({id}, {value})" for id, value in enumerate(["0.1", *odd, "-2"]))
    run(url, f"CREATE TABLE t (id INTEGER, v REAL); INSERT INTO t VALUES {rows}")
    async with opened(url, v=float | None, query={"stream": {"chunk-size": 1}}) as reader:
        assert await values(reader) == [0.1, None, None, None, -2]
        assert await ids(reader, F.v >= 0.1) == await ids(reader, F.v == 0.1) == [0]
        assert await ids(reader, F.v.is_null()) == [1, 2, 3]
        assert await ids(reader, sort=[F.v.desc(), F["id"].asc()]) == [0, 4, 1, 2, 3]
        assert await reader.aggregate(metrics=[F.v.sum("sum"), F.v.max("max")]) == [{"sum": -1.9, "max": 0.1}]


async def test_times_with_and_without_a_zone_are_instants(url):
    run(
        url,
        "CREATE TABLE t (id INTEGER, v TIMESTAMP, w TIMESTAMPTZ);"
        "INSERT INTO t VALUES (1, '2025-01-01 03:00:00', '2024-12-31 22:00:00-05:00')",
    )
    moment = datetime(2025, 1, 1, 3, tzinfo=UTC)
    async with opened(url, v=datetime, w=datetime) as reader:
        [row] = await reader.list((F.v == moment) & (F.w == moment) & (F.v < 10**17) & (F.w > -(10**17)))
        assert row.v == row.w == moment
        hours = [F[name].date_part("hour-of-day", name, time_zone="America/New_York") for name in "vw"]
        assert await reader.aggregate(group_by=hours, metrics=[F.count("n")]) == [{"v": 22, "w": 22, "n": 1}]


async def test_decimals_are_summed_and_bucketed_exactly(url):
    run(
        url,
        "CREATE TABLE t (id INTEGER, v DECIMAL(9, 2)); INSERT INTO t VALUES (1, 0.1), (2, 0.2), (3, -0.01)",
    )
    async with opened(url, v=Decimal) as reader:
        assert await reader.aggregate(
            group_by=[F.v.histogram(Decimal("0.3"), "from")], metrics=[F.v.sum("sum")]
        ) == [
            {"from": Decimal("-0.3"), "sum": Decimal("-0.01")},
            {"from": 0, "sum": Decimal("0.3")},
        ]


@pytest.mark.parametrize(
    ("odd", "words"), [("NULL", "holds a null"), ("'x'", "holds a value that its enum lacks")]
)
async def test_a_late_value_that_the_row_type_excludes_is_named_and_never_skipped(url, odd, words):
    rows = ", ".join(f"({id}, 'a')" for id in range(300))
    run(url, f"CREATE TABLE t (id INTEGER, v TEXT); INSERT INTO t VALUES {rows}, (300, {odd})")
    async with opened(url, v=Literal["a", "b"], query={"stream": {"chunk-size": 100}}) as reader:
        assert await reader.count(F.v != "a") == 1
        assert await reader.count(F.v.is_null()) == (odd == "NULL")
        with pytest.raises(DecodeFailed, match=f"the column v {words}"):
            await ids(reader, sort=[F.v.desc()])


async def test_a_timeout_stops_the_query_in_the_store(url):
    run(
        url,
        "CREATE TABLE n (n INTEGER); INSERT INTO n VALUES "
        + ", ".join(f"({n})" for n in range(1000))
        + "; CREATE VIEW t AS SELECT a.n + b.n + c.n + d.n AS id FROM n a, n b, n c, n d",
    )
    query = {"budgets": {"in-process": {"timeout": "200ms"}}}
    async with asyncio.timeout(60), opened(url, query=query, store={"pool-size": 1}) as reader:
        with pytest.raises(QueryTimeout):
            await reader.count(F["id"].in_([-1, 3, 10**6]))
        assert await reader.query({"kind": "count", "limit": 1}) == {"count": 1, "exact": False}


@pytest.mark.parametrize("scheme", ["sqlite", "duckdb"])
async def test_a_missing_file_is_not_created(scheme, tmp_path):
    with pytest.raises(WowError, match=r"gone\.db,? does not exist"):
        async with opened(f"{scheme}:///{tmp_path}/gone.db"):
            pass
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("scheme", ["sqlite", "duckdb"])
async def test_a_file_is_left_as_it_was(scheme, tmp_path):
    url = f"{scheme}:///{tmp_path}/kept.db"
    run(url, "CREATE TABLE t (id INTEGER); INSERT INTO t VALUES (1)")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    async with opened(url) as reader:
        assert await ids(reader) == [1]
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
