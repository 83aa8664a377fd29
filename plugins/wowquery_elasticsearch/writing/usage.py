"""When generations were last in use: the version of one document in each, so that it only moves forward."""

from collections.abc import Sequence

from wowquery_elasticsearch.clock import now
from wowquery_elasticsearch.server import NO_INDEX, Server, bulk_line

_USED = "used"


async def touch(server: Server, aliases: Sequence[str]) -> None:
    if (time := await now(server, aliases)) is not None:
        await server.bulk("", [bulk_line(_USED, time, index=alias) for alias in aliases], [NO_INDEX])


async def last_used(server: Server, aliases: Sequence[str]) -> list[int]:
    """Epoch milliseconds, or 0 for one that was never touched."""
    return [(found or {}).get("_version", 0) for found in await server.get_each(aliases, _USED)]
