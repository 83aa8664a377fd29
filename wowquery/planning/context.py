"""What the planner works with: the fixed rules of one kind of record, and the state of planning one query."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, partial
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

from wowquery.errors import InvalidQuery, Violation
from wowquery.ir.conditions import ALWAYS, Condition, Link, Slot
from wowquery.ir.statements import Capabilities, Feature
from wowquery.language.nodes import MAX_DEPTH
from wowquery.model.caller import Caller
from wowquery.model.commits import AggregateKey
from wowquery.model.schema.shapes import Scalar, Schema
from wowquery.model.uuids import UuidSpellings
from wowquery.planning.access import Access
from wowquery.planning.faults import PlanFault
from wowquery.planning.fields import ResolvedField, resolve
from wowquery.planning.links import (
    MAX_REFERENCES,
    ResolvedReference,
    joined_root,
    resolve_reference,
    split_references,
)
from wowquery.planning.recording import RecordedStep, Recording
from wowquery.planning.reference_hints import name_hint, path_hint
from wowquery.planning.relative_times import RelativeTime

H = TypeVar("H", bound=Hashable)


Use: TypeAlias = Literal["compare", "aggregate"]
"""What a query does with a field. Filters and sorts compare; groups and metrics aggregate."""

MAX_VIOLATIONS = 20
"""Looking for the nearest path takes a while, so a query with more faults is not read to its end."""


class HasRules(Protocol):
    """Holds the rules of a model's snapshots, which may be replaced while the plane runs."""

    @property
    def rules(self) -> "RecordRules":
        """The rules to plan with now."""


@dataclass(frozen=True, eq=False, kw_only=True)
class RecordRules:
    """All that the planner knows of one kind of record, whoever asks: a model's snapshots, its events, or a
    dataset's rows.

    The gateway makes one for each at start-up. It hashes by identity, so it can key a cache.
    """

    schema: Schema
    capabilities: Capabilities
    columns: Mapping[str, str]
    """The member that has each of the roles `id`, `tenant`, `owner` and `space`, where the records have
    one."""
    display_comparable: bool = False
    """Whether filters and sorts may use fields that are marked `display`."""
    fixed_tenant: str | None = None
    """The one tenant that holds all the records, whatever the reader's."""
    owned: bool = True
    """Whether a caller that has an owner sees only the records of that owner."""
    policy: Callable[[Caller], object] | None = None
    """The application's function from a caller to a filter, which narrows the scope."""
    snapshots: "RecordRules | None" = None
    """For events: the rules of the snapshots that decide who sees them."""
    guards_bodies: bool = False
    """Whether event bodies may hold secrets, so that only trusted code may query them."""
    must_name_ids: str | None = None
    """The name of the setting that refuses an events query which names no aggregate, if one does."""
    unkeyed: bool = False
    """Some values were stored without a key, so any of the application's fields may compare as null."""
    spellings: UuidSpellings | None = None
    """How a followed log spells UUIDs. They change as it is imported, so read them only in `per_call`."""
    store: str | None = None
    """The name of the store that answers its queries. Only the records of one store are joined."""
    models: Mapping[str, HasRules] = field(default_factory=dict, repr=False)
    """The snapshots of all the plane's models, by name, among which its targets and referrers are found."""

    def tenants_for(self, access: Access) -> tuple[str, ...] | None:
        """Returns the tenants that a reader's queries cover, or `None` for all."""
        if self.fixed_tenant:
            return (self.fixed_tenant,)
        tenants = access.tenants
        return tuple(self.spellings.of("tenant", tenants)) if self.spellings and tenants else tenants

    @cached_property
    def root(self) -> ResolvedField:
        """The record itself, from which a query's paths start."""
        return ResolvedField(self.schema, self.schema.root, self.unkeyed, spellings=self.spellings)

    @cached_property
    def role_fields(self) -> Mapping[str, ResolvedField]:
        """The fields that `columns` names, by the same roles."""
        return {role: resolve(self.root, column) for role, column in self.columns.items()}

    @cached_property
    def key(self) -> tuple[ResolvedField, ...]:
        """The fields that identify a record. A dataset may have none."""
        return tuple(resolve(self.root, name) for name in self.schema.key)

    @cached_property
    def indexes(self) -> tuple[tuple[ResolvedField, ...], ...]:
        """The key and the declared indexes, without the tenant that leads each."""
        tenant = self.columns.get("tenant")
        return tuple(
            tuple(resolve(self.root, path, True) for path in paths if path != tenant)
            for paths in (self.schema.key, *self.schema.indexes)
        )

    @cached_property
    def references(self) -> Mapping[str, ResolvedReference]:
        """The schema's references, by name."""
        return {name: resolve_reference(self.root, each) for name, each in self.schema.references.items()}


