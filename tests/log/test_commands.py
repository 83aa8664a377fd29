"""`execute` and `append_together`, beyond what the conformance kit holds of every store."""

import asyncio
import threading
from datetime import UTC, datetime

import pytest

from tests.accounts import Account, Closed, Deposited, accounts, balances, evolve, plane_on
from tests.planes import plane_for
from wowquery import (
    AggregateType,
    Commit,
    InvalidCommit,
    PlaneClosed,
    RequestConflict,
    VersionConflict,
)
from wowquery.repository import commands

ledgers = AggregateType("bank.ledger", state=Account, events=[Deposited, Closed], evolve=evolve)


def two_types(folder, **wow):
    return plane_for(
        [accounts, ledgers], **{"stores": {"main": {"url": f"sqlite:///{folder}/log.db"}}, **wow}
    )


@pytest.fixture
async def plane(tmp_path):
    async with two_types(tmp_path) as opened:
        yield opened


@pytest.fixture
async def other(plane, tmp_path):
    async with two_types(tmp_path) as opened:
        yield opened


def withdraw_all(row):
    if not row.state.balance:
        raise ValueError("nothing is left")
    return [Deposited(-row.state.balance)]


async def test_a_repeated_command_gets_its_first_receipt_without_deciding(plane, other):
    await plane.append(accounts, "a", [Deposited(5)])
    first = await plane.execute(accounts, "a", withdraw_all, request_id="r")
    assert await other.execute(accounts, "a", withdraw_all, request_id="r") == first
    with pytest.raises(ValueError, match="nothing is left"):
        await plane.execute(accounts, "a", withdraw_all, request_id="another")

    await plane.erase(accounts, "a")
    assert await other.execute(accounts, "a", withdraw_all, request_id="r") == first
    assert await balances(plane) == {}


@pytest.mark.parametrize("then", ["raise", "nothing", "events"])
async def test_a_repeat_that_is_stored_while_the_command_decides_gives_its_receipt(plane, other, then):
    await plane.append(accounts, "a", [Deposited(5)])
    receipts = []

    async def decide(row):
        receipts.append(await other.execute(accounts, "a", withdraw_all, request_id="r"))
        if then == "raise":
            raise ValueError("it has been paid")
        return [Deposited(-1)] if then == "events" else []

    assert [await plane.execute(accounts, "a", decide, request_id="r", attempts=1)] == receipts
    assert await balances(plane) == {"a": 0}


async def test_a_command_that_keeps_losing_ends_after_its_attempts(plane, other, monkeypatch):
    monkeypatch.setattr(commands, "_LONGEST_RESERVATION", 0)
    seen = []

    async def decide(row):
        seen.append(row and row.version)
        await other.append(accounts, "a", [Deposited(1)])
        return [Deposited(100)]

    with pytest.raises(VersionConflict) as conflict:
        await plane.execute(accounts, "a", decide, attempts=4)
    assert (seen, conflict.value.version, await balances(plane)) == ([None, 1, 2, 3], 4, {"a": 4})


async def test_a_command_gets_through_beside_a_process_that_never_stops_appending(plane, other):
    async def flood():
        while True:
            await other.append(accounts, "a", [Deposited(0)])

    async def decide(row):
        await asyncio.sleep(0.02)
        return [Deposited(1)]

    flooding = asyncio.create_task(flood())
    try:
        await plane.execute(accounts, "a", decide)
    finally:
        flooding.cancel()
    assert await balances(plane) == {"a": 1}


async def test_commands_of_one_process_on_one_aggregate_do_not_conflict(plane):
    def double_or_start(row):
        return [Deposited(row.state.balance if row else 1)]

    await asyncio.gather(*(plane.execute(accounts, "a", double_or_start, attempts=1) for _ in range(40)))
    assert await balances(plane) == {"a": 2**39}


async def test_a_command_that_is_cancelled_while_it_waits_lets_none_go_out_of_turn(plane):
    async def decide(row):
        await asyncio.sleep(0.01)
        return [Deposited(1)]

    first, second, third = (
        asyncio.create_task(plane.execute(accounts, "a", decide, attempts=1)) for _ in range(3)
    )
    await asyncio.sleep(0)
    second.cancel()
    assert [it.version for it in await asyncio.gather(first, third)] == [1, 2]


