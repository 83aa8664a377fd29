"""Calls the REST API that Elasticsearch and OpenSearch share, and translates its errors into wowquery's."""

import asyncio
import ssl
import time
from binascii import a2b_base64
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Iterator, Mapping, Sequence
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
RETRY_PAUSE = 0.05
"""Seconds between retries on an index that is about to be ready."""

PAGE_SIZE = 2000
"""How many hits are read in one request."""

_SCROLL_KEEP_ALIVE = "2m"
_UNAVAILABLE_STATUSES = (429, 502, 503, 504)
_UNAVAILABLE_TYPES = frozenset(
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
"""A request times out after this share of the write timeout, just before its call is cancelled. The client
then sees a silent node time out, and avoids it for a while."""
_GRACE = 2.0
_SEARCH_REPLY = (
    "filter_path=error,timed_out,_shards,_scroll_id,aggregations,"
    "hits.total,hits.hits.fields,hits.hits._id,hits.hits._version"
)
_FEW_HITS = 10
"""A reply with no more hits than this is not filtered, which would take the server longer than it saves."""
_BULK_REPLY = "filter_path=error,errors,items.*.error,items.*.status"


class ServerApi:
    """The REST calls that the store makes through one client.

    It uses the client's transport, because the client's own API refuses OpenSearch.
    """

    def __init__(
        self, client: AsyncElasticsearch, store: str, write_timeout: float, long_timeout: float
    ) -> None:
        self.label = f"wow.stores.{store}"
        """Names the store in messages."""
        self._transport = client.transport
        self._headers = {**client_headers(client), "accept": "application/json"}
        self._write_timeout = write_timeout
        self.timeout = write_timeout * _REQUEST_SHARE
        self.long_timeout = long_timeout
        self.primaries_only = False
        """Whether to search only primary shards, as on a cluster whose replicas lag behind a refresh."""
        self._clearing: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def deadline(self) -> AsyncIterator[None]:
        """Limit a block of requests to the write timeout. One that is cut short has its connection closed."""
        try:
            async with asyncio.timeout(self._write_timeout):
                yield
        except TimeoutError:
            raise StorageUnavailable(
                f"{self.label} {_TOO_LATE}: its write-timeout is {self._write_timeout:g} s"
            ) from None

    async def call(
        self, method: str, target: str, body: Json | bytes | None = None, expected: Collection[str] = ()
    ) -> Json:
        """Send a request and return its reply. A body of bytes is lines of JSON.

        An error of an `expected` type is not raised, but returned as `{"failure": type}`.
        """
        return self._checked_reply(*await self._send(method, target, body, self.timeout), expected)

    async def call_ddl(self, method: str, target: str, body: Json, expected: Collection[str] = ()) -> Json:
        """`call` with the longer timeout, for making or migrating an index."""
        return self._checked_reply(*await self._send(method, target, body, self.long_timeout), expected)

    async def multi_get(
        self, aliases: Sequence[str], id: str, fields: Sequence[str] = ()
    ) -> list[Json | None]:
        """Get the document `id` from each alias, in one request. `None` where the alias does not exist."""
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
                raise self.error_for(500, failures)
            # Another process may just have made one of the indexes, or replaced and deleted it.
            await asyncio.sleep(RETRY_PAUSE)

    async def bulk(self, path: str, lines: Sequence[bytes], expected: Collection[str] = ()) -> None:
        """Send `bulk_line`s, and raise if an item fails.

        A version conflict is no failure: it means that another writer has stored a later version.
        """
        reply = await self.call("POST", f"{path}/_bulk?require_alias=true&{_BULK_REPLY}", b"".join(lines))
        for item in reply["items"] if reply["errors"] else ():
            outcome: Json = item["index"]
            if "error" in outcome and outcome["error"]["type"] not in (CONFLICT, *expected):
                raise self.error_for(outcome["status"], outcome["error"])

    async def refresh(self, index: str) -> None:
        """Have searches find all that has been written to an index."""
        self.require_all_shards(await self.call("POST", f"/{index}/_refresh"))

    async def search(self, index: str, body: Json, timeout: float | None, scroll: str = "") -> Json:
        """Run a search, and raise rather than return a partial answer.

        The server stops at the timeout, or when the call is cancelled.
        """
        if timeout is not None:
            body = {**body, "timeout": f"{max(round(timeout * 1000), 1)}ms"}
        target = f"/{index}/_search?allow_partial_search_results=false"
        target += f"&{_SEARCH_REPLY}" if body.get("size", PAGE_SIZE) > _FEW_HITS else ""
        target += f"&scroll={scroll}" if scroll else ""
        target += "&preference=_primary" if self.primaries_only else ""
        return self._complete_search(*await self._send("POST", target, body, timeout and timeout + _GRACE))

    async def scroll(self, scroll_id: str, keep: str) -> Json:
        """Read a scroll's next page, and keep the scroll open for the time `keep`."""
        body = {"scroll_id": scroll_id, "scroll": keep}
        # Sent twice, it would skip a page.
        return self._complete_search(
            *await self._send("POST", f"/_search/scroll?{_SEARCH_REPLY}", body, self.long_timeout, once=True)
        )

    def clear_scroll(self, scroll_id: str) -> None:
        """Free a scroll in the background, so that a cancelled query frees its scroll too."""
        task = asyncio.create_task(self._clear_scroll(scroll_id))
        self._clearing.add(task)
        task.add_done_callback(self._clearing.discard)

    async def wait_for_cleanup(self) -> None:
        """Wait until the scrolls that are being freed are."""
        if self._clearing:
            await asyncio.wait(self._clearing)

    def error_for(self, status: int, error: Any, otherwise: type[WowError] = StorageFailed) -> WowError:
        """Translate a failure in a reply. It names only the error's types, as the reasons quote values."""
        types = list(dict.fromkeys(_error_types(error)))
        summary = f"status {status}{''.join(f', {type_}' for type_ in types)}"
        if status in (401, 403) and "cluster_block_exception" not in types:
            return StorageFailed(f"{self.label} denied access ({summary}): check its user or api-key")
        if NO_INDEX in types:
            return StorageFailed(
                f'{self.label} lacks an index that it needs: start once with wow.ddl = "auto" to create it'
            )
        if status == _TOO_LARGE:
            return otherwise(
                f"{self.label} refused a request as too large ({summary}): "
                "set max-document-size below the server's http.max_content_length"
            )
        if _OUT_OF_TIME in types:
            return QueryTimeout(f"{self.label} stopped a query at its timeout")
        if status in _UNAVAILABLE_STATUSES or _UNAVAILABLE_TYPES.intersection(types):
            return StorageUnavailable(f"{self.label} cannot answer now ({summary})")
        return otherwise(f"{self.label} refused a request ({summary})")

    def require_all_shards(self, reply: Json) -> None:
        """Raise if a reply says that any shard failed."""
        if reply["_shards"]["failed"]:
            raise self.error_for(503, reply["_shards"].get("failures"))

    def _checked_reply(self, status: int, reply: Json, expected: Collection[str]) -> Json:
        if status < 300 or reply.get("found") is False:
            return reply
        for type_ in _error_types(reply.get("error")):
            if type_ in expected:
                return {"failure": type_}
        raise self.error_for(status, reply.get("error"))

    def _complete_search(self, status: int, reply: Json) -> Json:
        if status >= 300:
            raise self.error_for(status, reply.get("error"), QueryFailed)
        if reply["timed_out"]:
            raise QueryTimeout(f"{self.label} stopped a query at its timeout")
        self.require_all_shards(reply)
        if reply["_shards"]["successful"] < reply["_shards"]["total"]:
            raise StorageUnavailable(f"{self.label} answered from only some of its shards")
        return reply

    async def _clear_scroll(self, scroll_id: str) -> None:
        # If this fails, the scroll expires by itself.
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
            # The client's error may hold the reply, or the request with its credentials.
            raise StorageUnavailable(f"{self.label} {_why_unanswered(error)}") from redacted(error)
        if isinstance(reply, dict):
            return meta.status, reply
        if meta.status < 300:
            raise StorageUnavailable(f"{self.label} {_NO_JSON}")
        return meta.status, {"error": reply}


class ScrollPage(NamedTuple):
    """One page of a scroll, with the number of hits in all its pages."""

    hits: list[Json]
    """Each hit's fields."""
    total: int


async def scroll_pages(
    server: ServerApi, index: str, body: Json, timeout: float | None
) -> AsyncGenerator[ScrollPage, None]:
    """Read any number of hits, page by page, from one unchanging view of an index.

    It uses a scroll, since the two servers open a point in time by different calls.
    """
    body = {"size": PAGE_SIZE, "sort": ["_doc"], "stored_fields": "_none_", "track_total_hits": True, **body}
    reply = await server.search(index, body, timeout, scroll=_SCROLL_KEEP_ALIVE)
    left = total = reply["hits"]["total"]["value"]
    try:
        while left:
            if not (hits := hit_fields(reply)):
                raise StorageUnavailable(f"{server.label} lost part of an answer while it was read")
            left -= len(hits)
            yield ScrollPage(hits, total)
            if left:
                reply = await server.scroll(reply["_scroll_id"], _SCROLL_KEEP_ALIVE)
    finally:
        if "_scroll_id" in reply:
            server.clear_scroll(reply["_scroll_id"])


def hit_fields(reply: Json) -> list[Json]:
    """The fields of each hit in a search's reply that has any. An erased document has none."""
    return [hit["fields"] for hit in reply.get("hits", {}).get("hits", ()) if "fields" in hit]


def binary_value(values: list[str]) -> bytes:
    """Decode the value of a hit's binary field."""
    # OpenSearch leaves out the padding.
    return a2b_base64(values[0] + "==")


def bulk_line(id: str, version: int, document: bytes | None = None, index: str | None = None) -> bytes:
    """One write for `ServerApi.bulk`, which replaces no document of a higher version.

    Without a document it writes an empty one, which replaces none of the same version either.
    """
    action = {"_id": id, "version": version, "version_type": "external_gte" if document else "external"}
    if index is not None:
        action["_index"] = index
    return b"%b\n%b\n" % (msgspec.json.encode({"index": action}), document or b"{}")


def client_headers(client: AsyncElasticsearch) -> Mapping[str, str]:
    """The headers in which a client keeps its credentials. It has no public way to them."""
    return client._headers


def _lacks_alias(failed: Json, aliases: Collection[str]) -> bool:
    """Whether a get failed because its alias is missing. Had that been found, it would name the index."""
    return NO_INDEX in _error_types(failed["error"]) and failed["_index"] in aliases


def _why_unanswered(error: TransportError) -> str:
    """Say why a request got no answer that can be used, and what to check."""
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


def _error_types(error: Any) -> Iterator[str]:
    """The types of an error in a reply, and of all its causes."""
    if isinstance(error, dict):
        if isinstance(type_ := error.get("type"), str):
            yield type_
        # A timeout's type depends on the server and the phase, and may be that of any failed query.
        if error.get("reason") == "Time exceeded":
            yield _OUT_OF_TIME
        error = list(error.values())
    if isinstance(error, list):
        for part in error:
            yield from _error_types(part)
