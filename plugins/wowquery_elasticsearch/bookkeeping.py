"""A generation's checkpoint and lease: documents in its own index, changed by compare-and-set.

When generations were last in use: the version of one document in each, so that it only moves forward.

The server's clock, by which leases run out and generations go idle.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Generic, Self, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wowquery.spi.store import Checkpoint
from wowquery_elasticsearch.indexes import first_epoch, own_alias
from wowquery_elasticsearch.layout import CLOCK, STATE
from wowquery_elasticsearch.server import CONFLICT, NO_INDEX, Json, Server, bulk_line

T = TypeVar("T")


class Successor(Struct, frozen=True):
    index: str
    alias: str
    """That of its staged generation."""


class Progress(Struct, frozen=True, omit_defaults=True):
    checkpoint: Checkpoint
    pending: Mapping[int, str] = {}
    """The aggregates, by position, of event records that a writer may have sent and no search finds yet."""
    successor: Successor | None = None
    """Once it is set the checkpoint stays, and whoever comes to write first moves the alias."""

    def is_at(self, other: Checkpoint) -> bool:
        own = self.checkpoint
        return (own.position, own.epoch, own.cursor) == (other.position, other.epoch, other.cursor)

    def with_epoch_raised(self, above: int = 0) -> Self:
        epoch = max(self.checkpoint.epoch, above) + 1
        return replace(self, checkpoint=replace(self.checkpoint, epoch=epoch))

    def moved(self, checkpoint: Checkpoint, visible: Mapping[int, str]) -> Self:
        pending = {position: it for position, it in self.pending.items() if position not in visible}
        return replace(self, checkpoint=checkpoint, pending=pending)


class Lease(Struct, frozen=True):
    holder: str = ""
    until: int = 0
    """Epoch milliseconds, by the server's clock."""


class Found(Struct, Generic[T], frozen=True):
    value: T
    index: str
    revision: tuple[int, int] | tuple[()]
    """Its primary term and sequence number, unless it was never written."""


class Entry(Generic[T]):
    """A document that every generation has. `initial` gives its value in an index where it is unwritten."""

    def __init__(self, name: str, kind: type[T], initial: Callable[[str], T]) -> None:
        self._name = name
        self._initial = initial
        self._decode = msgspec.json.Decoder(kind).decode

    async def read(self, server: Server, alias: str) -> Found[T]:
        return self._found(await server.call("GET", f"/{alias}/_doc/{self._name}?stored_fields={STATE}"))

    async def read_all(self, server: Server, aliases: Sequence[str]) -> list[Found[T] | None]:
        """`None` for an alias that does not exist."""
        replies = await server.get_each(aliases, self._name, [STATE])
        return [None if reply is None else self._found(reply) for reply in replies]

    async def index(self, server: Server, alias: str) -> str | None:
        """The one that holds it, if the alias exists."""
        reply = await server.call("GET", f"/{alias}/_doc/{self._name}", expected=[NO_INDEX])
        return reply.get("_index")

    async def swap(self, server: Server, found: Found[T], value: T) -> bool:
        """Whether it was still as it was found, in an index that is still there."""
        unchanged = "if_primary_term={}&if_seq_no={}".format(*found.revision) if found.revision else ""
        target = (
            f"/{own_alias(found.index)}/_doc/{self._name}?require_alias=true&{unchanged or 'op_type=create'}"
        )
        body = {STATE: msgspec.json.encode(value).decode()}
        return "failure" not in await server.call("PUT", target, body, (CONFLICT, NO_INDEX))

    def _found(self, reply: Json) -> Found[T]:
        if not reply["found"]:
            return Found(self._initial(reply["_index"]), reply["_index"], ())
        revision = reply["_primary_term"], reply["_seq_no"]
        return Found(self._decode(reply["fields"][STATE][0]), reply["_index"], revision)


PROGRESS = Entry("progress", Progress, lambda index: Progress(Checkpoint(epoch=first_epoch(index))))
LEASE = Entry("lease", Lease, lambda index: Lease())


_USED = "used"


async def touch(server: Server, aliases: Sequence[str]) -> None:
    if (time := await now(server, aliases)) is not None:
        await server.bulk("", [bulk_line(_USED, time, index=alias) for alias in aliases], [NO_INDEX])


async def last_used(server: Server, aliases: Sequence[str]) -> list[int]:
    """Epoch milliseconds, or 0 for one that was never touched."""
    return [(found or {}).get("_version", 0) for found in await server.get_each(aliases, _USED)]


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
