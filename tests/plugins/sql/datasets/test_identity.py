"""No cursor or stream passes over a row because its identity repeats."""

from dataclasses import dataclass, make_dataclass
from typing import Annotated

import pytest

from tests.plugins.sql.datasets.opening import plane_of, run
from wowquery import Caller, Dataset, DecodeFailed, F, Sensitive


@dataclass(frozen=True)
class Visit:
    id: int
    shop: str | None
    n: int


VISITS = Dataset("shop.visit", row=Visit, table="t", identity="id", tenant="shop")


def serving(url, keys, chunk, dataset=VISITS):
    rows = ", ".join(f"({id}, {shop!r}, {n})" for n, (id, shop) in enumerate(keys)).replace("None", "NULL")
    run(url, f"CREATE TABLE t (id INTEGER, shop TEXT, n INTEGER); INSERT INTO t VALUES {rows}")
    return plane_of(url, dataset, query={"stream": {"chunk-size": chunk}})


async def streamed(reader, **options):
    return [row.n async for row in reader.stream(**options)]


async def paged(reader, size):
    found, cursor = [], None
    while True:
        page = await reader.cursor(size=size, cursor=cursor)
        found += [row.n for row in page.items]
        if (cursor := page.next_cursor) is None:
            return found


async def test_tenants_may_number_their_rows_alike(url):
    keys = [(id, shop) for id in range(3) for shop in (None, "a", "b")]
    async with serving(url, keys, 2) as plane:
        everyone = plane.api.trusted().dataset(VISITS)
        assert await streamed(everyone) == await paged(everyone, 1) == list(range(9))
        assert await streamed(everyone, sort=[F["id"].desc()]) == list(range(9))[::-1]
        assert await streamed(plane.api.of(Caller(tenant="b")).dataset(VISITS)) == [2, 5, 8]


@pytest.mark.parametrize("size", [1, 2, 3, 9])
async def test_a_repeat_within_a_tenant_is_an_error_wherever_the_chunks_end(url, size):
    async with serving(url, [(1, "a"), (2, "a"), (2, "a"), (3, "a"), (2, "b")], size) as plane:
        for api in (plane.api.trusted(), plane.api.of(Caller(tenant="a"))):
            for reading in (streamed, lambda reader: paged(reader, size)):
                with pytest.raises(DecodeFailed, match=r'more than one row has \[2,"a"\] as its id and shop'):
                    await reading(api.dataset(VISITS))
        assert await streamed(plane.api.of(Caller(tenant="b")).dataset(VISITS)) == [4]


async def test_a_sensitive_tenant_stays_out_of_positions_and_errors(tmp_path):
    row = make_dataclass("Row", [("id", int), ("shop", Annotated[str, Sensitive()]), ("n", int)])
    dataset = Dataset("shop.visit", row=row, table="t", identity="id", tenant="shop")
    async with serving(f"sqlite:///{tmp_path}/a.db", [(1, "a"), (2, "a"), (2, "b")], 1, dataset) as plane:
        assert await streamed(plane.api.of(Caller(tenant="a")).dataset(dataset)) == [0, 1]
        with pytest.raises(DecodeFailed, match="has 2 as its id:"):
            await streamed(plane.api.trusted().dataset(dataset))
