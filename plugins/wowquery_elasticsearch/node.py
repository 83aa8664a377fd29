"""`HttpNode`: how the clients that the store makes send a request to one host.

The client's transport still picks the host, tries the next one and decodes the reply. Its usual node class
goes through aiohttp, which takes a third of the time of a small search. This one writes HTTP/1.1 to a
connection that is kept open, and has httptools parse the reply.
"""

import asyncio
import time
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple, cast
from urllib.parse import quote, urlsplit

import elastic_transport
from elastic_transport import ApiResponseMeta, BaseAsyncNode, ConnectionTimeout, HttpHeaders, NodeConfig
from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

_IDLE_SECONDS = 15.0
"""A connection that has been idle for longer is not used again: a firewall may have forgotten it."""
_CONNECT_SECONDS = 30.0


class HttpNode(BaseAsyncNode):
    """One host, with up to `connections_per_node` connections. It follows no redirect."""

    def __init__(self, config: NodeConfig) -> None:
        super().__init__(config)
        self._fixed_headers = _header_lines({"host": urlsplit(self.base_url).netloc, **self.headers})
        self._slots = asyncio.Semaphore(config.connections_per_node)
        self._open: set[_Connection] = set()
        self._idle: list[_Connection] = []

    async def perform_request(  # type: ignore[override]
        self,
        method: str,
        target: str,
        body: bytes | None = None,
        headers: HttpHeaders | None = None,
        request_timeout: Any = None,
    ) -> "_Reply":
        """Send a request. If it fails, times out or is cancelled, its connection is closed.

        That is how the server learns to stop a search.
        """
        began, body = time.monotonic(), body or b""
        head = f"{method} {_escaped(self.path_prefix + target)} HTTP/1.1\r\n{self._fixed_headers}"
        head += f"{_header_lines(headers or {})}content-length: {len(body)}\r\n\r\n"
        try:
            async with asyncio.timeout(request_timeout), self._slots:
                connection = self._idle_connection() or await self._connect()
                try:
                    status, media, reply = await connection.send(head.encode() + body)
                except BaseException:
                    connection.close()
                    raise
                self._idle.append(connection)
        except TimeoutError as error:
            raise ConnectionTimeout("the request timed out") from error
        except (OSError, UnicodeError) as error:
            raise elastic_transport.ConnectionError("the request failed") from error
        meta = ApiResponseMeta(status, "1.1", _reply_headers(media), time.monotonic() - began, self.config)
        return _Reply(meta, reply)

    async def close(self) -> None:  # type: ignore[override]
        """Close every connection, without waiting for the server."""
        for connection in list(self._open):
            connection.close()
        # A socket is closed in the loop's next turn.
        await asyncio.sleep(0)

    def _idle_connection(self) -> "_Connection | None":
        while self._idle:
            if (connection := self._idle.pop()).is_usable():
                return connection
            connection.close()
        return None

    async def _connect(self) -> "_Connection":
        async with asyncio.timeout(_CONNECT_SECONDS):
            _, connection = await asyncio.get_running_loop().create_connection(
                lambda: _Connection(self._open), self.host, self.port, ssl=self.config.ssl_context
            )
        return connection


class _Reply(NamedTuple):
    """What the transport expects of a node. Its own class for that is private."""

    meta: ApiResponseMeta
    body: bytes


class _Connection(asyncio.Protocol):
    """One connection, which carries one request at a time. httptools calls its `on_` methods."""

    _transport: asyncio.Transport

    def __init__(self, open_connections: set["_Connection"]) -> None:
        self._open_connections = open_connections
        self._parser = HttpResponseParser(self)
        self._reply: asyncio.Future[tuple[int, bytes, bytes]] | None = None
        self._headers: dict[bytes, bytes] = {}
        self._parts: list[bytes] = []
        self._ends_at_close = False
        self._idle_since = 0.0

    def send(self, request: bytes) -> asyncio.Future[tuple[int, bytes, bytes]]:
        """Write a request. The future gets its reply's status, content type and body."""
        if self._transport.is_closing():
            raise ConnectionResetError
        self._reply = reply = asyncio.get_running_loop().create_future()
        self._transport.write(request)
        return reply

    def is_usable(self) -> bool:
        return not self._transport.is_closing() and time.monotonic() - self._idle_since < _IDLE_SECONDS

    def close(self) -> None:
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._open_connections.add(self)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            self._fail(ConnectionAbortedError("the reply is not HTTP"))

    def eof_received(self) -> None:
        if self._ends_at_close:
            self.on_message_complete()

    def connection_lost(self, error: Exception | None) -> None:
        self._open_connections.discard(self)
        self._fail(error if isinstance(error, OSError) else ConnectionResetError())

    def on_message_begin(self) -> None:
        if self._reply is None:
            # It answers no request, and must not be taken for the start of the next reply.
            self.close()

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self._ends_at_close = self._headers.keys().isdisjoint((b"content-length", b"transfer-encoding"))

    def on_body(self, part: bytes) -> None:
        self._parts.append(part)

    def on_message_complete(self) -> None:
        status, headers, parts = self._parser.get_status_code(), self._headers, self._parts
        self._headers, self._parts, self._ends_at_close = {}, [], False
        if status < 200:
            return
        reply, self._reply, self._idle_since = self._reply, None, time.monotonic()
        # A server may refuse a request before it has read it all.
        if self._transport.get_write_buffer_size() or not self._parser.should_keep_alive():
            self.close()
        if reply is not None and not reply.done():
            reply.set_result((status, headers.get(b"content-type", b""), b"".join(parts)))

    def _fail(self, error: OSError) -> None:
        reply, self._reply = self._reply, None
        if reply is not None and not reply.done():
            reply.set_exception(error)
        self.close()


def _header_lines(headers: Mapping[str, str]) -> str:
    return "".join([f"{name}: {value}\r\n" for name, value in headers.items()])


@lru_cache(maxsize=256)
def _escaped(target: str) -> str:
    return quote(target, safe="/?&=%*,:@+")


@lru_cache(maxsize=16)
def _reply_headers(media: bytes) -> HttpHeaders:
    """The one header that the transport reads."""
    return HttpHeaders({"content-type": media.decode("latin-1")} if media else {}).freeze()
