"""What the gateway does for a dataset, whichever store holds its table."""

from dataclasses import dataclass
from typing import Annotated

import pytest

from tests.gateway.shop import refused
from wowquery import Busy, Caller, Dataset, F, Sensitive
from wowquery.plan.capabilities import Capabilities
from wowquery.plan.conditions import AllOf
from wowquery.plan.keyset import beyond
from wowquery.stores.memory import MemoryStore
from wowquery.stores.memory.contents import Scan
from wowquery.stores.memory.fields import Run
from wowquery.stores.memory.matching import matcher
from wowquery.stores.memory.ordering import leading
from wowquery.stores.values import Row
from wowquery.testing import memory_plane


@dataclass(frozen=True)
class Visit:
    visit_id: int
    shop_id: int
    owner_id: str | None
    email: Annotated[str, Sensitive()]


def dataset(name, **options):
    return Dataset(f"shop.{name}", row=Visit, table="visits", **options)


visits = dataset("visit", identity="visit_id", tenant="shop_id", owner="owner_id")
anonymous = dataset("anonymous", shared=True)


ROWS = [
    Visit(3, 7, "ann", "a@b"),
    Visit(1, 7, "bob", "a@b"),
    Visit(2, 7, "ann", "a@b"),
    Visit(4, 8, "ann", "a@b"),
]


class Table:
    """The rows, matched and ordered by the reference store's own code."""

    capabilities = Capabilities()

    def __init__(self, dataset):
        self._schema = dataset.rows.schema
        self._rows = [Row(dataset.rows.record(vars(row)), vars(row), 0) for row in ROWS]

    @classmethod
    async def table(cls, dataset):
        return cls(dataset)

    async def select(self, select, call):
        where = (
            select.where
            if select.after is None
            else AllOf((select.where, beyond(select.order, select.after)))
        )
        rows = await leading(self._scan(where, call), select.order, call.values[select.limit])
        return [row.record for row in rows[: call.values[select.limit]]]

    async def count(self, tally, call):
        return sum([len(batch) async for batch in self._scan(tally.where, call)])

    def _scan(self, where, call):
        return Scan(iter(self._rows), matcher(where), Run(call.values, self._schema, {})).batches()


@pytest.fixture
async def plane(monkeypatch):
    monkeypatch.setattr(MemoryStore, "tables", Table)
    query = {"dataset": {"max-concurrent": 1, "max-wait": 0}, "stream": {"chunk-size": 2}}
    async with memory_plane([visits, anonymous], overrides={"wow": {"query": query}}) as plane:
        yield plane


@pytest.mark.parametrize(
    ("caller", "expected"),
    [
        (Caller(tenant=7), [1, 2, 3]),
        (Caller(tenant="7", owner="ann", space="undeclared"), [2, 3]),
        (Caller(tenant="007"), []),
        (Caller(tenant=10**30), []),
        (Caller(), []),
    ],
)
async def test_a_dataset_is_scoped_by_the_columns_that_it_declares(plane, caller, expected):
    reader = plane.api.of(caller)
    assert [row.visit_id async for row in reader.dataset(visits).stream()] == expected
    assert await reader.dataset(anonymous).count() == 4


async def test_its_rows_are_typed_and_masked_and_keep_their_own_names(plane):
    reader = plane.api.trusted().dataset("shop.visit")
    assert await reader.list(F.ids([1, "x", 4]) & (F.owner_id == "bob")) == [Visit(1, 7, "bob", "***")]
    answer = await plane.gateway.execute(visits, {"kind": "single"}, Caller(tenant=8), "http")
    assert answer.document() == {"visit_id": 4, "shop_id": 8, "owner_id": "ann", "email": "***"}


async def test_what_a_dataset_lacks_is_refused(plane):
    reader = plane.api.trusted().dataset(anonymous)
    for code, read in [
        ("cursor-not-allowed", reader.cursor()),
        ("stream-not-resumable", anext(reader.stream())),
        ("unsupported-capability", reader.list(F.id(1))),
        ("unsupported-capability", reader.list(F.tenant_id(7))),
        ("unsupported-capability", plane.api.trusted().strong().dataset(anonymous).list()),
    ]:
        with refused(code):
            await read


async def test_datasets_have_their_own_bound_and_no_cached_counts(plane):
    reader = plane.api.trusted().dataset(visits)
    assert await reader.count() == 4
    async with plane.gateway.served(visits, "dataset").permits.take():
        with pytest.raises(Busy, match="dataset"):
            await reader.count()
