"""Adds a reader's scope to its filter: the tenants, space and owner it may see, and the model's policy."""

from collections.abc import Callable, Sequence
from functools import partial

from wowquery.errors import Forbidden, QueryFailed
from wowquery.ir.conditions import ALWAYS, NEVER, Compare, Condition, In, IsNull, SnapshotMatches
from wowquery.ir.statements import Feature, JoinedModel
from wowquery.language.filters import Filter
from wowquery.model.caller import Caller
from wowquery.planning.access import NO_LIMITS, Access
from wowquery.planning.context import PlanContext, RecordRules
from wowquery.planning.filters import FilterLowerer, deleted_is, lower_filter
from wowquery.planning.operators import all_of, any_of, conjuncts, identifier_in, identifier_is


def scoped_filter(node: Filter, context: PlanContext) -> Condition:
    """Lowers a query's own filter, and joins it with the reader's scope.

    Snapshots must also be active, unless the filter tests deletion.
    """
    rules = context.rules
    lowerer = FilterLowerer(context, deletion_anywhere=False)
    faults_before = len(context.violations)
    own_filter = context.own_filter = lowerer.lower(node, rules.root, "filter")
    if rules.snapshots is None:
        scope = list(context.per_call(partial(_record_scope, rules)))
    elif len(context.violations) == faults_before:
        scope = list(context.per_call(partial(_event_scope, rules.snapshots, own_filter)))
    else:
        scope = [_tenant_condition(rules, context)]
    context.narrowed = own_filter != ALWAYS or scope.count(ALWAYS) < len(scope)
    if rules.schema.kind == "snapshot" and not lowerer.tests_deletion:
        scope.append(deleted_is(False, context))
    return all_of((*scope, own_filter))


def joined_models(context: PlanContext, known: tuple[JoinedModel, ...] = ()) -> tuple[JoinedModel, ...]:
    """Returns the reader's scope in each model that has been joined so far.

    `known` is what an earlier call gave. Those are kept, so that a policy runs once for all the joins.
    """
    added = list(context.joined.items())[len(known) :]
    return (*known, *(JoinedModel(name, visible_snapshots(rules, context)) for name, rules in added))


def visible_snapshots(rules: RecordRules, context: PlanContext) -> Condition:
    """Returns the condition that a snapshot is one that the reader gets by asking for all of its model's."""
    tenant, caller = context.per_call(partial(_record_scope, rules))
    # The order is that of `scoped_filter`, which says on which records a policy's arithmetic may fail.
    return all_of((tenant, caller, deleted_is(False, context)))


def needs_ids(rules: RecordRules, access: Access) -> bool:
    """Returns whether this reader's queries of events must name their aggregates."""
    caller = access.caller
    if rules.must_name_ids or rules.snapshots is None or caller is None:
        return rules.must_name_ids is not None
    restricted = rules.policy or caller.space or _restricted_to_owner(rules, caller)
    return bool(restricted) and Feature.JOIN in rules.capabilities.lacks


def _record_scope(rules: RecordRules, _: object, context: PlanContext) -> tuple[Condition, Condition]:
    """Returns the conditions on the tenant and for the caller, of snapshots or a dataset's rows."""
    return _tenant_condition(rules, context), _caller_condition(rules, context)


def _event_scope(
    snapshots: RecordRules, own_filter: Condition, _: object, context: PlanContext
) -> tuple[Condition, Condition]:
    """Returns the conditions on the tenant and for the caller, of event records."""
    return _tenant_condition(context.rules, context), _visible_aggregate(snapshots, own_filter, context)


def _tenant_condition(rules: RecordRules, context: PlanContext) -> Condition:
    tenants = rules.tenants_for(context.access)
    resolved = rules.role_fields.get("tenant")
    return ALWAYS if tenants is None or resolved is None else identifier_in(resolved, tenants, context)


