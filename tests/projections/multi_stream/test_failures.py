import pytest

from tests.accounts import eventually
from tests.projections.multi_stream.billing import (
    Balance,
    Billed,
    Raised,
    balances,
    balances_with,
    evolve_balance,
    invoices,
    owed,
    plane_at,
)
from wowquery import Caller, Commit, NotCaughtUp
from wowquery.projections import rebuild


def failing(function, result):
    """As the function, but for an amount of 13 it returns `result`, or raises it."""

    def call(*arguments):
        if not any(13 in (getattr(it, "amount", 0), getattr(it, "owed", 0) - 1) for it in arguments):
            return function(*arguments)
        if isinstance(result, Exception):
            raise result
        return result

    return call


def customer(event, source):
    return source.state.customer


@pytest.mark.parametrize(
    ("keyword", "function", "result", "reason"),
    [
        ("key", customer, KeyError("12345"), "key, given Raised, raised KeyError"),
        ("key", customer, 1.5, "returned a value of type float: return a str, an int, a UUID, a list"),
        ("key", customer, [["a"]], "returned a value of type list"),
        ("key", customer, ("a", "b"), "returned a tuple: return a list for several rows, or join it"),
        ("key", customer, "", "returned an empty id"),
        ("key", customer, "a" * 600, "returned an id that is 600 bytes long"),
        ("evolve", evolve_balance, KeyError("12345"), "of billing.invoice 'i': evolve, given Raised, raised"),
        ("evolve", evolve_balance, None, "returned None: return the state, or DELETED"),
        ("evolve", evolve_balance, Balance("13", ""), "state.owed: is of type str"),
        ("evolve", evolve_balance, Balance(1, "a" * 2**21), "bytes of JSON, above 2,097,152: spread it"),
        ("owner", lambda it: it.customer, ["ann"], "owner, given Raised, returned a value of type list"),
    ],
)
async def test_a_function_that_fails_is_in_the_status_and_touches_no_append_or_other_tenant(
    memory_url, caplog, keyword, function, result, reason
):
    async with plane_at(memory_url, balances_with(**{keyword: failing(function, result)})) as plane:
        events = Billed("ann", 1, "12345"), Raised(13), Raised(2)
        await plane.append_all(invoices, [Commit("i", [each], tenant="acme") for each in events])
        await plane.append(invoices, "j", [Billed("ann", 3)], tenant="other")
        assert await owed(plane, tenant="other") == {"ann": 3}
        mine = plane.api.of(Caller(tenant="acme"))
        for read in mine.snapshots(balances).count(), mine.snapshots(balances).get("ann"):
            with pytest.raises(NotCaughtUp, match="set aside: `wowquery status` says why"):
                await read
        assert (await mine.stale().snapshots(balances).get("ann")).state.owed == 1
        [entry] = (await plane.status())[balances.name].set_aside
        assert (entry.tenant, entry.version) == ("acme", 2)
        assert reason in entry.reason
        assert (await plane.append(invoices, "i", [Raised(1)], tenant="acme")).version == 4
    assert "12345" not in caplog.text


@pytest.mark.parametrize("keyword", ["key", "evolve"])
async def test_a_failure_that_passes_is_mended_by_itself_in_the_copy_too(memory_url, monkeypatch, keyword):
    monkeypatch.setattr(rebuild, "FIRST_PAUSE", 0.01)
    function, outage = {"key": customer, "evolve": evolve_balance}[keyword], [OSError]

    def call(*arguments):
        for error in outage:
            raise error
        return function(*arguments)

    model = balances_with(**{keyword: call}, track_code=False)
    async with plane_at(memory_url, model, copy=f"{memory_url}-copy", poll="10ms") as plane:
        await plane.append(invoices, "i", [Billed("ann", 1)])
        with pytest.raises(NotCaughtUp):
            await owed(plane)
        outage.clear()

        async def is_back():
            return not (await plane.status())[balances.name].set_aside

        await eventually(is_back)
        assert await owed(plane) == {"ann": 1}


async def test_a_row_is_not_taken_for_the_source_aggregate_that_is_listed_under_the_same_id(memory_url):
    model = balances_with(evolve=failing(evolve_balance, KeyError()))
    async with plane_at(memory_url, model) as plane:
        await plane.append(invoices, "i", [Billed("billing.invoice/j", 13)])
        with pytest.raises(NotCaughtUp):
            await owed(plane)
        await plane.append(invoices, "j", [Billed("ann", 1)])
        await plane.erase(invoices, "i")
        assert await owed(plane) == {"ann": 1}


async def test_a_new_copy_has_what_a_source_aggregate_fed_before_it_was_set_aside(memory_url):
    model = balances_with(key=failing(customer, KeyError()))
    async with plane_at(memory_url, model, copy=f"{memory_url}-copy") as plane:
        for id, event in ("i", Billed("ann", 1)), ("i", Raised(13)), ("j", Billed("bob", 1)):
            await plane.append(invoices, id, [event])
        await plane.erase(invoices, "j")
        await plane.rebuild(balances)
        assert await plane.api.trusted().stale().snapshots(balances).count() == 1


@pytest.mark.parametrize("keyword", ["key", "evolve"])
async def test_neither_a_late_process_nor_an_erasure_is_taken_for_a_failure_that_has_passed(
    memory_url, keyword
):
    model = balances_with(
        **{keyword: failing({"key": customer, "evolve": evolve_balance}[keyword], KeyError())}
    )
    planes = [plane_at(memory_url, model, copy=f"{memory_url}-copy", follow=False) for _ in range(2)]
    async with planes[0] as plane, planes[1] as late:
        await plane.append(invoices, "i", [Billed("ann", 13)])
        with pytest.raises(NotCaughtUp):
            await owed(plane)
        original, copy = late.container.projections()[0].followers
        await copy.refresh()
        assert await rebuild.find_recoverable(copy) is None
        await original.refresh()
        [entry] = copy.set_aside.entries.values()
        await plane.container.repositories()[0].writer.erase(("(0)", "i"))
        for _ in "before it is applied", "after":
            assert not any([await each.applier.can_apply(entry) for each in (original, copy)])
            await owed(plane)
