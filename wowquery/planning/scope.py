"""Adds what a reader may see to what it asked for."""

from collections.abc import Callable, Sequence

from wowquery.errors import Forbidden, QueryFailed
from wowquery.ir.conditions import ALWAYS, NEVER, Compare, Condition, In, IsNull, SnapshotMatches
from wowquery.ir.statements import Feature
from wowquery.language.filters import Filter
from wowquery.model.caller import Caller
from wowquery.planning.access import NO_LIMITS, Access
from wowquery.planning.context import PlanContext, RecordRules
from wowquery.planning.filters import Walk, deleted, lower_filter
from wowquery.planning.operators import all_of, any_of, conjuncts, identified


def scoped_filter(node: Filter, lowering: PlanContext) -> Condition:
    """A query's own filter, within the reader's scope, and on active snapshots unless it says otherwise."""
    rules = lowering.rules
    walk = Walk(lowering, anywhere=False)
    faults = len(lowering.violations)
    asked = lowering.own_filter = walk.lower(node, rules.root, "filter")
    scope = [_tenants(lowering)]
    if rules.snapshots is None:
        scope.append(_restriction(rules, lowering))
    elif len(lowering.violations) == faults:
        scope.append(_of_visible_aggregates(rules.snapshots, asked, lowering))
    lowering.narrowed = asked != ALWAYS or scope.count(ALWAYS) < len(scope)
    if rules.schema.kind == "snapshot" and not walk.tests_deletion:
        scope.append(deleted(False, lowering))
    return all_of((*scope, asked))


def needs_ids(rules: RecordRules, access: Access) -> bool:
    """Whether this reader's queries must name their aggregates."""
    caller = access.caller
    if rules.must_name_ids or rules.snapshots is None or caller is None:
        return rules.must_name_ids is not None
    restricted = rules.policy or caller.space or _held_to_owner(rules, caller)
    return bool(restricted) and Feature.JOIN in rules.capabilities.lacks


def tenants_of(rules: RecordRules, access: Access) -> tuple[str, ...] | None:
    """Those that a reader's queries cover. `None` for all."""
    return (rules.fixed_tenant,) if rules.fixed_tenant else access.tenants


def _tenants(lowering: PlanContext) -> Condition:
    rules = lowering.rules
    tenants = tenants_of(rules, lowering.access)
    place = rules.places.get("tenant")
    return ALWAYS if tenants is None or place is None else identified(place, tenants, lowering)


def _restriction(rules: RecordRules, lowering: PlanContext) -> Condition:
    """What of its tenant a caller sees."""
    caller = lowering.access.caller
    if caller is None:
        return ALWAYS
    parts = []
    if caller.space is not None and "space" in rules.places:
        parts.append(identified(rules.places["space"], (caller.space,), lowering))
    if _held_to_owner(rules, caller):
        place = rules.places["owner"]
        own = NEVER if caller.owner is None else identified(place, (caller.owner,), lowering)
        parts.append(any_of((own, IsNull(place.field))) if caller.unowned and place.nullable else own)
    if rules.policy is not None:
        parts.append(_by_policy(rules.policy, caller, rules, lowering))
    return all_of(parts) if parts else ALWAYS


def _held_to_owner(rules: RecordRules, caller: Caller) -> bool:
    return (caller.owner is not None or caller.unowned) and rules.owned and "owner" in rules.places


def _by_policy(
    policy: Callable[[Caller], object], caller: Caller, rules: RecordRules, lowering: PlanContext
) -> Condition:
    """The filter is the application's own: it has no budget, and its faults are not the caller's to see."""
    own = PlanContext(rules, Access(None, None, NO_LIMITS), lowering.now)
    own.values, own.relative_times, own.privileged = lowering.values, lowering.relative_times, True
    try:
        node = policy(caller)
        if not isinstance(node, Filter):
            raise TypeError(f"it returned {type(node).__name__}: return a filter, or raise Forbidden")
        condition = lower_filter(node, rules.root, own, "policy")
        own.raise_violations()
    except Forbidden:
        raise
    except Exception as error:
        raise QueryFailed(f"the policy of {rules.schema.model} failed: see the cause") from error
    return condition


def _of_visible_aggregates(snapshots: RecordRules, asked: Condition, lowering: PlanContext) -> Condition:
    """Events go by their aggregate as it is now, never by the owner in their own commit."""
    rules = lowering.rules
    ids = _named_ids(asked, lowering)
    if ids is None and rules.must_name_ids:
        _require_ids(lowering, f"{rules.must_name_ids} is refuse")
    restriction = _restriction(snapshots, lowering)
    if restriction in (ALWAYS, NEVER):
        return restriction
    if Feature.JOIN not in rules.capabilities.lacks:
        return SnapshotMatches(restriction)
    if ids is None:
        _require_ids(lowering, "its store cannot tell otherwise which of them this caller sees")
    elif lowering.visible is None:
        lowering.unchecked_ids = ids
    return _among(lowering.visible or (), lowering)


def _named_ids(asked: Condition, lowering: PlanContext) -> Sequence[str] | None:
    if asked == NEVER:
        return ()
    field = lowering.rules.places["id"].field
    for part in conjuncts(asked):
        if isinstance(part, In) and part.field == field:
            return tuple(lowering.values[part.slot])
        if isinstance(part, Compare) and part.field == field and part.comparison == "eq":
            return (lowering.values[part.slot],)
    return None


def _among(keys: Sequence[tuple[str, str]], lowering: PlanContext) -> Condition:
    by_tenant: dict[str, list[str]] = {}
    for tenant, aggregate_id in keys:
        by_tenant.setdefault(tenant, []).append(aggregate_id)
    places = lowering.rules.places
    return any_of(
        all_of((identified(places["tenant"], (tenant,), lowering), identified(places["id"], ids, lowering)))
        for tenant, ids in by_tenant.items()
    )


def _require_ids(lowering: PlanContext, reason: str) -> None:
    lowering.refuse(
        "filter",
        "aggregate-required",
        f"name the aggregates of {lowering.rules.schema.model} in the top `and`, with aggregate-id or "
        f"aggregate-ids: {reason}",
    )
