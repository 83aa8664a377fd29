"""A proxy in front of the tests' search server. It ends TLS, checks credentials, and can hold a request."""

import asyncio
from contextlib import AsyncExitStack, contextmanager
from itertools import count

from aiohttp import ClientSession, web
from yarl import URL

from tests.servers.processes import HOST, free_port


class Proxy:
    def __init__(self, url, tls=None, authorization=None):
        self.address = f"{HOST}:{(port := free_port())}"
        self.url = f"opensearch{'+https' if tls else ''}://{self.address}"
        self.targets = []
        self.sizes = []
        self.renamed = {}
        self._server = f"http://{url.partition('://')[2].rstrip('/')}"
        self._port, self._tls, self._authorization = port, tls, authorization
        self._holds = {}
        self._exits = AsyncExitStack()

    async def __aenter__(self):
        self._session = await self._exits.enter_async_context(ClientSession())
        runner = web.ServerRunner(web.Server(self._forward, access_log=None), shutdown_timeout=0.1)
        await runner.setup()
        self._exits.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, HOST, self._port, ssl_context=self._tls).start()
        return self

    async def __aexit__(self, *_):
        await self._exits.aclose()

    @contextmanager
    def holding(self, piece, after=0):
        """Requests with this in their target, but for the first `after`, wait for the block's end.

        Gives an event that is set once one waits.
        """
        arrived, released = asyncio.Event(), asyncio.Event()
        self._holds[piece] = arrived, released, count(-after)
        try:
            yield arrived
        finally:
            released.set()
            del self._holds[piece]

    async def _forward(self, request):
        if request.headers.get("authorization") != self._authorization:
            return web.json_response({"error": {"type": "security_exception"}, "status": 401}, status=401)
        target, body = request.raw_path, await request.content.read()
        self.targets.append(target)
        self.sizes.append(len(body))
        for piece, (arrived, released, numbers) in list(self._holds.items()):
            if piece in target and next(numbers) >= 0:
                arrived.set()
                await released.wait()
        for name, other in self.renamed.items():
            target = target.replace(name, other)
        headers = {name: request.headers[name] for name in ("content-type", "accept")}
        address = URL(self._server + target, encoded=True)
        async with self._session.request(
            request.method, address, data=body or None, headers=headers
        ) as reply:
            return web.Response(body=await reply.read(), status=reply.status, content_type=reply.content_type)
