"""The root table of the settings, `wow`, with `wow.stores`, `wow.aggregates` and `wow.catalog`."""

from collections.abc import Iterator, Mapping
from dataclasses import field
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal

from wowquery.settings.layers import RawSetting
from wowquery.settings.properties import ByteSize, Doc, Matches, Positive, Properties
from wowquery.settings.secrets import Secret, Url
from wowquery.settings.sections.http import HttpProperties
from wowquery.settings.sections.query import QueryProperties, Unpinned

Ddl = Literal["auto", "validate", "none"]


class StoreAdaptiveProperties(Properties):
    """`wow.stores.<name>.query.adaptive`: one store's own range for its adaptive bound."""

    floor: Annotated[int | None, Positive, Doc("Overrides `wow.query.adaptive.floor`.")] = None
    ceiling: Annotated[int | None, Positive, Doc("Overrides `wow.query.adaptive.ceiling`.")] = None

    def conflicts(self) -> Iterator[tuple[str, str]]:
        """Refuse a floor above the ceiling."""
        if self.floor and self.ceiling and self.floor > self.ceiling:
            yield "floor", f"{self.floor} is above the ceiling of {self.ceiling}"


class StoreEventsProperties(Properties):
    """`wow.stores.<name>.query.events`: one store's own rule for queries of event records."""

    unpinned: Annotated[Unpinned | None, Doc("Overrides `wow.query.events.unpinned`.")] = None


class StoreQueryProperties(Properties):
    """`wow.stores.<name>.query`: one store's overrides of `wow.query`. Unset keys leave those in force."""

    max_concurrent: Annotated[int | None, Doc("Overrides `wow.query.max-concurrent`.")] = None
    max_wait: Annotated[timedelta | None, Doc("Overrides `wow.query.max-wait`.")] = None
    max_queued: Annotated[int | None, Doc("Overrides `wow.query.max-queued`.")] = None
    adaptive: StoreAdaptiveProperties = StoreAdaptiveProperties()
    events: StoreEventsProperties = StoreEventsProperties()


class StoreProperties(Properties):
    """`wow.stores.<name>`: where a store is, how to connect to it, and what it overrides."""

    url: Annotated[Url, Doc("Where the store is. The scheme picks the plugin.")]
    password: Annotated[Secret | None, Doc("The password, kept apart from the URL.")] = None
    pool_size: Annotated[int, Positive, Doc("The most connections per process. They open on demand.")] = 16
    query_url: Annotated[Url | None, Doc("Gives queries a pool of their own, perhaps on a replica.")] = None
    ddl: Annotated[Ddl | None, Doc("Overrides `wow.ddl`.")] = None
    write_timeout: Annotated[timedelta | None, Positive, Doc("Overrides `wow.write-timeout`.")] = None
    prefix: Annotated[
        str,
        Matches("([a-z][a-z0-9_]*)?", "a small letter, then small letters, digits and underscores"),
        Doc("The start of every table, collection and index name."),
    ] = "wow_"
    query: StoreQueryProperties = StoreQueryProperties()
    name: str = field(default="main", repr=False, compare=False)
    """The `<name>` of its table."""
    options: tuple[RawSetting, ...] = field(default=(), repr=False)
    """All other keys, which belong to the plugin. `bind_options` checks them."""

    @property
    def scheme(self) -> str:
        """The scheme of the URL, in lower case, which picks the plugin."""
        return self.url.reveal().partition(":")[0].lower()


class LogProperties(Properties):
    """`wow.aggregates."<name>".log`: where an aggregate type's log is kept."""

    store: Annotated[
        str | None, Doc("Where its commits and snapshots are written. Unset: `main`, or the only store.")
    ] = None


class SnapshotQueryProperties(Properties):
    """`wow.aggregates."<name>".query.snapshot`: where its snapshots are queried."""

    store: Annotated[str | None, Doc("Serves its snapshot queries from a copy. Unset: the log's store.")] = (
        None
    )


class EventsQueryProperties(Properties):
    """`wow.aggregates."<name>".query.events`: where and how its event records are queried."""

    store: Annotated[str | None, Doc("Serves its events queries from a copy. Unset: the log's store.")] = None
    unpinned: Annotated[Unpinned | None, Doc("Overrides the store's `query.events.unpinned`.")] = None


class AnalyticsQueryProperties(Properties):
    """`wow.aggregates."<name>".query.analytics`: where its snapshots are grouped and counted."""

    store: Annotated[
        str | None, Doc("A `duckdb://` store, which keeps a column copy in each process. Unset: no copy.")
    ] = None


class AggregateQueryProperties(Properties):
    """`wow.aggregates."<name>".query`: the settings of each kind of query."""

    snapshot: SnapshotQueryProperties = SnapshotQueryProperties()
    events: EventsQueryProperties = EventsQueryProperties()
    analytics: AnalyticsQueryProperties = AnalyticsQueryProperties()


class AggregateProperties(Properties):
    """`wow.aggregates."<name>"`: the stores of one aggregate type, and its tenant if that is fixed."""

    tenant: Annotated[
        str | None,
        Doc("Fixes the type to one tenant: every caller reads it there, and other appends are refused."),
    ] = None
    log: LogProperties = LogProperties()
    query: AggregateQueryProperties = AggregateQueryProperties()


class CatalogProperties(Properties):
    """`wow.catalog`: where stored queries are kept."""

    directory: Annotated[Path, Doc("The folder of stored queries.")] = Path("config/wow/catalog")


class WowProperties(Properties):
    """All the settings of a plane: the table `wow`, as `load_settings` returns it."""

    models: Annotated[tuple[str, ...], Doc("The modules that define the models.")] = ()
    follow: Annotated[
        bool, Doc("Off: this process runs no follower or subscription; `wowquery follow` runs them.")
    ] = True
    ddl: Annotated[
        Ddl, Doc("`auto` creates and updates tables, `validate` only checks them, `none` does neither.")
    ] = "auto"
    max_commit_size: Annotated[
        ByteSize, Positive, Doc("The most JSON that one commit's events may come to.")
    ] = ByteSize(16 * 1024 * 1024)
    write_timeout: Annotated[
        timedelta, Positive, Doc("How long an append, or any call to a store but a query, may wait.")
    ] = timedelta(seconds=30)
    query: QueryProperties = QueryProperties()
    stores: Mapping[str, StoreProperties] = field(default_factory=dict)
    aggregates: Mapping[str, AggregateProperties] = field(default_factory=dict)
    http: HttpProperties = HttpProperties()
    catalog: CatalogProperties = CatalogProperties()
    origins: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)
    """The file or variable behind each key that is not at its default."""
