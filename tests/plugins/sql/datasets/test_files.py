import gzip
from contextlib import nullcontext
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import duckdb
import pytest

from tests.plugins.sql.datasets.opening import ids, opened, run, values
from wowquery import F, ModelError, QueryFailed, StorageUnavailable

URL = "duckdb://"
CLEAN = 'id,v,w\n1,"Zoë, ""Z""",0.10\n2,007,\n'


@pytest.fixture
def saved(tmp_path):
    def save(content, name="rows.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return str(tmp_path / name)

    return save


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        'id, v, w\n1, "Zoë, ""Z""", 0.10\n2, 007, \n',
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        'id;v;w\n1;"Zoë, ""Z""";0,10\n2;007;NA\n;;\n',
        'ID\tV\tW\tmore\n\n1\t"Zoë, ""Z"""\t 0.10 \tx\n2\t007\t\ty',
        'Visits\n\n"w","id","v"\n"0.10","1","Zoë, ""Z"""\n"","2.0","007"\n',
    ],
)
async def test_csv_as_people_save_it_reads_like_a_clean_file(saved, content):
    async with opened(URL, saved(content), v=str, w=Decimal | None) as reader:
        rows = [(row.id, row.v, str(row.w)) for row in await reader.list()]
    assert rows == [(1, 'Zoë, "Z"', "0.10"), (2, "007", "None")]


@pytest.mark.parametrize(
    ("type_", "cell", "expected"),
    [
        (str, "#1", "#1"),
        (str, "'quoted'", "'quoted'"),
        (str, "NA", "NA"),
        (str, "", ""),
        (str, "a\0b\\u0041", "a\0b\\u0041"),
        (timedelta, "-0:01:30.5", -timedelta(seconds=90.5)),
        (timedelta, "P1DT2H", timedelta(hours=26)),
        (time, "9:30", time(9, 30)),
        (bool, "Yes", True),
        (float, "1.234,5", 1234.5),
        (UUID, UUID(int=10).hex.upper(), UUID(int=10)),
        (date, "2024/2/29", date(2024, 2, 29)),
        (int, "9007199254740993", 2**53 + 1),
        (Decimal, "0.1234567890123456789012345", Decimal("0.1234567890123456789012345")),
        (Decimal, "1.5E-7", Decimal("0.00000015")),
        (datetime, "2025-01-01 14:00+02:00", datetime(2025, 1, 1, 12, tzinfo=UTC)),
        (datetime, "2025-01-01 07:00:00 -0500", datetime(2025, 1, 1, 12, tzinfo=UTC)),
        (datetime, "2025-01-01 12:00", datetime(2025, 1, 1, 12, tzinfo=UTC)),
    ],
)
async def test_a_cell_is_read_exactly(saved, type_, cell, expected):
    async with opened(URL, saved(f"v;id\n{cell};1\n{cell};2\n"), v=type_) as reader:
        assert await values(reader) == [expected] * 2


@pytest.mark.parametrize(
    ("type_", "cell"),
    [
        (int, "1.5"),
        (int, "1.000"),
        (int, "0x10"),
        (int, str(2**63)),
        (float, "1.234"),
        (timedelta, "P999999999D"),
        (float, "1,234"),
        (Decimal, "1e-50"),
        (Decimal, "1" * 39),
        (date, "01/02/2025"),
        (date, "01-02-25"),
        (date, "2025-01-02 10:00"),
        (datetime, "2025-01-02 10:00 CST"),
    ],
)
async def test_a_cell_that_would_be_rounded_or_guessed_stops_the_start(saved, type_, cell):
    with pytest.raises(ModelError, match=r"rows\.csv, line 3: the column v "):
        async with opened(URL, saved(f"id;v\n1;\n2;{cell}\n"), v=type_ | None):
            pass


async def test_each_file_of_a_glob_is_judged_alone(saved, tmp_path):
    saved("id;v\n1;0,5\n2;1,250\n", "de.csv")
    saved('v,id\n"1,250",3\n"1,000.25",4\n', "us.csv")
    async with opened(URL, f"{tmp_path}/*.csv", v=Decimal) as reader:
        assert await values(reader) == [0.5, 1.25, 1250, 1000.25]
    saved('id,v\n3,"1,250"\n', "us.csv")
    with pytest.raises(ModelError, match=r"us\.csv, line 2: the column v has a comma that may mark"):
        async with opened(URL, f"{tmp_path}/*.csv", v=Decimal):
            pass


