"""`include`: which targets a page of records names, and the one query that reads them for each reference.

`ReadPath.include` runs those queries. The budget is applied to the ids, so that a refusal does not depend on
which targets exist or are hidden.
"""

from collections.abc import Collection, Iterator, Sequence

from wowquery.errors import InvalidQuery
from wowquery.language.filters import IdIn, Logical, Membership
from wowquery.language.queries import ListQuery
from wowquery.model.commits import AggregateKey
from wowquery.planning.access import Access
from wowquery.planning.includes import Include

TargetKeys = Sequence[Sequence[AggregateKey | None]]
"""For each record of a page, the keys of the targets that one reference names."""

_MOST_PAIRS = 1024
"""The most pairs of a tenant and an id that a query of several tenants may match."""


def target_keys(includes: Sequence[Include], records: Sequence[bytes], access: Access) -> list[TargetKeys]:
    """Return the keys that each reference names, or raise if they are more than the budget allows."""
    keys: list[TargetKeys] = [list(map(each.keys, records)) for each in includes]
    count, most = sum(sum(map(len, each)) for each in keys), access.budget.max_included_rows
    if count > most > 0:
        raise InvalidQuery.at(
            "include",
            "size-out-of-range",
            f"it would include {count} rows, above {most}: ask for fewer rows, stream them, "
            f"or raise {access.setting('max-included-rows')}",
        )
    return keys


def records_within_budget(includes: Sequence[Include], records: Sequence[bytes], access: Access) -> int:
    """Count the first records whose targets fit the budget together. The very first always counts."""
    count, most = 0, access.budget.max_included_rows
    if includes and most:
        for index, record in enumerate(records):
            count += sum(len(each.keys(record)) if each.many else 1 for each in includes)
            if count > most:
                return index or 1
    return len(records)


def target_queries(keys: Collection[AggregateKey], tenants: tuple[str, ...] | None) -> Iterator[ListQuery]:
    """Yield the query that reads these targets for a reader of `tenants`, or several if they span many.

    A query of several tenants asks each for the ids of all, so it may match more than is wanted. An `or` with
    a branch for each tenant would be exact, but takes a store many times as long to compile and to run.
    """
    by_tenant: dict[str, list[str]] = {}
    for tenant, id in keys:
        by_tenant.setdefault(tenant, []).append(id)
    if tenants is not None and len(tenants) == 1:
        if own := by_tenant.get(tenants[0]):
            yield ListQuery(IdIn("ids", tuple(own)))
        return
    batch: list[str] = []
    ids: set[str] = set()
    for tenant, its in by_tenant.items():
        if batch and (len(batch) + 1) * len(ids.union(its)) > _MOST_PAIRS:
            yield _in_tenants(batch, ids)
            batch, ids = [], set()
        batch.append(tenant)
        ids.update(its)
    if batch:
        yield _in_tenants(batch, ids)


def _in_tenants(tenants: Sequence[str], ids: Collection[str]) -> ListQuery:
    return ListQuery(Logical("and", (Membership("in", "tenantId", tuple(tenants)), IdIn("ids", tuple(ids)))))
