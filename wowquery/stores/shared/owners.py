"""Speeds up queries that are scoped to an owner, on servers whose planner would scan the whole tenant."""

from collections.abc import MutableMapping, Sequence
from functools import lru_cache
from typing import Any, TypeGuard, TypeVar

from cachetools import TTLCache
from msgspec import structs

from wowquery.ir.conditions import (
    NEVER,
    AllOf,
    AnyOf,
    Compare,
    Condition,
    Field,
    In,
    IsNull,
    Not,
    SnapshotMatches,
    Value,
)
from wowquery.ir.statements import Bindings, CountStatement, Grouping, Measure, Select, Statement, Terms
from wowquery.stores.roles import Records
from wowquery.stores.shared.indexes import conjuncts
from wowquery.stores.values import StoreExplanation

S = TypeVar("S", Select, CountStatement, Grouping)

MAX_LOOKED_UP = 2000
"""The most aggregates that are looked up first. With more, a scan soon meets one that matches."""

_REMEMBERED_TENANTS = 10_000
_REMEMBERED_SECONDS = 10.0

_ID = Field(("aggregateId",), "text", nullable=False)
_TENANT, _OWNER, _SPACE = ("tenantId",), ("ownerId",), ("spaceId",)


class OwnerLookups(Records):
    """A wrapper of `Records` that first looks up the caller's few aggregates, and then queries those by id.

    It does so when the scope is "the caller's own or nobody's", and with `slow_joins` for any owner or space
    of event records. The scope stays in the statement, so a write between the two steps never reveals a
    record. A tenant whose aggregates are mostly nobody's needs no lookup, which is remembered for a while.
    """

    def __init__(self, records: Records, snapshots: Records, *, slow_joins: bool) -> None:
        self.capabilities = records.capabilities
        self.inner = records
        self._snapshots = snapshots
        self._slow_joins = slow_joins
        self._mostly_unowned: MutableMapping[int, bool] = TTLCache(_REMEMBERED_TENANTS, _REMEMBERED_SECONDS)

    async def select(self, select: Select, bindings: Bindings) -> Sequence[bytes]:
        if test := self._owner_test(select.where):
            select, bindings = await self._narrowed(select, test, bindings)
        return await self.inner.select(select, bindings)

    async def count(self, count: CountStatement, bindings: Bindings) -> int:
        if test := self._owner_test(count.where):
            count, bindings = await self._narrowed(count, test, bindings)
        return await self.inner.count(count, bindings)

    async def page(
        self, select: Select, count: CountStatement, bindings: Bindings
    ) -> tuple[Sequence[bytes], int]:
        if select.where == count.where and (test := self._owner_test(select.where)):
            select, bindings = await self._narrowed(select, test, bindings)
            count = structs.replace(count, where=select.where)
        return await self.inner.page(select, count, bindings)

    async def group(self, grouping: Grouping, bindings: Bindings) -> Sequence[Sequence[Any]]:
        if test := self._owner_test(grouping.where):
            grouping, bindings = await self._narrowed(grouping, test, bindings)
        return await self.inner.group(grouping, bindings)

    async def explain(self, statement: Statement, bindings: Bindings) -> StoreExplanation:
        return await self.inner.explain(statement, bindings)

    def _owner_test(self, where: Condition) -> Condition | None:
        """The part of a condition that is worth a lookup, if it has one."""
        for part in where.parts if type(where) is AllOf else ():
            if type(part) is SnapshotMatches:
                for test in reversed([*conjuncts(part.condition)]):
                    if _is_own_or_unowned(test) or (
                        self._slow_joins and _is_equality_on(test, _OWNER, _SPACE)
                    ):
                        return test
            # In an event's record the owner is the commit's, which the snapshots know nothing of.
            elif self.inner is self._snapshots and type(part) is AnyOf and _is_own_or_unowned(part):
                return part
        return None

    async def _narrowed(self, statement: S, test: Condition, bindings: Bindings) -> tuple[S, Bindings]:
        """An equivalent statement that names the aggregates which meet `test`, or scans if they are many."""
        where, cases = statement.where, _cases_of(test)
        scanned: Condition
        tenants: Sequence[Compare | In]
        scanned, tenants = _as_scan(where, test)
        # A hash, since the operands may be long. A collision only costs a scan.
        key = hash(tuple([bindings.values[each.slot] for each in tenants]))
        if not tenants or (len(cases) > 1 and key in self._mostly_unowned):
            return structs.replace(statement, where=scanned), bindings
        slot, found, total = len(bindings.values), [], 0
        for case in reversed(cases):
            if matches := await self._count_up_to(MAX_LOOKED_UP, (*tenants, case), bindings):
                found.append(case)
            if isinstance(case, IsNull) and await self._are_most(matches, tenants, bindings):
                self._mostly_unowned[key] = True
                return structs.replace(statement, where=scanned), bindings
            if (total := total + matches) >= MAX_LOOKED_UP:
                return structs.replace(statement, where=scanned), bindings
        if len(found) == 1 and isinstance(found[0], Compare) and not self._slow_joins:
            return structs.replace(statement, where=_replaced(where, test, found[0])), bindings
        # The unowned first, so that one which the caller comes to own meanwhile is in one list or both.
        ids = tuple(
            {id for case in reversed(cases) for id in await self._ids(AllOf((*tenants, case)), bindings)}
        )
        narrowed = AllOf((*conjuncts(scanned), In(_ID, slot))) if ids else NEVER
        return structs.replace(statement, where=narrowed), structs.replace(
            bindings, values=[*bindings.values, ids]
        )

    async def _are_most(self, unowned: int, tenants: Sequence[Condition], bindings: Bindings) -> bool:
        """Whether so many aggregates are unowned that a scan reads little more than a lookup would."""
        if not 0 < unowned < MAX_LOOKED_UP:
            return unowned > 0
        return await self._count_up_to(2 * unowned + 1, tenants, bindings) <= 2 * unowned

    async def _count_up_to(self, limit: int, parts: Sequence[Condition], bindings: Bindings) -> int:
        count = CountStatement(AllOf(tuple(parts)), len(bindings.values))
        return await self._snapshots.count(count, structs.replace(bindings, values=[*bindings.values, limit]))

    async def _ids(self, where: Condition, bindings: Bindings) -> list[str]:
        grouping = Grouping(where, (), (Terms(Value(_ID)),), (Measure("count"),))
        return [id for id, _ in await self._snapshots.group(grouping, bindings)]


