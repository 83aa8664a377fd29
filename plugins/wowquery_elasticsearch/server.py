"""Calls to the REST API that Elasticsearch and OpenSearch share, and the errors that they end in.

Reads any number of hits from one unchanging view of an index.

It scrolls, since the two servers open a point in time by different calls.
"""

import asyncio
import ssl
import time
from binascii import a2b_base64
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple, TypeAlias

import msgspec
from elastic_transport import ConnectionTimeout, SerializationError, TransportError
from elastic_transport.client_utils import DEFAULT
from elasticsearch import AsyncElasticsearch

from wowquery import QueryFailed, QueryTimeout, StorageFailed, StorageUnavailable, WowError
from wowquery.model.value_errors import redacted

Json: TypeAlias = dict[str, Any]

NO_INDEX = "index_not_found_exception"
CONFLICT = "version_conflict_engine_exception"
RETRY = 0.05
"""Seconds between two looks at an index that is about to be ready."""

_PASSING_STATUSES = (429, 502, 503, 504)
_PASSING_KINDS = frozenset(
    {
        "illegal_index_shard_state_exception",
        "no_shard_available_action_exception",
        "node_closed_exception",
        "node_disconnected_exception",
        "node_not_connected_exception",
        "receive_timeout_transport_exception",
        "search_context_missing_exception",
        "task_cancelled_exception",
    }
)
_OUT_OF_TIME = "time_exceeded_exception"
_NO_JSON = "did not answer in JSON: check its url"
_TOO_LATE = "did not answer in time"
_TOO_LARGE = 413
_REQUEST_SHARE = 0.9
"""Of a call's deadline. The client then sees a silent node time out, and passes it over for a while."""
_GRACE = 2.0
_SEARCH_REPLY = (
    "filter_path=error,timed_out,_shards,_scroll_id,aggregations,"
    "hits.total,hits.hits.fields,hits.hits._id,hits.hits._version"
)
_BULK_REPLY = "filter_path=error,errors,items.*.error,items.*.status"


def bulk_line(id: str, version: int, document: bytes = b"{}", index: str | None = None) -> bytes:
    """A write that replaces no document of a higher version."""
    action = {"_id": id, "version": version, "version_type": "external_gte"}
    if index is not None:
        action["_index"] = index
    return b"%b\n%b\n" % (msgspec.json.encode({"index": action}), document)


