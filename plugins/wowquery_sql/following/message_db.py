"""`message_db`, the source for one category of a Message DB message store."""

from functools import partial
from typing import Any, Unpack

from sqlalchemy import URL

from wowquery import Commit, ModelError, Rescoped
from wowquery_sql.following.event_names import EventNames
from wowquery_sql.following.ready_made import EventStoreSource, Scope, ScopeFunctions
from wowquery_sql.following.rows import TableRow
from wowquery_sql.following.table_source import TableSource


def message_db(
    url: str | URL,
    category: str,
    *,
    schema: str = "message_store",
    uuids: bool = True,
    **scope: Unpack[ScopeFunctions],
) -> EventStoreSource:
    """A source of the streams of one category in Message DB, to give to `AggregateType` as `source`.

    The stream `account-123` is the aggregate `123` of the category `account`. Streams such as
    `account:command-123` are of other categories. `tenant`, `owner`, `space` and `operator` are functions of
    a `TableRow`, which may read its `metadata`.
    """
    if not isinstance(category, str) or not category or "-" in category:
        raise ModelError(
            f'{category!r} is no category: give what comes before the first "-" of a stream\'s name'
        )
    table = TableSource(url, "messages", schema=schema, position="global_position")
    return EventStoreSource(table, partial(_commit, category), category, scope, uuids=uuids)


def _commit(category: str, names: EventNames, scope: Scope, row: TableRow) -> Commit[Any] | None:
    its_category, _, id = row["stream_name"].partition("-")
    if its_category != category or not id:
        return None
    event = names.event(row["type"], row["data"], _revision(row.json("metadata")))
    return Rescoped(id, [event], version=row["position"] + 1, time=row["time"], **scope(row))


def _revision(metadata: object) -> int:
    """The schema version in a message's metadata, if that is a whole number from 1."""
    version = str(metadata.get("schemaVersion")) if isinstance(metadata, dict) else ""
    return max(int(version), 1) if version.isdecimal() else 1
