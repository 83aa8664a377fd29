import asyncio
from contextlib import closing
from decimal import Decimal

import pytest

from examples.greeter.greeter import Greeter
from tests.handlers.shop import commits, plane_of
from tests.planes import settings_with
from wowquery import (
    AggregateNotFound,
    Caller,
    F,
    InvalidCommit,
    ModelError,
    QueryPlane,
    Rejected,
    RunState,
    UnknownQuery,
    VersionConflict,
    query,
    receive,
    register_query,
    signal,
    until,
    workflow,
)


@workflow("bank.loan")
class Loan:
    async def run(self, amount: Decimal, offers: list[Decimal] = []):  # noqa: B006
        await receive("review")
        register_query("offers", lambda: offers, returns=list[Decimal])
        while not offers or offers[-1] < amount:
            offers.append((await self.next_offer())["amount"])
            assert offers[-1], "an offer of nothing"

    async def next_offer(self):
        return await receive("offer")

    @signal
    def offer(self, amount: Decimal):
        if amount < 0:
            raise ValueError("negative")

    @query(name="is-there")
    def is_there(self) -> bool:
        return True


@pytest.fixture
async def plane():
    async with plane_of(Greeter, Loan) as plane:
        await plane.start(Greeter, "g", {"name": "Ann"})
        await plane.start(Loan, "l", {"amount": 100})
        yield plane


def greet(plane, greeting, **options):
    return plane.signal(Greeter, "g", "update_greeting", {"greeting": greeting}, **options)


async def offer(plane, *amounts, id="l"):
    for amount in amounts:
        await plane.signal(Loan, id, "offer", {"amount": amount})


@pytest.mark.parametrize("store", ["sqlite", pytest.param("postgres", marks=pytest.mark.server)])
async def test_the_greeter_counts_in_any_plane(store, tmp_path, request):
    url = f"sqlite:///{tmp_path}/log.db" if store == "sqlite" else request.getfixturevalue("postgres_url")
    settings = settings_with(stores={"main": {"url": url}})
    async with QueryPlane([Greeter], settings=settings) as plane:
        await plane.start(Greeter, "g", {"name": "Ann"})
        for greeting in ("Hi", "Hi", "Welcome"):
            await greet(plane, greeting)
        assert await plane.api.trusted().ask(Greeter, "g", "count") == 3
        await greet(plane, "Bye")
    async with QueryPlane([Greeter], settings=settings) as plane:
        assert await plane.api.trusted().ask(Greeter, "g", "count") == 4
        assert await commits(plane) == 5


async def test_signals_are_received_in_order_and_a_query_exists_once_it_is_registered(plane):
    ask = plane.api.trusted().ask
    await offer(plane, 1, 2)
    with pytest.raises(UnknownQuery, match="it has is-there, __query_types, __stack_trace"):
        await ask(Loan, "l", "offers")
    await plane.signal(Loan, "l", "review", {"by": "ann"})
    await offer(plane, 3)
    assert await ask(Loan, "l", "offers") == [1, 2, 3]
    assert "offers" in [each["name"] for each in await ask(Loan, "l", "__query_types")]
    await plane.start(Loan, "other", {"amount": 5})
    await plane.signal(Loan, "other", "review")
    assert await ask(Loan, "other", "offers") == []


async def test_closed_runs_answer_unless_they_are_rejected(plane):
    reader, rejected = plane.api.trusted(), {}
    for id, amount in (("running", 1), ("completed", 100), ("failed", 0)):
        await plane.start(Loan, id, {"amount": 100})
        await plane.signal(Loan, id, "review")
        await offer(plane, amount, id=id)
        assert await reader.ask(Loan, id, "offers") == [amount]
        assert (await reader.snapshots(Loan).get(id)).state == RunState(id)
        for reject in ("not-open", "not-completed-cleanly"):
            try:
                await reader.ask(Loan, id, "is-there", reject=reject)
            except Rejected as error:
                rejected.setdefault(reject, []).append(error.run_status)
    assert rejected == {"not-open": ["completed", "failed"], "not-completed-cleanly": ["failed"]}
    assert await reader.snapshots(Loan).count(F.state.status == "running") == 2
    history = await reader.snapshots(Loan).history("failed")
    assert [entry.state.status for entry in history] == ["running", "running", "failed"]


async def test_the_stack_trace_shows_where_a_run_waits_or_failed(plane):
    async def trace():
        return (await plane.api.trusted().ask(Loan, "l", "__stack_trace")).splitlines()

    await plane.signal(Loan, "l", "review")
    first, outer, _, inner, line = await trace()
    assert first == "The run is waiting for the signal 'offer':"
    assert (__file__ in outer, outer.split()[-1], inner.split()[-1]) == (True, "run", "next_offer")
    assert line.strip() == 'return await receive("offer")'
    await offer(plane, 0)
    first, _, line = await trace()
    assert (first, line.split()[0]) == ("The run failed with AssertionError:", "assert")


