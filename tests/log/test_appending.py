import asyncio
import gc
import pickle
from datetime import UTC, datetime, timedelta, timezone

import pytest

from tests.accounts import Account, Closed, Deposited, accounts, balances
from wowquery import (
    Commit,
    InvalidCommit,
    ModelError,
    PlaneClosed,
    Receipt,
    RequestConflict,
    VersionConflict,
)
from wowquery.testing import memory_plane


@pytest.fixture
async def plane():
    async with memory_plane([accounts]) as plane:
        yield plane


async def test_a_commit_that_fails_half_way_leaves_no_trace_on_its_neighbours(plane):
    amounts = [[1], [2, 13], [4]]
    appends = (plane.append(accounts, "a", [Deposited(it) for it in each]) for each in amounts)
    first, failed, last = await asyncio.gather(*appends, return_exceptions=True)
    assert (first, last) == (Receipt(1, 1), Receipt(2, 2))
    assert isinstance(failed, InvalidCommit)
    assert "Deposited" in str(failed)
    assert (await plane.load(accounts, "a")).state == Account(5, [1, 4])


async def test_a_request_is_stored_once_even_within_one_transaction(plane):
    appends = [
        plane.append(accounts, "a", [Deposited(it)], request_id=7, expected_version=0) for it in (1, 1, 2)
    ]
    first, repeat, other = await asyncio.gather(*appends, return_exceptions=True)
    assert first == repeat == await plane.append(accounts, "a", [Deposited(1)], request_id="7")
    assert isinstance(other, RequestConflict)
    assert await balances(plane) == {"a": 1}


async def test_a_cancelled_caller_does_not_undo_the_others(plane):
    tasks = [asyncio.create_task(plane.append(accounts, name, [Deposited(1)])) for name in "abc"]
    await asyncio.sleep(0)
    tasks[0].cancel()
    await asyncio.gather(*tasks[1:])
    assert await balances(plane) == {"b": 1, "c": 1}


async def test_closing_finishes_the_appends_that_were_taken():
    plane = await memory_plane([accounts]).open()
    append = asyncio.create_task(plane.append(accounts, "a", [Deposited(1)]))
    await asyncio.sleep(0)
    await plane.close()
    assert await append == Receipt(1, 1)
    with pytest.raises(PlaneClosed):
        await plane.append(accounts, "a", [Deposited(1)])


@pytest.mark.parametrize(
    ("events", "options", "path"),
    [
        ([], {}, "events"),
        (Deposited(1), {}, "events"),
        ([Deposited(1)], {"tenant": None}, "tenant"),
        ([Deposited(1)], {"owner": ""}, "owner"),
        ([Deposited(1)], {"space": 1.5}, "space"),
        ([Deposited(1)], {"request_id": "x" * 513}, "request_id"),
        ([Deposited(1)], {"expected_version": -1}, "expected_version"),
        ([Deposited(1)], {"expected_version": True}, "expected_version"),
        ([Deposited(1)], {"time": "2026-01-01"}, "time"),
        ([Deposited(1)], {"time": datetime.min.replace(tzinfo=timezone(timedelta(hours=1)))}, "time"),
    ],
)
async def test_a_bad_argument_is_named(plane, events, options, path):
    with pytest.raises(InvalidCommit) as refusal:
        await plane.append(accounts, "a", events, **options)
    assert [it.path for it in refusal.value.violations] == [path]
    assert (await plane.status())[accounts.name].commits == 0


async def test_an_aggregate_that_does_not_exist_cannot_be_deleted(plane):
    with pytest.raises(InvalidCommit, match="does not exist"):
        await plane.append(accounts, "a", [Closed()])


async def test_an_unknown_model_is_told_the_known_ones(plane):
    with pytest.raises(ModelError, match=r"bank\.account"):
        await plane.append("bank.acount", "a", [Deposited(1)])


async def test_a_fixed_tenant_takes_appends_for_itself_alone():
    async with memory_plane(
        [accounts], overrides={"wow": {"aggregates": {accounts.name: {"tenant": "hq"}}}}
    ) as plane:
        await plane.append(accounts, "a", [Deposited(1)])
        with pytest.raises(InvalidCommit, match="'hq'"):
            await plane.append(accounts, "a", [Deposited(1)], tenant="branch")
        assert (await plane.load(accounts, "a")).tenant_id == "hq"


