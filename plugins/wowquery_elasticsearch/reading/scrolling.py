"""Reads any number of hits from one unchanging view of an index.

It scrolls, since the two servers open a point in time by different calls.
"""

from binascii import a2b_base64
from collections.abc import AsyncGenerator
from typing import NamedTuple

from wowquery import StorageUnavailable
from wowquery_elasticsearch.server import Json, Server

PAGE = 2000
_KEEP = "2m"


class Page(NamedTuple):
    hits: list[Json]
    """The fields of each."""
    total: int


async def pages(server: Server, index: str, body: Json, timeout: float | None) -> AsyncGenerator[Page, None]:
    body = {"size": PAGE, "sort": ["_doc"], "stored_fields": "_none_", "track_total_hits": True, **body}
    reply = await server.search(index, body, timeout, scroll=_KEEP)
    left = total = reply["hits"]["total"]["value"]
    try:
        while left:
            if not (hits := hits_in(reply)):
                raise StorageUnavailable(f"{server.store} lost part of an answer while it was read")
            left -= len(hits)
            yield Page(hits, total)
            if left:
                reply = await server.scroll(reply["_scroll_id"], _KEEP)
    finally:
        if "_scroll_id" in reply:
            server.clear(reply["_scroll_id"])


def hits_in(reply: Json) -> list[Json]:
    return [hit["fields"] for hit in reply.get("hits", {}).get("hits", ())]


def bytes_in(values: list[str]) -> bytes:
    # OpenSearch leaves out the padding.
    return a2b_base64(values[0] + "==")
