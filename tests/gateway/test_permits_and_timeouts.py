import asyncio

import pytest

from tests.gateway.shop import Order, Tap, everything, order_type, orders, shop, until
from wowquery import Busy, Caller, F, NotCaughtUp, QueryFailed, QueryTimeout, StorageUnavailable

ONE_AT_A_TIME = {"max-concurrent": 1, "max-wait": 0}
READS = {
    "select": lambda reader: reader.list(),
    "page": lambda reader: reader.paged(),
    "count": lambda reader: reader.count(),
    "group": lambda reader: reader.aggregate(metrics=[F.count("n")]),
    "explain": lambda reader: reader.explain({"kind": "list"}),
}


def running(plane):
    return plane.gateway.target(orders, "snapshot").permits.running


@pytest.mark.parametrize("method", READS)
async def test_a_timeout_stops_the_store_and_frees_the_permit(method, monkeypatch):
    tap = Tap(monkeypatch, method)
    tap.gate.clear()
    async with shop(budget={"timeout": "20ms"}) as plane:
        with pytest.raises(QueryTimeout, match=r"0\.02s.*in-process\.timeout"):
            await READS[method](everything(plane))
        assert (tap.cancelled, running(plane), tap.calls[0][-1].timeout) == (1, 0, 0.02)


async def test_an_unbounded_reader_has_its_own_timeout(monkeypatch):
    Tap(monkeypatch, "select").gate.clear()
    async with shop(query={"unbounded-timeout": "10ms"}) as plane:
        with pytest.raises(QueryTimeout, match=r"wow\.query\.unbounded-timeout"):
            await plane.api.trusted().unbounded().snapshots(orders).list()


@pytest.mark.parametrize("method", READS)
async def test_every_read_takes_a_permit_and_a_cancelled_one_gives_it_back(method, monkeypatch):
    tap = Tap(monkeypatch, method)
    tap.gate.clear()
    async with shop([Order()], query=ONE_AT_A_TIME) as plane:
        task = asyncio.create_task(READS[method](everything(plane)))
        await until(lambda: tap.calls)
        for read in (everything(plane).first(), everything(plane).history("o00")):
            with pytest.raises(Busy):
                await read
        task.cancel()
        await asyncio.wait([task])
        assert (task.cancelled(), tap.cancelled, running(plane)) == (True, 1, 0)


@pytest.mark.parametrize("method", READS)
@pytest.mark.parametrize("failure", [KeyError("a stored value"), TimeoutError("a stored value")])
async def test_an_unexpected_error_is_a_failed_query_with_its_cause(method, failure, monkeypatch):
    tap = Tap(monkeypatch, method)
    async with shop() as plane:
        tap.failure = failure
        with pytest.raises(QueryFailed) as caught:
            await READS[method](everything(plane))
        assert caught.value.__cause__ is failure
        assert "a stored value" not in str(caught.value)
        tap.failure = StorageUnavailable("down")
        with pytest.raises(StorageUnavailable):
            await READS[method](everything(plane))
        assert running(plane) == 0


async def test_only_a_strong_read_keeps_off_replicas(monkeypatch):
    tap = Tap(monkeypatch, "select")
    async with shop() as plane:
        for reader in (plane.api.of(Caller()), plane.api.of(Caller()).strong()):
            await reader.snapshots(orders).list()
    assert [call.fresh for _, call in tap.calls] == [False, True]


async def test_a_stopped_follower_answers_only_stale_readers():
    store = {"stores": {"main": {"url": "memory://stopped"}}}
    broken = order_type(evolve=lambda order, event: None, revision=2)
    async with shop([Order()], wow=store), shop((), broken, wow=store) as plane:
        for reader in (plane.api.trusted(), plane.api.trusted().stale().strong()):
            with pytest.raises(NotCaughtUp):
                await reader.snapshots(broken).count()
        assert await plane.api.trusted().stale().snapshots(broken).count() == 0
