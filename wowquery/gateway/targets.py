"""What a query can be aimed at: an aggregate type's snapshots, its event records, or a dataset's rows.

The gateway builds one `QueryTarget` for each of them when the plane opens.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

from wowquery.admission import Permits
from wowquery.errors import InvalidQuery
from wowquery.gateway.answers import RecordMasker
from wowquery.gateway.deadlines import Deadlines
from wowquery.model.dataset import Dataset
from wowquery.model.records import RecordCodec
from wowquery.planning.access import Access
from wowquery.planning.context import PlanContext, RecordRules
from wowquery.planning.fields import SYSTEM_COLUMNS
from wowquery.projections.follower import Follower
from wowquery.projections.set_aside import SetAsideList
from wowquery.repository import ModelRepository, Repository
from wowquery.settings import AggregateProperties, WowProperties
from wowquery.stores.roles import Records


@dataclass(frozen=True, eq=False)
class QueryTarget:
    """One kind of record of one model, with all that it takes to query it."""

    declared_rules: RecordRules
    """What the planner must know, as of the plane's start. Plan with `rules`, which is up to date."""
    codec: RecordCodec[Any]
    records: Records
    """The store's handle, which runs statements."""
    permits: Permits
    backing: "LogBacking | None" = None
    """`None` for a dataset."""
    counts_cached: bool = False
    disabled: bool = False
    """Its store is in memory, and `memory.enabled` is off."""
    snapshots_by_model: Mapping[str, "QueryTarget"] = field(default_factory=dict, repr=False)
    """The snapshots of every aggregate type of the plane, which is where references lead."""
    deadlines: Deadlines = field(default_factory=Deadlines, repr=False)
    """Those of its reads that are under way."""

    @property
    def name(self) -> str:
        """The model's name."""
        return self.declared_rules.schema.model

    @property
    def rules(self) -> RecordRules:
        """The rules to plan with now: the declared ones, and whether some values were stored with no key."""
        if self.backing is not None and self.backing.followers[-1].checkpoint.unkeyed:
            return self._unkeyed_rules
        return self.declared_rules

    @property
    def followers(self) -> tuple[Follower, ...]:
        """The followers whose generations a query of it reads. A dataset has none."""
        return self.backing.followers if self.backing else ()

    @property
    def snapshots_beside_log(self) -> "QueryTarget":
        """The snapshots in the log's own store, which decide who sees an aggregate's past."""
        return (self.backing and self.backing.snapshots_beside_log) or self

    def joined(self, context: PlanContext) -> tuple["QueryTarget", ...]:
        """Return the targets that a planned query's statements join to this one, which may be among them."""
        return self._named(context.joined) if context.joined else ()

    def included(self, context: PlanContext) -> tuple["QueryTarget", ...]:
        """Return the targets that a planned query's `include` reads, among which this one may be."""
        return self._named(context.included)

    def touched(self, context: PlanContext) -> tuple["QueryTarget", ...]:
        """Return each target that a planned query reads: this one first, then those joined or included."""
        if not (context.joined or context.included):
            return (self,)
        return tuple(dict.fromkeys((self, *self.joined(context), *self.included(context))))

    def masker(self, access: Access) -> RecordMasker:
        """Return what masks this target's records for one reader."""
        bodies = access.gets_guarded_bodies or not self.declared_rules.guards_bodies
        return RecordMasker(self.codec, access.revealed, bodies)

    def require_enabled(self) -> None:
        """Refuse a query of a store in memory, if the settings forbid those."""
        if self.disabled:
            raise InvalidQuery.at(
                "",
                "unsupported-capability",
                f"{self.name} is held in memory: give it another store, or turn on wow.query.memory.enabled",
            )

    def _named(self, models: Iterable[str]) -> tuple["QueryTarget", ...]:
        return tuple([self.snapshots_by_model[name] for name in models])

    @cached_property
    def _unkeyed_rules(self) -> RecordRules:
        snapshots = self.declared_rules.snapshots
        return replace(
            self.declared_rules, unkeyed=True, snapshots=snapshots and replace(snapshots, unkeyed=True)
        )


@dataclass(frozen=True, eq=False)
class LogBacking:
    """The log and the followers that make an aggregate type's records. A dataset has none."""

    repository: ModelRepository[Any]
    followers: tuple[Follower, ...]
    """The follower of the records. Event records have a second: that of the snapshots, which say who sees
    them."""
    snapshots_beside_log: QueryTarget | None
    """The snapshots in the log's own store. `None` if the target is those snapshots."""

    @property
    def is_ready(self) -> bool:
        """Whether the followers are running and far enough, so that a read need not wait."""
        return self.repository.is_readable(self.followers[0]) and self.followers[-1].readable

    @cached_property
    def set_aside_lists(self) -> tuple[SetAsideList, ...]:
        """The lists of set-aside aggregates, whose later commits the records lack.

        That of the log's own store is among them, since a copy may not have come as far.
        """
        return tuple(
            each.set_aside for each in dict.fromkeys((self.repository.snapshots_beside_log, *self.followers))
        )

    @property
    def may_have_set_aside(self) -> bool:
        """Whether any aggregate may be set aside. If not, a read can skip the lists."""
        # Every read asks twice, and `any` takes several times as long.
        for each in self.set_aside_lists:  # noqa: SIM110
            if each.may_have_any:
                return True
        return False


