"""Folders such as `year=2025`, which stand for a column that their files lack."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from wowquery.spi import Dataset, ModelError


def folder_columns(dataset: Dataset[Any], files: Sequence[str], held: Iterable[str]) -> list[str]:
    """The declared columns to read from folders. `held` are those that the files have themselves."""
    folders = {folder for file in files for folder in Path(file).parent.parts if "=" in folder}
    keys, own = {folder.partition("=")[0].lower() for folder in folders}, {name.lower() for name in held}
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


def partitioning(folders: Sequence[str]) -> str:
    """DuckDB's options to read them, as text."""
    return "hive_partitioning = true, hive_types_autocast = false" if folders else "hive_partitioning = false"
