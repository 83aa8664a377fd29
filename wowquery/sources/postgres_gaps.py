"""Asks PostgreSQL about the gaps in a column that a sequence fills, through any driver.

The table source and the `eventsourcing` source both give it to their `NumberedSource`.
"""

from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any, TypeAlias

from wowquery.errors import ModelError
from wowquery.sources.numbered import UNKNOWN_WRITER, Gap

Fetch: TypeAlias = Callable[[str, Sequence[Any]], Awaitable[Sequence[Sequence[Any]]]]
"""Runs a statement whose parameters are `$1`, `$2` and so on, outside any transaction."""

# Drawing a number locks its sequence until the transaction ends, though it may have no transaction id yet,
# so that no snapshot would list it. A prepared transaction has no process, and may have a new name.
_WRITERS = """
SELECT DISTINCT CASE WHEN pid IS NOT NULL THEN virtualtransaction END FROM pg_locks
WHERE mode = 'RowExclusiveLock'
AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
AND (relation = $1::text::regclass OR relation IN (SELECT seqrelid FROM pg_sequence))
"""
_FILLED = """
SELECT found.number FROM unnest($1::bigint[], $2::bigint[]) AS gap(low, high), LATERAL (
    SELECT it.{column} AS number FROM {table} AS it
    WHERE it.{column} BETWEEN gap.low AND gap.high ORDER BY 1 LIMIT $3::bigint
) AS found ORDER BY 1 LIMIT $3::bigint
"""
_SUITABILITY = """
SELECT pg_postmaster_start_time()::text, pg_is_in_recovery(), min(seqrelid::regclass::text)
FROM pg_sequence WHERE seqcache > 1 AND (
    seqrelid = pg_get_serial_sequence($1::text, $2::text)::regclass OR seqrelid IN (
        SELECT refobjid FROM pg_attribute
        JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
        JOIN pg_depend ON (classid, objid) = ('pg_attrdef'::regclass, pg_attrdef.oid)
        WHERE attrelid = $1::text::regclass AND attname = $2::text
    )
)
"""
# After a crash or a failover a sequence skips ahead, so rows that were lost then look deleted.
_LAST_ISSUED = """
SELECT CASE WHEN has_sequence_privilege(name, 'SELECT, USAGE')
THEN pg_sequence_last_value(name::regclass) END, pg_postmaster_start_time()::text
FROM pg_get_serial_sequence($1::text, $2::text) AS name
"""


class PostgresGaps:
    """The `GapLookup` and the `Counter` of one column. Its `restart_id` is the server's start time."""

    def __init__(self, fetch: Fetch, schema: str | None, table: str, column: str) -> None:
        self._fetch = fetch
        self._table = ".".join(_quoted(name) for name in (schema, table) if name)
        self._column = column
        self.restart_id = ""
        self._filled = _FILLED.format(table=self._table, column=_quoted(column))

    async def check(self, fetch: Fetch) -> None:
        """Refuse a log in which a gap could be filled by a transaction that `writers` does not show.

        It also reads `restart_id`, through the given `fetch`.
        """
        [(self.restart_id, is_replica, caching)] = await fetch(_SUITABILITY, (self._table, self._column))
        if is_replica:
            raise ModelError(
                "it is on a replica, which cannot see the writers' transactions: name the primary"
            )
        if caching:
            raise ModelError(
                f"its sequence caches numbers, so a low one can turn up at any time: run "
                f"`ALTER SEQUENCE {caching} CACHE 1`"
            )

    async def last_issued(self) -> tuple[int | None, str]:
        [(last, restart_id)] = await self._fetch(_LAST_ISSUED, (self._table, self._column))
        return last, restart_id

    async def writers(self) -> Collection[str]:
        return {name or UNKNOWN_WRITER for (name,) in await self._fetch(_WRITERS, (self._table,))}

    async def filled(self, gaps: Sequence[Gap], limit: int) -> Sequence[int]:
        rows = await self._fetch(self._filled, ([gap.low for gap in gaps], [gap.high for gap in gaps], limit))
        return [number for (number,) in rows]


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