def lacks_log(snapshots: QueryTarget, what: str, at: str = "") -> InvalidQuery:
    """Make the error for a read that needs a log, of a model that has no events. `what` is what it wants."""
    if engine := snapshots.backing and snapshots.backing.repository.model.engine:
        kind, way_out = f"a listing of {engine}'s runs", f"read their histories in {engine}"
    else:
        kind, way_out = "a projection", "read its sources"
    return InvalidQuery.at(
        at,
        "unsupported-capability",
        f"{snapshots.name} is {kind}, which has no {what}: read its rows as they are now, or {way_out}",
    )


@dataclass(frozen=True)
class OpenDataset:
    """A dataset whose table has been opened, as the plane's start hands it to the gateway."""

    dataset: Dataset[Any]
    records: Records
    permits: Permits


def dataset_target(opened: OpenDataset, settings: WowProperties) -> QueryTarget:
    """Build the target of a dataset's rows."""
    dataset = opened.dataset
    identity = dataset.identity[0] if len(dataset.identity) == 1 else None
    columns = {"id": identity, "tenant": dataset.tenant, "owner": dataset.owner, "space": dataset.space}
    rules = RecordRules(
        schema=dataset.rows.schema,
        capabilities=opened.records.capabilities,
        columns={role: column for role, column in columns.items() if column is not None},
        display_comparable=settings.query.sensitivity.display_comparable,
    )
    return QueryTarget(rules, dataset.rows, opened.records, opened.permits)


def repository_targets(
    repositories: Iterable[ModelRepository[Any]], permits: Mapping[str, Permits], settings: WowProperties
) -> list[QueryTarget]:
    """Build the targets of all the aggregate types and projections, with their snapshots linked for
    references.
    """
    targets: list[QueryTarget] = []
    # Weak, because the planner's caches keep rules, and must not keep a closed plane's stores with them.
    snapshots_by_model = WeakValueDictionary[str, QueryTarget]()
    for repository in repositories:
        own = _targets_of(repository, permits, settings, snapshots_by_model)
        snapshots_by_model[repository.model.name] = own[0]
        targets += own
    return targets


def _targets_of(
    repository: ModelRepository[Any],
    permits: Mapping[str, Permits],
    settings: WowProperties,
    snapshots_by_model: Mapping[str, QueryTarget],
) -> tuple[QueryTarget, ...]:
    """Build one model's targets: its snapshots, and then its event records if it has any.

    A projection has none. Nor has an engine's workflow, whose log holds only what a follower happened to see.
    """
    query = settings.query

    def target_of(rules: RecordRules, beside_log: QueryTarget | None, *followers: Follower) -> QueryTarget:
        follower = followers[0]
        events = rules.schema.kind == "events"
        return QueryTarget(
            rules if events else replace(rules, store=follower.store.context.name, models=snapshots_by_model),
            repository.model.events if events else repository.model.snapshots,
            follower.view.records,
            permits[follower.store.context.name],
            LogBacking(repository, followers, beside_log),
            counts_cached=not events or query.count_cache.events.enabled,
            disabled=follower.store.in_memory and not query.memory.enabled,
            snapshots_by_model=snapshots_by_model,
        )

    def snapshots_of(follower: Follower, beside_log: QueryTarget | None) -> QueryTarget:
        return target_of(_snapshot_rules(repository, follower, settings), beside_log, follower)

    snapshots = beside_log = snapshots_of(repository.snapshots_beside_log, None)
    if repository.snapshots is not repository.snapshots_beside_log:
        snapshots = snapshots_of(repository.snapshots, beside_log)
    if not isinstance(repository, Repository) or repository.model.engine:
        return (snapshots,)
    rules = _event_rules(repository, settings)
    return snapshots, target_of(rules, beside_log, repository.events, repository.snapshots_beside_events)


def _snapshot_rules(
    repository: ModelRepository[Any], follower: Follower, settings: WowProperties
) -> RecordRules:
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
        spellings=repository.spellings,
    )


def _event_rules(repository: Repository[Any], settings: WowProperties) -> RecordRules:
    snapshots = _snapshot_rules(repository, repository.snapshots_beside_events, settings)
    return replace(
        snapshots,
        schema=repository.model.events.schema,
        capabilities=repository.events.view.records.capabilities,
        snapshots=snapshots,
        must_name_ids=_setting_that_requires_ids(repository, settings),
    )


def _setting_that_requires_ids(repository: Repository[Any], settings: WowProperties) -> str | None:
    """Name the setting by which a query of events must name its aggregates, if there is one.

    That is the most specific `events.unpinned` that is set, if it says `refuse`.
    """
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