def _caller_condition(rules: RecordRules, context: PlanContext) -> Condition:
    """Returns what a caller may see within its tenant, by its space, its owner and the policy."""
    caller = context.access.caller
    if caller is None:
        return ALWAYS
    parts = []
    if caller.space is not None and "space" in rules.role_fields:
        parts.append(identifier_is(rules.role_fields["space"], caller.space, context))
    if _restricted_to_owner(rules, caller):
        resolved = rules.role_fields["owner"]
        own = NEVER if caller.owner is None else identifier_is(resolved, caller.owner, context)
        parts.append(any_of((own, IsNull(resolved.field))) if caller.unowned and resolved.nullable else own)
    if rules.policy is not None:
        parts.append(_policy_condition(rules.policy, caller, rules, context))
    return all_of(parts) if parts else ALWAYS


def _restricted_to_owner(rules: RecordRules, caller: Caller) -> bool:
    return (caller.owner is not None or caller.unowned) and rules.owned and "owner" in rules.role_fields


def _policy_condition(
    policy: Callable[[Caller], object], caller: Caller, rules: RecordRules, context: PlanContext
) -> Condition:
    """Calls the policy and lowers its filter.

    That filter is the application's own: it has no budget, and its faults are not for the caller to see.
    """
    policy_context = PlanContext(rules, Access(None, None, NO_LIMITS), context.now)
    policy_context.values, policy_context.relative_times = context.values, context.relative_times
    policy_context.privileged = True
    try:
        node = policy(caller)
        if not isinstance(node, Filter):
            raise TypeError(f"it returned {type(node).__name__}: return a filter, or raise Forbidden")
        condition = lower_filter(node, rules.root, policy_context, "policy")
        policy_context.raise_violations()
    except Forbidden:
        raise
    except Exception as error:
        raise QueryFailed(f"the policy of {rules.schema.model} failed: see the cause") from error
    return condition


def _visible_aggregate(snapshots: RecordRules, own_filter: Condition, context: PlanContext) -> Condition:
    """Returns the condition that an event's aggregate is one that the caller may see.

    The aggregate's current snapshot decides that, never the owner in the event's own commit.
    """
    rules = context.rules
    ids = named_ids(own_filter, context)
    if ids is None and rules.must_name_ids:
        _require_ids(context, f"{rules.must_name_ids} is refuse")
    visible = _caller_condition(snapshots, context)
    if visible in (ALWAYS, NEVER):
        return visible
    if Feature.JOIN not in rules.capabilities.lacks:
        return SnapshotMatches(visible)
    if ids is None:
        _require_ids(context, "its store cannot tell otherwise which of them this caller sees")
    elif context.visible_keys is None:
        context.unchecked_ids = ids
    return _aggregate_in(context.visible_keys or (), context)


def named_ids(own_filter: Condition, context: PlanContext) -> Sequence[str] | None:
    """Returns the aggregate ids that the filter's top `and` requires, or `None` if it names none."""
    if own_filter == NEVER:
        return ()
    field = context.rules.role_fields["id"].field
    for part in conjuncts(own_filter):
        if isinstance(part, In) and part.field == field:
            return tuple(context.values[part.slot])
        if isinstance(part, Compare) and part.field == field and part.comparison == "eq":
            return (context.values[part.slot],)
    return None


def _aggregate_in(keys: Sequence[tuple[str, str]], context: PlanContext) -> Condition:
    by_tenant: dict[str, list[str]] = {}
    for tenant, aggregate_id in keys:
        by_tenant.setdefault(tenant, []).append(aggregate_id)
    role_fields = context.rules.role_fields
    return any_of(
        all_of(
            (
                identifier_in(role_fields["tenant"], (tenant,), context),
                identifier_in(role_fields["id"], ids, context),
            )
        )
        for tenant, ids in by_tenant.items()
    )


def _require_ids(context: PlanContext, reason: str) -> None:
    context.add_violation(
        "filter",
        "aggregate-required",
        f"name the aggregates of {context.rules.schema.model} in the top `and`, with aggregate-id or "
        f"aggregate-ids: {reason}",
    )
