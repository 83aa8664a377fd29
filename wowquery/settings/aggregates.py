"""The keys under `wow.aggregates."<name>"`."""

from typing import Annotated

from wowquery.settings.properties import Doc, Properties
from wowquery.settings.query import Unpinned


class LogProperties(Properties):
    store: Annotated[
        str | None, Doc("Where its commits and snapshots are written. Unset: `main`, or the only store.")
    ] = None


class SnapshotQueryProperties(Properties):
    store: Annotated[str | None, Doc("Serves its snapshot queries from a copy. Unset: the log's store.")] = (
        None
    )


class EventsQueryProperties(Properties):
    store: Annotated[str | None, Doc("Serves its events queries from a copy. Unset: the log's store.")] = None
    unpinned: Annotated[Unpinned | None, Doc("Overrides the store's `query.events.unpinned`.")] = None


class AggregateQueryProperties(Properties):
    snapshot: SnapshotQueryProperties = SnapshotQueryProperties()
    events: EventsQueryProperties = EventsQueryProperties()


class AggregateProperties(Properties):
    tenant: Annotated[
        str | None,
        Doc("Fixes the type to one tenant: every caller reads it there, and other appends are refused."),
    ] = None
    log: LogProperties = LogProperties()
    query: AggregateQueryProperties = AggregateQueryProperties()
