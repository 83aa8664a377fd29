"""Rewrites conditions that follow references as semi-joins, and works out which indexes can answer those.

A *semi-join* is an `AnyTarget` or an `AnyReferrer`. It only asks whether a record of the other model exists,
so a store may begin on either side of it.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise, takewhile
from typing import TypeAlias, TypeVar

from msgspec.structs import replace

from wowquery.ir.arithmetic import may_be_refused
from wowquery.ir.conditions import (
    AllOf,
    AnyElement,
    AnyOf,
    AnyReferrer,
    AnyTarget,
    Compare,
    Computed,
    Condition,
    Exists,
    Field,
    In,
    IsNull,
    Link,
    Not,
    Slot,
    TextMatch,
)
from wowquery.ir.joins import joins_of, split_links
from wowquery.ir.statements import Statement
from wowquery.stores.shared.indexes import (
    IndexedRecords,
    conjuncts,
    equalities,
    needs_full_scan,
    uses_index_range,
    uses_lookup_index,
)

S = TypeVar("S", bound=Statement)

SemiJoin: TypeAlias = AnyTarget | AnyReferrer

TENANT = Field(("tenantId",), "text", nullable=False)
ID = Field(("aggregateId",), "text", nullable=False)


def filtered_by_semi_joins(statement: S) -> S:
    """An equivalent statement, whose filter has been through `with_semi_joins`."""
    return replace(statement, where=with_semi_joins(statement.where)) if statement.joined else statement


def with_semi_joins(condition: Condition) -> Condition:
    """An equivalent condition, in which each part that reads only one reference's target is a semi-join.

    Arithmetic keeps its links, since it may fail the query on a target that no match refers to.
    """
    if (link := _only_link(condition)) is not None:
        inner = _in_target(condition)
        if not holds_for_null(inner):
            return AnyTarget(link, with_semi_joins(inner))
        opposite = inner.part if isinstance(inner, Not) else Not(inner)
        return Not(AnyTarget(link, with_semi_joins(opposite)))
    match condition:
        case AllOf():
            return _with_parts_joined_once(AllOf, list(conjuncts(condition)))
        case AnyOf(parts):
            return _with_parts_joined_once(AnyOf, parts)
        case Not(part):
            return Not(with_semi_joins(part))
        case AnyTarget(_, inner) | AnyReferrer(_, inner):
            return replace(condition, condition=with_semi_joins(inner))
        case _:
            return condition


def _with_parts_joined_once(junction: type[AllOf | AnyOf], parts: Sequence[Condition]) -> Condition:
    """A junction in which the parts that read one target share a semi-join."""
    groups: dict[Link | int, list[Condition]] = {}
    for number, part in enumerate(parts):
        groups.setdefault(_only_link(part) or number, []).append(part)
    merged = (group[0] if len(group) == 1 else junction(tuple(group)) for group in groups.values())
    return junction(tuple(map(with_semi_joins, merged)))


def _only_link(condition: Condition) -> Link | None:
    """The link with which all of a condition's fields begin, if there is one and it has no arithmetic."""
    match condition:
        case AllOf(parts) | AnyOf(parts):
            links = set(map(_only_link, parts))
            return links.pop() if len(links) == 1 else None
        case Not(part):
            return _only_link(part)
        case AnyElement(_, inner) if _calculates(inner):
            return None
        case Compare() | In() | TextMatch() | IsNull() | Exists() | AnyElement():
            return next(iter(split_links(condition.field)[0]), None)
        case _:
            return None


def _calculates(condition: Condition) -> bool:
    match condition:
        case AllOf(parts) | AnyOf(parts):
            return any(map(_calculates, parts))
        case Not(inner) | AnyElement(_, inner):
            return _calculates(inner)
        case _:
            return isinstance(condition, Computed)


def _in_target(condition: Condition) -> Condition:
    """A condition that has an `_only_link`, with its fields made relative to that link's target."""
    match condition:
        case AllOf(parts) | AnyOf(parts):
            return type(condition)(tuple(map(_in_target, parts)))
        case Not(part):
            return Not(_in_target(part))
        case _:
            assert isinstance(condition, Compare | In | TextMatch | IsNull | Exists | AnyElement)
            return replace(condition, field=replace(condition.field, steps=condition.field.steps[1:]))