def _cases_of(test: Condition) -> Sequence[Condition]:
    return test.parts if isinstance(test, AnyOf) else (test,)


@lru_cache(maxsize=256)
def _as_scan(where: Condition, test: Condition) -> tuple[Condition, Sequence[Compare | In]]:
    """A condition in a form that scans for `test`, and its tests of the tenant, unless a lookup is no use."""
    parts = list(conjuncts(where))
    # It means the same, and no compiler takes it for a range of an index.
    scanned = _replaced(where, test, Not(AllOf(tuple(map(Not, _cases_of(test))))))
    if any(_is_equality_on(part, _ID.steps) for part in parts):
        return scanned, ()
    return scanned, [part for part in parts if _is_equality_on(part, _TENANT)]


def _is_own_or_unowned(test: Condition) -> bool:
    match test:
        case AnyOf((Compare(own, "eq"), IsNull(nobody))):
            return own.steps == nobody.steps == _OWNER
        case _:
            return False


def _is_equality_on(part: Condition, *fields: object) -> TypeGuard[Compare | In]:
    """Whether a condition holds one of these fields to given values."""
    match part:
        case Compare(field, "eq") | In(field):
            return field.steps in fields
        case _:
            return False


def _replaced(where: Condition, old: Condition, new: Condition) -> Condition:
    match where:
        case AllOf(parts):
            return AllOf(tuple(_replaced(part, old, new) for part in parts))
        case SnapshotMatches(condition):
            return SnapshotMatches(_replaced(condition, old, new))
        case _:
            return new if where == old else where