@pytest.mark.parametrize("line", ["x,a", "1,a,b", "1"])
async def test_a_bad_row_far_into_a_file_stops_the_start(saved, line):
    rows = "".join(f"{id},a\n" for id in range(100_000))
    with pytest.raises(ModelError, match="line 100002: "):
        async with opened(URL, saved(f"id,v\n{rows}{line}\n"), v=str):
            pass


async def test_files_are_read_as_they_are_now(saved, tmp_path):
    saved(gzip.compress(b"id,v\n1,1.5\n"), "a.csv.gz")
    async with opened(URL, f"{tmp_path}/*.csv.gz", v=Decimal) as reader:
        saved(gzip.compress(b"v;id\n0.125;2\n"), "b.csv.gz")
        assert await ids(reader, F.v == Decimal("0.125")) == [2]
        saved(gzip.compress(b"id,v\n1,private\n"), "a.csv.gz")
        with pytest.raises(StorageUnavailable, match="no longer match") as raised:
            await reader.count()
        assert "private" not in str(raised.value)
        (tmp_path / "a.csv.gz").unlink()
        assert await ids(reader) == [2]


async def test_a_file_that_lacks_a_column_is_not_read_as_nulls(saved, tmp_path):
    saved("id,v\n1,a\n", "a.csv")
    saved("id,w\n2,b\n", "b.csv")
    with pytest.raises(ModelError, match=r"b\.csv, line 1: the header has no column v"):
        async with opened(URL, f"{tmp_path}/*.csv", v=str | None):
            pass


async def test_a_name_with_brackets_is_not_a_glob(saved):
    saved("id\n1\n", "it's 1.csv")
    async with opened(URL, saved("id\n2\n", "it's [1].csv")) as reader:
        assert await ids(reader) == [2]


@pytest.fixture
def copied(tmp_path):
    def copy(name, columns):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        with duckdb.connect() as database:
            database.execute(f"COPY (SELECT {columns}) TO '{tmp_path / name}'")
        return str(tmp_path / name)

    return copy


@pytest.mark.parametrize("kind", ["parquet", "csv"])
async def test_folders_give_the_columns_that_files_lack_as_they_are_declared(copied, tmp_path, kind):
    for id, month in enumerate(["01", "12", "__HIVE_DEFAULT_PARTITION__"]):
        copied(f"v={month}/w=7/a.{kind}", f"{id} AS id")
    async with opened(URL, f"{tmp_path}/**/*.{kind}", v=int | None, w=str) as reader:
        assert await values(reader) == [1, 12, None]
        assert await ids(reader, (F.v == 12) & (F.w == "7")) == [1]
    with pytest.raises(ModelError, match=r"in a folder called v=\.\.\., the column v is not"):
        async with opened(URL, copied(f"v=1.5/a.{kind}", "1 AS id"), v=int):
            pass


@pytest.mark.parametrize("kind", ["parquet", "csv"])
async def test_a_folder_never_hides_a_files_own_column(copied, kind):
    file = copied(f"v=9/w=8/a.{kind}", "1 AS id, 5 AS v")
    async with opened(URL, file, v=int) as reader:
        assert await values(reader) == [5]
    refusal = pytest.raises(ModelError, match="the column v is both in the files and in a folder's name")
    with refusal if kind == "parquet" else nullcontext():
        async with opened(URL, file, v=int, w=int) as reader:
            assert [(row.v, row.w) for row in await reader.list()] == [(5, 8)]


@pytest.mark.parametrize("kind", ["parquet", "csv"])
async def test_a_folder_of_parts_is_read_as_one_file(copied, tmp_path, kind):
    for id, part in enumerate(["part-0", "_temporary/0/part-1", ".part-2"]):
        copied(f"out.{kind}/{part}.{kind}", f"{id} AS id")
    async with opened(URL, f"{tmp_path}/out.{kind}") as reader:
        copied(f"out.{kind}/more/part-3.{kind}", "3 AS id")
        assert await ids(reader) == [0, 3]


