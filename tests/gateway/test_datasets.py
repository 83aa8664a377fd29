"""What the gateway does for a dataset, whichever store holds its table."""

import sqlite3
from contextlib import closing
from dataclasses import astuple, dataclass
from typing import Annotated

import pytest

from tests.gateway.shop import refused
from tests.planes import plane_for
from wowquery import Busy, Caller, Dataset, F, Sensitive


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


@pytest.fixture
async def plane(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db", isolation_level=None)) as connection:
        connection.execute(
            "CREATE TABLE visits (visit_id INTEGER, shop_id INTEGER, owner_id TEXT, email TEXT)"
        )
        connection.executemany("INSERT INTO visits VALUES (?, ?, ?, ?)", map(astuple, ROWS))
    query = {"dataset": {"max-concurrent": 1, "max-wait": 0}, "stream": {"chunk-size": 2}}
    stores = {"main": {"url": f"sqlite:///{tmp_path}/shop.db"}}
    async with plane_for([visits, anonymous], stores=stores, query=query) as plane:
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
    async with plane.gateway.target(visits, "dataset").permits.take():
        with pytest.raises(Busy, match="dataset"):
            await reader.count()
