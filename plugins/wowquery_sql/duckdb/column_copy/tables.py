"""Makes and writes the tables of a store's column copies, in a DuckDB instance of their own.

That instance has a memory limit and no temporary directory, so nothing of a copy is ever written to disk.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from hashlib import blake2b
from itertools import compress, count
from typing import Any

import duckdb
import msgspec

from wowquery.spi.store import AggregateKey, Schema, StoreContext
from wowquery.stores.shared.column_tables import ColumnTable, CopyDeclined, GiveWay
from wowquery_sql.duckdb.column_copy.encoding import ColumnEncoder
from wowquery_sql.duckdb.column_copy.layout import KEY_DIGEST, TABLE, ColumnLayout
from wowquery_sql.duckdb.column_copy.records import ColumnRecords, declining
from wowquery_sql.duckdb.database import DuckdbDatabase, parameter_row

_BYTES_BETWEEN_YIELDS = 64 * 1024
"""So much JSON is encoded in about a millisecond."""
_KEYS_BETWEEN_YIELDS = 1000
_ROWS_BETWEEN_COMPACTIONS = 122_880
"""DuckDB's row group, which is what it compresses at a time."""
_BYTES_BETWEEN_COMPACTIONS = 32 << 20


class ColumnDatabase:
    """The DuckDB instance of one store's column copies. It is started when the first table is made."""

    def __init__(self, context: StoreContext, memory_limit: int) -> None:
        # Queries have the pool's size as their bound, and must leave the writers a connection.
        self.database = DuckdbDatabase(context.name, None, context.properties.pool_size + 2, memory_limit)
        self.memory_limit = memory_limit
        self.name = context.name
        self._is_open = False
        self._numbers = count()

    async def table(self, schema: Schema) -> ColumnTable:
        """Make an empty table. Each is in a catalog of its own, so that it is compacted and freed alone."""
        await self.database.open()
        self._is_open = True
        table = DuckdbColumnTable(self, f"copy{next(self._numbers)}", schema)
        await table.create()
        return table

    async def memory_used(self) -> int:
        """The bytes that DuckDB has taken, or its limit if it has no room left even to tell."""
        if not self._is_open:
            return 0
        try:
            [(used,)] = await self.database.run("SELECT sum(memory_usage_bytes) FROM duckdb_memory()")
        except duckdb.OutOfMemoryException:
            return self.memory_limit
        return int(used)


