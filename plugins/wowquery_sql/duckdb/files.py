"""Queries a dataset of Parquet or CSV files, and loads them again whenever they change."""

import asyncio
import glob
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from stat import S_ISREG
from typing import Any
from uuid import uuid4

import duckdb

from wowquery import Dataset, ModelError, StorageUnavailable
from wowquery.spi.plan import Bindings, CountStatement, Grouping, Select, Statement
from wowquery.spi.store import Capabilities, Records, StoreExplanation
from wowquery_sql.datasets.relation import CAPABILITIES
from wowquery_sql.duckdb.columns import table_records
from wowquery_sql.duckdb.database import DuckdbDatabase
from wowquery_sql.duckdb.loading import load_csv, view_parquet

_PARQUET = (".parquet", ".parq", ".pq")
_CSV = tuple(kind + compression for kind in (".csv", ".tsv", ".txt") for compression in ("", ".gz"))
_NOT_PARQUET = ("No magic bytes found", "too small to be a Parquet file")

_FileStats = dict[str, tuple[int, int, int]]
"""Each file's inode, size and time of change, by its path."""


def is_file_pattern(table: str) -> bool:
    """Whether a dataset's `table` ends as a Parquet or CSV file's name does. It may be a glob or a folder."""
    return bool(_extension(table))


def _extension(table: str) -> str:
    return next((each for each in (*_PARQUET, *_CSV) if table.lower().rstrip("/").endswith(each)), "")


class FileRecords(Records):
    """The records of a dataset on files.

    Each query first looks at the files' sizes and times, has them loaded if they changed, and is then passed
    to the DuckDB table or view that was made of them.
    """

    capabilities: Capabilities = CAPABILITIES

    def __init__(self, database: DuckdbDatabase, dataset: Dataset[Any]) -> None:
        self._database = database
        self._dataset = dataset
        self._path = Path(dataset.table).expanduser()
        self._folder = Path.cwd()
        self._table_name = ("memory", "main", f"files_{uuid4().hex}")
        self._stats: _FileStats = {}
        self._loading: asyncio.Task[Records] | None = None

    async def current(self) -> Records:
        """The records of the files as they are now. Files that do not fit the dataset are a `ModelError`.

        If the caller is cancelled, the loading goes on, for the next query.
        """
        while True:
            stats, loading = self._stat_files(), self._loading
            if loading is None or (loading.done() and (stats != self._stats or _is_worth_retrying(loading))):
                loading = self._loading = asyncio.create_task(self._load(list(stats)))
                self._stats = stats
            if stats == self._stats:
                return await asyncio.shield(loading)
            # Older files are still being loaded. Wait for that, and then look again.
            await asyncio.wait([loading])

    async def close(self) -> None:
        if self._loading is not None:
            self._loading.cancel()
            await asyncio.gather(self._loading, return_exceptions=True)

    async def select(self, select: Select, bindings: Bindings) -> Sequence[bytes]:
        return await (await self._records()).select(select, bindings)

    async def count(self, count: CountStatement, bindings: Bindings) -> int:
        return await (await self._records()).count(count, bindings)

    async def page(
        self, select: Select, count: CountStatement, bindings: Bindings
    ) -> tuple[Sequence[bytes], int]:
        return await (await self._records()).page(select, count, bindings)

    async def group(self, grouping: Grouping, bindings: Bindings) -> Sequence[Sequence[Any]]:
        return await (await self._records()).group(grouping, bindings)

    async def explain(self, statement: Statement, bindings: Bindings) -> StoreExplanation:
        return await (await self._records()).explain(statement, bindings)

    async def _records(self) -> Records:
        try:
            return await self.current()
        except ModelError as error:
            # Its message has file paths, which a caller must not see.
            raise StorageUnavailable(
                f"the files of {self._dataset.name} are gone, or no longer match its declaration"
            ) from error

    def _stat_files(self) -> _FileStats:
        """Find the files that the dataset's path matches now, with what tells whether each has changed."""
        path, folder, stats = self._path, self._folder, {}
        for each in [folder / path] if (folder / path).exists() else _matches(folder, str(path)):
            for file in _part_files(each, _extension(str(path))) if each.is_dir() else [each]:
                with suppress(FileNotFoundError):
                    if S_ISREG((found := file.stat()).st_mode):
                        stats[str(file)] = found.st_ino, found.st_size, found.st_mtime_ns
        return stats

    async def _load(self, files: Sequence[str]) -> Records:
        dataset = self._dataset
        if not files:
            raise ModelError(f"{dataset.name}: there is no file {self._folder / self._path}")
        load = view_parquet if _extension(dataset.table) in _PARQUET else load_csv
        try:
            await load(self._database, dataset, files, self._table_name)
        except duckdb.Error as error:
            raise ModelError(
                f"{dataset.name}: {dataset.table} cannot be read: {_safe_reason(error)}"
            ) from None
        return await table_records(self._database, dataset, self._table_name)


def _safe_reason(error: duckdb.Error) -> str:
    """What may be said of a DuckDB error. Most of its messages can quote what a file holds."""
    first = str(error).partition("\n")[0]
    is_harmless = isinstance(error, duckdb.IOException) or any(each in first for each in _NOT_PARQUET)
    return first if is_harmless else f"DuckDB raised {type(error).__name__}"


def _matches(folder: Path, pattern: str) -> list[Path]:
    """The paths that match a glob. Unlike `Path.glob`, this passes over hidden files."""
    return [folder / each for each in sorted(glob.glob(pattern, root_dir=folder, recursive=True))]  # noqa: PTH207


def _part_files(folder: Path, extension: str) -> list[Path]:
    """The data files in a folder named like a file, as Spark writes, without those such as `_SUCCESS`."""
    found = _matches(folder, f"**/*{extension}")
    return [file for file in found if not any(name[0] == "_" for name in file.relative_to(folder).parts)]


def _is_worth_retrying(loading: asyncio.Task[Records]) -> bool:
    """Whether loading failed for another reason than what the files hold, and so may work next time."""
    return loading.cancelled() or not isinstance(loading.exception(), ModelError | None)
