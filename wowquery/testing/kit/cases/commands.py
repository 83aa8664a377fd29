"""The kit's tests of commands: commits that are stored together, `execute`, and unique values."""

import asyncio
from dataclasses import dataclass
from typing import Annotated, Any

import pytest

from wowquery import (
    DELETED,
    NOBODY,
    AggregateType,
    Commit,
    Deleted,
    F,
    ModelError,
    NotUnique,
    QueryPlane,
    Receipt,
    RequestConflict,
    Sensitive,
    Snapshot,
    Unique,
    VersionConflict,
)
from wowquery.testing.kit.harness import Harness, case


@dataclass(frozen=True)
class Account:
    """A balance, which `Moved` may not take below 0."""

    balance: int


@dataclass(frozen=True)
class Moved:
    """Money that came, or with a negative amount, left."""

    amount: int


@dataclass(frozen=True)
class Member:
    """A state with a value that is unique and sensitive."""

    email: Annotated[str | None, Unique(ignore_case=True), Sensitive("confidential")]


@dataclass(frozen=True)
class Named:
    """Gives a member its address, or with an empty one, deletes it."""

    email: Annotated[str | None, Sensitive("confidential")]


def _move(account: Account | None, event: Moved) -> Account:
    if (balance := (account.balance if account else 0) + event.amount) < 0:
        raise ValueError("overdrawn")
    return Account(balance)


def _name(member: object, event: Named) -> Member | Deleted:
    return DELETED if event.email == "" else Member(event.email)


current, savings = (
    AggregateType(f"kit.{name}", state=Account, events=[Moved], evolve=_move)
    for name in ("current", "savings")
)
members = AggregateType("kit.member", state=Member, events=[Named], evolve=_name)


async def _plane(harness: Harness, *models: AggregateType[Any]) -> QueryPlane:
    if harness.log_url is not None:
        pytest.skip("the store holds only copies")
    return await harness.plane(*models)


async def _balances(harness: Harness, plane: QueryPlane) -> list[int]:
    reader = harness.reader(plane)
    return [row.state.balance for it in (current, savings) for row in await reader.snapshots(it).list()]


async def _give(harness: Harness, plane: QueryPlane, id: str, email: str | None) -> bool:
    """Give a member an address, and say whether it was free."""
    try:
        await plane.append(members, id, [Named(email)], tenant=harness.tenant)
    except NotUnique:
        return False
    return True


