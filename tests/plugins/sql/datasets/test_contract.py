import csv
import sqlite3
from contextlib import closing
from decimal import Decimal

import duckdb
import msgspec
import psycopg
import pytest

from tests.servers.postgres import fresh_database
from wowquery.testing import DatasetContract

COLUMNS = """
    text {text}, number BIGINT, divisor BIGINT, "real" DOUBLE PRECISION, amount {decimal}, flag BOOLEAN,
    "at" {instant}, until TIMESTAMP, day DATE, clock TIME, span {duration}, uuid {uuid}, colour {enum},
    stamp BIGINT, id {text} NOT NULL, tenant INTEGER NOT NULL, owner {uuid}
"""
NATIVE = {"decimal": "DECIMAL(24, 4)", "instant": "TIMESTAMPTZ", "duration": "INTERVAL", "uuid": "UUID"}
COLOURS = "ENUM ('c-blue', 'a-red', 'b-green')"


def fill(connection, rows, mark, **types):
    connection.execute(f"CREATE TABLE samples ({COLUMNS.format(**types)})")
    connection.execute("CREATE INDEX by_tenant ON samples (tenant, id)")
    connection.execute("CREATE INDEX by_text ON samples (text)")
    values = ", ".join([f"({', '.join([mark] * len(rows[0]))})"] * len(rows))
    connection.execute(f"INSERT INTO samples VALUES {values}", [each for row in rows for each in row])
    return "samples"


def native(rows):
    return [list({**row, "colour": row["colour"] and row["colour"].value}.values()) for row in rows]


def spelt(rows):
    return [list(row.values()) for row in msgspec.to_builtins(rows)]


def fill_duckdb(connection, rows):
    rows = [[str(each) if isinstance(each, Decimal) else each for each in row] for row in native(rows)]
    return fill(connection, rows, "?", text="VARCHAR COLLATE NOCASE", enum=COLOURS, **NATIVE)


@pytest.fixture(scope="class")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("datasets")


class TestSqlite(DatasetContract):
    @pytest.fixture(scope="class")
    @classmethod
    def store_url(cls, folder):
        return f"sqlite:///{folder}/samples.db"

    @pytest.fixture(scope="class")
    @classmethod
    def write_table(cls, folder):
        types = dict.fromkeys([*NATIVE, "enum"], "TEXT") | {"instant": "DATETIME"}
        with closing(sqlite3.connect(folder / "samples.db", isolation_level=None)) as connection:
            yield lambda rows: fill(connection, spelt(rows), "?", text="TEXT COLLATE NOCASE", **types)


class TestPostgres(DatasetContract):
    holds_nul = False

    @pytest.fixture(scope="class")
    @classmethod
    def store_url(cls, postgres_server_url):
        with fresh_database(postgres_server_url) as url:
            yield url

    @pytest.fixture(scope="class")
    @classmethod
    def write_table(cls, store_url):
        with psycopg.connect(store_url, autocommit=True) as connection:
            connection.execute(f"CREATE TYPE colour AS {COLOURS}")
            connection.execute(f"ALTER DATABASE {connection.info.dbname} SET timezone = 'Asia/Kathmandu'")
            yield lambda rows: fill(connection, native(rows), "%s", text="TEXT", enum="colour", **NATIVE)


class TestDuckdb(DatasetContract):
    @pytest.fixture(scope="class")
    @classmethod
    def store_url(cls, folder):
        return f"duckdb:///{folder}/samples.duckdb"

    @pytest.fixture(scope="class")
    @classmethod
    def write_table(cls, folder):
        def write(rows):
            with duckdb.connect(folder / "samples.duckdb") as connection:
                return fill_duckdb(connection, rows)

        return write


class OnFiles(DatasetContract):
    @pytest.fixture(scope="class")
    @classmethod
    def store_url(cls):
        return "duckdb://"


class TestParquet(OnFiles):
    @pytest.fixture(scope="class")
    @classmethod
    def write_table(cls, folder):
        def write(rows):
            with duckdb.connect() as connection:
                fill_duckdb(connection, rows)
                for half in (0, 1):
                    connection.execute(
                        f"COPY (FROM samples WHERE tenant % 2 = {half}) TO '{folder}/{half}.parquet'"
                    )
            return f"{folder}/*.parquet"

        return write

    @classmethod
    def can_hold(cls, row):
        # Parquet's intervals are of whole milliseconds, and never negative.
        return row.span is None or (row.span.microseconds == 0 and row.span.days >= 0)


class TestCsv(OnFiles):
    holds_empty_text = False

    @pytest.fixture(scope="class")
    @classmethod
    def write_table(cls, folder):
        def write(rows):
            with (folder / "samples.csv").open("w", encoding="utf-8-sig", newline="") as file:
                csv.writer(file, delimiter=";").writerows([list(rows[0]), *spelt(rows)])
            return f"{folder}/samples.csv"

        return write
