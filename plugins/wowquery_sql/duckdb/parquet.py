"""A view of Parquet files, which are queried in place."""

from collections.abc import Sequence
from typing import Any

from wowquery import Dataset, ModelError
from wowquery_sql.datasets.columns import Declared, declared_columns
from wowquery_sql.datasets.relation import quoted
from wowquery_sql.duckdb.cells import converted, unheld
from wowquery_sql.duckdb.columns import places_of
from wowquery_sql.duckdb.database import DuckdbDatabase, listed
from wowquery_sql.duckdb.folders import folder_columns, folder_value, misnamed
from wowquery_sql.statements import inline


async def view_parquet(
    database: DuckdbDatabase, dataset: Dataset[Any], files: Sequence[str], into: Sequence[str]
) -> None:
    found = await database.run(
        f"SELECT lower(name), count(DISTINCT file_name), max(scale) FROM parquet_schema({listed(files)}) "
        "WHERE type IS NOT NULL GROUP BY ALL"
    )
    places = {name: most or 0 for name, _, most in found}
    folders = folder_columns(dataset, files, [name for name, count, _ in found if count == len(files)])
    partitioning = "true, hive_types_autocast = false" if folders else "false"
    source = f"read_parquet({listed(files)}, union_by_name = true, hive_partitioning = {partitioning})"
    held, values = await database.columns(source), []
    for name, each in declared_columns(dataset, held).items():
        value = column = quoted(name)
        if each.name in folders:
            value = await _from_folders(database, source, column, each)
        elif held[name].startswith("DECIMAL") and places_of(held[name]) < places[name.lower()]:
            raise ModelError(
                f"{dataset.name}: the files give the column {each.name} types that together need more than "
                "38 digits, so it would be rounded: write them all with one type"
            )
        values.append(f"{value} AS {column}")
    await database.run(f"CREATE OR REPLACE VIEW {quoted(*into)} AS SELECT {', '.join(values)} FROM {source}")


async def _from_folders(database: DuckdbDatabase, source: str, column: str, declared: Declared) -> str:
    cell = f"coalesce(CAST({column} AS VARCHAR), '')"
    cells = await database.run(f"SELECT DISTINCT {cell} FROM {source}")
    values = {each: folder_value(declared, each) for (each,) in cells}
    respelt = " ".join(
        f"WHEN {inline(each)} THEN {'NULL' if value is None else inline(value)}"
        for each, value in values.items()
        if value != each
    )
    held = [each for each in values.values() if each is not None]
    places = max((len(each.partition(".")[2]) for each in held), default=0)
    tried = converted("v", declared.shape.type, places)
    if await database.run(f"FROM unnest($1::VARCHAR[]) t(v) WHERE {tried} IS NULL", [held]):
        raise misnamed(declared, unheld(declared))
    text = f"CASE {cell} {respelt} ELSE {cell} END" if respelt else cell
    return converted(text, declared.shape.type, places)
