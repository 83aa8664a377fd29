"""What the gateway serves: each model's records, with their rules and their store."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from wowquery.admission import Permits
from wowquery.errors import InvalidQuery
from wowquery.feed.feed import Feed
from wowquery.feed.follower import Follower
from wowquery.model.dataset import Dataset
from wowquery.model.records import RecordType
from wowquery.planning.rules import SYSTEM_COLUMNS, Rules
from wowquery.settings import AggregateProperties, WowProperties
from wowquery.stores.roles import Records


@dataclass(frozen=True)
class ServedDataset:
    dataset: Dataset[Any]
    records: Records
    permits: Permits


@dataclass(frozen=True, eq=False)
class Followed:
    """Where an aggregate type's records come from."""

    feed: Feed[Any]
    follower: Follower
    home: "Served | None"
    """The snapshots in the log's own store, unless these are they."""


@dataclass(frozen=True, eq=False)
class Served:
    """A model's snapshots, its events, or a dataset."""

    declared: Rules
    record_type: RecordType[Any]
    records: Records
    permits: Permits
    followed: Followed | None = None
    counts_cached: bool = False
    disabled: bool = False
    """Its store is in memory, and `memory.enabled` is off."""

    @property
    def name(self) -> str:
        return self.declared.schema.model

    @property
    def rules(self) -> Rules:
        if self.followed is not None and self.followed.follower.checkpoint.unkeyed:
            return self._unkeyed
        return self.declared

    @property
    def home(self) -> "Served":
        """The snapshots that decide who sees an aggregate's past."""
        return (self.followed and self.followed.home) or self

    def require_enabled(self) -> None:
        if self.disabled:
            raise InvalidQuery.at(
                "",
                "unsupported-capability",
                f"{self.name} is held in memory: give it another store, or turn on wow.query.memory.enabled",
            )

    @cached_property
    def _unkeyed(self) -> Rules:
        snapshots = self.declared.snapshots
        return replace(self.declared, unkeyed=True, snapshots=snapshots and replace(snapshots, unkeyed=True))


def serve_dataset(given: ServedDataset, settings: WowProperties) -> Served:
    dataset = given.dataset
    identity = dataset.identity[0] if len(dataset.identity) == 1 else None
    columns = {"id": identity, "tenant": dataset.tenant, "owner": dataset.owner, "space": dataset.space}
    rules = Rules(
        schema=dataset.rows.schema,
        capabilities=given.records.capabilities,
        columns={role: column for role, column in columns.items() if column is not None},
        display_comparable=settings.query.sensitivity.display_comparable,
    )
    return Served(rules, dataset.rows, given.records, given.permits)


def serve_feed(
    feed: Feed[Any], permits: Mapping[str, Permits], settings: WowProperties
) -> tuple[Served, Served]:
    """Its snapshots, and its events."""
    query = settings.query

    def serve(rules: Rules, follower: Follower, home: Served | None) -> Served:
        events = rules.schema.kind == "events"
        return Served(
            rules,
            feed.model.events if events else feed.model.snapshots,
            follower.view.events if events else follower.view.snapshots,
            permits[follower.store.context.name],
            Followed(feed, follower, home),
            counts_cached=not events or query.count_cache.events.enabled,
            disabled=follower.store.in_memory and not query.memory.enabled,
        )

    home = serve(_snapshot_rules(feed, feed.home, settings), feed.home, None)
    snapshots = home
    if feed.snapshots is not feed.home:
        snapshots = serve(_snapshot_rules(feed, feed.snapshots, settings), feed.snapshots, home)
    return snapshots, serve(_event_rules(feed, settings), feed.events, home)


def _snapshot_rules(feed: Feed[Any], follower: Follower, settings: WowProperties) -> Rules:
    model = feed.model
    return Rules(
        schema=model.snapshots.schema,
        capabilities=follower.view.snapshots.capabilities,
        columns=SYSTEM_COLUMNS,
        display_comparable=settings.query.sensitivity.display_comparable,
        fixed_tenant=feed.tenant,
        owned=model.ownership == "owner",
        policy=model.policy,
        guards_bodies=model.guards_bodies,
        unkeyed=model.source is not None,
    )


def _event_rules(feed: Feed[Any], settings: WowProperties) -> Rules:
    snapshots = _snapshot_rules(feed, feed.events, settings)
    return replace(
        snapshots,
        schema=feed.model.events.schema,
        capabilities=feed.events.view.events.capabilities,
        snapshots=snapshots,
        must_name_ids=_refuses_unpinned(feed, settings),
    )


def _refuses_unpinned(feed: Feed[Any], settings: WowProperties) -> str | None:
    """The most specific `events.unpinned` that is set, if it says `refuse`."""
    name, store = feed.model.name, feed.events.store.context
    levels = {
        f'wow.aggregates."{name}"': settings.aggregates.get(
            name, AggregateProperties()
        ).query.events.unpinned,
        f"wow.stores.{store.name}": store.properties.query.events.unpinned,
        "wow": settings.query.events.unpinned,
    }
    prefix, value = next((prefix, value) for prefix, value in levels.items() if value is not None)
    return f"{prefix}.query.events.unpinned" if value == "refuse" else None