def holds_for_null(condition: Condition) -> bool:
    """Whether a condition is true where all its fields are missing, as in a null element or target."""
    match condition:
        case AllOf(parts):
            return all(map(holds_for_null, parts))
        case AnyOf(parts):
            return any(map(holds_for_null, parts))
        case Not(part):
            return not holds_for_null(part)
        case _:
            return isinstance(condition, IsNull)


def semi_joins(condition: Condition) -> list[SemiJoin]:
    """The distinct semi-joins in a condition, without those inside another."""
    match condition:
        case AllOf(parts) | AnyOf(parts):
            return list(dict.fromkeys(found for part in parts for found in semi_joins(part)))
        case Not(part):
            return semi_joins(part)
        case _:
            return [condition] if isinstance(condition, AnyTarget | AnyReferrer) else []


def refers_to_any(link: Link, slot: Slot) -> Condition:
    """The condition that a record's reference holds one of the keys in a slot."""
    condition: Condition = In(link.key, slot)
    for field in reversed(link.lists):
        condition = AnyElement(field, condition)
    return condition


def has_ordered_index(referrers: IndexedRecords, link: Link) -> bool:
    """Whether an ordered index begins with a reference's id."""
    return not link.lists and any(index[0] == link.key.steps for index in referrers.indexes if index)


def has_lookup_index(referrers: IndexedRecords, link: Link) -> bool:
    """Whether an index of lists or maps holds a reference's ids."""
    return referrers.candidates(refers_to_any(link, 0)) is not None


def pinned_tenant(where: Condition) -> Slot | None:
    """The slot of the one tenant that a condition allows, if it allows only one."""
    return equalities(where).get(TENANT.steps)


def other_side(link: Link, visible: Condition, condition: Condition, tenant: Slot | None) -> Condition:
    """The filter for the records that a link can reach from those of the tenant in a slot, or of any."""
    same = [Compare(TENANT, "eq", tenant)] if tenant is not None and link.same_tenant else []
    return AllOf((*same, visible, condition))


def narrowing_parts(records: IndexedRecords, where: Condition) -> Condition | None:
    """The parts of a filter that the records' own indexes answer, with its tenants, if it has any."""
    parts = [it for it in conjuncts(where) if not (may_be_refused(it) or semi_joins(it) or joins_of(it))]
    pinned = equalities(where)
    later = {
        after
        for index in records.indexes
        for _, after in takewhile(lambda it: it[0] in pinned, pairwise(index))
    }
    narrowing = [
        part
        for part in parts
        if is_narrowed(records, part) or (isinstance(part, Compare | In) and part.field.steps in later)
    ]
    return AllOf((*tenant_parts(where).parts, *narrowing)) if narrowing else None


def tenant_parts(where: Condition) -> AllOf:
    """The parts of a filter that say which tenants it covers."""
    tests = (part for part in conjuncts(where) if isinstance(part, Compare | In))
    return AllOf(tuple(part for part in tests if part.field.steps == TENANT.steps))


def is_narrowed(records: IndexedRecords, where: Condition) -> bool:
    """Whether some index leaves only a part of a tenant's records to read."""
    return uses_index_range(records, where) or uses_lookup_index(records, where)


def joins_by_scanning(
    records: IndexedRecords, others: Mapping[str, IndexedRecords], statement: Statement
) -> bool:
    """`needs_full_scan` for a statement with semi-joins: whether it reads all of a tenant's records of one of
    its models, for want of an index.
    """
    visible = {each.model: each.where for each in statement.joined}

    def finds_few(part: Condition, own: IndexedRecords) -> bool:
        """Whether indexes find the other model's matches, and then the records that those are joined to."""
        if not isinstance(part, AnyTarget | AnyReferrer):
            return False
        other, where = others[part.link.model], AllOf((visible[part.link.model], part.condition))
        if not (is_narrowed(other, where) or any(finds_few(each, other) for each in conjuncts(where))):
            return False
        return isinstance(part, AnyReferrer) or _is_indexed(own, part.link)

    if any(finds_few(part, records) for part in conjuncts(statement.where)):
        return False
    return needs_full_scan(records, statement) or (
        bool(semi_joins(statement.where)) and not is_narrowed(records, statement.where)
    )


def _is_indexed(referrers: IndexedRecords, link: Link) -> bool:
    return has_ordered_index(referrers, link) or has_lookup_index(referrers, link)
