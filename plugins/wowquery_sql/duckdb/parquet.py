"""A view of Parquet files, which are queried in place."""

from collections.abc import Sequence
from typing import Any

from wowquery.spi import Dataset, ModelError
from wowquery_sql.datasets.columns import declared_columns
from wowquery_sql.datasets.relation import quoted
from wowquery_sql.duckdb.cells import cleaned, converted
from wowquery_sql.duckdb.columns import places_of
from wowquery_sql.duckdb.database import DuckdbDatabase, listed
from wowquery_sql.duckdb.folders import folder_columns, partitioning


async def view_parquet(
    database: DuckdbDatabase, dataset: Dataset[Any], files: Sequence[str], into: Sequence[str]
) -> None:
    found = await database.run(
        f"SELECT lower(name), count(DISTINCT file_name), max(scale) FROM parquet_schema({listed(files)}) "
        "WHERE type IS NOT NULL GROUP BY ALL"
    )
    places = {name: most or 0 for name, _, most in found}
    folders = folder_columns(dataset, files, [name for name, count, _ in found if count == len(files)])
    source = f"read_parquet({listed(files)}, union_by_name = true, {partitioning(folders)})"
    held, values = await database.columns(source), []
    for name, each in declared_columns(dataset, held, dataset.table).items():
        value = column = quoted(name)
        if each.name in folders:
            cell = cleaned(f"CAST({column} AS VARCHAR)", each)
            value = await converted(
                database, f"(SELECT DISTINCT {column} FROM {source})", cell, each, "folder"
            )
        elif held[name].startswith("DECIMAL") and places_of(held[name]) < places[name.lower()]:
            raise ModelError(
                f"{dataset.name}: the files give the column {each.name} types that together need more than "
                "38 digits, so it would be rounded: write them all with one type"
            )
        values.append(f"{value} AS {column}")
    await database.run(f"CREATE OR REPLACE VIEW {quoted(*into)} AS SELECT {', '.join(values)} FROM {source}")
