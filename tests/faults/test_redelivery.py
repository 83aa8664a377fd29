"""Work that comes again after an erasure, in a later process, brings nothing back.

Imports and catalog updates have such tests beside their others.
"""

import pytest

from tests.accounts import Deposited, accounts, balances
from tests.planes import plane_for
from tests.sources.lists import NO_POLLS, ListSource, deposit
from wowquery import AggregateNotFound, Commit, signal, until, workflow


@workflow("desk.approval")
class Approval:
    def __init__(self) -> None:
        self.approver = ""

    async def run(self, applicant: str) -> None:
        await until(lambda: self.approver == "last")

    @signal
    def approve(self, approver: str) -> None:
        self.approver = approver


@pytest.fixture(
    params=["sqlite", *(pytest.param(it, marks=pytest.mark.server) for it in ("postgres", "mongo"))]
)
def planes(request):
    stores = {"main": {"url": request.getfixturevalue(f"{request.param}_url")}}
    return lambda model: plane_for([model], stores=stores, query=NO_POLLS)


async def test_an_append_gets_its_first_receipt_through_a_rebuild_and_a_second_life(planes):
    def request(plane, id, expected):
        return plane.append(accounts, "ann", [Deposited(5)], request_id=id, expected_version=expected)

    async with planes(accounts) as plane:
        receipts = [await request(plane, "first", 0), await request(plane, "second", 1)]
        await plane.erase(accounts, "ann")
    async with planes(accounts) as plane:
        await plane.rebuild(accounts)
        assert [await request(plane, "first", 0), await request(plane, "second", 1)] == receipts
        assert await balances(plane) == {}
        receipts.append(await request(plane, "anew", 0))
        assert await request(plane, "second", 1) == receipts[1]
        assert await balances(plane) == {"ann": 5}
        await plane.erase(accounts, "ann")
        assert [await request(plane, id, None) for id in ("first", "second", "anew")] == receipts
        assert await balances(plane) == {}


async def test_append_all_skips_its_commits_in_every_batch_and_stores_the_others(planes):
    commits = [Commit(("ann", "bob")[n % 2], [Deposited(0)], request_id=n) for n in range(1100)]
    async with planes(accounts) as plane:
        await plane.append_all(accounts, commits[:1050:7])
        await plane.append_all(accounts, commits[1050:])
        await plane.erase(accounts, "ann")
    repeated = [it for it in commits[:1050] if it.id == "bob" or it.request_id % 7 == 0] + commits[1050:]
    async with planes(accounts) as plane:
        assert await plane.append_all(accounts, repeated * 2) == (450, 850)
        assert await balances(plane) == {"bob": 0}


async def test_a_workflows_start_and_signals_begin_no_run(planes):
    async def deliver(plane):
        return [
            await plane.start(Approval, "ann", {"applicant": "Ann"}, request_id="apply"),
            await plane.signal(Approval, "ann", "approve", {"approver": "first"}, request_id="one"),
            await plane.signal(Approval, "ann", "approve", {"approver": "last"}, request_id="two"),
        ]

    async with planes(Approval) as plane:
        receipts = await deliver(plane)
        await plane.erase(Approval, "ann")
        assert await deliver(plane) == receipts
    async with planes(Approval) as plane:
        assert await deliver(plane) == receipts
        with pytest.raises(AggregateNotFound):
            await plane.signal(Approval, "ann", "approve", {"approver": "first"})
        assert await plane.load(Approval, "ann") is None


async def test_a_followed_log_that_is_read_again_leaves_it_out(planes):
    source = ListSource(deposit("ann", 1), deposit("bob", 1), deposit("ann", 2))
    async with planes(source.model) as plane:
        await plane.erase(source.model, "ann")
    source.entries += [deposit("ann", 3), deposit("bob", 2)]
    async with planes(source.model) as plane:
        for _ in range(2):
            await plane.rebuild(source.model, reread=True)
            assert await balances(plane, source.model) == {"bob": 2}
        assert {it.id async for it, _ in plane.commits(source.model) if not it.erased} == {"bob"}
