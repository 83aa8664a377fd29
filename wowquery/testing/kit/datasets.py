"""The class that the tests of a store's datasets extend."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any, ClassVar, TypeAlias

import pytest

from wowquery.testing.kit.bench import Bench, unique
from wowquery.testing.kit.cases.datasets import DatasetCases
from wowquery.testing.kit.samples import Sample

WriteTable: TypeAlias = Callable[[Sequence[Mapping[str, Any]]], str]


class DatasetContract(DatasetCases):
    """Extend it as `TestX`, with two fixtures.

    `store_url` names the store. `write_table` is a function that makes a table with the columns of `Sample`
    from rows, and gives its name. It is called once, before the store is opened. Both are class-scoped.
    """

    holds_empty_text: ClassVar[bool] = True
    """False for a format that cannot tell it from null."""
    holds_nul: ClassVar[bool] = True

    @pytest.fixture(scope="class")
    @classmethod
    def table(cls, write_table: WriteTable) -> str:
        return write_table([asdict(row) for row in cls.rows()])

    @classmethod
    def holdable(cls, row: Sample) -> bool:
        return (cls.holds_empty_text or row.text != "") and (cls.holds_nul or "\0" not in (row.text or ""))

    @pytest.fixture
    def bench(self, store_url: str, table: str) -> Iterator[Bench]:
        self.table_name = table
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            bench = Bench({"url": store_url}, None, f"{unique()}_", runner)
            yield bench
            runner.run(bench.exits.aclose())
