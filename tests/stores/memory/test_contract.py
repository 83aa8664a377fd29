import pytest

from wowquery.spi.store import Capabilities, Feature
from wowquery.stores.memory import MemoryStore
from wowquery.stores.memory.store import MemoryViews
from wowquery.testing import StoreContract
from wowquery.testing.kit.bench import TESTED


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
