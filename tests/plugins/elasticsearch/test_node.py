"""The connections to one host, against a server that answers as each test tells it to."""

import asyncio
from contextlib import asynccontextmanager, closing, suppress

import pytest
from elastic_transport import ConnectionError as TransportConnectionError
from elastic_transport import ConnectionTimeout, NodeConfig

from tests.gateway.shop import until
from tests.servers.processes import HOST
from wowquery_elasticsearch import node as node_module
from wowquery_elasticsearch.node import HttpNode

OK = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n"
WHOLE = OK + b"Content-Length: 2\r\n\r\n{}"


class Host:
    """Answers each request with the pieces of `answer`. `None` among them closes the connection."""

    def __init__(self, *answer):
        self.answer = answer
        self.heads = []
        self.accepted = self.ended = 0

    async def serve(self, reader, writer):
        self.accepted += 1
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            while None not in await self._answered(reader, writer):
                pass
        self.ended += 1

    async def _answered(self, reader, writer):
        self.heads.append(await reader.readuntil(b"\r\n\r\n"))
        for piece in filter(None, answer := self.answer):
            writer.write(piece)
            await asyncio.sleep(0.002)
        return answer


@asynccontextmanager
async def node_of(host, path=""):
    async with await asyncio.start_server(host.serve, HOST) as server:
        port = server.sockets[0].getsockname()[1]
        node = HttpNode(NodeConfig("http", HOST, port, path, connections_per_node=2))
        try:
            yield node
        finally:
            await node.close()
            await until(lambda: host.ended == host.accepted)


async def body_of(node, timeout=10):
    meta, body = await node.perform_request("GET", "/a*/_doc?b=c,d", request_timeout=timeout)
    assert (meta.status, meta.mimetype) == (200, "application/json")
    return body


@pytest.mark.parametrize(
    ("answer", "connections"),
    [
        ([WHOLE], 1),
        ([WHOLE[:20], WHOLE[20:-1], WHOLE[-1:]], 1),
        ([OK + b"Transfer-Encoding: chunked\r\n\r\n1\r\n{\r\n", b"1\r\n}\r\n0\r\n\r\n"], 1),
        ([b"HTTP/1.1 103 Early Hints\r\n\r\n", WHOLE], 1),
        ([OK + b"Connection: close\r\nContent-Length: 2\r\n\r\n{}"], 2),
        ([OK + b"\r\n{", b"}", None], 2),
        ([WHOLE, None], 2),
        ([WHOLE, OK], 2),
        ([WHOLE + OK], 2),
        ([WHOLE + WHOLE.replace(b"{}", b"[]")], 2),
    ],
)
async def test_a_reply_is_read_whole_and_only_a_clean_connection_is_used_again(answer, connections):
    async with node_of(host := Host(*answer)) as node:
        assert await body_of(node) == b"{}"
        await until(lambda: host.ended == connections - 1)
        # The node hears that the connection has ended a few turns of the loop after the host does.
        await asyncio.sleep(0.005)
        assert await body_of(node) == b"{}"
        assert host.accepted == connections


@pytest.mark.parametrize("answer", [[None], [WHOLE[:-1], None], [b"no HTTP\r\n\r\n"]])
async def test_a_reply_that_is_cut_short_is_an_error(answer):
    async with node_of(Host(*answer)) as node:
        with pytest.raises(TransportConnectionError):
            await body_of(node)


async def test_a_request_that_is_given_up_closes_its_connection_and_frees_its_place():
    async with node_of(host := Host()) as node:
        asked = [asyncio.create_task(body_of(node)) for _ in range(2)]
        await until(lambda: len(host.heads) == 2)
        with pytest.raises(ConnectionTimeout):
            await body_of(node, timeout=0.01)
        assert host.accepted == 2
        for each in asked:
            each.cancel()
        await until(lambda: host.ended == 2)
        host.answer = [WHOLE]
        assert await asyncio.gather(*(body_of(node) for _ in range(5))) == [b"{}"] * 5
        assert host.accepted == 4


async def test_a_connection_that_has_long_been_idle_is_not_used(monkeypatch):
    monkeypatch.setattr(node_module, "_IDLE_SECONDS", 0)
    async with node_of(host := Host(WHOLE)) as node:
        assert [await body_of(node), await body_of(node), host.accepted] == [b"{}", b"{}", 2]


async def test_the_urls_path_is_escaped_once():
    async with node_of(host := Host(WHOLE), "/é %20") as node:
        await body_of(node)
    assert host.heads[0].startswith(f"GET /%C3%A9%20%20/a*/_doc?b=c,d HTTP/1.1\r\nhost: {HOST}:".encode())
