"""Which indexes a migration takes. tests/migration has copies that the earlier release itself wrote."""

import asyncio
from urllib.error import HTTPError

import pytest

from tests.plugins.elasticsearch.copies import Copy
from wowquery import StorageFailed
from wowquery.testing.kit.stored import LIVE
from wowquery_elasticsearch.indexes import model_name


def format_1(copy, model, suffix=""):
    """Gives an index and its generation's alias."""
    stem = model_name(copy.prefix, model)
    index, alias = f"{stem}.0123456789ab{suffix}", f"{stem}-abc"
    aliases = {} if suffix else {alias: {"is_write_index": True}, f"{index}.own": {}}
    mappings = {"_meta": {"wowquery": 1, "prefix": copy.prefix, "fields": ""}}
    copy.ask("PUT", f"/{index}", {"mappings": mappings, "aliases": aliases})
    return index, alias


async def test_processes_that_start_together_delete_every_format_1_index_and_no_other(copy):
    longer = Copy(copy.url, copy.log_url)
    longer.prefix = f"{copy.prefix}x_"
    own = dict(format_1(copy, model) for model in (LIVE.model, "no.longer"))
    others = {format_1(longer, LIVE.model)[0], format_1(copy, LIVE.model, "-backup")[0]}
    for ddl in "validate", "none":
        with pytest.raises(StorageFailed, match=r"stored format 1.*wowquery migrate"):
            async with copy.views(ddl):
                pass
    assert set(copy.indexes()) == others | set(own)
    async with copy.views() as one, copy.views() as other:
        await asyncio.gather(one.view(LIVE), other.view(LIVE))
    assert set(copy.indexes()) & (others | set(own)) == others
    async with copy.views("validate") as views:
        await views.view(LIVE)
    for alias in own.values():
        assert copy.ask("GET", f"/{alias}/_mapping")
        for method, target in ("GET", "_doc/progress"), ("POST", "_search"):
            with pytest.raises(HTTPError, match="403") as raised:
                copy.ask(method, f"/{alias}/{target}")
            raised.value.close()


async def test_a_format_1_index_that_appears_later_goes_with_the_next_erasure(copy, caplog):
    async with copy.views() as views:
        await views.view(LIVE)
        index, _ = format_1(copy, LIVE.model)
        await views.scrub(LIVE.model, 1)
    assert index not in copy.indexes()
    assert "from stored format 1" in caplog.text
