"""The documents that a generation's index holds beside its rows: its progress, its lease and its last use.

The progress holds the checkpoint. It and the lease are changed by compare-and-set. Times are by the server's
clock, so that a process whose own is wrong cannot take a lease or find a generation idle.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Generic, Self, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wowquery.spi.store import Checkpoint
from wowquery_elasticsearch.indexes import first_epoch, write_alias
from wowquery_elasticsearch.layout import CLOCK, STATE
from wowquery_elasticsearch.server import CONFLICT, NO_INDEX, Json, ServerApi, bulk_line

T = TypeVar("T")

_USED = "used"
# Neither server has a call that tells the time, but both report the end of a date range that ends "now".
_TIME_REQUEST = {
    "size": 0,
    "query": {"match_none": {}},
    "aggs": {"now": {"date_range": {"field": CLOCK, "ranges": [{"to": "now"}]}}},
}


class Successor(Struct, frozen=True):
    """The index of a staged generation that is to take a live one's place."""

    index: str
    alias: str
    """The staged generation's alias, which the move removes."""


class IndexProgress(Struct, frozen=True, omit_defaults=True):
    """The stored state of a generation: its checkpoint, and any writes or promotion that are under way."""

    checkpoint: Checkpoint
    pending: Mapping[int, str] = {}
    """The event records that a writer may have sent but the server may not have yet, as each one's position
    and its aggregate's digest. An erasure needs them."""
    successor: Successor | None = None
    """Set once a promotion is decided. The checkpoint then stays, and the next writer moves the alias."""

    def is_at(self, other: Checkpoint) -> bool:
        """Whether the checkpoint's position, epoch and cursor are those of `other`."""
        own = self.checkpoint
        return (own.position, own.epoch, own.cursor) == (other.position, other.epoch, other.cursor)

    def with_epoch_raised(self, above: int = 0) -> Self:
        """A copy whose epoch is above both its own and `above`."""
        epoch = max(self.checkpoint.epoch, above) + 1
        return replace(self, checkpoint=replace(self.checkpoint, epoch=epoch))

    def with_checkpoint(self, checkpoint: Checkpoint, written: Mapping[int, str]) -> Self:
        """A copy with a new checkpoint, in which the `written` event records are no longer pending."""
        pending = {position: it for position, it in self.pending.items() if position not in written}
        return replace(self, checkpoint=checkpoint, pending=pending)


class IndexLease(Struct, frozen=True):
    """Who has the right to build a generation, and until when."""

    holder: str = ""
    until: int = 0
    """Epoch milliseconds, by the server's clock."""


class Versioned(Struct, Generic[T], frozen=True):
    """A document's value as it was read, with the index and revision that a compare-and-set needs."""

    value: T
    index: str
    revision: tuple[int, int] | tuple[()]
    """The document's primary term and sequence number, or `()` if it was never written."""


class StateDocument(Generic[T]):
    """Reads and replaces a document that every index has, under a fixed id.

    `initial` gives its value in an index where it has not been written yet.
    """

    def __init__(self, name: str, kind: type[T], initial: Callable[[str], T]) -> None:
        self._name = name
        self._initial = initial
        self._decode = msgspec.json.Decoder(kind).decode

    async def read(self, server: ServerApi, alias: str) -> Versioned[T]:
        return self._decode_reply(
            await server.call("GET", f"/{alias}/_doc/{self._name}?stored_fields={STATE}")
        )

    async def read_all(self, server: ServerApi, aliases: Sequence[str]) -> list[Versioned[T] | None]:
        """Read it from several aliases in one request. `None` for an alias that does not exist."""
        replies = await server.multi_get(aliases, self._name, [STATE])
        return [None if reply is None else self._decode_reply(reply) for reply in replies]

    async def index_behind(self, server: ServerApi, alias: str) -> str | None:
        """The index from which an alias serves it, or `None` if the alias does not exist."""
        reply = await server.call("GET", f"/{alias}/_doc/{self._name}", expected=[NO_INDEX])
        return reply.get("_index")

    async def compare_and_set(self, server: ServerApi, found: Versioned[T], value: T) -> bool:
        """Store `value` if the document is still as `found`, in an index that exists. Says whether it was."""
        unchanged = "if_primary_term={}&if_seq_no={}".format(*found.revision) if found.revision else ""
        condition = unchanged or "op_type=create"
        target = f"/{write_alias(found.index)}/_doc/{self._name}?require_alias=true&{condition}"
        body = {STATE: msgspec.json.encode(value).decode()}
        return "failure" not in await server.call("PUT", target, body, (CONFLICT, NO_INDEX))

    def _decode_reply(self, reply: Json) -> Versioned[T]:
        if not reply["found"]:
            return Versioned(self._initial(reply["_index"]), reply["_index"], ())
        revision = reply["_primary_term"], reply["_seq_no"]
        return Versioned(self._decode(reply["fields"][STATE][0]), reply["_index"], revision)


PROGRESS = StateDocument(
    "progress", IndexProgress, lambda index: IndexProgress(Checkpoint(epoch=first_epoch(index)))
)
LEASE = StateDocument("lease", IndexLease, lambda index: IndexLease())


async def touch(server: ServerApi, aliases: Sequence[str]) -> None:
    """Note that these generations are in use now. The time is a document's version, so it never goes back."""
    if (time := await server_time(server, aliases)) is not None:
        await server.bulk("", [bulk_line(_USED, time, index=alias) for alias in aliases], [NO_INDEX])


async def last_used(server: ServerApi, aliases: Sequence[str]) -> list[int]:
    """When each generation was last touched, in epoch milliseconds, or 0 if it never was."""
    return [(found or {}).get("_version", 0) for found in await server.multi_get(aliases, _USED)]


async def server_time(server: ServerApi, aliases: Iterable[str]) -> int | None:
    """The server's time in epoch milliseconds, asked through the first of these aliases that exists."""
    for alias in aliases:
        reply = await server.call("POST", f"/{alias}/_search?request_cache=false", _TIME_REQUEST, [NO_INDEX])
        if "aggregations" in reply:
            return int(reply["aggregations"]["now"]["buckets"][0]["to"])
        if "failure" not in reply:
            raise server.error_for(503, reply["_shards"].get("failures"))
    return None
