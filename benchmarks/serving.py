"""One uvicorn worker on loopback, set up alike for wowquery and its peer, and a light client to load it."""

import asyncio
import os
import re
import socket
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, closing
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

from tests.servers.processes import HOST, free_port

ROOT = Path(__file__).parent.parent
CONNECTIONS = 8

_TIMEOUT = 120
_LENGTH = re.compile(rb"content-length: (\d+)")


class Worker(NamedTuple):
    pid: int
    port: int


@asynccontextmanager
async def serving(module: str, url: str, kind: str) -> AsyncIterator[Worker]:
    """Run the app in `benchmarks.programs.<module>` in a worker, for the length of the block."""
    port = free_port()
    process = await asyncio.create_subprocess_exec(
        *(
            sys.executable,
            "-m",
            "uvicorn",
            f"benchmarks.programs.{module}:app",
            f"--host={HOST}",
            f"--port={port}",
        ),
        *(
            "--loop=uvloop",
            "--http=httptools",
            "--ws=none",
            "--lifespan=on",
            "--log-level=warning",
            "--no-access-log",
        ),
        cwd=ROOT,
        env={**os.environ, "BENCH_URL": url, "BENCH_KIND": kind},
    )
    try:
        await _listening(process, port)
        yield Worker(process.pid, port)
    finally:
        if process.returncode is None:
            process.terminate()
        await process.wait()


async def _listening(process: asyncio.subprocess.Process, port: int) -> None:
    async with asyncio.timeout(_TIMEOUT):
        while process.returncode is None:
            with socket.socket() as probe:
                if probe.connect_ex((HOST, port)) == 0:
                    return
            await asyncio.sleep(0.05)
    raise RuntimeError("uvicorn ended while starting")


def request(method: str, target: str, tenant: str, body: bytes = b"") -> bytes:
    head = f"{method} {target} HTTP/1.1\r\nHost: {HOST}\r\nX-Tenant: {tenant}\r\n"
    return f"{head}Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


async def send_all(worker: Worker, requests: Sequence[bytes]) -> tuple[float, list[bytes]]:
    """Send requests over `CONNECTIONS` kept-alive connections. Returns the seconds taken, and each body."""
    bodies, waiting = [b""] * len(requests), enumerate(requests)
    async with asyncio.timeout(_TIMEOUT):
        connections = [
            await asyncio.open_connection(HOST, worker.port, limit=1 << 20) for _ in range(CONNECTIONS)
        ]
        start = perf_counter()
        await asyncio.gather(*(_send(*connection, waiting, bodies) for connection in connections))
    return perf_counter() - start, bodies


async def _send(
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    waiting: Iterator[tuple[int, bytes]],
    bodies: list[bytes],
) -> None:
    with closing(writer):
        for number, message in waiting:
            writer.write(message)
            head = await reader.readuntil(b"\r\n\r\n")
            length = _LENGTH.search(head)
            bodies[number] = await reader.readexactly(int(length[1])) if length else b""
            if not head.startswith(b"HTTP/1.1 200") or not length:
                raise RuntimeError(f"the server answered {head + bodies[number]!r:.600}")
