import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pytest

from tests.plugins.sql.datasets.opening import ids, opened, run, values
from tests.plugins.sql.datasets.test_postgresql import plan
from wowquery import DecodeFailed, F, ModelError

NOON = datetime(2025, 1, 1, 12, tzinfo=UTC)
ID = UUID(int=0xABC)


@pytest.mark.parametrize(
    ("held", "value", "spellings"),
    [
        (
            "DATETIME",
            NOON,
            [
                "'2025-01-01 12:00:00'",
                "'2025-01-01T12:00Z'",
                "'2025-01-01 12:00:00.000000'",
                "'2025-01-02T01:00:00+13:00'",
                "1735732800",
            ],
        ),
        ("REAL", NOON, ["julianday('2025-01-01 12:00')", "1735732800.0"]),
        ("DATE", date(2025, 1, 1), ["'2025-01-01'", "'2025-01-01 00:00:00'", "1735689600"]),
        ("CHAR(32)", ID, [f"'{ID}'", f"upper('{ID}')", f"'{ID.hex}'", f"x'{ID.hex}'"]),
        ("INTEGER", 7, ["7", "'7'", "7.0"]),
        ("", "7", ["7", "'7'"]),
        ("STRING", "7", ["7", "'007'"]),
        ("TEXT COLLATE NOCASE", "7", ["7"]),
    ],
)
async def test_each_spelling_is_one_value_and_is_found_by_the_index(sqlite_url, held, value, spellings):
    rows = ", ".join(f"({id}, {each})" for id, each in enumerate(spellings))
    run(
        sqlite_url,
        f"CREATE TABLE t (id INT, v {held}); CREATE INDEX own ON t (v); INSERT INTO t VALUES {rows}",
    )
    async with opened(sqlite_url, v=type(value)) as reader:
        assert await values(reader) == [value] * len(spellings)
        assert await reader.count(F.v == value) == await reader.count(F.v.in_([value])) == len(spellings)
        assert await reader.count(F.v >= value) == await reader.count(F.v <= value) == len(spellings)
        assert "SEARCH t USING INDEX own" in await plan(reader, F.v == value)
        if isinstance(value, str):
            assert await reader.count(F.v == "007") == 0


async def test_imported_text_is_read_as_the_declared_numbers(sqlite_url):
    run(
        sqlite_url, "CREATE TABLE t (id TEXT, v TEXT); INSERT INTO t VALUES (10, '0.10'), (9, ''), (8, '9.5')"
    )
    async with opened(sqlite_url, v=Decimal | None) as reader:
        assert list(map(str, await values(reader))) == ["9.5", "None", "0.10"]
        assert await ids(reader, F.v.is_null()) == [9]


async def test_a_value_of_another_type_fails_the_query_and_is_not_summed_as_nothing(sqlite_url):
    run(sqlite_url, "CREATE TABLE t (id INTEGER PRIMARY KEY, v INTEGER); INSERT INTO t VALUES (1, 1)")
    async with opened(sqlite_url, v=int) as reader:
        run(sqlite_url, "INSERT INTO t VALUES (2, 'secret')")
        for read in (reader.aggregate(metrics=[F.v.sum()]), reader.list(), reader.count(F.v > 0)):
            with pytest.raises(DecodeFailed, match="the column v holds a value that is not") as raised:
                await read
            assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("declared", "held"), [(int, "'2025_01'"), (float, "x'31'"), (UUID, f"'{ID.hex[:-1]}C'")]
)
async def test_a_form_that_only_python_would_read_is_refused(sqlite_url, declared, held):
    run(sqlite_url, f"CREATE TABLE t (id INT, v); INSERT INTO t VALUES (1, {held})")
    with pytest.raises(ModelError, match="the column v holds a value that is not"):
        async with opened(sqlite_url, v=declared):
            pass


async def test_text_that_is_not_utf_8_is_not_quoted(sqlite_url):
    run(sqlite_url, "CREATE TABLE t (id INT, v TEXT); INSERT INTO t VALUES (1, 'secret' || x'e9')")
    with pytest.raises(ModelError, match=r"holds text that is not UTF-8$"):
        async with opened(sqlite_url, v=str):
            pass


async def test_a_wal_that_its_writer_left_is_read_and_not_written_back(tmp_path):
    with closing(sqlite3.connect(tmp_path / "live.db")) as writer:
        writer.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (id INT); INSERT INTO t VALUES (1)")
        files = [shutil.copy(tmp_path / f"live.db{end}", tmp_path / f"left.db{end}") for end in ("", "-wal")]
    before = [file.read_bytes() for file in files]
    async with opened(f"sqlite:///{files[0]}") as reader:
        assert await ids(reader) == [1]
    assert [file.read_bytes() for file in files] == before


async def test_a_file_that_does_not_sort_by_code_point_is_refused(sqlite_url):
    run(sqlite_url, "PRAGMA encoding = 'UTF-16le'; CREATE TABLE t (id INT)")
    with pytest.raises(ModelError, match="UTF-16le"):
        async with opened(sqlite_url):
            pass


async def test_a_large_integer_is_found_as_the_float_that_it_is_read_as(sqlite_url):
    run(sqlite_url, f"CREATE TABLE t (id INTEGER, v INTEGER); INSERT INTO t VALUES (1, {2**53 + 1}), (2, 7)")
    async with opened(sqlite_url, v=float) as reader:
        assert await values(reader) == [2.0**53, 7.0]
        assert await ids(reader, F.v == 2.0**53) == [1]