class CommandCases:
    """The tests that this module adds to `StoreContract`."""

    @case
    async def test_commits_of_two_types_are_stored_together_once_or_not_at_all(
        self, harness: Harness
    ) -> None:
        plane, tenant = await _plane(harness, current, savings), harness.tenant
        await plane.append(current, "a", [Moved(10)], tenant=tenant)

        def transfer(request: str, version: int) -> list[Any]:
            return [
                (savings, Commit("b", [Moved(3)], tenant=tenant, request_id=request)),
                (current, Commit("a", [Moved(-3)], tenant=tenant, expected_version=version)),
            ]

        with pytest.raises(VersionConflict) as conflict:
            await plane.append_together(transfer("first", 2))
        assert (conflict.value.version, await _balances(harness, plane)) == (1, [10])

        receipts = await plane.append_together(transfer("first", 1))
        assert [each.version for each in receipts] == [1, 2]
        assert await plane.append_together(transfer("first", 1)) == receipts
        with pytest.raises(RequestConflict):
            await plane.append_together(
                [*transfer("first", 1), (current, Commit("c", [Moved(1)], tenant=tenant))]
            )
        assert await _balances(harness, plane) == [7, 3]

    @case
    async def test_commands_that_race_from_two_processes_keep_the_sum_and_apply_each_request_once(
        self, harness: Harness
    ) -> None:
        planes, tenant = [await _plane(harness, current, savings) for _ in range(2)], harness.tenant
        await planes[0].append_together(
            [(it, Commit("a", [Moved(20)], tenant=tenant)) for it in (current, savings)]
        )

        async def transfer(plane: QueryPlane, number: int) -> Receipt | None:
            source, target = (savings, current) if number % 3 == 0 else (current, savings)

            async def decide(row: Snapshot[Account] | None) -> list[Any]:
                other = await plane.load(target, "a", tenant=tenant)
                assert other is not None
                return [Moved(-1), (target, Commit("a", [Moved(1)], expected_version=other.version))]

            return await plane.execute(source, "a", decide, tenant=tenant, request_id=number)

        receipts = await asyncio.gather(*(transfer(plane, n) for n in range(12) for plane in planes))
        assert receipts[::2] == receipts[1::2]
        assert await _balances(harness, planes[0]) == [16, 24]

    @case
    async def test_a_command_that_writes_only_to_others_is_decided_again_if_its_aggregate_changed(
        self, harness: Harness
    ) -> None:
        (plane, other), tenant = [await _plane(harness, current, savings) for _ in range(2)], harness.tenant
        await plane.append(current, "a", [Moved(1)], tenant=tenant)

        async def copy_balance(row: Snapshot[Account] | None) -> list[Any]:
            assert row is not None
            if row.version == 1:
                await other.append(current, "a", [Moved(4)], tenant=tenant)
            return [(savings, Commit("b", [Moved(row.state.balance)]))]

        await plane.execute(current, "a", copy_balance, tenant=tenant)
        assert await _balances(harness, plane) == [5, 5]

    @case
    async def test_a_unique_value_is_held_until_it_is_changed_deleted_or_erased(
        self, harness: Harness
    ) -> None:
        plane, other = [await _plane(harness, members) for _ in range(2)]
        steps = [
            ("a", "é@x.test", True),
            ("b", "É@X.test", False),
            ("a", "É@x.test", True),
            ("b", None, True),
            ("c", None, True),
            ("a", "new@x.test", True),
            ("b", "é@x.test", True),
            ("b", "", True),
            ("c", "é@x.test", True),
            ("b", "é@x.test", False),
        ]
        for number, (id, email, is_free) in enumerate(steps):
            await harness.expect((id, email), _give(harness, (plane, other)[number % 2], id, email), is_free)
        await other.append(members, "a", [Named("é@x.test")], tenant=f"{harness.tenant}-other")

        await plane.rebuild(members)
        assert not await _give(harness, other, "d", "é@x.test")
        await plane.erase(members, "c", tenant=harness.tenant)
        assert await _give(harness, other, "d", "é@x.test")

    @case
    async def test_of_those_that_race_for_a_unique_value_one_gets_it(self, harness: Harness) -> None:
        planes = [await _plane(harness, members) for _ in range(3)]
        for email in (f"{number}@x.test" for number in range(5)):
            tries = (_give(harness, plane, f"{email}{n}", email) for n, plane in enumerate(planes * 2))
            assert sorted(await asyncio.gather(*tries)) == [False] * 5 + [True]

    @case
    async def test_commits_that_are_stored_together_may_swap_unique_values(self, harness: Harness) -> None:
        plane, tenant = await _plane(harness, members), harness.tenant

        async def name(**emails: str) -> None:
            await plane.append_together(
                [(members, Commit(id, [Named(it)], tenant=tenant)) for id, it in emails.items()]
            )

        await name(a="1", b="2")
        await name(a="2", b="1")
        with pytest.raises(NotUnique):
            await name(a="3", c="1")
        assert [await _give(harness, plane, "d", each) for each in "123"] == [False, False, True]

    @case
    async def test_a_constraint_that_stored_aggregates_break_stops_the_start(self, harness: Harness) -> None:
        harness.isolate()
        strict = AggregateType(
            "kit.current", state=Account, events=[Moved], evolve=_move, unique=[["state.balance"]]
        )
        plane = await _plane(harness, current)
        await plane.append_all(
            current, [Commit(id, [Moved(n)], tenant="t") for n, id in ((7, "a"), (8, "b"), (7, "c"))]
        )
        with pytest.raises(ModelError, match=r"'a' and 'c' in tenant 't' have the same state\.balance"):
            await _plane(harness, strict)

        await plane.append(current, "c", [Moved(2)], tenant="t")
        enforcing = await _plane(harness, strict)
        await plane.append(current, "d", [Moved(5)], tenant="t")
        for balance in (5, 7, 9):
            with pytest.raises(NotUnique):
                await enforcing.append(strict, "e", [Moved(balance)], tenant="t")

    @case
    async def test_nobody_takes_an_owner_or_a_space_away(self, harness: Harness) -> None:
        plane, tenant = await _plane(harness, current), harness.tenant
        await plane.append(current, "a", [Moved(1)], tenant=tenant, owner="o", space="s")
        await plane.append(current, "a", [Moved(1)], tenant=tenant, owner=NOBODY)
        assert await harness.reader(plane, owner="o").snapshots(current).count() == 0
        assert await harness.reader(plane, space="s").snapshots(current).count() == 1
        await plane.execute(current, "a", lambda row: [Moved(1)], tenant=tenant, space=NOBODY)
        assert await harness.reader(plane).snapshots(current).count(F.space_id.is_null()) == 1
