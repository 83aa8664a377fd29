import inspect

import pytest

from wowquery.spi.store import Capabilities, Feature, Log, Logs, View, Views
from wowquery.stores import roles
from wowquery.stores.memory import MemoryStore
from wowquery.stores.memory.log import MemoryLog, MemoryLogs
from wowquery.stores.memory.store import MemoryView, MemoryViews
from wowquery.testing import StoreContract
from wowquery.testing.kit.harness import TESTED


class LackingViews(MemoryViews):
    async def view(self, generation):
        view = await super().view(generation)
        lacks = Capabilities({feature: f"it has no {feature}" for feature in Feature})
        view.records.capabilities = lacks
        return view


class TestMemory(StoreContract):
    # Against itself it shows only that every generated query is valid. The oracle judges its answers.
    generated_examples = 5

    @pytest.fixture
    def store_url(self):
        return "memory://contract"


class TestCopyInMemory(TestMemory):
    holds_log = False


class TestLackingEveryFeature(TestMemory):
    """What the core does for such a store is judged by the one that lacks nothing."""

    generated_examples = StoreContract.generated_examples

    @pytest.fixture(autouse=True)
    def _lacking(self, monkeypatch):
        def views(store):
            return (
                LackingViews(store._database)
                if store.context.name == TESTED
                else MemoryViews(store._database)
            )

        monkeypatch.setattr(MemoryStore, "views", property(views))


class TestRequiredMethodsAlone(TestMemory):
    """The roles' default methods give the answers that the store's own do. A log needs history snapshots."""

    uses_indexes = False

    @pytest.fixture(autouse=True)
    def _without_overrides(self, monkeypatch):
        monkeypatch.setattr(roles, "_PAGE_SIZE", 2)
        for role, own in ((Log, MemoryLog), (Logs, MemoryLogs), (View, MemoryView), (Views, MemoryViews)):
            for name, method in vars(role).items():
                if inspect.iscoroutinefunction(method) and name not in {
                    *role.__abstractmethods__,
                    "history_snapshot",
                    "claimants",
                }:
                    monkeypatch.setattr(own, name, method)
