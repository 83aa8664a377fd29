"""Makes a DuckDB table of a dataset's CSV files, or a view of its Parquet files.

CSV is read by `wowquery.csv_files`, not by DuckDB. In both formats a Hive-style folder, such as `year=2025`,
stands for a column that its files lack, and its value is read as a CSV cell is.
"""

import glob
from collections.abc import AsyncGenerator, Iterable, Iterator, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec

from wowquery import Dataset, ModelError
from wowquery.csv_files.cells import CsvColumn
from wowquery.csv_files.reader import read_csv
from wowquery.csv_files.text_file import TextFile, UnreadableFile
from wowquery.spi.store import ValueType
from wowquery.threads import Worker
from wowquery_sql.datasets.columns import DeclaredColumn, dataset_columns, match_columns
from wowquery_sql.datasets.relation import quoted
from wowquery_sql.duckdb.columns import decimal_places
from wowquery_sql.duckdb.database import DuckdbDatabase, parameter_row
from wowquery_sql.duckdb.dialect import MAX_DIGITS, SQL_TYPES
from wowquery_sql.statements import inline

_InsertParameters = list[int | str]
"""One insert's parameters: a file's number, then JSON arrays of the rows' lines and each column's cells."""
_NULL_FOLDERS = ("__HIVE_DEFAULT_PARTITION__", "NULL")


async def load_csv(
    database: DuckdbDatabase, dataset: Dataset[Any], files: Sequence[str], into: Sequence[str]
) -> None:
    """Load CSV files into the table `into`, so that no query parses them again.

    The checked cells go into a staging table as text, and are converted once each decimal column's scale is
    known.
    """
    table, staged = quoted(*into), quoted(*into[:-1], f"{into[-1]}_cells")
    columns = {f"c{number}": each for number, each in enumerate(dataset_columns(dataset))}
    texts = ", ".join(f"{name} VARCHAR" for name in columns)
    await database.run(f"CREATE OR REPLACE TABLE {staged} (file INTEGER, line BIGINT, {texts})")
    try:
        async with aclosing(_read_ahead(_read_batches(list(columns.values()), files))) as batches:
            async for batch in batches:
                await database.run(_insert_sql(staged, len(batch)), batch)
        values = [
            f"{await _staged_column_sql(database, staged, name, each, files)} AS {quoted(each.name)}"
            for name, each in columns.items()
        ]
        await database.run(f"CREATE OR REPLACE TABLE {table} AS SELECT {', '.join(values)} FROM {staged}")
    except (UnreadableFile, OSError) as error:
        raise ModelError(f"{dataset.name}: {error}") from None
    finally:
        await database.run(f"DROP TABLE {staged}")


def _insert_sql(staged: str, size: int) -> str:
    """The statement that inserts a batch of `size` parameters into the staging table."""
    arrays = ", ".join(f"""unnest(from_json(p{number}, '["VARCHAR"]'))""" for number in range(2, size + 1))
    return f"INSERT INTO {staged} SELECT p1, {arrays} FROM {parameter_row(size)}"


def _read_batches(columns: Sequence[DeclaredColumn], files: Sequence[str]) -> Iterator[_InsertParameters]:
    for number, name in enumerate(files):
        file, folders = TextFile(name), _folder_cells(name)
        wanted = [_csv_column(each, required=each.name.lower() not in folders) for each in columns]
        for lines, values, faults in read_csv(file, wanted):
            if faults:
                raise file.fault(*min(faults.items()))
            for each in columns:
                if each.name not in values:
                    values[each.name] = [_folder_value(each, folders[each.name.lower()])] * len(lines)
            arrays = [lines, *(values[each.name] for each in columns)]
            yield [number, *(msgspec.json.encode(each).decode() for each in arrays)]


async def _read_ahead(batches: Iterator[_InsertParameters]) -> AsyncGenerator[_InsertParameters, None]:
    """Read the batches on a thread, each while DuckDB inserts the one before."""
    worker = Worker("wowquery-csv")
    reading = worker.call(next, batches, None)
    try:
        while (batch := await reading) is not None:
            reading = worker.call(next, batches, None)
            yield batch
    finally:
        reading.cancel()
        await worker.stop()


async def _staged_column_sql(
    database: DuckdbDatabase, staged: str, text: str, declared: DeclaredColumn, files: Sequence[str]
) -> str:
    """The SQL that converts a staged column to its type. A value that the type cannot hold is refused."""
    type_, places = declared.shape.type, 0
    if type_ == "decimal":
        [(places,)] = await database.run(f"SELECT coalesce(max({_places_sql(text)}), 0) FROM {staged}")
    value = _cast_sql(text, type_, places)
    if type_ != "text":
        lost = f"SELECT file, line FROM {staged} WHERE {text} IS NOT NULL AND {value} IS NULL LIMIT 1"
        for number, line in await database.run(lost):
            raise TextFile(files[number]).fault(line, _out_of_range(declared))
    return value