async def test_files_whose_decimals_would_be_rounded_together_are_refused(copied, tmp_path):
    copied("a.parquet", "1 AS id, 1.125::DECIMAL(38, 18) AS v")
    copied("b.parquet", "2 AS id, 2::DECIMAL(9, 2) AS v")
    async with opened(URL, f"{tmp_path}/*.parquet", v=Decimal) as reader:
        assert await values(reader) == [Decimal("1.125"), 2]
    copied("c.parquet", "3 AS id, 3::DECIMAL(38, 0) AS v")
    with pytest.raises(ModelError, match=r"the column v types .* rounded"):
        async with opened(URL, f"{tmp_path}/*.parquet", v=Decimal):
            pass


@pytest.mark.parametrize(
    ("held", "type_", "expected"),
    [
        (
            "'2025-01-01 14:00:00.0000019+02'::TIMESTAMPTZ_NS",
            datetime,
            datetime(2025, 1, 1, 12, 0, 0, 1, UTC),
        ),
        ("'09:30:00'::TIME_NS", time, time(9, 30)),
        ("7::DECIMAL(38, 0)", int, 7),
        *(("NULL", type_, None) for type_ in (str, Decimal, datetime)),
    ],
)
async def test_types_that_pandas_and_warehouses_write_are_read(copied, held, type_, expected):
    async with opened(URL, copied("a.parquet", f"1 AS id, {held} AS v"), v=type_ | None) as reader:
        assert await values(reader) == [expected]
        assert await ids(reader, F.v.is_null() if expected is None else F.v == expected) == [1]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [("a.parquet", "id\n1\n", "cannot be read"), ("a.csv", b"id,v\n1,\xe9\n", "(?i)utf-8|unicode")],
)
async def test_a_file_that_cannot_be_read_stops_the_start(saved, name, content, words):
    with pytest.raises(ModelError, match=words):
        async with opened(URL, saved(content, name), v=str):
            pass


async def test_only_local_files_are_looked_for():
    with pytest.raises(ModelError, match="there is no file"):
        async with opened(URL, "nowhere/*.parquet"):
            pass


async def test_no_extension_is_fetched_or_loaded(tmp_path):
    url = f"duckdb:///{tmp_path}/a.duckdb"
    settings = "FROM duckdb_settings() WHERE name LIKE 'auto%_known_extensions'"
    run(url, f"CREATE VIEW t AS SELECT row_number() OVER () AS id, value AS v {settings}")
    async with opened(url, v=str) as reader:
        assert await values(reader) == ["false", "false"]


@pytest.mark.parametrize(
    ("type_", "good", "expected", "bad"),
    [
        (int, "7::HUGEINT", 7, "2::HUGEINT << 70"),
        (UUID, f"'{UUID(int=10).hex.upper()}'", UUID(int=10), "'x'"),
    ],
)
async def test_a_value_that_cannot_be_converted_names_its_column(tmp_path, type_, good, expected, bad):
    url = f"duckdb:///{tmp_path}/a.duckdb"
    run(url, f"CREATE TABLE t AS SELECT 1 AS id, {good} AS v")
    async with opened(url, v=type_) as reader:
        assert await ids(reader, F.v == expected) == [1]
    run(url, f"INSERT INTO t VALUES (2, {bad})")
    with pytest.raises(ModelError, match="the column v holds a value that is not"):
        async with opened(url, v=type_):
            pass


async def test_a_column_that_is_there_twice_is_refused(saved):
    with pytest.raises(ModelError, match="the column v twice"):
        async with opened(URL, saved("id,v,V\n1,a,b\n"), v=str):
            pass


async def test_a_database_keeps_its_name_and_serves_files_too(saved, tmp_path):
    url = f"duckdb:///{tmp_path}/sales.duckdb"
    run(url, "CREATE TABLE n AS SELECT 5 AS id; CREATE VIEW t AS FROM sales.main.n")
    async with opened(url) as view, opened(url, saved("id\n6\n")) as file:
        assert (await ids(view), await ids(file)) == ([5], [6])


async def test_a_header_alone_is_an_empty_dataset(saved):
    async with opened(URL, saved("id;v\r\n"), v=Decimal) as reader:
        assert await reader.count() == 0


async def test_a_sum_past_38_digits_is_refused(saved):
    rows = "".join(f"{id},9E+37\n" for id in range(3))
    async with opened(URL, saved(f"id,v\n{rows}"), v=Decimal) as reader:
        with pytest.raises(QueryFailed, match="too large"):
            await reader.aggregate(metrics=[F.v.sum()])
