"""No error about a dataset quotes a value, nor does any of its causes, which logs print."""

import traceback

import duckdb
import pytest

from tests.plugins.sql.datasets.opening import opened, run
from wowquery import F, WowError

SECRET = "078-05-1120"


async def logged(url, table="t", **columns):
    """What a log would show of the error that reading all of it gives."""
    with pytest.raises(WowError) as caught:
        async with opened(url, table, **columns) as reader:
            await reader.list(F.v.is_not_null())
    return "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("id", [0, 999])
async def test_a_value_that_a_view_cannot_convert(url, id):
    rows = [f"({n}, '{SECRET if n == id else n}')" for n in range(1000)]
    value = "n" if url.startswith("sqlite") else "CAST(n AS INTEGER)"
    run(url, f"CREATE TABLE b (id INTEGER, n TEXT); INSERT INTO b VALUES {', '.join(rows)}")
    run(url, f"CREATE VIEW t AS SELECT id, {value} AS v FROM b")
    assert SECRET not in await logged(url, v=int)


async def test_text_in_sqlite_that_is_not_utf8(tmp_path):
    url = f"sqlite:///{tmp_path}/a.db"
    run(url, f"CREATE TABLE t AS SELECT 1 AS id, CAST(x'{SECRET.encode().hex()}e9' AS TEXT) AS v")
    assert SECRET not in await logged(url, v=str)


async def test_text_in_parquet_that_is_not_utf8(tmp_path):
    file = tmp_path / "a.parquet"
    with duckdb.connect() as database:
        database.execute(f"COPY (SELECT 1 AS id, '{SECRET}?' AS v) TO '{file}' (COMPRESSION uncompressed)")
    file.write_bytes(file.read_bytes().replace(f"{SECRET}?".encode(), SECRET.encode() + b"\xe9"))
    assert SECRET not in await logged("duckdb://", str(file), v=str)


@pytest.mark.parametrize("content", ['id,v\n1,"5\n2,S\n', "1,S\n", "id,v\n1,S\n"])
async def test_a_csv_file_that_does_not_fit(tmp_path, content):
    (tmp_path / "a.csv").write_text(content.replace("S", SECRET))
    assert SECRET not in await logged("duckdb://", str(tmp_path / "a.csv"), v=int)