async def test_a_command_whose_repeat_was_stored_and_erased_meanwhile_brings_nothing_back(plane, other):
    async def decide(row):
        await other.append(accounts, "a", [Deposited(1)], request_id="r")
        await other.erase(accounts, "a")
        return [Deposited(1)]

    assert (await plane.execute(accounts, "a", decide, request_id="r")).position == 1
    assert await balances(plane) == {}


async def test_concurrent_commands_share_their_reads_and_each_gets_its_own_answer(plane):
    def deposit_again(number, request):
        return plane.execute(accounts, number, lambda row: [Deposited(row.state.balance)], request_id=request)

    numbers = range(20, 100)
    await plane.append_all(accounts, [Commit(n, [Deposited(n)], request_id=n % 2) for n in numbers])
    calls = [asyncio.create_task(deposit_again(n, 1)) for n in numbers]
    await asyncio.sleep(0)
    calls[1].cancel()
    receipts = await asyncio.gather(*calls[2:])
    assert [each.version for each in receipts] == [2 - n % 2 for n in numbers[2:]]
    assert [each.position for each in receipts[1::2]] == [n - 19 for n in numbers[3::2]]
    await calls[0]
    assert await balances(plane) == {str(n): n * (2 - n % 2) for n in numbers}


async def test_a_command_that_runs_another_on_its_own_aggregate_does_not_hang(plane, monkeypatch):
    monkeypatch.setattr(commands, "_LONGEST_TURN", 0.01)

    async def decide(row):
        if row is None:
            await plane.execute(accounts, "a", lambda _: [Deposited(1)])
        return [Deposited(10)]

    await plane.execute(accounts, "a", decide)
    assert await balances(plane) == {"a": 11}


async def test_a_command_is_decided_again_if_its_aggregate_was_replaced_at_the_same_version(plane, other):
    await plane.append(accounts, "a", [Deposited(5)])

    async def decide(row):
        if row.state.balance == 5:
            await other.erase(accounts, "a")
            await other.append(accounts, "a", [Deposited(2)])
        return withdraw_all(row)

    await plane.execute(accounts, "a", decide)
    assert await balances(plane) == {"a": 0}


async def test_a_conflict_that_deciding_again_does_not_change_ends_the_command(plane):
    await plane.append(ledgers, "l", [Deposited(1)])
    calls = []

    def decide(row):
        calls.append(row)
        return [Deposited(1), (ledgers, Commit("l", [Deposited(1)], expected_version=0))]

    with pytest.raises(VersionConflict, match="is at version 1, not 0"):
        await plane.execute(accounts, "a", decide)
    assert calls == [None, None]


async def test_a_conflict_that_decide_raises_is_not_retried(plane):
    calls = []

    def decide(row):
        calls.append(row)
        raise VersionConflict("the client's copy is old")

    with pytest.raises(VersionConflict, match="client's copy"):
        await plane.execute(accounts, "a", decide)
    assert calls == [None]


@pytest.mark.parametrize("nothing", [[], (), None, iter([])])
async def test_no_events_give_no_receipt(plane, nothing):
    assert await plane.execute(accounts, "a", lambda row: nothing, request_id="r") is None
    assert await balances(plane) == {}


async def test_a_pair_takes_the_tenant_time_and_operator_of_its_command_but_not_its_owner(plane):
    def decide(row):
        yield ledgers, Commit("l", [Deposited(2)])
        yield Deposited(1)

    when = datetime(2020, 1, 1, tzinfo=UTC)
    await plane.append(ledgers, "first", [Deposited(1)], tenant="t")
    receipt = await plane.execute(accounts, "a", decide, tenant="t", owner="o", operator="me", time=when)
    row, own = await plane.load(ledgers, "l", tenant="t"), await plane.load(accounts, "a", tenant="t")
    assert (row.owner_id, row.operator.id, row.last_event_time) == (None, "me", when)
    assert (own.owner_id, receipt.position) == ("o", 1)


