"""A generation's checkpoint and lease: documents in its own index, changed by compare-and-set."""

import time
from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from wowquery.spi import Checkpoint
from wowquery_elasticsearch.layout import STATE
from wowquery_elasticsearch.names import own_alias
from wowquery_elasticsearch.server import CONFLICT, NO_INDEX, Server

T = TypeVar("T")


class Progress(Struct, frozen=True):
    checkpoint: Checkpoint = Checkpoint()
    used: float = field(default_factory=time.time)

    def with_checkpoint(self, **changes: object) -> "Progress":
        return replace(self, checkpoint=replace(self.checkpoint, **changes))


class Lease(Struct, frozen=True):
    holder: str = ""
    until: float = 0.0


class Found(Struct, Generic[T], frozen=True):
    value: T
    index: str
    revision: tuple[int, int] | tuple[()]
    """Its primary term and sequence number, unless it was never written."""


class Entry(Generic[T]):
    def __init__(self, name: str, kind: type[T]) -> None:
        self._name = name
        self._kind = kind
        self._decode = msgspec.json.Decoder(kind).decode

    async def read(self, server: Server, alias: str) -> Found[T]:
        reply = await server.call("GET", f"/{alias}/_doc/{self._name}?stored_fields={STATE}")
        if not reply["found"]:
            return Found(self._kind(), reply["_index"], ())
        revision = reply["_primary_term"], reply["_seq_no"]
        return Found(self._decode(reply["fields"][STATE][0]), reply["_index"], revision)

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

    async def change(self, server: Server, alias: str, change: Callable[[T], T | None]) -> bool:
        """Whether `change` gave a value, which is then stored."""
        while True:
            found = await self.read(server, alias)
            if (value := change(found.value)) is None:
                return False
            if await self.swap(server, found, value):
                return True


PROGRESS = Entry("progress", Progress)
LEASE = Entry("lease", Lease)
