"""`marten`, the source for the streams of one type in the tables of Marten, the .NET event store."""

import re
from datetime import timedelta
from functools import partial
from typing import Any, Unpack

from msgspec import UNSET
from sqlalchemy import URL

from wowquery import Commit, ModelError, Rescoped
from wowquery.sources.postgres_gaps import qualified
from wowquery_sql.following.commits import BadRow
from wowquery_sql.following.event_names import EventNames, folded
from wowquery_sql.following.ready_made import EventStoreSource, Scope, ScopeFunctions
from wowquery_sql.following.rows import JsonEvent, TableRow
from wowquery_sql.following.table_source import TableSource

_DEFAULT_TENANT = "*DEFAULT*"
_VERSIONED_TYPE = re.compile(r"(.+)_v([1-9][0-9]*)")
_COMPACTED = re.compile(r"(?:.+\.)?Compacted<(?:.+\.)?(.+)>")
"""The type of the snapshot with which compaction overwrites an event. It deletes the earlier ones."""
_LINGER = timedelta(minutes=10)
"""Marten may draw a number before it begins the transaction that uses it. No lock shows that writer."""

_OF_STREAM = (
    "FROM {events} AS it WHERE (it.stream_id, it.tenant_id) = (mt_events.stream_id, mt_events.tenant_id)"
)
_COMPUTED = {
    "stream_type": "SELECT it.type FROM {streams} AS it"
    " WHERE (it.id, it.tenant_id) = (mt_events.stream_id, mt_events.tenant_id) LIMIT 1",
    "first_type": f"SELECT it.type {_OF_STREAM} ORDER BY it.version LIMIT 1",
    # In its "rich" append mode, Marten draws numbers before it looks up a stream's version.
    # So an earlier event may have a higher one.
    "overtaken": f"CASE WHEN EXISTS (SELECT {_OF_STREAM} AND it.version = mt_events.version - 1"
    f" AND it.seq_id > mt_events.seq_id) THEN (SELECT json_agg(it ORDER BY it.version) {_OF_STREAM}"
    " AND it.version < mt_events.version AND it.seq_id > mt_events.seq_id) END",
}


def marten(
    url: str | URL,
    stream_type: str | None = None,
    *,
    schema: str = "public",
    uuids: bool = True,
    **scope: Unpack[ScopeFunctions],
) -> EventStoreSource:
    """A source of streams in Marten's `mt_events`, to give to `AggregateType` as `source`.

    It takes the streams of `stream_type`, such as `BankAccount`. A stream that has no type, or any stream if
    that is left out, is taken if its first event is one of the model's. The tenants are Marten's. `tenant`,
    `owner`, `space` and `operator` are functions of a `TableRow`, which may read its `headers`.
    """
    if not (stream_type is None or (isinstance(stream_type, str) and stream_type)):
        raise ModelError(f'{stream_type!r} is no stream type: give a name such as "BankAccount"')
    tables = {name: qualified(schema, f"mt_{name}") for name in ("events", "streams")}
    commit = partial(_commits, wanted := stream_type and folded(stream_type))
    table = TableSource(
        url,
        "mt_events",
        schema=schema,
        position="seq_id",
        sequence=qualified(schema, "mt_events_sequence"),
        linger=_LINGER,
    )
    computed = {name: sql.format(**tables) for name, sql in _COMPUTED.items()}
    return EventStoreSource(table, commit, wanted or "", scope, computed, uuids, _is_compacted)


def _commits(wanted: str | None, names: EventNames, scope: Scope, row: TableRow) -> list[Commit[Any]] | None:
    """A row's commit, after those of the stream's earlier events that have higher numbers."""
    # A tombstone fills the number of an event that was never stored.
    if row["type"] == "tombstone" or not _is_ours(wanted, names, row):
        return None
    rows = [*(_row_like(row, values) for values in row.json("overtaken") or ()), row]
    return [_commit(names, scope, each) for each in rows]


def _is_ours(wanted: str | None, names: EventNames, row: TableRow) -> bool:
    if wanted and row["stream_type"]:
        return folded(row["stream_type"]) == wanted
    compacted = _COMPACTED.fullmatch(row["first_type"])
    if _name_and_revision(names, row["type" if compacted else "first_type"])[0] in names:
        return True
    if compacted and not wanted:
        raise BadRow(
            "its stream was compacted, so no first event says whose it is: give marten() a stream type"
        )
    return compacted is not None and folded(compacted[1]) == wanted


def _is_compacted(row: TableRow) -> bool:
    return _COMPACTED.fullmatch(row["type"]) is not None


def _commit(names: EventNames, scope: Scope, row: TableRow) -> Commit[Any]:
    name, revision = _name_and_revision(names, row["type"])
    event = names.event(name, row["data"], revision)
    if row.get("is_skipped"):
        # Marten folds no such event. It still has its version, and a commit cannot be empty.
        event = JsonEvent("marten_skipped", None, 1)
    elif row.get("bdata") is not None:
        # Its `data` is an empty object, which would be read as an event with every default.
        event = JsonEvent(event.name, row["bdata"], revision)
    tenant = UNSET if row["tenant_id"] == _DEFAULT_TENANT else row["tenant_id"]
    members: dict[str, Any] = {"tenant": tenant, "operator": row.get("user_name")} | scope(row)
    return Rescoped(row["stream_id"], [event], version=row["version"], time=row["timestamp"], **members)


def _name_and_revision(names: EventNames, type: str) -> tuple[str, int]:
    """Split a type such as `account_opened_v2`, unless the model has a class of that whole name."""
    found = None if type in names else _VERSIONED_TYPE.fullmatch(type)
    return (found[1], int(found[2])) if found else (type, 1)


def _row_like(row: TableRow, values: dict[str, Any]) -> TableRow:
    """Another row of the same stream, from its columns as JSON."""
    places = row.header.columns.items()
    return TableRow(row.header, {place: values.get(name, row.stored[place]) for name, (place, _) in places})
