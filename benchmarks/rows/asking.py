"""Measures a named query of a workflow's cached run, against a plain read of that run by its id."""

from collections.abc import AsyncIterator
from itertools import cycle

from benchmarks.reads import plane_on
from benchmarks.results import Result, within
from benchmarks.rows.family import BenchContext, Family
from benchmarks.timing import race, timed
from examples.greeter.greeter import Greeter

_RUNS, _SIGNALS = 20, 10


async def _measure(bench: BenchContext) -> AsyncIterator[Result]:
    ids = [f"run-{number}" for number in range(_RUNS)]
    async with plane_on(bench.store.empty("ours"), Greeter) as plane:
        for id in ids:
            await plane.start(Greeter, id, {"name": id})
            for number in range(_SIGNALS):
                await plane.signal(Greeter, id, "update_greeting", {"greeting": f"Hi {number}"})
        reader = plane.api.trusted()
        # Each commit of these runs makes one greeting, so the count is the version.
        figures = await race(
            timed(lambda id: reader.ask(Greeter, id, "count", returns=int)),
            timed(reader.snapshots(Greeter).get, lambda row: row and row.version),
            cycle(ids),
            bench.seconds,
        )
    yield Result(f"`ask` after {_SIGNALS} signals", bench.store.name, f"{_RUNS} runs", figures, within(2))


CACHED_RUN = Family("A query on a held run", ("`ask`", "`get` by id"), _measure, reads_data=False)