async def test_a_pair_of_a_type_with_a_fixed_tenant_keeps_that_one(tmp_path):
    pair = ledgers, Commit[Deposited]("l", [Deposited(2)])
    async with two_types(tmp_path, aggregates={ledgers.name: {"tenant": "bank"}}) as plane:
        await plane.execute(accounts, "a", lambda row: [Deposited(1), pair], tenant="t")
        assert (await plane.load(ledgers, "l")).tenant_id == "bank"


async def test_no_commit_of_a_group_is_left_out_as_a_repeat_of_another_in_it(plane):
    moves = [("a", -10), ("b", 5), ("b", 5)]
    with pytest.raises(InvalidCommit, match=r"'r' is on 2 commits of bank\.account 'b'"):
        await plane.append_together((accounts, Commit(id, [Deposited(n)], request_id="r")) for id, n in moves)
    assert await balances(plane) == {}


@pytest.mark.parametrize("wrong", ["text", 13])
async def test_the_error_of_a_group_says_which_commit_is_at_fault(plane, wrong):
    with pytest.raises(InvalidCommit) as refusal:
        await plane.append_together(
            [(accounts, Commit("a", [Deposited(1)])), (ledgers, Commit("l", [Deposited(wrong)]))]
        )
    assert refusal.value.__notes__ == ["It is about the commit of bank.ledger 'l'."]


async def test_a_group_is_limited_in_the_size_of_all_but_its_largest_commit(plane, monkeypatch):
    monkeypatch.setattr(commands, "_MOST_MEBIBYTES", 0)
    pair = accounts, Commit("a", [Deposited(1)])
    await plane.append_together([pair])
    with pytest.raises(InvalidCommit, match="more than 0 MiB of events"):
        await plane.append_together([pair, pair])


async def test_a_command_whose_pair_repeats_another_request_stores_nothing(plane):
    def decide(row):
        return [Deposited(-1), (ledgers, Commit("l", [Deposited(1)], request_id="payment"))]

    await plane.execute(accounts, "a", decide, request_id="first")
    with pytest.raises(RequestConflict):
        await plane.execute(accounts, "a", decide, request_id="second")
    assert (await balances(plane), await balances(plane, ledgers)) == ({"a": -1}, {"l": 1})


@pytest.mark.parametrize(
    ("decide", "keywords", "message"),
    [
        (lambda row: Deposited(1), {}, "decide returned a value of type Deposited: return a list"),
        (lambda row: [Commit("b", [Deposited(1)])], {}, r"write \(model, Commit\(id"),
        (lambda row: [(ledgers, Deposited(1))], {}, r"write \(model, Commit\(id"),
        ([Deposited(1)], {}, "decide: give a function"),
        (lambda row: [Deposited(1)], {"attempts": 0}, "attempts: 0 is not"),
        (lambda row: [Deposited(1)], {"expected_version": 0}, "compare row.version in decide"),
        (lambda row: [Deposited(1)], {"tenant": None}, "tenant: is None"),
        (lambda row: [Deposited(1)], {"request_id": ""}, "request_id: is empty"),
        (lambda row: [(ledgers, Commit("l", [Deposited(1)]))], {"request_id": "r"}, "gave it no events"),
    ],
)
async def test_a_wrong_command_is_refused_by_its_cause(plane, decide, keywords, message):
    with pytest.raises(InvalidCommit, match=message):
        await plane.execute(accounts, "a", decide, **keywords)
    assert await balances(plane) == await balances(plane, ledgers) == {}


