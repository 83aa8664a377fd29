"""The class that a store's tests extend."""

import asyncio
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import pytest

from wowquery.testing.kit.bench import Bench, unique
from wowquery.testing.kit.cases.aggregation import AggregationCases
from wowquery.testing.kit.cases.arithmetic import ArithmeticCases
from wowquery.testing.kit.cases.erasure import ErasureCases
from wowquery.testing.kit.cases.events import EventCases
from wowquery.testing.kit.cases.filters import FilterCases
from wowquery.testing.kit.cases.generated import GeneratedCases
from wowquery.testing.kit.cases.generations import GenerationCases
from wowquery.testing.kit.cases.history import HistoryCases
from wowquery.testing.kit.cases.log_role import LogRoleCases
from wowquery.testing.kit.cases.paging import PagingCases
from wowquery.testing.kit.cases.scope import ScopeCases
from wowquery.testing.kit.cases.search import SearchCases
from wowquery.testing.kit.cases.set_aside import SetAsideCases
from wowquery.testing.kit.cases.times import TimeCases
from wowquery.testing.kit.cases.values import ValueCases
from wowquery.testing.kit.cases.views_role import ViewsRoleCases
from wowquery.testing.kit.cases.volume import VolumeCases
from wowquery.testing.kit.cases.writes import WriteCases


class StoreContract(
    FilterCases,
    TimeCases,
    SearchCases,
    ValueCases,
    PagingCases,
    AggregationCases,
    ArithmeticCases,
    ScopeCases,
    EventCases,
    HistoryCases,
    WriteCases,
    ErasureCases,
    GenerationCases,
    SetAsideCases,
    VolumeCases,
    ViewsRoleCases,
    LogRoleCases,
    GeneratedCases,
):
    """Extend it as `TestX`, with a fixture `store_url` of any scope that names a scratch database."""

    holds_log: ClassVar[bool] = True
    """False for a store that holds only copies. The log is then on SQLite, and reads are strong."""

    store_keys: ClassVar[Mapping[str, Any]] = {}
    """More keys for `wow.stores.<name>`, such as the plugin's own."""

    @pytest.fixture(scope="class")
    @classmethod
    def shared_prefix(cls) -> str:
        return f"{unique()}_"

    @pytest.fixture(scope="class")
    @classmethod
    def log_url(cls, tmp_path_factory: pytest.TempPathFactory) -> str | None:
        return None if cls.holds_log else f"sqlite:///{tmp_path_factory.mktemp('log')}/log.db"

    @pytest.fixture
    def bench(self, store_url: str, log_url: str | None, shared_prefix: str) -> Iterator[Bench]:
        # Given a factory, the runner leaves alone the current loop, which an asyncio plugin may own.
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            bench = Bench({**self.store_keys, "url": store_url}, log_url, shared_prefix, runner)
            yield bench
            runner.run(bench.exits.aclose())
