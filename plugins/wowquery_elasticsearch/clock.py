"""The server's clock, by which leases run out and generations go idle."""

from collections.abc import Iterable

from wowquery_elasticsearch.layout import CLOCK
from wowquery_elasticsearch.server import NO_INDEX, Server

# Neither server has a call that tells the time, but a range that ends now is given back with its end.
_ASKING = {
    "size": 0,
    "query": {"match_none": {}},
    "aggs": {"now": {"date_range": {"field": CLOCK, "ranges": [{"to": "now"}]}}},
}


async def now(server: Server, aliases: Iterable[str]) -> int | None:
    """Epoch milliseconds, asked of the first of these that exists."""
    for alias in aliases:
        reply = await server.call("POST", f"/{alias}/_search?request_cache=false", _ASKING, [NO_INDEX])
        if "aggregations" in reply:
            return int(reply["aggregations"]["now"]["buckets"][0]["to"])
        if "failure" not in reply:
            raise server.refusal(503, reply["_shards"].get("failures"))
    return None