@pytest.mark.parametrize(
    ("write", "error", "message"),
    [
        (lambda it: it.start(Loan, "l", {"amount": 1}), VersionConflict, "started already"),
        (lambda it: it.start(Loan, "new"), InvalidCommit, "amount: is missing"),
        (
            lambda it: it.start(Loan, "new", {"amount": 1, "offers": ["x"]}),
            InvalidCommit,
            "offers.0: is of type str",
        ),
        (lambda it: it.start(Loan, "new", [1]), InvalidCommit, "args: "),
        (lambda it: offer(it, 1, id="new"), AggregateNotFound, "start it first"),
        (lambda it: offer(it, "1"), InvalidCommit, "amount: is of type str"),
        (lambda it: offer(it, -1), InvalidCommit, "'offer' raised ValueError in offer"),
        (
            lambda it: it.signal(Loan, "l", "offer", {"amount": 1, "rate": 2}),
            InvalidCommit,
            "rate: is not an",
        ),
        (lambda it: it.signal(Loan, "l", "ofer"), InvalidCommit, "no signal 'ofer'.*takes offer, review"),
        (lambda it: it.signal(Loan, "l", "review", {"by": object()}), InvalidCommit, "args"),
        (lambda it: it.append(Loan, "l", [object()]), InvalidCommit, "not one of the events"),
    ],
)
async def test_a_bad_input_stores_nothing_and_leaves_the_run_as_it_was(plane, write, error, message):
    with pytest.raises(error, match=message):
        await write(plane)
    assert await commits(plane) == 2
    await plane.signal(Loan, "l", "review")
    assert await plane.api.trusted().ask(Loan, "l", "offers") == []


async def test_a_closed_run_takes_no_signal_but_a_repeated_request(plane):
    receipt, late = await asyncio.gather(
        greet(plane, "Bye", request_id="r"), greet(plane, "Hi"), return_exceptions=True
    )
    assert (type(late), late.code, late.run_status) == (Rejected, "wow.query.rejected", "completed")
    assert await greet(plane, "Bye", request_id="r") == receipt


async def test_a_run_is_in_its_owners_scope(plane):
    await plane.start(Greeter, "g", {"name": "Bob"}, tenant="acme", owner="bob")
    bob, ann = (plane.api.of(Caller(tenant="acme", owner=owner)) for owner in ("bob", "ann"))
    assert await bob.ask(Greeter, "g", "greetings") == ["Hello Bob!"]
    with pytest.raises(AggregateNotFound):
        await ann.ask(Greeter, "g", "greetings")


async def twice(_):
    for _ in range(2):
        register_query("same", lambda: 1)


async def timing(_):
    async with asyncio.timeout(60):
        await until(lambda: False)


async def spawning(_):
    with closing(until(lambda: False)) as waiting:
        return asyncio.create_task(waiting)


async def recording(plane):
    await plane.start("odd.one", "other")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda _: asyncio.sleep(0), r"awaited something else in run \(line \d+\), sleep"),
        (lambda _: asyncio.sleep(60), "no timers"),
        (lambda _: asyncio.Event().wait(), "no timers"),
        (timing, "used the event loop"),
        (spawning, "used the event loop"),
        (lambda _: until(True), r"write until\(lambda"),
        (twice, "two queries named 'same'"),
        (recording, "may not append, signal or query"),
    ],
)
async def test_what_a_workflow_may_not_do_refuses_the_commit(body, message):
    @workflow("odd.one")
    class Odd:
        async def run(self):
            await body(plane)

    async with plane_of(Odd) as plane:
        with pytest.raises(ModelError, match=message):
            await plane.start(Odd, "o")
        assert await commits(plane) == 0


async def test_only_a_run_can_wait():
    with pytest.raises(ModelError, match="is for a workflow's run"):
        await Greeter().run("Ann")


async def test_only_a_workflow_is_started(orders):
    async with plane_of(orders) as plane:
        with pytest.raises(ModelError, match="not a workflow"):
            await plane.start(orders, "o")


async def run(self): ...


@pytest.mark.parametrize(
    ("members", "message"),
    [
        (lambda: {"run": lambda self: None}, "async def run"),
        (lambda: {"run": run, "__init__": lambda self, name: None}, "take them in run"),
        (lambda: {"run": run, "later": signal(run)}, "plain method"),
        (
            lambda: {"run": run, "a": query(name="b")(lambda self: 1), "b": query(lambda self: 1)},
            "two queries",
        ),
        (lambda: {"run": run, "__a__": query(lambda self: 1)}, "cannot name a query"),
    ],
)
def test_a_class_is_refused_when_it_is_declared(members, message):
    with pytest.raises(ModelError, match=message):
        workflow("odd.one")(type("Odd", (), members()))


async def test_a_new_revision_replays_runs_and_passes_over_signals_after_their_new_end(tmp_path):
    def needing(votes, revision):
        @workflow("town.poll", revision=revision)
        class Poll:
            async def run(self):
                for _ in range(votes):
                    await receive("vote")

        return QueryPlane(
            [Poll], settings=settings_with(stores={"main": {"url": f"sqlite:///{tmp_path}/log.db"}})
        )

    async with needing(3, 1) as plane:
        await plane.start("town.poll", "p")
        for _ in range(2):
            await plane.signal("town.poll", "p", "vote")
        assert (await plane.load("town.poll", "p")).state.status == "running"
    async with needing(1, 2) as plane:
        assert (await plane.load("town.poll", "p")).state.status == "completed"
