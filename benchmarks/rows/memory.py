"""Measures the peak memory of processes that import, rebuild, copy and stream many aggregates."""

import asyncio
import json
import os
import sys
from collections import Counter
from collections.abc import AsyncIterator, Awaitable
from contextlib import suppress
from pathlib import Path
from time import perf_counter
from typing import TypeVar

import httpx
import msgspec
import psutil

from benchmarks.results import UNDER_LIMIT, Result, megabytes
from benchmarks.rows.family import BenchContext, Family
from benchmarks.serving import ROOT, serving
from benchmarks.timing import Medians, require_equal
from benchmarks.workloads.orders import LARGEST_TENANT, ORDERS, commits, number_of, orders
from tests.servers.processes import HOST

T = TypeVar("T")

_LIMIT = 200e6
_SAMPLING = 0.01


async def _peak(pid: int, work: Awaitable[T]) -> tuple[int, T]:
    # Sampled, because the kernel's own peak starts from that of the parent.
    process, task, peak = psutil.Process(pid), asyncio.ensure_future(work), 0
    while not task.done():
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, process.memory_info().rss)
        await asyncio.wait([task], timeout=_SAMPLING)
    return peak, task.result()


async def _run(url: str, *arguments: object) -> tuple[int, str]:
    settings = {"WOW_MODELS": "benchmarks.workloads.orders", "WOW_STORES_MAIN_URL": url}
    process = await asyncio.create_subprocess_exec(
        sys.executable,
        "-m",
        *map(str, arguments),
        cwd=ROOT,
        env=os.environ | settings,
        stdout=asyncio.subprocess.PIPE,
    )
    peak, (output, _) = await _peak(process.pid, process.communicate())
    if process.returncode:
        raise RuntimeError(f"{arguments[0]} ended with status {process.returncode}")
    return peak, output.decode().strip()


def _write_import(file: Path, size: int) -> None:
    """All in one tenant, so that one caller can stream them over HTTP."""
    with file.open("wb") as lines:
        for commit in commits(size):
            events = [{"name": type(event).__name__, "body": event} for event in commit.events]
            lines.write(
                msgspec.json.encode({"id": commit.id, "tenant": LARGEST_TENANT, "events": events}) + b"\n"
            )


async def _stream_over_http(port: int, size: int) -> tuple[dict[int, int], int]:
    """How often it met how many rows, and how often it resumed."""
    times_met, responses, resumable = bytearray(size), 0, True
    headers = {"X-Tenant": LARGEST_TENANT, "Accept": "text/event-stream"}
    address = f"http://{HOST}:{port}/bench/{ORDERS.name}/snapshot/query"
    async with httpx.AsyncClient(trust_env=False, timeout=120) as client:
        while resumable:
            response = await client.post(address, json={"kind": "list"}, headers=headers)
            *rows, end = map(_fields, response.raise_for_status().text.strip().split("\n\n"))
            for row in rows:
                times_met[number_of(msgspec.json.decode(row["data"])["aggregateId"])] += 1
                headers["Last-Event-ID"] = row["id"]
            require_equal(end["event"], "end", end["data"])
            responses, resumable = responses + 1, json.loads(end["data"])["resumable"]
    return dict(Counter(times_met)), responses - 1


def _fields(event: str) -> dict[str, str]:
    return dict(line.split(": ", 1) for line in event.split("\n"))


async def _peaks(bench: BenchContext) -> AsyncIterator[tuple[str, int]]:
    url, size, file = bench.store.empty("memory"), bench.aggregates, bench.folder / "import.jsonl"
    _write_import(file, size)
    peak, output = await _run(url, "wowquery", "import", orders.name, file)
    file.unlink()
    require_equal(json.loads(output)["stored"], size, "the import")
    yield "`wowquery import`", peak

    peak, _ = await _run(url, "wowquery", "rebuild", orders.name)
    yield "`wowquery rebuild`", peak

    peak, output = await _run(url, "wowquery", "copy", "--to", bench.store.empty("copied"))
    bench.store.empty("copied")
    require_equal(json.loads(output)["copied"], size, "the copy")
    yield "`wowquery copy`", peak

    peak, output = await _run(url, "benchmarks.programs.stream", url, size)
    require_equal(output, str({1: size}), "each row once")
    yield "`stream`", peak

    async with serving("product_app", url, ORDERS.name) as worker:
        peak, (times_met, resumptions) = await _peak(worker.pid, _stream_over_http(worker.port, size))
    require_equal(times_met, {1: size}, "each row once over HTTP")
    yield f"An HTTP stream, resumed {resumptions} times", peak
    bench.store.empty("memory")


async def _measure(bench: BenchContext) -> AsyncIterator[Result]:
    start = perf_counter()
    async for work, peak in _peaks(bench):
        work, about = f"{work}, in {perf_counter() - start:.0f} s", f"{bench.aggregates:,} orders"
        yield Result(work, bench.store.name, about, Medians(peak, _LIMIT), UNDER_LIMIT, megabytes)
        start = perf_counter()


MEMORY = Family("Peak memory", ("wowquery", "Limit"), _measure, reads_data=False, by_default=False)
