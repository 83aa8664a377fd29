import asyncio
from collections import Counter

from tests.accounts import Account, Deposited, eventually, evolve
from tests.planes import plane_for
from tests.sources.lists import QUICK_POLLS
from wowquery import AggregateType
from wowquery.stores.memory.log import MemoryLog, MemoryLogs
from wowquery.stores.memory.store import MemoryView, MemoryViews

MODELS = [AggregateType(f"bank.kind{n}", state=Account, events=[Deposited], evolve=evolve) for n in range(20)]


async def test_an_idle_plane_asks_its_store_twice_in_a_poll_however_many_models_it_has(monkeypatch):
    def count(owner, name):
        async def counted(*arguments, **keywords):
            calls[name] += 1
            return await real(*arguments, **keywords)

        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, counted)

    async def has_polled():
        return calls["heads"] >= 5

    calls = Counter()
    for method in (
        (MemoryLogs, "heads"),
        (MemoryViews, "checkpoints"),
        (MemoryLog, "head"),
        (MemoryView, "checkpoint"),
    ):
        count(*method)
    async with plane_for(MODELS, stores={"main": {"url": "memory://"}}, query=QUICK_POLLS) as plane:
        await asyncio.gather(*(plane.append(model, "a", [Deposited(1)]) for model in MODELS))
        await eventually(has_polled)
        calls.clear()
        await eventually(has_polled)
        assert calls == {"heads": calls["heads"], "checkpoints": calls["heads"]}