class PlanContext:
    """The state of planning one query: its rules and reader, the operands bound so far, and the faults found.

    The checks raise `PlanFault`. `add_fault` records one so that planning can go on, and `raise_violations`
    raises them all as one `InvalidQuery`.
    """

    node_count = 0
    """The nodes so far in the filter or expression that is being lowered."""
    privileged = False
    """True while lowering a policy, which may use any field."""
    own_filter: Condition = ALWAYS
    """The query's own filter, without the scope."""
    narrowed = False
    """Whether the filter or the scope has any condition."""
    unchecked_ids: Sequence[str] = ()
    """The aggregates whose events were asked of a store that cannot join them to their snapshots. The plan
    then matches nothing. The gateway finds which of them the reader sees, and plans again with those as
    `visible_keys`."""
    followed: tuple[ResolvedField, ...] = ()
    """The targets that paths have led to so far, from the record that is being tested."""
    recording: Recording | None = None
    """Where `per_call` notes its steps, if the plan is to be cached."""
    _reference_count = 0

    def __init__(
        self,
        rules: RecordRules,
        access: Access,
        now: datetime,
        visible_keys: Sequence[AggregateKey] | None = None,
    ) -> None:
        self.rules = rules
        self.access = access
        self.budget = access.budget
        self.now = now
        self.visible_keys = visible_keys
        self.relative_times: list[RelativeTime] = []
        """The filters whose bounds came from `now`."""
        self.values: list[Any] = []
        """The operands bound so far, by slot."""
        self.violations: list[Violation] = []
        self.joined: dict[str, RecordRules] = {}
        """The models that the plan's statements join, by name."""
        self.included: dict[str, RecordRules] = {}
        """The models whose snapshots are fetched for `include`, by name."""

    @property
    def hides_bodies(self) -> bool:
        """Whether event bodies are closed to this reader."""
        return self.rules.guards_bodies and not self.access.gets_guarded_bodies

    def slot(self, value: object) -> Slot:
        """Binds a value, and returns the slot by which a statement refers to it."""
        self.values.append(value)
        return len(self.values) - 1

    def per_call(self, step: Callable[[Any, "PlanContext"], H], operand: object = None) -> H:
        """Takes a step of planning that the plan cache takes again on each call, and returns its outcome.

        Only such a step may read an operand, the caller, the tenants, the time or the bound values. It must
        get them from its arguments, and hold none of them. `operand` is the query, or that of the leaf that
        is being lowered: see `split_query`.
        """
        recording, self.recording = self.recording, None
        if recording is None:
            return step(operand, self)
        first_slot = len(self.values)
        try:
            outcome = step(operand, self)
        finally:
            self.recording = recording
        index = recording.index_of(operand)
        recording.steps.append(RecordedStep(step, index, self.rules, first_slot, len(self.values), outcome))
        return outcome

    def resolve(
        self, base: ResolvedField, path: str, use: Use = "compare", member: str = "field"
    ) -> ResolvedField:
        """Resolves a path, and checks that this reader may put the field to that use.

        A fault is blamed on the node's `member`.
        """
        try:
            if path.startswith("refs.") and base.is_stored_record:
                base, path = self._follow(base, path, use)
            resolved = resolve(base, path)
            if resolved.sensitivity or resolved.in_event_body:
                self.check_protection(resolved, use)
        except PlanFault as fault:
            fault.member = member
            if fault.code == "unknown-field" and base.is_stored_record:
                fault.message += path_hint(base, path, self.reachable_schemas())
            raise
        return resolved

    def check_target_may_show(self, reference: ResolvedReference, action: str) -> None:
        """Raises `PlanFault` if a reference's id is masked for this reader, who would learn it from an answer
        that holds its target.
        """
        level = reference.key.sensitivity
        if level == "confidential" or (level and not self.access.revealed):
            who = "only a revealed reader" if level == "display" else "no reader"
            raise PlanFault(
                "protected-comparison",
                f"{reference.key.path} is sensitive, and its target would show it: {who} may {action}",
            )

    def _follow(self, base: ResolvedField, path: str, use: Use) -> tuple[ResolvedField, str]:
        """Joins the references that a path begins with. Returns the last target, and the path within it."""
        rules = self.rules
        names, rest = split_references(path)
        for name in names:
            reference, target = self.reference(rules, name)
            if reference.declared.many:
                raise PlanFault(
                    "element-scope-required",
                    f"{name} names a list of {target.schema.model}: filter by it with element-match, "
                    f"as in F.refs.{name}.any(...)",
                )
            base, rules = joined_root(base, reference, self.join(reference, target, use), target.root), target
            if base not in self.followed:
                self.followed += (base,)
                self.count_reference()
        return base, rest or "aggregateId"

    def reachable(self, model: str) -> RecordRules | None:
        """Returns the rules of a model's snapshots, unless this reader's references may not reach them."""
        if self.access.models is not None and model not in self.access.models:
            return None
        found = self.rules.models.get(model)
        return found.rules if found else None

    def reachable_schemas(self) -> dict[str, Schema]:
        """Returns the schemas of all the models that are `reachable`, by name. An error names no other."""
        return {model: found.schema for model in self.rules.models if (found := self.reachable(model))}

    def reference(self, rules: RecordRules, name: str) -> tuple[ResolvedReference, RecordRules]:
        """Returns a model's reference of this name, and the rules of its target, or raises `PlanFault`.

        One that leads out of this reader's reach is refused as if it were not declared.
        """
        self.require_references()
        reference = rules.references.get(name)
        if reference and (target := self.reachable(reference.declared.target)):
            if target.spellings or rules.spellings:
                self.per_call(partial(_require_same_spellings, rules, reference, target))
            return reference, target
        hint = name_hint(rules.schema, name, self.reachable_schemas())
        raise PlanFault("unknown-field", f"{rules.schema.model} has no reference {name[:100]!r}: {hint}")

    def require_references(self) -> None:
        """Raises `PlanFault` unless references may be followed from these records."""
        if self.rules.schema.kind != "snapshot":
            raise PlanFault(
                "unsupported-capability", "only snapshots have references: query those, or filter by the id"
            )
        if self.privileged:
            raise PlanFault(
                "unsupported-capability",
                "a policy cannot follow references: keep what it needs in the model's own state",
            )

    def join(
        self, reference: ResolvedReference, other: RecordRules, use: Use = "compare", backwards: bool = False
    ) -> Link:
        """Notes that the statement joins another model, and returns the link, or raises `PlanFault`.

        `other` is the reference's target or, `backwards`, the model that declares it.
        """
        rules, model = self.rules, other.schema.model
        self.check_protection(reference.key, use)
        if backwards:
            self.check_target_may_show(reference, "find targets by it")
        if other.store != rules.store:
            raise PlanFault(
                "unsupported-capability",
                f"{rules.schema.model} and {model} are in different stores, which cannot be joined: "
                "have one store answer the queries of both, or use include",
            )
        if not (rules.capabilities.joins_references and other.capabilities.joins_references):
            raise PlanFault(
                "unsupported-capability",
                f"the store of {rules.schema.model} cannot join references: "
                "use include, or query a store that can",
            )
        self.joined.setdefault(model, other)
        return reference.link(model, not (rules if backwards else other).fixed_tenant)

    def count_reference(self) -> None:
        """Counts one join or `include`. Raises `PlanFault` if the query then has too many."""
        self._reference_count += 1
        maximum = min(self.budget.max_references or MAX_REFERENCES, MAX_REFERENCES)
        if self._reference_count > maximum:
            hint = f", or raise {self.access.setting('max-references')}" * (maximum < MAX_REFERENCES)
            raise PlanFault(
                "size-out-of-range", f"the query follows more than {maximum} references: split it{hint}"
            )

    def check_protection(self, resolved: ResolvedField, use: Use) -> None:
        """Raises `PlanFault` if the field is sensitive, or is in a guarded event body, and may not be put to
        that use.
        """
        if self.privileged:
            return
        code = "protected-comparison" if use == "compare" else "protected-aggregation"
        if resolved.in_event_body and self.hides_bodies:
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
        if resolved.sensitivity and use == "aggregate":
            raise PlanFault(code, f"{resolved.path} is sensitive, so it is never grouped or measured")
        if resolved.sensitivity == "confidential":
            raise PlanFault(code, f"{resolved.path} is confidential, so no filter or sort may use it")
        if resolved.sensitivity and not self.rules.display_comparable:
            raise PlanFault(
                code,
                f"{resolved.path} is sensitive: filters and sorts may use it only with "
                "wow.query.sensitivity.display-comparable on",
            )

    def count_node(self, at: str, depth: int) -> None:
        """Counts one node against the limits on size and depth.

        Past a limit it raises `InvalidQuery` at once, so that a huge filter is refused as quickly as a small
        one.
        """
        self.node_count += 1
        if depth > MAX_DEPTH:
            self.add_violation(at, "filter-too-large", f"it is nested more than {MAX_DEPTH} deep: flatten it")
            self.raise_violations()
        if self.node_count > self.budget.max_filter_nodes > 0:
            self.add_violation(
                at,
                "filter-too-large",
                f"the filter has more than {self.budget.max_filter_nodes} nodes: write `in` for many "
                f"values of one field, or raise {self.access.setting('max-filter-nodes')}",
            )
            self.raise_violations()

    def count_values(self, count: int, member: str = "values") -> None:
        """Raises `PlanFault` if a list of values is longer than the budget allows."""
        if count > self.budget.max_filter_values > 0:
            raise PlanFault(
                "filter-too-large",
                f"{count} values are above {self.budget.max_filter_values}: split the query, "
                f"or raise {self.access.setting('max-filter-values')}",
                member,
            )

    def check_expensive(self, what: str, code: str = "expensive-operator-disabled") -> None:
        """Raises `PlanFault` unless the budget allows operators that no index serves.

        `what` names the operator.
        """
        if not self.budget.allow_expensive_operators:
            raise PlanFault(
                code,
                f"{what} cannot use an index: leave it out, "
                f"or turn on {self.access.setting('allow-expensive-operators')}",
            )

    def require_feature(self, feature: Feature) -> None:
        """Raises `PlanFault`, with the store's reason, if the store lacks the feature."""
        if reason := self.rules.capabilities.lacks.get(feature):
            raise PlanFault(
                "unsupported-capability", f"the store of {self.rules.schema.model} lacks {feature}: {reason}"
            )

    def add_violation(self, at: str, code: str, message: str) -> None:
        """Records a violation at a path in the query. Raises `InvalidQuery` at `MAX_VIOLATIONS`."""
        self.violations.append(Violation(at, code, message))
        if len(self.violations) == MAX_VIOLATIONS:
            self.raise_violations()

    def add_fault(self, fault: PlanFault, at: str) -> None:
        """Records a fault that was raised for the node at this path in the query."""
        self.add_violation(f"{at}.{fault.member}" if fault.member else at, fault.code, fault.message)

    def raise_violations(self) -> None:
        """Raises `InvalidQuery` with all the violations recorded, if there are any."""
        if self.violations:
            raise InvalidQuery(violations=self.violations)


def _require_same_spellings(
    rules: RecordRules, reference: ResolvedReference, target: RecordRules, _: object, context: PlanContext
) -> None:
    """Refuses a reference whose two ends spell UUIDs differently, as it would lead to no target."""
    shape, way_out = reference.key.shape, "have the source read those columns as UUIDs, with uuids=[...]"
    is_uuid = isinstance(shape, Scalar) and shape.type == "uuid"
    if is_uuid and target.spellings and target.spellings.has_other_ids():
        raise PlanFault(
            "unsupported-capability",
            f"{reference.key.path} is a UUID, which the source of {target.schema.model} spells in another "
            f"way: {way_out}, or none, with uuids=False, or declare the field as str",
        )
    own, others = (it.tenants_for(context.access) for it in (rules, target))
    if own and others and not (rules.fixed_tenant or target.fixed_tenant) and set(own) != set(others):
        raise PlanFault(
            "unsupported-capability",
            f"{rules.schema.model} and {target.schema.model} spell their tenants differently: {way_out}",
        )
