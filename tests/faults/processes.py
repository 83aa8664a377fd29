"""Starts and controls a worker process from the test's side."""

import asyncio
import multiprocessing
import os
import signal
import socket
import time

import msgspec

from tests.faults import worker
from tests.faults.forwarder import Forwarder
from tests.faults.history import Operation

# Forked from one process that has done the imports, so that replacing a worker takes next to no time.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [
        *("httpx", "wowquery.wiring.container", "wowquery.wiring.start", "wowquery.http.app"),
        *("wowquery_sql.sqlite", "wowquery_sql.postgresql", "wowquery_mongo"),
    ]
)


class Process:
    """A handle on one worker, which reaches its server through a forwarder of its own."""

    def __init__(self, name, code, operations, main=worker.main):
        self.name, self.code = name, code
        self._main = main
        self.forwarder = None
        self.is_frozen = False
        self.pending = {}
        self._operations = operations

    async def start(self, urls, folder, follow):
        if on_server := {store: url for store, url in urls.items() if not url.startswith("sqlite")}:
            self.forwarder = Forwarder(next(iter(on_server.values())))
            await self.forwarder.start()
            urls = urls | {store: self.forwarder.route(url) for store, url in on_server.items()}
        ours, theirs = socket.socketpair()
        with theirs:
            arguments = theirs, folder / f"{self.name}.log", urls, self.code, follow
            self._process = FORKS.Process(target=self._main, args=arguments, daemon=True)
            self._process.start()
        reader, self._writer = await asyncio.open_connection(sock=ours, limit=1 << 28)
        self._reading = asyncio.create_task(self._read(reader))

    @property
    def has_ended(self):
        return self._reading.done()

    async def call(self, kind, *arguments, **options):
        """Gives the operation once it has ended. Until its process reports it, it began when it was sent."""
        call = Operation(kind, *arguments, process=self.name, code=self.code, **options)
        call.number, call.begin = len(self._operations), time.monotonic()
        self._operations.append(msgspec.structs.replace(call, error="Killed"))
        if not self.has_ended:
            self._writer.write(msgspec.json.encode(call) + b"\n")
            ended = self.pending[call.number] = asyncio.Event()
            await ended.wait()
        return self._operations[call.number]

    def freeze(self):
        os.kill(self._process.pid, signal.SIGSTOP)
        self.is_frozen = True

    def resume(self):
        os.kill(self._process.pid, signal.SIGCONT)
        self.is_frozen = False

    async def kill(self):
        """A silent connection outlives it, as when its machine is lost, until the forwarder is closed."""
        self._process.kill()
        await self._reading
        await asyncio.to_thread(self._process.join)

    async def _read(self, reader):
        try:
            while (line := await reader.readline()).endswith(b"\n"):
                call = msgspec.json.decode(line, type=Operation)
                self._operations[call.number] = call
                self.pending.pop(call.number).set()
        except ConnectionError:
            pass
        finally:
            self._writer.close()
            while self.pending:
                self.pending.popitem()[1].set()
