"""Loads CSV files into a table, so that a query does not parse them again."""

from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from typing import Any

import msgspec

from wowquery import Dataset, ModelError
from wowquery.csv_files.reader import read_csv
from wowquery.csv_files.text import TextFile, UnreadableFile
from wowquery.threads import Worker
from wowquery_sql.datasets.columns import Declared, columns_of
from wowquery_sql.datasets.relation import quoted
from wowquery_sql.duckdb.cells import converted, csv_column, places_in, unheld
from wowquery_sql.duckdb.database import DuckdbDatabase
from wowquery_sql.duckdb.folders import folder_cells, folder_value

_Batch = list[int | str]
"""The number of a file, then as JSON arrays the lines of some rows and each column's text."""


async def load_csv(
    database: DuckdbDatabase, dataset: Dataset[Any], files: Sequence[str], into: Sequence[str]
) -> None:
    table, staged = quoted(*into), quoted(*into[:-1], f"{into[-1]}_cells")
    columns = {f"c{number}": each for number, each in enumerate(columns_of(dataset))}
    texts = ", ".join(f"{name} VARCHAR" for name in columns)
    await database.run(f"CREATE OR REPLACE TABLE {staged} (file INTEGER, line BIGINT, {texts})")
    try:
        async with aclosing(_read_ahead(_batches(list(columns.values()), files))) as batches:
            async for batch in batches:
                await database.run(_insertion(staged, len(batch)), batch)
        values = [
            f"{await _conversion(database, staged, name, each, files)} AS {quoted(each.name)}"
            for name, each in columns.items()
        ]
        await database.run(f"CREATE OR REPLACE TABLE {table} AS SELECT {', '.join(values)} FROM {staged}")
    except (UnreadableFile, OSError) as error:
        raise ModelError(f"{dataset.name}: {error}") from None
    finally:
        await database.run(f"DROP TABLE {staged}")


def _insertion(staged: str, size: int) -> str:
    """From a row of VALUES, which takes half as long as to give `from_json` the parameters themselves."""
    numbers = range(1, size + 1)
    arrays = ", ".join(f"""unnest(from_json(p{number}, '["VARCHAR"]'))""" for number in numbers[1:])
    given = ", ".join(f"${number}" for number in numbers)
    names = ", ".join(f"p{number}" for number in numbers)
    return f"INSERT INTO {staged} SELECT p1, {arrays} FROM (VALUES ({given})) batch({names})"


def _batches(columns: Sequence[Declared], files: Sequence[str]) -> Iterator[_Batch]:
    for number, name in enumerate(files):
        file, folders = TextFile(name), folder_cells(name)
        wanted = [csv_column(each, required=each.name.lower() not in folders) for each in columns]
        for lines, values, faults in read_csv(file, wanted):
            if faults:
                raise file.fault(*min(faults.items()))
            for each in columns:
                if each.name not in values:
                    values[each.name] = [folder_value(each, folders[each.name.lower()])] * len(lines)
            arrays = [lines, *(values[each.name] for each in columns)]
            yield [number, *(msgspec.json.encode(each).decode() for each in arrays)]


async def _read_ahead(batches: Iterator[_Batch]) -> AsyncGenerator[_Batch, None]:
    """Off the loop, each while DuckDB takes the one before."""
    worker = Worker("wowquery-csv")
    reading = worker.call(next, batches, None)
    try:
        while (batch := await reading) is not None:
            reading = worker.call(next, batches, None)
            yield batch
    finally:
        reading.cancel()
        await worker.stop()


async def _conversion(
    database: DuckdbDatabase, staged: str, text: str, declared: Declared, files: Sequence[str]
) -> str:
    type_, places = declared.shape.type, 0
    if type_ == "decimal":
        [(places,)] = await database.run(f"SELECT coalesce(max({places_in(text)}), 0) FROM {staged}")
    value = converted(text, type_, places)
    if type_ != "text":
        lost = f"SELECT file, line FROM {staged} WHERE {text} IS NOT NULL AND {value} IS NULL LIMIT 1"
        for number, line in await database.run(lost):
            raise TextFile(files[number]).fault(line, unheld(declared))
    return value
