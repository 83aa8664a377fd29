"""Asks PostgreSQL about missing numbers in a column that a sequence fills, through any driver.

A `NumberedSource` uses it to learn whether a gap may still be filled by a transaction that is running, and
whether a missing last row was deleted or was lost in a restore.
"""

from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any, TypeAlias

from wowquery.errors import ModelError
from wowquery.sources.numbered import UNKNOWN_WRITER, Gap

Fetch: TypeAlias = Callable[[str, Sequence[Any]], Awaitable[Sequence[Sequence[Any]]]]
"""Runs a statement whose parameters are `$1`, `$2` and so on, outside any transaction."""

# A transaction that has drawn a number holds a lock on the sequence, even before it has a transaction id. So
# this reads `pg_locks`. Any sequence counts, since a trigger or the application may draw from one that is not
# the column's own. A prepared transaction has no pid, and is reported as `UNKNOWN_WRITER`.
_WRITERS = """
SELECT DISTINCT CASE WHEN pid IS NOT NULL THEN virtualtransaction END FROM pg_locks
WHERE mode = 'RowExclusiveLock'
AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
AND (relation = $1::text::regclass OR relation IN (SELECT seqrelid FROM pg_sequence))
"""
_FILLED = """
SELECT found.number FROM unnest($1::bigint[], $2::bigint[]) AS gap(low, high), LATERAL (
    SELECT it.{column} AS number FROM {table} AS it
    WHERE it.{column} BETWEEN gap.low AND gap.high{only} ORDER BY 1 LIMIT $3::bigint
) AS found ORDER BY 1 LIMIT $3::bigint
"""
# The sequence that was named, the one that the column owns, and those in its default.
_SEQUENCES = """
SELECT $3::text::regclass AS sequence UNION ALL SELECT pg_get_serial_sequence($1::text, $2::text)::regclass
UNION ALL SELECT refobjid FROM pg_attribute
JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
JOIN pg_depend ON (classid, objid) = ('pg_attrdef'::regclass, pg_attrdef.oid)
WHERE attrelid = $1::text::regclass AND attname = $2::text
"""
_SUITABILITY = f"""
SELECT pg_postmaster_start_time()::text, pg_is_in_recovery(), min(seqrelid::regclass::text)
FROM pg_sequence WHERE seqcache > 1 AND seqrelid IN ({_SEQUENCES})
"""
# After a crash or a failover a sequence skips ahead, so rows that were lost then look deleted.
_LAST_ISSUED = """
SELECT CASE WHEN has_sequence_privilege(name, 'SELECT, USAGE')
THEN pg_sequence_last_value(name::regclass) END, pg_postmaster_start_time()::text
FROM coalesce($3::text, pg_get_serial_sequence($1::text, $2::text)) AS name
"""


class PostgresGaps:
    """The `GapLookup` and the `Counter` of one column. Its `restart_id` is the server's start time.

    `sequence` is the one that numbers the rows, as SQL names it, if that is not the column's own. If several
    logs share the table, `only` is a column and its text in this one's rows, which alone count.
    """

    def __init__(
        self,
        fetch: Fetch,
        schema: str | None,
        table: str,
        column: str,
        sequence: str | None = None,
        only: tuple[str, str] | None = None,
    ) -> None:
        self._fetch = fetch
        self._table = qualified(schema, table)
        self._names = self._table, column, sequence
        self.restart_id = ""
        condition = f" AND it.{_quoted(only[0])} = $4::text" if only else ""
        self._filled = _FILLED.format(table=self._table, column=_quoted(column), only=condition)
        self._only_value = only[1:] if only else ()

    async def check(self, fetch: Fetch) -> None:
        """Refuse a log in which a gap could be filled by a transaction that `writers` does not show.

        It also reads `restart_id`. It takes a `fetch` of its own, since the usual one may be its caller.
        """
        [(self.restart_id, is_replica, caching)] = await fetch(_SUITABILITY, self._names)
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
        """The sequence's last number, or `None` if it cannot be read, with the server's start time."""
        [(last, restart_id)] = await self._fetch(_LAST_ISSUED, self._names)
        return last, restart_id

    async def writers(self) -> Collection[str]:
        """The running transactions that could still add a row with a number that they have drawn."""
        return {name or UNKNOWN_WRITER for (name,) in await self._fetch(_WRITERS, (self._table,))}

    async def filled(self, gaps: Sequence[Gap], limit: int) -> Sequence[int]:
        """The lowest `limit` numbers in these gaps that have a row now."""
        bounds = [gap.low for gap in gaps], [gap.high for gap in gaps]
        rows = await self._fetch(self._filled, (*bounds, limit, *self._only_value))
        return [number for (number,) in rows]


def qualified(schema: str | None, name: str) -> str:
    """The name of a table or a sequence, as SQL writes it."""
    return ".".join(_quoted(each) for each in (schema, name) if each)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
