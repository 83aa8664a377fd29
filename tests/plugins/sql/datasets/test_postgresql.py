from datetime import date, time
from uuid import UUID

import pytest

from tests.plugins.sql.datasets.opening import ids, opened, run, values
from wowquery import F, ModelError, StorageFailed

PRELUDE = """
    CREATE EXTENSION citext; CREATE DOMAIN code AS varchar(5); CREATE TYPE label AS ENUM ('b', 'z', 'a', 'B');
    CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
"""
FILLER = "INSERT INTO t SELECT n, {} FROM generate_series(10, 5000) n; CREATE INDEX own ON t (v); ANALYZE t"


async def plan(reader, filter, **options):
    explained = await reader.explain({"kind": "list", "filter": filter, "limit": 5, **options})
    return str(explained)


@pytest.mark.parametrize(
    "held", ["text", "varchar(3)", "char(3)", "citext", "text COLLATE blind", "code", "label"]
)
async def test_text_is_exact_and_in_code_point_order_yet_found_by_its_index(postgres_url, held):
    rows = "INSERT INTO t VALUES (1, 'b'), (2, 'B'), (3, 'a')"
    run(postgres_url, f"{PRELUDE} CREATE TABLE t (id int, v {held}); {rows}; " + FILLER.format("'z'"))
    async with opened(postgres_url, v=str) as reader:
        assert await ids(reader, F.v == "b") == await ids(reader, F.v.starts_with("b")) == [1]
        assert await ids(reader, F.v.in_(["B", "A", "a ", "a\0", "aaaaaaaa"])) == [2]
        assert await ids(reader, F.v < "z", sort=[F.v.asc()]) == [2, 3, 1]
        groups = await reader.aggregate(group_by=[F.v.terms("v")], metrics=[F.count()])
        assert [group["v"] for group in groups] == ["B", "a", "b", "z"]
        for filter in (F.v == "b", F.v.in_(["a", "b"])):
            assert " own" in await plan(reader, filter)


@pytest.mark.parametrize(
    ("held", "filler", "declared", "value"),
    [
        ("smallint", "n", int, 10**12),
        ("uuid", "md5(n::text)::uuid", UUID, UUID(int=1)),
        ("uuid", "md5(n::text)::uuid", str, str(UUID(int=1))),
        ("date", "DATE '2000-01-01' + n", date, date(2001, 1, 1)),
        ("float8", "n", float, 12.0),
    ],
)
async def test_other_types_are_found_by_their_index(postgres_url, held, filler, declared, value):
    run(postgres_url, f"CREATE TABLE t (id int, v {held}); " + FILLER.format(filler))
    async with opened(postgres_url, v=declared) as reader:
        assert " own" in await plan(reader, F.v == value)


async def test_a_view_cannot_write(postgres_url):
    run(postgres_url, "CREATE SEQUENCE s; CREATE VIEW t AS SELECT nextval('s') AS id")
    with pytest.raises(StorageFailed, match="read-only"):
        async with opened(postgres_url):
            pass


async def test_the_last_day_is_not_mistaken_for_infinity(postgres_url):
    run(postgres_url, "CREATE TABLE t (id int, v date); INSERT INTO t VALUES (1, '9999-12-31')")
    async with opened(postgres_url, v=date) as reader:
        assert await values(reader) == [date.max]
    run(postgres_url, "INSERT INTO t VALUES (2, 'infinity')")
    with pytest.raises(ModelError, match="v is outside the years"):
        async with opened(postgres_url, v=date):
            pass


async def test_the_end_of_the_day_is_found_as_it_is_read(postgres_url):
    run(postgres_url, "CREATE TABLE t (id int, v time); INSERT INTO t VALUES (1, '24:00'), (2, '01:00')")
    async with opened(postgres_url, v=time) as reader:
        assert await values(reader) == [time(0), time(1)]
        assert await ids(reader, F.v == time(0)) == [1]


async def test_a_numeric_beyond_the_range_of_floats_is_null_or_zero(postgres_url):
    run(postgres_url, "CREATE TABLE t (id int, v numeric); INSERT INTO t VALUES (1, 1E+400), (2, 1E-400)")
    async with opened(postgres_url, v=float | None) as reader:
        assert await values(reader) == [None, 0.0]
