"""`include`: which targets a page of records names, and the one query that reads them for each reference.

`ReadPath.include` runs those queries. The budget is applied to the ids, so that a refusal does not depend on
which targets exist or are hidden.
"""

from collections.abc import Iterable, Sequence

from wowquery.errors import InvalidQuery
from wowquery.language.filters import Filter, IdIn, IdIs, Logical
from wowquery.language.queries import ListQuery
from wowquery.model.commits import AggregateKey
from wowquery.planning.access import Access
from wowquery.planning.includes import Include

TargetKeys = Sequence[Sequence[AggregateKey | None]]
"""For each record of a page, the keys of the targets that one reference names."""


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


def target_queries(keys: TargetKeys, tenants: tuple[str, ...] | None) -> Iterable[ListQuery]:
    """Return the query that reads these targets for a reader of `tenants`, or none if no key is set."""
    by_tenant: dict[str, list[str]] = {}
    for tenant, id in filter(None, {key: None for each in keys for key in each}):
        by_tenant.setdefault(tenant, []).append(id)
    if tenants is not None and len(tenants) == 1:
        ids = by_tenant.get(tenants[0])
        return [ListQuery(IdIn("ids", tuple(ids)))] if ids else []
    parts: list[Filter] = [
        Logical("and", (IdIs("tenant-id", tenant), IdIn("ids", tuple(ids))))
        for tenant, ids in by_tenant.items()
    ]
    return [ListQuery(Logical("or", tuple(parts)))] if parts else []
