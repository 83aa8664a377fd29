"""Finds the few aggregates that a caller's scope leaves, for stores whose planner would scan the tenant."""

from collections.abc import Sequence
from typing import Any, TypeVar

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

_ID = Field(("aggregateId",), "text", nullable=False)
_TENANT, _OWNER, _SPACE = ("tenantId",), ("ownerId",), ("spaceId",)


class OwnerLookups(Records):
    """`Records` that first ask the index of owners how to run a statement.

    The scope stays in the statement, so a write between the two steps never reveals a record.
    They do so for "its own or nobody's", and with `slow_joins` for any owner or space of events.
    """

    def __init__(self, records: Records, snapshots: Records, *, slow_joins: bool) -> None:
        self.capabilities = records.capabilities
        self._records = records
        self._snapshots = snapshots
        self._slow_joins = slow_joins

    async def select(self, select: Select, call: Bindings) -> Sequence[bytes]:
        if test := self._slow_test(select.where):
            select, call = await self._narrowed(select, test, call)
        return await self._records.select(select, call)

    async def count(self, tally: CountStatement, call: Bindings) -> int:
        if test := self._slow_test(tally.where):
            tally, call = await self._narrowed(tally, test, call)
        return await self._records.count(tally, call)

    async def page(
        self, select: Select, tally: CountStatement, call: Bindings
    ) -> tuple[Sequence[bytes], int]:
        if select.where == tally.where and (test := self._slow_test(select.where)):
            select, call = await self._narrowed(select, test, call)
            tally = CountStatement(select.where, tally.limit)
        return await self._records.page(select, tally, call)

    async def group(self, grouping: Grouping, call: Bindings) -> Sequence[Sequence[Any]]:
        if test := self._slow_test(grouping.where):
            grouping, call = await self._narrowed(grouping, test, call)
        return await self._records.group(grouping, call)

    async def explain(self, statement: Statement, call: Bindings) -> StoreExplanation:
        return await self._records.explain(statement, call)

    def _slow_test(self, where: Condition) -> Condition | None:
        for part in where.parts if type(where) is AllOf else ():
            if type(part) is SnapshotMatches:
                for test in reversed([*conjuncts(part.condition)]):
                    if _is_own_or_unowned(test) or (self._slow_joins and _names(test, _OWNER, _SPACE)):
                        return test
            # In an event's record the owner is the commit's, which the snapshots know nothing of.
            elif self._records is self._snapshots and type(part) is AnyOf and _is_own_or_unowned(part):
                return part
        return None

    async def _narrowed(self, statement: S, test: Condition, call: Bindings) -> tuple[S, Bindings]:
        where, parts = statement.where, list(conjuncts(statement.where))
        tenants: list[Condition] = [part for part in parts if _names(part, _TENANT)]
        cases = test.parts if isinstance(test, AnyOf) else (test,)
        # It means the same, and no compiler takes it for a range of an index.
        scanned: Condition = _replaced(where, test, Not(AllOf(tuple(map(Not, cases)))))
        if not tenants or any(_names(part, _ID.steps) for part in parts):
            return structs.replace(statement, where=scanned), call
        slot, probe = len(call.values), structs.replace(call, values=[*call.values, MAX_LOOKED_UP])
        found, total = [], 0
        for case in reversed(cases):
            if count := await self._snapshots.count(CountStatement(AllOf((*tenants, case)), slot), probe):
                found.append(case)
            if (total := total + count) >= MAX_LOOKED_UP:
                return structs.replace(statement, where=scanned), call
        if len(found) == 1 and isinstance(found[0], Compare) and not self._slow_joins:
            return structs.replace(statement, where=_replaced(where, test, found[0])), call
        # The unowned first, so that one which the caller comes to own meanwhile is in one list or both.
        ids = tuple({id for case in reversed(cases) for id in await self._ids(AllOf((*tenants, case)), call)})
        narrowed = AllOf((*conjuncts(scanned), In(_ID, slot))) if ids else NEVER
        return structs.replace(statement, where=narrowed), structs.replace(call, values=[*call.values, ids])

    async def _ids(self, where: Condition, call: Bindings) -> list[str]:
        grouping = Grouping(where, (), (Terms(Value(_ID)),), (Measure("count"),))
        return [id for id, _ in await self._snapshots.group(grouping, call)]


def _is_own_or_unowned(test: Condition) -> bool:
    match test:
        case AnyOf((Compare(own, "eq"), IsNull(nobody))):
            return own.steps == nobody.steps == _OWNER
        case _:
            return False


def _names(part: Condition, *fields: object) -> bool:
    """Whether it holds one of the fields to given values."""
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
