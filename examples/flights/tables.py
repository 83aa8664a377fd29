"""Stands in for the other program: it writes the flights to a file or a table."""

import csv
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from examples.flights.records import lines

FORMS = ("csv", "parquet", "duckdb", "sqlite")

_COLUMNS = {
    "id": "INTEGER PRIMARY KEY",
    "carrier": "TEXT",
    "flight": "INTEGER",
    "tailnum": "TEXT",
    "origin": "TEXT",
    "dest": "TEXT",
    "time_hour": "TIMESTAMPTZ",
    "distance": "DOUBLE PRECISION",
    "dep_delay": "INTEGER",
    "arr_delay": "INTEGER",
}
_TABLE = "nyc_flights"
_CREATE = f"CREATE TABLE {_TABLE} ({', '.join(f'{name} {type_}' for name, type_ in _COLUMNS.items())})"


@asynccontextmanager
async def written(form: str, sample: int | None) -> AsyncIterator[tuple[str, str]]:
    """The store's URL and the table's name. `form` is one of `FORMS`, or a PostgreSQL URL."""
    with TemporaryDirectory() as folder:
        file = _as_csv(Path(folder, "flights.csv"), sample)
        if form in FORMS:
            yield _converted(file, form)
        else:
            async with _in_postgresql(file, form):
                yield form, _TABLE


def _as_csv(file: Path, sample: int | None) -> Path:
    """Each line is given its number, since cursors and streams need an identity."""
    with file.open("w", newline="") as text:
        writer = csv.DictWriter(text, _COLUMNS, extrasaction="ignore")
        writer.writeheader()
        writer.writerows({"id": number, **line} for number, line in enumerate(lines(sample)))
    return file


def _converted(source: Path, form: str) -> tuple[str, str]:
    file = source.with_suffix(f".{form}")
    if form == "sqlite":
        with closing(sqlite3.connect(file)) as connection, connection, source.open(newline="") as text:
            rows = csv.reader(text)
            marks = ", ".join("nullif(?, '')" for _ in next(rows))
            connection.execute(_CREATE)
            connection.executemany(f"INSERT INTO {_TABLE} VALUES ({marks})", rows)
    elif form != "csv":
        with duckdb.connect(file if form == "duckdb" else ":memory:") as database:
            database.execute(_CREATE).execute(f"INSERT INTO {_TABLE} FROM read_csv(?)", [str(source)])
            if form == "parquet":
                database.table(_TABLE).to_parquet(str(file))
    return ("duckdb://", str(file)) if form in ("csv", "parquet") else (f"{form}:///{file}", _TABLE)


@asynccontextmanager
async def _in_postgresql(source: Path, url: str) -> AsyncIterator[None]:
    import asyncpg

    connection = await asyncpg.connect(url)
    try:
        await connection.execute(_CREATE)
        try:
            await connection.copy_to_table(_TABLE, source=source, format="csv", header=True)
            yield
        finally:
            await connection.execute(f"DROP TABLE {_TABLE}")
    finally:
        await connection.close()
