"""All that the planner knows of one kind of record, whoever asks.

What the planning of one call has gathered so far: its values and its faults.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, Literal, TypeAlias

from wowquery.errors import InvalidQuery, Violation
from wowquery.ir.conditions import ALWAYS, Condition, Slot
from wowquery.ir.statements import Capabilities, Feature
from wowquery.language.nodes import MAX_DEPTH
from wowquery.model.caller import Caller
from wowquery.model.commits import AggregateKey
from wowquery.model.schema.shapes import Schema
from wowquery.planning.access import Access
from wowquery.planning.faults import PlanFault
from wowquery.planning.fields import ResolvedField, resolve
from wowquery.planning.relative_times import RelativeTime

SYSTEM_COLUMNS: Mapping[str, str] = {
    "id": "aggregateId",
    "tenant": "tenantId",
    "owner": "ownerId",
    "space": "spaceId",
}


@dataclass(frozen=True, eq=False, kw_only=True)
class RecordRules:
    schema: Schema
    capabilities: Capabilities
    columns: Mapping[str, str]
    """The members that hold the `id`, `tenant`, `owner` and `space`, where the records have them."""
    display_comparable: bool = False
    fixed_tenant: str | None = None
    owned: bool = True
    """Whether a caller that has an owner sees only its own."""
    policy: Callable[[Caller], object] | None = None
    snapshots: "RecordRules | None" = None
    """For events: the rules of the snapshots that decide who sees them."""
    guards_bodies: bool = False
    must_name_ids: str | None = None
    """The setting, if one does, that refuses an events query which names no aggregate."""
    unkeyed: bool = False
    """As for a `ResolvedField`."""

    @cached_property
    def root(self) -> ResolvedField:
        return ResolvedField(self.schema, self.schema.root, self.unkeyed)

    @cached_property
    def places(self) -> Mapping[str, ResolvedField]:
        """Of the `columns`."""
        return {role: resolve(self.root, column) for role, column in self.columns.items()}

    @cached_property
    def key(self) -> tuple[ResolvedField, ...]:
        return tuple(resolve(self.root, name) for name in self.schema.key)

    @cached_property
    def indexes(self) -> tuple[tuple[ResolvedField, ...], ...]:
        """The key and the declared indexes, without the tenant that leads each."""
        tenant = self.columns.get("tenant")
        return tuple(
            tuple(resolve(self.root, path, True) for path in paths if path != tenant)
            for paths in (self.schema.key, *self.schema.indexes)
        )


Use: TypeAlias = Literal["compare", "aggregate"]
"""Filters and sorts compare. Groups and metrics aggregate."""

MAX_VIOLATIONS = 20
"""Looking for the nearest path takes a while, so a query with more faults is not read to its end."""


class PlanContext:
    """The state of planning one query."""

    def __init__(
        self, rules: RecordRules, access: Access, now: datetime, visible: Sequence[AggregateKey] | None = None
    ) -> None:
        self.rules = rules
        self.access = access
        self.budget = access.budget
        self.now = now
        self.relative_times: list[RelativeTime] = []
        """The filters whose bounds came from `now`."""
        self.values: list[Any] = []
        self.violations: list[Violation] = []
        self.nodes = 0
        """In the filter or expression that is being lowered."""
        self.privileged = False
        """It lowers a policy, which may use any field."""
        self.own_filter: Condition = ALWAYS
        """The query's own filter, without the scope."""
        self.narrowed = False
        """Whether the filter or the scope has any condition."""
        self.unchecked_ids: Sequence[str] = ()
        """Ids whose events a store that cannot join was asked for. The plan matches nothing: make it again
        with those of them that are `visible`."""
        self.visible = visible

    @property
    def hides_bodies(self) -> bool:
        return self.rules.guards_bodies and not self.access.gets_guarded_bodies

    def slot(self, value: object) -> Slot:
        self.values.append(value)
        return len(self.values) - 1

    def place(
        self, level: ResolvedField, path: str, use: Use = "compare", member: str = "field"
    ) -> ResolvedField:
        """The place of a path, if this reader may put it to that use."""
        try:
            place = resolve(level, path)
            if place.sensitivity or place.in_event_body:
                self.guard(place, use)
        except PlanFault as refusal:
            refusal.member = member
            raise
        return place

    def guard(self, place: ResolvedField, use: Use) -> None:
        if self.privileged:
            return
        code = "protected-comparison" if use == "compare" else "protected-aggregation"
        if place.in_event_body and self.hides_bodies:
            if self.access.without_bodies:
                model = self.rules.schema.model
                raise PlanFault(
                    code, f"the event bodies of {model} may hold secrets: give --bodies to query them"
                )
            raise PlanFault(
                code,
                f"only trusted readers may query the event bodies of {self.rules.schema.model}, "
                "unless the model says expose_events=True",
            )
        if place.sensitivity and use == "aggregate":
            raise PlanFault(code, f"{place.path} is sensitive, so it is never grouped or measured")
        if place.sensitivity == "confidential":
            raise PlanFault(code, f"{place.path} is confidential, so no filter or sort may use it")
        if place.sensitivity and not self.rules.display_comparable:
            raise PlanFault(
                code,
                f"{place.path} is sensitive: filters and sorts may use it only with "
                "wow.query.sensitivity.display-comparable on",
            )

    def count_node(self, at: str, depth: int) -> None:
        """Past a limit it raises at once, so that a huge filter is refused as quickly as a small one."""
        self.nodes += 1
        if depth > MAX_DEPTH:
            self.refuse(at, "filter-too-large", f"it is nested more than {MAX_DEPTH} deep: flatten it")
            self.raise_violations()
        if self.nodes > self.budget.max_filter_nodes > 0:
            self.refuse(
                at,
                "filter-too-large",
                f"the filter has more than {self.budget.max_filter_nodes} nodes: write `in` for many "
                f"values of one field, or raise {self.access.setting('max-filter-nodes')}",
            )
            self.raise_violations()

    def count_values(self, count: int, member: str = "values") -> None:
        if count > self.budget.max_filter_values > 0:
            raise PlanFault(
                "filter-too-large",
                f"{count} values are above {self.budget.max_filter_values}: split the query, "
                f"or raise {self.access.setting('max-filter-values')}",
                member,
            )

    def expensive(self, what: str, code: str = "expensive-operator-disabled") -> None:
        if not self.budget.allow_expensive_operators:
            raise PlanFault(
                code,
                f"{what} cannot use an index: leave it out, "
                f"or turn on {self.access.setting('allow-expensive-operators')}",
            )

    def need(self, feature: Feature) -> None:
        if reason := self.rules.capabilities.lacks.get(feature):
            raise PlanFault(
                "unsupported-capability", f"the store of {self.rules.schema.model} lacks {feature}: {reason}"
            )

    def refuse(self, at: str, code: str, message: str) -> None:
        self.violations.append(Violation(at, code, message))
        if len(self.violations) == MAX_VIOLATIONS:
            self.raise_violations()

    def note(self, refusal: PlanFault, at: str) -> None:
        self.refuse(f"{at}.{refusal.member}" if refusal.member else at, refusal.code, refusal.message)

    def raise_violations(self) -> None:
        if self.violations:
            raise InvalidQuery(violations=self.violations)
