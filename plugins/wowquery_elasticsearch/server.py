"""Calls to the REST API that Elasticsearch and OpenSearch share, and the errors that they end in."""

import asyncio
import ssl
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, TypeAlias

import msgspec
from elastic_transport import ConnectionTimeout, SerializationError, TransportError
from elastic_transport.client_utils import DEFAULT
from elasticsearch import AsyncElasticsearch

from wowquery.spi import QueryFailed, QueryTimeout, StorageFailed, StorageUnavailable, WowError, withheld

Json: TypeAlias = dict[str, Any]

NO_INDEX = "index_not_found_exception"
CONFLICT = "version_conflict_engine_exception"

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
_TOO_LARGE = 413
_GRACE = 2.0
_SEARCH_REPLY = (
    "filter_path=error,timed_out,_shards,_scroll_id,aggregations,"
    "hits.total,hits.hits.fields,hits.hits._id,hits.hits._version"
)


class Server:
    """It speaks through the client's transport, because the client's API refuses OpenSearch."""

    def __init__(self, client: AsyncElasticsearch, store: str, timeout: float) -> None:
        self.store = f"wow.stores.{store}"
        self._transport = client.transport
        # The client keeps its credentials here, and offers no other way to them.
        self._headers = {**client._headers, "accept": "application/json"}
        self.timeout = timeout
        self.primaries_only = False
        """For where a refresh does not wait for the replicas."""
        self._clearing: set[asyncio.Task[None]] = set()

    async def call(
        self, method: str, target: str, body: Json | bytes | None = None, expected: Collection[str] = ()
    ) -> Json:
        """Bytes are lines of JSON. A failure of an `expected` kind is returned, as `{"failure": kind}`."""
        status, reply = await self._send(method, target, body, self.timeout)
        if status < 300 or reply.get("found") is False:
            return reply
        for kind in _kinds(reply.get("error")):
            if kind in expected:
                return {"failure": kind}
        raise self.refusal(status, reply.get("error"))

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
            *await self._send("POST", f"/_search/scroll?{_SEARCH_REPLY}", body, self.timeout, once=True)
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
            raise StorageUnavailable(f"{self.store} {_unanswered(error)}") from withheld(error)
        if isinstance(reply, dict):
            return meta.status, reply
        if meta.status < 300:
            raise StorageUnavailable(f"{self.store} {_NO_JSON}")
        return meta.status, {"error": reply}


def _unanswered(error: TransportError) -> str:
    """Why a request got no answer that can be used."""
    if isinstance(error, SerializationError):
        return _NO_JSON
    if isinstance(error, ConnectionTimeout):
        return "did not answer in time"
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