class DuckdbColumnTable(ColumnTable):
    """One model's snapshots in DuckDB."""

    def __init__(self, owner: ColumnDatabase, catalog: str, schema: Schema) -> None:
        self.rows = 0
        self._owner = owner
        self._database = owner.database
        self._catalog = catalog
        self._name = f"{catalog}.{TABLE}"
        self._layout = layout = ColumnLayout(schema)
        self._encoder = ColumnEncoder(layout)
        self._decimals = [each for each in layout.columns if each.type == "decimal"]
        self._types = {each.name: each.sql_type for each in layout.columns}
        """The type that each column has in DuckDB now."""
        self._types[KEY_DIGEST] = "UUID"
        self.records: ColumnRecords = ColumnRecords(owner.database, owner.name, catalog, schema, layout)
        self._rows_written = self._bytes_written = 0

    async def create(self) -> None:
        columns = ", ".join(f"{name} {type_}" for name, type_ in self._types.items())
        with declining(self._owner.name):
            await self._database.run(f"ATTACH ':memory:' AS {self._catalog} (COMPRESS)")
            try:
                await self._database.run(f"CREATE TABLE {self._name} ({columns})")
            except duckdb.Error:
                await self.drop()
                raise

    async def write(self, records: Mapping[AggregateKey, bytes | None], give_way: GiveWay) -> None:
        stored = {key: record for key, record in records.items() if record is not None}
        columns, inexact = await self._encoded(stored, give_way)
        self.records.add_inexact(inexact)
        digests = await _digests(records, give_way)
        columns[KEY_DIGEST] = _json([digests[key] for key in stored])
        with declining(self._owner.name):
            await self._alter_decimals()
            deletion = f"DELETE FROM {self._name} WHERE {KEY_DIGEST} IN ({_rows_of_arrays(['UUID'])})"
            statements = [(deletion, [_json(list(digests.values()))])]
            if stored:
                insertion = f"INSERT INTO {self._name} {_rows_of_arrays(self._types.values())}"
                statements.append((insertion, [columns[name] for name in self._types]))
            [(deleted,)], *_ = await self._database.run_together(statements)
        self.records.remove_inexact(records.keys() - inexact)
        self.rows += len(stored) - deleted
        self._rows_written += len(records)
        self._bytes_written += sum(map(len, columns.values()))
        most_bytes = min(_BYTES_BETWEEN_COMPACTIONS, self._owner.memory_limit // 16)
        if self._rows_written >= _ROWS_BETWEEN_COMPACTIONS or self._bytes_written >= most_bytes:
            await self.compact()

    async def compact(self) -> None:
        self._rows_written = self._bytes_written = 0
        with declining(self._owner.name):
            await self._database.run(f"CHECKPOINT {self._catalog}")

    async def drop(self) -> None:
        with declining(self._owner.name):
            await self._database.run(f"DETACH {self._catalog}")

    async def _encoded(
        self, records: Mapping[AggregateKey, bytes], give_way: GiveWay
    ) -> tuple[dict[str, str], set[AggregateKey]]:
        """A JSON array of each column's values, and the keys of the rows with a decimal that is not held."""
        parts, inexact = dict[str, list[bytes]](), list[bool]()
        for page in _pages(list(records.values())):
            before = self._decimal_forms()
            try:
                encoded = self._encoder.encode(page)
            except msgspec.ValidationError:
                raise CopyDeclined("a stored value does not fit its type") from None
            if self._decimal_forms() != before:
                self.records.forget_statements()
            for name, values in encoded.columns.items():
                parts.setdefault(name, []).append(values[1:-1])
            inexact += encoded.inexact
            await give_way()
        columns = {name: f"[{b','.join(each).decode()}]" for name, each in parts.items()}
        return columns, set(compress(records, inexact))

    def _decimal_forms(self) -> list[tuple[str, bool]]:
        """All that a statement's SQL depends on, and that a write can change."""
        return [(each.key_type, each.has_inexact) for each in self._decimals]

    async def _alter_decimals(self) -> None:
        for column in self._decimals:
            if self._types[column.name] != column.sql_type:
                await self._database.run(
                    f"ALTER TABLE {self._name} ALTER {column.name} TYPE {column.sql_type}"
                )
                self._types[column.name] = column.sql_type


async def _digests(keys: Iterable[AggregateKey], give_way: GiveWay) -> dict[AggregateKey, str]:
    digests = {}
    for key in keys:
        digests[key] = blake2b(msgspec.json.encode(key), digest_size=16).hexdigest()
        if not len(digests) % _KEYS_BETWEEN_YIELDS:
            await give_way()
    return digests


def _pages(records: Sequence[bytes]) -> Iterator[Sequence[bytes]]:
    start = size = 0
    for end, record in enumerate(records, 1):
        size += len(record)
        if size >= _BYTES_BETWEEN_YIELDS or end == len(records):
            yield records[start:end]
            start, size = end, 0


def _rows_of_arrays(sql_types: Collection[str]) -> str:
    """The SELECT whose columns have these types, and the values of its parameters, which are JSON arrays."""
    columns = (f"unnest(from_json_strict(p{n}, '[\"{type_}\"]'))" for n, type_ in enumerate(sql_types, 1))
    return f"SELECT {', '.join(columns)} FROM {parameter_row(len(sql_types))}"


def _json(values: Sequence[Any]) -> str:
    return msgspec.json.encode(values).decode()
