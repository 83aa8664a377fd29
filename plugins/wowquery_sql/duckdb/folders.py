"""Folders such as `year=2025`, which stand for a column that their files lack."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from wowquery import Dataset, ModelError
from wowquery_sql.datasets.columns import Declared
from wowquery_sql.duckdb.cells import csv_column

_NULLS = ("__HIVE_DEFAULT_PARTITION__", "NULL")


def folder_cells(file: str) -> dict[str, str]:
    """The text that a file's folders give, by the column's name in lower case."""
    parts = (folder.partition("=") for folder in Path(file).parent.parts if "=" in folder)
    return {name.lower(): "" if cell in _NULLS else unquote(cell) for name, _, cell in parts}


def folder_value(declared: Declared, cell: str) -> str | None:
    try:
        return csv_column(declared).read(cell)
    except ValueError as error:
        raise misnamed(declared, str(error)) from None


def misnamed(declared: Declared, reason: str) -> ModelError:
    return ModelError(f"{declared.dataset}: in a folder called {declared.name}=..., {reason}")


def folder_columns(dataset: Dataset[Any], files: Sequence[str], held: Iterable[str]) -> list[str]:
    """The declared columns to read from folders. `held` are those that Parquet files have themselves."""
    keys, own = {name for file in files for name in folder_cells(file)}, {name.lower() for name in held}
    named = [name for name in dataset.rows.schema.root.members if name.lower() in keys]
    lacking, both = (
        [name for name in named if name.lower() not in own],
        [n for n in named if n.lower() in own],
    )
    # DuckDB reads all folders or none, and a folder's value hides the file's.
    if lacking and both:
        raise ModelError(
            f"{dataset.name}: the column {both[0]} is both in the files and in a folder's name, while "
            f"{lacking[0]} is only in a folder's: rename the folders {both[0]}=..."
        )
    return lacking
