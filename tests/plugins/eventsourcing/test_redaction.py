import sqlite3
import traceback
from contextlib import closing

import pytest

from tests.plugins.eventsourcing.shop import Order, OrderState, Shop, on_sqlite
from wowquery import StorageUnavailable
from wowquery.testing import memory_plane
from wowquery_eventsourcing import follow


async def test_text_that_sqlite_cannot_decode_is_quoted_nowhere(tmp_path, caplog):
    with closing(Shop(on_sqlite(tmp_path / "shop.db"))) as app:
        with closing(sqlite3.connect(tmp_path / "shop.db", isolation_level=None)) as file:
            row = f"'{'0' * 32}', 1, 'topic', CAST(? AS text)"
            file.execute(f"INSERT INTO stored_events VALUES ({row})", [b"xyzzy\xff"])
        model = follow(app, Order, name="shop.order", state=OrderState)
        overrides = {"wow": {"query": {"state": {"min-version-wait": "300ms"}}}}
        with pytest.raises(StorageUnavailable, match="Could not decode") as refused:
            async with memory_plane([model], overrides=overrides) as plane:
                await plane.load(model, "a")
    assert "xyzzy" not in "".join(traceback.format_exception(refused.value)) + caplog.text