class Server:
    """It speaks through the client's transport, because the client's API refuses OpenSearch."""

    def __init__(
        self, client: AsyncElasticsearch, store: str, write_timeout: float, long_timeout: float
    ) -> None:
        self.store = f"wow.stores.{store}"
        self._transport = client.transport
        # The client keeps its credentials here, and offers no other way to them.
        self._headers = {**client._headers, "accept": "application/json"}
        self._write_timeout = write_timeout
        self.timeout = write_timeout * _REQUEST_SHARE
        self.long_timeout = long_timeout
        self.primaries_only = False
        """For where a refresh does not wait for the replicas."""
        self._clearing: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def deadline(self) -> AsyncIterator[None]:
        """For all the requests of one call. The connection of one that is cut short is closed."""
        try:
            async with asyncio.timeout(self._write_timeout):
                yield
        except TimeoutError:
            raise StorageUnavailable(
                f"{self.store} {_TOO_LATE}: its write-timeout is {self._write_timeout:g} s"
            ) from None

    async def call(
        self, method: str, target: str, body: Json | bytes | None = None, expected: Collection[str] = ()
    ) -> Json:
        """Bytes are lines of JSON. A failure of an `expected` kind is returned, as `{"failure": kind}`."""
        return self._accepted(*await self._send(method, target, body, self.timeout), expected)

    async def define(self, method: str, target: str, body: Json, expected: Collection[str] = ()) -> Json:
        """As `call`, for making or migrating an index, which may take longer."""
        return self._accepted(*await self._send(method, target, body, self.long_timeout), expected)

    async def get_each(
        self, aliases: Sequence[str], id: str, fields: Sequence[str] = ()
    ) -> list[Json | None]:
        """One document of each, in one request. `None` where the alias does not exist."""
        if not aliases:
            return []
        body = {"docs": [{"_index": alias, "_id": id, "stored_fields": fields} for alias in aliases]}
        give_up = time.monotonic() + _GRACE
        while True:
            found = (await self.call("POST", "/_mget", body))["docs"]
            failures = [it["error"] for it in found if "error" in it and not _lacks_alias(it, aliases)]
            if not failures:
                return [None if "error" in it else it for it in found]
            if time.monotonic() > give_up:
                raise self.refusal(500, failures)
            # Another process may just have made one of the indexes, or replaced and deleted it.
            await asyncio.sleep(RETRY)

    async def bulk(self, path: str, lines: Sequence[bytes], expected: Collection[str] = ()) -> None:
        """Of `bulk_line`s. A conflict is a document that another writer has taken further."""
        reply = await self.call("POST", f"{path}/_bulk?require_alias=true&{_BULK_REPLY}", b"".join(lines))
        for item in reply["items"]:
            outcome: Json = item["index"]
            if "error" in outcome and outcome["error"]["type"] not in (CONFLICT, *expected):
                raise self.refusal(outcome["status"], outcome["error"])

    async def search(self, index: str, body: Json, timeout: float | None, scroll: str = "") -> Json:
        """A whole answer. The server stops at the timeout, or when the call is cancelled."""
        if timeout is not None:
            body = {**body, "timeout": f"{max(round(timeout * 1000), 1)}ms"}
        target = f"/{index}/_search?allow_partial_search_results=false&{_SEARCH_REPLY}"
        target += f"&scroll={scroll}" if scroll else ""
        target += "&preference=_primary" if self.primaries_only else ""
        return self._whole(*await self._send("POST", target, body, timeout and timeout + _GRACE))

    async def scroll(self, scroll_id: str, keep: str) -> Json:
        body = {"scroll_id": scroll_id, "scroll": keep}
        # Sent twice, it would skip a page.
        return self._whole(
            *await self._send("POST", f"/_search/scroll?{_SEARCH_REPLY}", body, self.long_timeout, once=True)
        )

    def clear(self, scroll_id: str) -> None:
        """In the background, so that a cancelled query frees it too."""
        task = asyncio.create_task(self._clear(scroll_id))
        self._clearing.add(task)
        task.add_done_callback(self._clearing.discard)

    async def settle(self) -> None:
        if self._clearing:
            await asyncio.wait(self._clearing)

    def refusal(self, status: int, error: Any, otherwise: type[WowError] = StorageFailed) -> WowError:
        """It names only the failure's types, since the server's reasons quote values."""
        kinds = list(dict.fromkeys(_kinds(error)))
        said = f"status {status}{''.join(f', {kind}' for kind in kinds)}"
        if status in (401, 403) and "cluster_block_exception" not in kinds:
            return StorageFailed(f"{self.store} denied access ({said}): check its user or api-key")
        if NO_INDEX in kinds:
            return StorageFailed(
                f'{self.store} lacks an index that it needs: start once with wow.ddl = "auto" to create it'
            )
        if status == _TOO_LARGE:
            return otherwise(
                f"{self.store} refused a request as too large ({said}): "
                "set max-document-size below the server's http.max_content_length"
            )
        if _OUT_OF_TIME in kinds:
            return QueryTimeout(f"{self.store} stopped a query at its timeout")
        if status in _PASSING_STATUSES or _PASSING_KINDS.intersection(kinds):
            return StorageUnavailable(f"{self.store} cannot answer now ({said})")
        return otherwise(f"{self.store} refused a request ({said})")

    def require_all_shards(self, reply: Json) -> None:
        if reply["_shards"]["failed"]:
            raise self.refusal(503, reply["_shards"].get("failures"))

    def _accepted(self, status: int, reply: Json, expected: Collection[str]) -> Json:
        if status < 300 or reply.get("found") is False:
            return reply
        for kind in _kinds(reply.get("error")):
            if kind in expected:
                return {"failure": kind}
        raise self.refusal(status, reply.get("error"))

    def _whole(self, status: int, reply: Json) -> Json:
        if status >= 300:
            raise self.refusal(status, reply.get("error"), QueryFailed)
        if reply["timed_out"]:
            raise QueryTimeout(f"{self.store} stopped a query at its timeout")
        self.require_all_shards(reply)
        if reply["_shards"]["successful"] < reply["_shards"]["total"]:
            raise StorageUnavailable(f"{self.store} answered from only some of its shards")
        return reply

    async def _clear(self, scroll_id: str) -> None:
        # If this fails, it lapses by itself.
        with suppress(WowError):
            await self._send("DELETE", "/_search/scroll", {"scroll_id": scroll_id}, _GRACE)

    async def _send(
        self,
        method: str,
        target: str,
        body: Json | bytes | None,
        timeout: float | None,
        once: bool = False,
    ) -> tuple[int, Json]:
        media = "application/x-ndjson" if isinstance(body, bytes) else "application/json"
        try:
            meta, reply = await self._transport.perform_request(
                method,
                target,
                body=msgspec.json.encode(body) if isinstance(body, dict) else body,
                headers={**self._headers, "content-type": media},
                request_timeout=timeout,
                max_retries=0 if once else DEFAULT,
                retry_on_status=(),
                retry_on_timeout=False,
            )
        except TransportError as error:
            # It may hold the reply, or the request with its credentials.
            raise StorageUnavailable(f"{self.store} {_unanswered(error)}") from redacted(error)
        if isinstance(reply, dict):
            return meta.status, reply
        if meta.status < 300:
            raise StorageUnavailable(f"{self.store} {_NO_JSON}")
        return meta.status, {"error": reply}


def _lacks_alias(failed: Json, aliases: Collection[str]) -> bool:
    """The failure of an alias that was found names its index."""
    return NO_INDEX in _kinds(failed["error"]) and failed["_index"] in aliases


def _unanswered(error: TransportError) -> str:
    """Why a request got no answer that can be used."""
    if isinstance(error, SerializationError):
        return _NO_JSON
    if isinstance(error, ConnectionTimeout):
        return _TOO_LATE
    # The client hides the cause, which is left as the context.
    cause = error.__context__ or error
    while cause.__cause__ is not None:
        cause = cause.__cause__
    if isinstance(cause, ssl.SSLError):
        return f"made no TLS connection ({cause.strerror}): check its scheme, ca-certs and client-cert"
    return f"cannot be reached ({type(cause).__name__}): check its host, its port and whether it needs +https"


def _kinds(error: Any) -> Iterator[str]:
    """The types of a failure and of all its causes."""
    if isinstance(error, dict):
        if isinstance(kind := error.get("type"), str):
            yield kind
        # Its type depends on the server and the phase, and may be that of any failed query.
        if error.get("reason") == "Time exceeded":
            yield _OUT_OF_TIME
        error = list(error.values())
    if isinstance(error, list):
        for part in error:
            yield from _kinds(part)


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
