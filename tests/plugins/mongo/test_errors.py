"""What the server says of a refused write stays out of errors and logs."""

import pytest

from tests.planes import plane_for
from tests.plugins.logged import logged
from tests.plugins.mongo.server_side import collections, database
from tests.plugins.sql.shop import eventually, order_type, plane_on, save
from wowquery import StorageFailed

bare = order_type()


def refuse(url, how):
    """As an operator's own index or validator would."""
    with database(url) as own:
        [name] = collections(url, "snapshots")
        if how == "index":
            own[name].create_index("state.title", unique=True)
        else:
            own.command("collMod", name, validator={"state.title": "other"})


@pytest.mark.parametrize(("how", "code"), [("index", 11000), ("validator", 121)])
async def test_a_refused_append_quotes_no_value(mongo_url, how, code):
    async with plane_on(mongo_url, bare) as plane:
        await save(plane, "a", title="hunter")
        refuse(mongo_url, how)
        with pytest.raises(StorageFailed, match=f"code {code}") as raised:
            await save(plane, "b", title="hunter")
    assert "hunter" not in logged(raised.value)


async def test_a_copy_that_is_refused_logs_and_reports_no_value(mongo_url, sqlite_url, caplog):
    stores = {"main": {"url": sqlite_url}, "copy": {"url": mongo_url}}
    copied = {bare.name: {"query": {"snapshot": {"store": "copy"}}}}
    async with plane_for([bare], stores=stores, aggregates=copied) as plane:
        refuse(mongo_url, "validator")
        await save(plane, "a", title="hunter")
        await eventually(lambda: "code 121" in caplog.text)
        assert "hunter" not in caplog.text + repr(await plane.status())