async def view_parquet(
    database: DuckdbDatabase, dataset: Dataset[Any], files: Sequence[str], into: Sequence[str]
) -> None:
    """Make the view `into` of Parquet files, which are then queried in place."""
    found = await database.run(
        f"SELECT lower(name), count(DISTINCT file_name), max(scale) FROM parquet_schema({_file_list(files)}) "
        "WHERE type IS NOT NULL GROUP BY ALL"
    )
    places = {name: most or 0 for name, _, most in found}
    folders = _folder_columns(dataset, files, [name for name, count, _ in found if count == len(files)])
    partitioning = "true, hive_types_autocast = false" if folders else "false"
    source = f"read_parquet({_file_list(files)}, union_by_name = true, hive_partitioning = {partitioning})"
    types, values = await database.columns(source), []
    for name, each in match_columns(dataset, types).items():
        value = column = quoted(name)
        if each.name in folders:
            value = await _folder_column_sql(database, source, column, each)
        elif types[name].startswith("DECIMAL") and decimal_places(types[name]) < places[name.lower()]:
            raise ModelError(
                f"{dataset.name}: the files give the column {each.name} types that together need more than "
                "38 digits, so it would be rounded: write them all with one type"
            )
        values.append(f"{value} AS {column}")
    await database.run(f"CREATE OR REPLACE VIEW {quoted(*into)} AS SELECT {', '.join(values)} FROM {source}")


def _file_list(files: Sequence[str]) -> str:
    """File names as an SQL list, escaped so that DuckDB takes none for a glob."""
    return f"[{', '.join(str(inline(glob.escape(file))) for file in files)}]"


async def _folder_column_sql(
    database: DuckdbDatabase, source: str, column: str, declared: DeclaredColumn
) -> str:
    """The SQL that gives a Parquet column's typed value from the names of the folders."""
    cell = f"coalesce(CAST({column} AS VARCHAR), '')"
    cells = await database.run(f"SELECT DISTINCT {cell} FROM {source}")
    values = {each: _folder_value(declared, each) for (each,) in cells}
    respelt = " ".join(
        f"WHEN {inline(each)} THEN {'NULL' if value is None else inline(value)}"
        for each, value in values.items()
        if value != each
    )
    non_null = [each for each in values.values() if each is not None]
    places = max((len(each.partition(".")[2]) for each in non_null), default=0)
    tried = _cast_sql("v", declared.shape.type, places)
    if await database.run(f"FROM unnest($1::VARCHAR[]) t(v) WHERE {tried} IS NULL", [non_null]):
        raise _bad_folder(declared, _out_of_range(declared))
    text = f"CASE {cell} {respelt} ELSE {cell} END" if respelt else cell
    return _cast_sql(text, declared.shape.type, places)


def _folder_cells(file: str) -> dict[str, str]:
    """The values that a file's `name=value` folders give, as text, by the name in lower case."""
    parts = (folder.partition("=") for folder in Path(file).parent.parts if "=" in folder)
    return {name.lower(): "" if cell in _NULL_FOLDERS else unquote(cell) for name, _, cell in parts}


def _folder_value(declared: DeclaredColumn, cell: str) -> str | None:
    try:
        return _csv_column(declared).read(cell)
    except ValueError as error:
        raise _bad_folder(declared, str(error)) from None


def _bad_folder(declared: DeclaredColumn, reason: str) -> ModelError:
    return ModelError(f"{declared.dataset}: in a folder called {declared.name}=..., {reason}")


def _folder_columns(dataset: Dataset[Any], files: Sequence[str], in_files: Iterable[str]) -> list[str]:
    """The declared columns to read from folders. `in_files` are those that every Parquet file has itself."""
    keys, own = {name for file in files for name in _folder_cells(file)}, {name.lower() for name in in_files}
    named = [name for name in dataset.rows.schema.root.members if name.lower() in keys]
    lacking = [name for name in named if name.lower() not in own]
    both = [name for name in named if name.lower() in own]
    # DuckDB reads all folders or none, and a folder's value hides the file's.
    if lacking and both:
        raise ModelError(
            f"{dataset.name}: the column {both[0]} is both in the files and in a folder's name, while "
            f"{lacking[0]} is only in a folder's: rename the folders {both[0]}=..."
        )
    return lacking


def _csv_column(declared: DeclaredColumn, *, required: bool = True) -> CsvColumn:
    return CsvColumn(declared.name, declared.shape.type, declared.shape.nullable, required)


def _places_sql(text: str) -> str:
    """The SQL for how many digits follow the point in a text."""
    return f"length(split_part({text}, '.', 2))"


def _cast_sql(text: str, type_: ValueType, places: int) -> str:
    """The SQL that converts canonical text to a type, or to null if the type cannot hold it.

    `places` is the most that any value of a decimal column has.
    """
    if type_ == "duration":
        seconds = f"CAST(translate({text}, 'PTS', '') AS DECIMAL(24, 6))"
        return f"try(to_microseconds(CAST({seconds} * 1000000 AS BIGINT)))"
    if type_ == "decimal" and places > MAX_DIGITS:
        return f"CASE WHEN {_places_sql(text)} <= {MAX_DIGITS} THEN {_cast_sql(text, type_, MAX_DIGITS)} END"
    sql_type = f"DECIMAL({MAX_DIGITS}, {places})" if type_ == "decimal" else SQL_TYPES[type_]
    return f"TRY_CAST({text} AS {sql_type})"


def _out_of_range(declared: DeclaredColumn) -> str:
    limit = f", {MAX_DIGITS} digits for the whole column" if declared.shape.type == "decimal" else ""
    return (
        f"the column {declared.name} has a value beyond the range of its type, {declared.shape.type}{limit}: "
        "declare it as text"
    )
