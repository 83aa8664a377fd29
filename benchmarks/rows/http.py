"""Measures the requests a second of one uvicorn worker, against FastAPI over the ORM."""

import json
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack
from decimal import Decimal
from functools import partial
from itertools import islice
from urllib.parse import urlencode

import msgspec
from pydantic_core import to_jsonable_python

from benchmarks.data import LoadedData, warmed
from benchmarks.results import Result, faster, rate
from benchmarks.rows.family import BenchContext, Family
from benchmarks.serving import CONNECTIONS, Worker, request, send_all, serving
from benchmarks.timing import Side, TimedAnswer, race
from benchmarks.workloads.windows import Window
from benchmarks.workloads.workload import Workload
from wowquery import F, to_document

_COMPARED = 4
"""Answers of a turn. Parsing all would take longer than serving them."""

_encode = msgspec.json.Encoder(decimal_format="number").encode


def _our_request(workload: Workload, size: int, window: Window) -> bytes:
    rank = f"state.{workload.rank}"
    filter = (F[f"state.{workload.key}"] == window.key) & F[rank].between(window.low, window.high)
    query = {"kind": "list", "filter": to_document(filter), "sort": [{"field": rank}], "limit": size}
    return request("POST", f"/bench/{workload.name}/snapshot/query", window.tenant, _encode(query))


def _their_request(size: int, window: Window) -> bytes:
    asked = {"key": window.key, "low": window.low, "high": window.high, "limit": size}
    return request("GET", f"/rows?{urlencode(to_jsonable_python(asked))}", window.tenant)


def _side(
    worker: Worker, workload: Workload, message: Callable[[Window], bytes], id: str
) -> Side[list[Window]]:
    async def side(windows: list[Window]) -> TimedAnswer:
        seconds, bodies = await send_all(worker, [message(window) for window in windows])
        rows = [row for body in bodies[:_COMPARED] for row in json.loads(body, parse_float=Decimal)]
        typed = [(row[id], workload.pydantic_state.model_validate(row["state"])) for row in rows]
        return TimedAnswer(seconds / len(windows), [[body.count(b'"state":') for body in bodies], *typed])

    return side


def _turns(data: LoadedData, length: int) -> Iterator[list[Window]]:
    windows = data.windows()
    while True:
        yield list(islice(windows, length))


async def _measure(bench: BenchContext) -> AsyncIterator[Result]:
    for data in warmed(bench.data):
        workload = data.workload
        async with AsyncExitStack() as exits:
            product = await exits.enter_async_context(serving("product_app", data.url, data.kind))
            peer = await exits.enter_async_context(serving("peer_app", data.url, data.kind))
            for size, length, times in (20, 200, 6), (100, 100, 5):
                ours = _side(product, workload, partial(_our_request, workload, size), "aggregateId")
                theirs = _side(peer, workload, partial(_their_request, size), "aggregate_id")
                turns = _turns(data, max(CONNECTIONS, round(length * bench.seconds)))
                figures = await race(ours, theirs, turns, bench.seconds * 3, turn=1)
                yield Result(
                    f"`list`, {size} rows", bench.store.name, str(data), figures, faster(times), rate
                )


HTTP = Family("HTTP", ("wowquery", "FastAPI + async ORM"), _measure)