@pytest.mark.parametrize("length", [0, 3, 1000, 1500])
@pytest.mark.parametrize(
    ("bad", "error"),
    [
        (Commit("x", [Deposited(13)]), InvalidCommit),
        (Commit("x", [Deposited("1")]), InvalidCommit),
        (Commit("x", [Deposited(1)], expected_version=4), VersionConflict),
        (("x", [Deposited(1)]), InvalidCommit),
    ],
)
async def test_append_all_stores_exactly_the_commits_before_a_bad_one(plane, length, bad, error):
    good = [Commit(number, [Deposited(1)]) for number in range(length)]
    with pytest.raises(error, match=f"the {length} before it") as refusal:
        await plane.append_all(accounts, [*good, bad, Commit("after", [Deposited(1)])])
    assert pickle.loads(pickle.dumps(refusal.value)).stored == length
    assert (await plane.status())[accounts.name].commits == length


async def test_append_all_keeps_what_came_before_its_iterable_failed(plane):
    def commits():
        yield Commit("a", [Deposited(1)])
        raise OSError("the file went away")

    with pytest.raises(OSError, match="the 1 before it are stored"):
        await plane.append_all(accounts, commits())
    assert await balances(plane) == {"a": 1}


async def test_append_all_counts_repeated_requests_as_skipped(plane):
    commits = [Commit("a", [Deposited(1)], request_id=number) for number in range(5)]
    assert await plane.append_all(accounts, commits[:2]) == (2, 0)
    assert await plane.append_all(accounts, commits) == (3, 2)


async def test_the_outbox_gives_commits_and_erasures_in_order(plane):
    noon = datetime(2026, 1, 1, 12, tzinfo=UTC)
    await plane.append(accounts, "a", [Deposited(1)])
    await plane.append(accounts, "b", [Deposited(2)], owner="o", time=noon + timedelta(microseconds=999))
    await plane.erase(accounts, "a")
    (kept, at), (tombstone, end) = [it async for it in plane.commits(accounts)]
    assert (kept.id, list(kept.events), kept.owner, kept.time, kept.version) == (
        "b",
        [Deposited(2)],
        "o",
        noon,
        1,
    )
    assert (tombstone.id, tombstone.erased, at, end) == ("a", True, 2, 3)
    assert [position async for _, position in plane.commits(accounts, after=at)] == [3]


async def test_a_tenant_that_is_named_earlier_in_the_same_batch_counts(plane):
    commits = [Commit("a", [Deposited(1)], tenant="acme"), Commit("a", [Deposited(2)])]
    with pytest.raises(InvalidCommit, match=r'tenant: is left out, .* or "\(0\)"') as raised:
        await plane.append_all(accounts, commits)
    assert raised.value.stored == 1


async def test_the_tenant_may_be_left_out_again_once_a_stray_one_is_erased(plane):
    await plane.append(accounts, "a", [Deposited(1)], tenant="stray")
    with pytest.raises(InvalidCommit, match="named tenants"):
        await plane.append(accounts, "a", [Deposited(1)])
    await plane.erase(accounts, "a", tenant="stray")
    assert (await plane.append(accounts, "a", [Deposited(1)])).version == 1
    assert await plane.api.trusted().snapshots(accounts).get("missing") is None


async def test_a_commit_over_the_size_limit_is_refused_and_its_neighbours_are_stored():
    async with memory_plane([accounts], overrides={"wow": {"max-commit-size": 200}}) as plane:
        appends = (plane.append(accounts, "a", [Deposited(1)] * count) for count in (3, 9, 1))
        first, large, last = await asyncio.gather(*appends, return_exceptions=True)
    assert (first, last) == (Receipt(1, 1), Receipt(2, 2))
    assert "they come to 260 bytes of JSON or more, above 200" in str(large)
    assert "wow.max-commit-size" in str(large)


async def test_bulk_appends_give_the_garbage_collector_its_threshold_back(plane):
    before = gc.get_threshold()
    loads = (plane.append_all(accounts, [Commit(id, [Deposited(n)])] * 60) for id, n in (("a", 1), ("b", 13)))
    await asyncio.gather(*loads, return_exceptions=True)
    assert gc.get_threshold() == before


async def test_append_all_fails_at_once_though_its_stream_has_gone_quiet(plane):
    async def commits():
        for number in range(1000):
            yield Commit(number, [Deposited(13 if number == 999 else 1)])
        await asyncio.Future()

    with pytest.raises(InvalidCommit, match="the 999 before it are stored"):
        await asyncio.wait_for(plane.append_all(accounts, commits()), 60)
