"""A TCP forwarder on loopback, between one process and a test's server, that can silence connections."""

import asyncio
from contextlib import suppress
from urllib.parse import urlsplit

from tests.servers.processes import HOST


class Link:
    """One connection. While a direction is not open, neither bytes nor a hang-up pass that way."""

    def __init__(self):
        self.to_server, self.to_client = asyncio.Event(), asyncio.Event()

    def open(self):
        self.to_server.set()
        self.to_client.set()


class Forwarder:
    def __init__(self, server_url):
        self._server = urlsplit(server_url)
        self._links = {}
        self._is_cut = False

    async def start(self):
        self._listener = await asyncio.start_server(self._accept, HOST, 0)

    async def close(self):
        self._listener.close()
        for task in self._links:
            task.cancel()
        await asyncio.gather(*self._links, return_exceptions=True)

    def route(self, url):
        """The URL of one of the server's databases, by way of this forwarder."""
        parts = urlsplit(url)
        user, at, _ = parts.netloc.rpartition("@")
        place = f"{HOST}:{self._listener.sockets[0].getsockname()[1]}"
        # Or else the driver would go on to the address that the replica set gives for itself.
        query = "directConnection=true" if parts.scheme == "mongodb" else parts.query
        return parts._replace(netloc=user + at + place, query=query).geturl()

    def silence(self, *, only_replies=False):
        """Hold back the traffic of the connections that there are. New ones work."""
        for link in self._links.values():
            link.to_client.clear()
            if not only_replies:
                link.to_server.clear()

    def cut(self, *, only_replies=False):
        """As `silence`, and new connections are silent too, until `restore`."""
        self._is_cut = True
        self.silence(only_replies=only_replies)

    def restore(self):
        """What was held back arrives late."""
        self._is_cut = False
        for link in self._links.values():
            link.open()

    def _accept(self, reader, writer):
        link = Link()
        if not self._is_cut:
            link.open()
        task = asyncio.create_task(self._forward(link, reader, writer))
        self._links[task] = link
        task.add_done_callback(self._links.pop)

    async def _forward(self, link, from_client, to_client):
        to_server = None
        try:
            with suppress(OSError):
                from_server, to_server = await asyncio.open_connection(
                    self._server.hostname, self._server.port
                )
                await asyncio.gather(
                    _pass_on(from_client, to_server, link.to_server),
                    _pass_on(from_server, to_client, link.to_client),
                )
        finally:
            for writer in filter(None, [to_client, to_server]):
                writer.close()


async def _pass_on(reader, writer, is_open):
    with suppress(OSError):
        while data := await reader.read(1 << 16):
            await is_open.wait()
            writer.write(data)
            await writer.drain()
    await is_open.wait()
    writer.close()
