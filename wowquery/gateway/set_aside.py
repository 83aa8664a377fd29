"""Refuses the reads whose answers would lack the commits of an aggregate that is set aside."""

from datetime import datetime

from wowquery.gateway.bounds import timed
from wowquery.gateway.served import Served
from wowquery.language.filters import Deletion
from wowquery.model.commits import AggregateKey
from wowquery.planning.access import Access
from wowquery.planning.lowering import Lowering
from wowquery.planning.scope import scoped, tenants_of
from wowquery.projections.set_aside import AggregateSetAside, SetAside, SetAsideList


async def require_whole(served: Served, access: Access) -> None:
    """For a query."""
    rules = served.declared
    # A policy may go by the state, and the last good one does not say who may see the events after it.
    unjudged = rules.snapshots is not None and rules.policy is not None and access.caller is not None
    if access.stale and not unjudged:
        return
    tenants = tenants_of(rules, access)
    for each in await _updated(served, access):
        if entry := each.sample(tenants):
            way_out = "" if unjudged else ", and a stale read does without their later commits"
            if access.caller is not None:
                raise AggregateSetAside(
                    f"{served.name} has aggregates that are set aside: `wowquery status` says why{way_out}"
                )
            raise AggregateSetAside(
                f"{entry.described(served.name)}: `wowquery status` lists all that are{way_out}"
            )


async def entry_of(served: Served, access: Access, key: AggregateKey) -> SetAside | None:
    """For a read of one aggregate."""
    lists = () if access.stale else await _updated(served, access)
    return next((each.entries[key] for each in lists if key in each.entries), None)


def refusal(served: Served, access: Access, entry: SetAside) -> AggregateSetAside:
    """For a reader who sees the aggregate."""
    if access.caller is None:
        return entry.error(served.name)
    return AggregateSetAside(f"{served.name} {entry.id!r} is set aside: `wowquery status` says why")


def may_see(served: Served, access: Access, entry: SetAside, now: datetime) -> bool:
    """By its owner and space, for one that has no row. A policy needs a state, and so hides it."""
    # Imported here, because few programs have any other use for the memory store.
    from wowquery.stores.evaluation.conditions import EvaluationContext, matcher

    if served.declared.policy is not None and access.caller is not None:
        return False
    lowering = Lowering(served.declared, access, now)
    scope = scoped(Deletion("all"), lowering)
    keys = {"tenantId": entry.tenant, "aggregateId": entry.id, "ownerId": entry.owner, "spaceId": entry.space}
    return matcher(scope)(keys, EvaluationContext(lowering.values, served.declared.schema, {}))


async def _updated(served: Served, access: Access) -> tuple[SetAsideList, ...]:
    lists = served.followed.set_aside if served.followed else ()
    for each in lists:
        if each.is_outdated:
            await timed(served, access, each.update)
    return lists
