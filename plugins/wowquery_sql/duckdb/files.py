"""Datasets on Parquet and CSV files, which are looked at anew whenever they change."""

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
_CSV = tuple(kind + packing for kind in (".csv", ".tsv", ".txt") for packing in ("", ".gz"))
_NOT_PARQUET = ("No magic bytes found", "too small to be a Parquet file")

_Stamps = dict[str, tuple[int, int, int]]


def is_file_pattern(table: str) -> bool:
    return bool(_ending(table))


def _ending(table: str) -> str:
    return next((each for each in (*_PARQUET, *_CSV) if table.lower().rstrip("/").endswith(each)), "")


class FileRecords(Records):
    capabilities: Capabilities = CAPABILITIES

    def __init__(self, database: DuckdbDatabase, dataset: Dataset[Any]) -> None:
        self._database = database
        self._dataset = dataset
        self._path = Path(dataset.table).expanduser()
        self._folder = Path.cwd()
        self._name = ("memory", "main", f"files_{uuid4().hex}")
        self._stamps: _Stamps = {}
        self._opening: asyncio.Task[Records] | None = None

    async def current(self) -> Records:
        """`ModelError` if the files do not fit. A query that gives up leaves them opening, for the next."""
        while True:
            stamps, opening = self._look(), self._opening
            if opening is None or (opening.done() and (stamps != self._stamps or _may_pass(opening))):
                opening = self._opening = asyncio.create_task(self._open(list(stamps)))
                self._stamps = stamps
            if stamps == self._stamps:
                return await asyncio.shield(opening)
            await asyncio.wait([opening])

    async def close(self) -> None:
        if self._opening is not None:
            self._opening.cancel()
            await asyncio.gather(self._opening, return_exceptions=True)

    async def select(self, select: Select, call: Bindings) -> Sequence[bytes]:
        return await (await self._records()).select(select, call)

    async def count(self, tally: CountStatement, call: Bindings) -> int:
        return await (await self._records()).count(tally, call)

    async def page(
        self, select: Select, tally: CountStatement, call: Bindings
    ) -> tuple[Sequence[bytes], int]:
        return await (await self._records()).page(select, tally, call)

    async def group(self, grouping: Grouping, call: Bindings) -> Sequence[Sequence[Any]]:
        return await (await self._records()).group(grouping, call)

    async def explain(self, statement: Statement, call: Bindings) -> StoreExplanation:
        return await (await self._records()).explain(statement, call)

    async def _records(self) -> Records:
        try:
            return await self.current()
        except ModelError as error:
            # Its text names paths, which are not for every caller.
            raise StorageUnavailable(
                f"the files of {self._dataset.name} are gone, or no longer fit it: the cause says how"
            ) from error

    def _look(self) -> _Stamps:
        path, folder, stamps = self._path, self._folder, {}
        for each in [folder / path] if (folder / path).exists() else _matches(folder, str(path)):
            for file in _parts(each, _ending(str(path))) if each.is_dir() else [each]:
                with suppress(FileNotFoundError):
                    if S_ISREG((found := file.stat()).st_mode):
                        stamps[str(file)] = found.st_ino, found.st_size, found.st_mtime_ns
        return stamps

    async def _open(self, files: Sequence[str]) -> Records:
        dataset = self._dataset
        if not files:
            raise ModelError(f"{dataset.name}: there is no file {self._folder / self._path}")
        load = view_parquet if _ending(dataset.table) in _PARQUET else load_csv
        try:
            await load(self._database, dataset, files, self._name)
        except duckdb.Error as error:
            raise ModelError(f"{dataset.name}: {dataset.table} cannot be read: {_reason(error)}") from None
        return await table_records(self._database, dataset, self._name)


def _reason(error: duckdb.Error) -> str:
    """DuckDB's other messages can quote what a file holds."""
    first = str(error).partition("\n")[0]
    is_harmless = isinstance(error, duckdb.IOException) or any(each in first for each in _NOT_PARQUET)
    return first if is_harmless else f"DuckDB raised {type(error).__name__}"


def _matches(folder: Path, pattern: str) -> list[Path]:
    """Unlike `Path.glob`, it passes over hidden files."""
    return [folder / each for each in sorted(glob.glob(pattern, root_dir=folder, recursive=True))]  # noqa: PTH207


def _parts(folder: Path, ending: str) -> list[Path]:
    """Spark writes a folder under the name that a file would have, and starts with `_` what is not data."""
    found = _matches(folder, f"**/*{ending}")
    return [file for file in found if not any(name[0] == "_" for name in file.relative_to(folder).parts)]


def _may_pass(opening: asyncio.Task[Records]) -> bool:
    """Whether it failed for another reason than what the files hold."""
    return opening.cancelled() or not isinstance(opening.exception(), ModelError | None)
