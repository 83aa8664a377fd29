"""Each kind of database is copied to each. The conformance kit has each to and from memory."""

import pytest

from wowquery.copying.marker import CopyFailed
from wowquery.copying.store_copy import StoreCopy
from wowquery.testing.kit.cases.copying import change, copy_along, fill
from wowquery.testing.kit.ledger import Charged, bills, refunds


async def test_a_store_passes_whole_through_all_nine_pairs(place, sqlite_url, postgres_url, mongo_url):
    urls = {"s": sqlite_url, "p": postgres_url, "m": mongo_url}
    places = [place(urls[kind]) for kind in "mmsspmppsm"]
    plane, stores = await places[0].plane(bills, refunds), [await it.store() for it in places]
    for step in (fill, change):
        await step(plane, "t")
        await copy_along(stores)

    # MongoDB's sequences are the largest, and PostgreSQL goes on from them.
    moved = await places[4].plane(bills)
    await moved.append(bills, "later", [Charged(2)], tenant="t")
    assert (await moved.load(bills, "later", tenant="t")).state.total == 10
    *_, copied, new = await (await stores[4].logs.log(bills.name)).read(0, 100)
    assert new.sequence > copied.sequence > 2**60
    with pytest.raises(CopyFailed, match="holds other data"):
        await StoreCopy(stores[3], stores[4]).run()
