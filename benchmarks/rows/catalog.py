"""Measures a stored query, whose file is read on every run, against the same query sent directly."""

import json
from collections.abc import AsyncIterator
from itertools import cycle
from typing import Any

from benchmarks.reads import plane_on
from benchmarks.results import Result, within
from benchmarks.rows.family import BenchContext, Family
from benchmarks.timing import race, timed
from examples.greeter.greeter import Greeter
from wowquery.catalog.entries import CatalogDirectory
from wowquery.model.aggregate import name_of

_RUNS = 20


def _query(id: str) -> dict[str, Any]:
    return {"kind": "list", "filter": {"op": "eq", "field": "aggregateId", "value": id}}


async def _measure(bench: BenchContext) -> AsyncIterator[Result]:
    ids, directory = [f"run-{number}" for number in range(_RUNS)], bench.folder / "catalog"
    (directory / "runs").mkdir(parents=True, exist_ok=True)
    entry = f"model = '{name_of(Greeter)}'\nquery = '{json.dumps(_query('{{id}}'))}'\n"
    (directory / "runs" / "one.toml").write_text(entry)
    plane = plane_on(bench.store.empty("ours"), Greeter)
    plane.container.catalog.override(CatalogDirectory(directory))
    async with plane:
        for id in ids:
            await plane.start(Greeter, id, {"name": id})
        reader = plane.api.trusted()
        task, runs = await reader.catalog.bind("runs", "one"), reader.snapshots(Greeter)

        async def stored(id: str) -> list[Any]:
            return [row async for row in task.run([{"id": id}])]

        figures = await race(
            timed(stored), timed(lambda id: runs.query(_query(id))), cycle(ids), bench.seconds
        )
    yield Result("One row by a placeholder", bench.store.name, f"{_RUNS} runs", figures, within(2))


STORED = Family("A stored query", ("The catalog", "`query`"), _measure, reads_data=False)
