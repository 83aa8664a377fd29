"""The two test classes that a store plugin's tests extend, and their pytest fixtures."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any, ClassVar, TypeAlias

import pytest

from wowquery.testing.kit.cases.aggregation import AggregationCases
from wowquery.testing.kit.cases.arithmetic import ArithmeticCases
from wowquery.testing.kit.cases.caching import CachingCases
from wowquery.testing.kit.cases.commands import CommandCases
from wowquery.testing.kit.cases.copying import CopyingCases
from wowquery.testing.kit.cases.datasets import DatasetCases
from wowquery.testing.kit.cases.erasure import ErasureCases
from wowquery.testing.kit.cases.events import EventCases
from wowquery.testing.kit.cases.filters import FilterCases
from wowquery.testing.kit.cases.generated import GeneratedCases
from wowquery.testing.kit.cases.generations import GenerationCases
from wowquery.testing.kit.cases.history import HistoryCases
from wowquery.testing.kit.cases.include import IncludeCases
from wowquery.testing.kit.cases.log_role import LogRoleCases
from wowquery.testing.kit.cases.paging import PagingCases
from wowquery.testing.kit.cases.projections import ProjectionCases
from wowquery.testing.kit.cases.references import ReferenceCases
from wowquery.testing.kit.cases.scope import ScopeCases
from wowquery.testing.kit.cases.search import SearchCases
from wowquery.testing.kit.cases.set_aside import SetAsideCases
from wowquery.testing.kit.cases.subscriptions import SubscriptionCases
from wowquery.testing.kit.cases.times import TimeCases
from wowquery.testing.kit.cases.values import ValueCases
from wowquery.testing.kit.cases.views_role import ViewsRoleCases
from wowquery.testing.kit.cases.volume import VolumeCases
from wowquery.testing.kit.cases.write_conditions import WriteConditionCases
from wowquery.testing.kit.cases.writes import WriteCases
from wowquery.testing.kit.dataset_rows import DatasetRow
from wowquery.testing.kit.harness import Harness, unique


class StoreContract(
    FilterCases,
    TimeCases,
    SearchCases,
    ValueCases,
    PagingCases,
    AggregationCases,
    ArithmeticCases,
    ScopeCases,
    ReferenceCases,
    IncludeCases,
    EventCases,
    HistoryCases,
    WriteCases,
    CachingCases,
    CommandCases,
    ErasureCases,
    GenerationCases,
    SetAsideCases,
    ProjectionCases,
    SubscriptionCases,
    CopyingCases,
    VolumeCases,
    ViewsRoleCases,
    LogRoleCases,
    WriteConditionCases,
    GeneratedCases,
):
    """The conformance tests for a store that holds aggregates.

    Extend it as `TestX`, with a fixture `store_url`, of any scope, that names a scratch database.
    """

    holds_log: ClassVar[bool] = True
    """False for a store that holds only copies. The log is then on SQLite, and reads are strong."""

    store_keys: ClassVar[Mapping[str, Any]] = {}
    """More keys for `wow.stores.<name>`, such as the plugin's own."""

    @pytest.fixture(scope="class")
    @classmethod
    def shared_prefix(cls) -> str:
        """The table prefix of the tests that can share tables."""
        return f"{unique()}_"

    @pytest.fixture(scope="class")
    @classmethod
    def log_url(cls, tmp_path_factory: pytest.TempPathFactory) -> str | None:
        """A SQLite file for the log, if the store under test holds only copies."""
        return None if cls.holds_log else f"sqlite:///{tmp_path_factory.mktemp('log')}/log.db"

    @pytest.fixture
    def harness(self, store_url: str, log_url: str | None, shared_prefix: str) -> Iterator[Harness]:
        """What each test runs on. It closes all that the test opened."""
        # Given a factory, the runner leaves alone the current loop, which an asyncio plugin may own.
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            harness = Harness({**self.store_keys, "url": store_url}, log_url, shared_prefix, runner)
            yield harness
            runner.run(harness.exits.aclose())


WriteTable: TypeAlias = Callable[[Sequence[Mapping[str, Any]]], str]


class DatasetContract(DatasetCases):
    """The conformance tests for a store that serves datasets. Extend it as `TestX`, with two fixtures.

    `store_url` names the store. `write_table` is a function that makes a table with the columns of
    `DatasetRow` from rows, and gives its name. It is called once, before the store is opened. Both are
    class-scoped.
    """

    holds_empty_text: ClassVar[bool] = True
    """False for a format that cannot tell it from null."""
    holds_nul: ClassVar[bool] = True

    @pytest.fixture(scope="class")
    @classmethod
    def table(cls, write_table: WriteTable) -> str:
        """The name of the table that `write_table` made."""
        return write_table([asdict(row) for row in cls.rows()])

    @classmethod
    def can_hold(cls, row: DatasetRow) -> bool:
        return (cls.holds_empty_text or row.text != "") and (cls.holds_nul or "\0" not in (row.text or ""))

    @pytest.fixture
    def harness(self, store_url: str, table: str) -> Iterator[Harness]:
        """What each test runs on. It closes all that the test opened."""
        self.table_name = table
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            harness = Harness({"url": store_url}, None, f"{unique()}_", runner)
            yield harness
            runner.run(harness.exits.aclose())