async def test_a_refused_group_leaves_no_trace_in_the_write_that_it_shares(plane):
    def group(amount, **keywords):
        return [
            (accounts, Commit("a", [Deposited(1)], request_id=amount, **keywords)),
            (ledgers, Commit("l", [Deposited(amount)], **keywords)),
        ]

    groups = [group(13, tenant="named"), *(group(amount) for amount in [*range(70), 13])]
    outcomes = await asyncio.gather(*map(plane.append_together, groups), return_exceptions=True)
    assert [n for n, each in enumerate(outcomes) if isinstance(each, InvalidCommit)] == [0, 14, 71]
    assert [each[0].position for each in outcomes if isinstance(each, list)] == list(range(1, 70))
    assert await balances(plane) == {"a": 69}
    assert (await plane.api.trusted().snapshots(accounts).get("a", version=65)).state.balance == 65
    assert await plane.api.trusted().events(accounts).count() == 69
    assert await plane.verify(accounts) == await plane.verify(ledgers) == []


async def test_types_in_different_stores_are_refused_before_anything_is_written(tmp_path):
    stores = {name: {"url": f"sqlite:///{tmp_path}/{name}.db"} for name in ("main", "second")}
    pairs = [(it, Commit("a", [Deposited(1)])) for it in (accounts, ledgers)]
    async with two_types(
        tmp_path, stores=stores, aggregates={ledgers.name: {"log": {"store": "second"}}}
    ) as plane:
        for call in (
            lambda: plane.append_together(pairs),
            lambda: plane.execute(accounts, "a", lambda _: pairs),
        ):
            with pytest.raises(InvalidCommit, match=r"bank\.ledger is in wow\.stores\.second"):
                await call()
        assert await balances(plane) == await balances(plane, ledgers) == {}


async def test_what_is_not_a_short_list_of_pairs_is_refused(plane):
    commit = Commit("a", [Deposited(1)])
    assert await plane.append_together([]) == []
    for wrong in (commit, [commit], (accounts, commit), [(commit, accounts)], {accounts: commit}):
        with pytest.raises(InvalidCommit, match=r"a list of \(model, Commit\) pairs"):
            await plane.append_together(wrong)
    with pytest.raises(InvalidCommit, match="more than 10000 commits"):
        await plane.append_together(iter(lambda: (accounts, commit), None))


@pytest.mark.parametrize("decision", [[], [Deposited(1), (ledgers, Commit("late", [Deposited(1)]))]])
async def test_closing_finishes_the_groups_that_were_taken_and_ends_a_command_that_decides(
    tmp_path, decision
):
    deciding, closed = asyncio.Event(), asyncio.Event()

    async def decide(row):
        deciding.set()
        await closed.wait()
        return decision

    async with two_types(tmp_path) as plane:
        late = asyncio.create_task(plane.execute(accounts, "late", decide, request_id="r"))
        await deciding.wait()
        taken = asyncio.create_task(plane.append_together([(accounts, Commit("a", [Deposited(1)]))]))
        await asyncio.sleep(0)
    closed.set()
    assert len(await taken) == 1
    with pytest.raises(PlaneClosed):
        await late
    async with two_types(tmp_path) as plane:
        assert await balances(plane) == {"a": 1}


def test_a_blocking_command_decides_on_its_own_thread_and_may_use_the_plane(tmp_path):
    threads = []

    def decide(row):
        threads.append(threading.current_thread())
        if len(threads) == 1:
            plane.append(accounts, "a", [Deposited(2)])
        yield Deposited(plane.load(accounts, "a").state.balance)

    async def decide_async(row):
        return [Deposited(1)]

    with plane_on(tmp_path).blocking() as plane:
        first = plane.execute(accounts, "a", decide, tenant="(0)", request_id="r", attempts=2)
        assert (first.version, threads) == (2, [threading.current_thread()] * 2)
        assert plane.execute(accounts, "a", decide, request_id="r") == first
        plane.execute(accounts, "a", decide_async)
        with pytest.raises(ZeroDivisionError):
            plane.execute(accounts, "a", lambda row: 1 / 0)
        with pytest.raises(VersionConflict):
            plane.execute(
                accounts,
                "b",
                lambda row: [plane.append(accounts, "b", [Deposited(1)]) and Closed()],
                attempts=1,
            )
        copies = ((accounts, Commit(id, [Deposited(plane.load(accounts, "a").state.balance)])) for id in "cd")
        assert [each.version for each in plane.append_together(copies)] == [1, 1]
        assert plane.load(accounts, "d").state.balance == 5
