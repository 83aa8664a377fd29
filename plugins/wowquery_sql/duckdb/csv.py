"""Loads CSV files into a table, so that a query does not parse them again. DuckDB finds their dialect."""

from collections.abc import Sequence
from typing import Any

import duckdb

from wowquery.spi import Dataset, ModelError
from wowquery_sql.datasets.columns import declared_columns
from wowquery_sql.datasets.relation import quoted
from wowquery_sql.duckdb.cells import cleaned, converted
from wowquery_sql.duckdb.database import DuckdbDatabase, listed
from wowquery_sql.duckdb.folders import folder_columns, partitioning

_OPTIONS = """all_varchar = true, union_by_name = true, comment = '', quote = '"', escape = '"'"""


async def load_csv(
    database: DuckdbDatabase, dataset: Dataset[Any], files: Sequence[str], into: Sequence[str]
) -> None:
    table, cells = quoted(*into), quoted(*into[:-1], f"{into[-1]}_cells")
    headers = {file: await _header(database, dataset, file) for file in files}
    held = await database.columns(_source(files))
    folders = folder_columns(dataset, files, held)
    for file, header in headers.items():
        declared_columns(dataset, [*folders, *map(str.strip, header)], file)
    declared = declared_columns(dataset, [*folders, *held], dataset.table)
    # DuckDB drops the space after a delimiter from names, but not from cells.
    spaced = all(header[1:] and all(name[:1] == " " for name in header[1:]) for header in headers.values())
    cell = "nullif(ltrim({}), '')" if spaced else "{}"
    texts = [
        f"{cleaned(cell.format(quoted(name)), each)} AS {quoted(name)}" for name, each in declared.items()
    ]
    filled = f"FROM {_source(files, folders)} WHERE trim(concat({', '.join(map(quoted, held))})) <> ''"
    await database.run(f"CREATE OR REPLACE TABLE {cells} AS SELECT {', '.join(texts)} FROM ({filled})")
    try:
        values = [
            f"{await converted(database, cells, quoted(name), each, 'data row')} AS {quoted(name)}"
            for name, each in declared.items()
        ]
        await database.run(f"CREATE OR REPLACE TABLE {table} AS SELECT {', '.join(values)} FROM {cells}")
    finally:
        await database.run(f"DROP TABLE {cells}")


def _source(files: Sequence[str], folders: Sequence[str] = (), *, header: bool = True) -> str:
    return f"read_csv({listed(files)}, header = {header}, {partitioning(folders)}, {_OPTIONS})"


async def _header(database: DuckdbDatabase, dataset: Dataset[Any], file: str) -> list[str]:
    """As it is typed, since DuckDB renames a column that repeats."""
    try:
        rows = await database.run(f"FROM {_source([file], header=False)} LIMIT 1")
    except duckdb.InvalidInputException as error:
        if "sniffing" not in str(error):
            raise
        rows = []
    names = [cell or "" for row in rows for cell in row]
    # DuckDB answers uneven rows with an error about its options, or by taking each line as one cell.
    if not names or (len(names) == 1 and not set(",;\t").isdisjoint(names[0])):
        raise ModelError(
            f"{dataset.name}: {file} is not an even table: give it a header and each row as many cells, "
            "close every quote, and end all lines alike"
        )
    for name in dataset.rows.schema.root.members:
        if [each.strip().lower() for each in names].count(name.lower()) > 1:
            raise ModelError(f"{dataset.name}: the column {name} is twice in {file}: rename one")
    return names
