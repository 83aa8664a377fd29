"""What the gateway serves: each model's records, with their rules and their store."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from wowquery.admission import Permits
from wowquery.errors import InvalidQuery
from wowquery.gateway.answers import RecordMasker
from wowquery.model.dataset import Dataset
from wowquery.model.records import RecordCodec
from wowquery.planning.access import Access
from wowquery.planning.context import SYSTEM_COLUMNS, RecordRules
from wowquery.projections.follower import Follower
from wowquery.projections.set_aside import SetAsideList
from wowquery.repository import Repository
from wowquery.settings import AggregateProperties, WowProperties
from wowquery.stores.roles import Records


@dataclass(frozen=True)
class OpenDataset:
    dataset: Dataset[Any]
    records: Records
    permits: Permits


@dataclass(frozen=True, eq=False)
class LogBacking:
    """Where an aggregate type's records come from."""

    repository: Repository[Any]
    followers: tuple[Follower, ...]
    """That of the records, and for event records, that of the snapshots which say who sees them."""
    home: "QueryTarget | None"
    """The snapshots in the log's own store, unless these are they."""

    @property
    def is_ready(self) -> bool:
        return self.followers[0].ready and self.followers[-1].ready

    @cached_property
    def set_aside(self) -> tuple[SetAsideList, ...]:
        """The lists that tell what the records lack. A copy may not have come as far as the log's store."""
        return tuple(
            each.set_aside for each in dict.fromkeys((self.repository.snapshots_beside_log, *self.followers))
        )

    @property
    def may_lack_any(self) -> bool:
        # Every read asks twice, and `any` takes several times as long.
        for each in self.set_aside:  # noqa: SIM110
            if each.may_have_any:
                return True
        return False


@dataclass(frozen=True, eq=False)
class QueryTarget:
    """A model's snapshots, its events, or a dataset."""

    declared_rules: RecordRules
    record_type: RecordCodec[Any]
    records: Records
    permits: Permits
    backing: LogBacking | None = None
    counts_cached: bool = False
    disabled: bool = False
    """Its store is in memory, and `memory.enabled` is off."""

    @property
    def name(self) -> str:
        return self.declared_rules.schema.model

    @property
    def rules(self) -> RecordRules:
        if self.backing is not None and self.backing.followers[-1].checkpoint.unkeyed:
            return self._unkeyed
        return self.declared_rules

    @property
    def home(self) -> "QueryTarget":
        """The snapshots that decide who sees an aggregate's past."""
        return (self.backing and self.backing.home) or self

    def masker(self, access: Access) -> RecordMasker:
        bodies = access.gets_guarded_bodies or not self.declared_rules.guards_bodies
        return RecordMasker(self.record_type, access.revealed, bodies)

    def require_enabled(self) -> None:
        if self.disabled:
            raise InvalidQuery.at(
                "",
                "unsupported-capability",
                f"{self.name} is held in memory: give it another store, or turn on wow.query.memory.enabled",
            )

    @cached_property
    def _unkeyed(self) -> RecordRules:
        snapshots = self.declared_rules.snapshots
        return replace(
            self.declared_rules, unkeyed=True, snapshots=snapshots and replace(snapshots, unkeyed=True)
        )


def serve_dataset(given: OpenDataset, settings: WowProperties) -> QueryTarget:
    dataset = given.dataset
    identity = dataset.identity[0] if len(dataset.identity) == 1 else None
    columns = {"id": identity, "tenant": dataset.tenant, "owner": dataset.owner, "space": dataset.space}
    rules = RecordRules(
        schema=dataset.rows.schema,
        capabilities=given.records.capabilities,
        columns={role: column for role, column in columns.items() if column is not None},
        display_comparable=settings.query.sensitivity.display_comparable,
    )
    return QueryTarget(rules, dataset.rows, given.records, given.permits)


def serve_repository(
    repository: Repository[Any], permits: Mapping[str, Permits], settings: WowProperties
) -> tuple[QueryTarget, QueryTarget]:
    """Its snapshots, and its events."""
    query = settings.query

    def serve(rules: RecordRules, follower: Follower, home: QueryTarget | None) -> QueryTarget:
        events = rules.schema.kind == "events"
        return QueryTarget(
            rules,
            repository.model.events if events else repository.model.snapshots,
            follower.view.records,
            permits[follower.store.context.name],
            LogBacking(
                repository, (follower, repository.snapshots_beside_events) if events else (follower,), home
            ),
            counts_cached=not events or query.count_cache.events.enabled,
            disabled=follower.store.in_memory and not query.memory.enabled,
        )

    home = serve(
        _snapshot_rules(repository, repository.snapshots_beside_log, settings),
        repository.snapshots_beside_log,
        None,
    )
    snapshots = home
    if repository.snapshots is not repository.snapshots_beside_log:
        snapshots = serve(
            _snapshot_rules(repository, repository.snapshots, settings), repository.snapshots, home
        )
    return snapshots, serve(_event_rules(repository, settings), repository.events, home)


def _snapshot_rules(repository: Repository[Any], follower: Follower, settings: WowProperties) -> RecordRules:
    model = repository.model
    return RecordRules(
        schema=model.snapshots.schema,
        capabilities=follower.view.records.capabilities,
        columns=SYSTEM_COLUMNS,
        display_comparable=settings.query.sensitivity.display_comparable,
        fixed_tenant=repository.tenant,
        owned=model.ownership == "owner",
        policy=model.policy,
        guards_bodies=model.guards_bodies,
        unkeyed=model.source is not None,
    )


def _event_rules(repository: Repository[Any], settings: WowProperties) -> RecordRules:
    snapshots = _snapshot_rules(repository, repository.snapshots_beside_events, settings)
    return replace(
        snapshots,
        schema=repository.model.events.schema,
        capabilities=repository.events.view.records.capabilities,
        snapshots=snapshots,
        must_name_ids=_refuses_unpinned(repository, settings),
    )


def _refuses_unpinned(repository: Repository[Any], settings: WowProperties) -> str | None:
    """The most specific `events.unpinned` that is set, if it says `refuse`."""
    name, store = repository.model.name, repository.events.store.context
    levels = {
        f'wow.aggregates."{name}"': settings.aggregates.get(
            name, AggregateProperties()
        ).query.events.unpinned,
        f"wow.stores.{store.name}": store.properties.query.events.unpinned,
        "wow": settings.query.events.unpinned,
    }
    prefix, value = next((prefix, value) for prefix, value in levels.items() if value is not None)
    return f"{prefix}.query.events.unpinned" if value == "refuse" else None
