"""Drives a run: starts the stores, loads missing data, and measures each chosen family of rows on each."""

import asyncio
import gc
import sys
import traceback
from argparse import Namespace
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from benchmarks.data import LoadedData
from benchmarks.report import line, markdown
from benchmarks.results import Result
from benchmarks.rows import FAMILIES
from benchmarks.rows.family import BenchContext, Family
from benchmarks.stores import STORES
from benchmarks.workloads.orders import ORDERS

_START = perf_counter()


def run(options: Namespace) -> bool:
    """Return whether every row ran, with answers that agree. A missed target is only reported."""
    results: dict[Family, list[Result]] = {FAMILIES[name]: [] for name in options.rows}
    with ExitStack() as exits:
        folder = (
            options.data or Path(exits.enter_context(TemporaryDirectory(prefix="wowquery-bench-")))
        ).resolve()
        if options.data is None:
            # A server that runs as another user must reach its folder.
            folder.chmod(0o711)
        stores = [name for name in dict.fromkeys(options.stores) if _is_used(name, results)]
        benches = [_bench(name, folder / name, options, exits) for name in stores]
        servers = [f"{bench.store.name} {bench.store.version()}" for bench in benches]
        jobs = [(family, bench) for family in results for bench in _benches_of(family, benches)]
        _load(
            {data for family, bench in jobs if family.reads_data for data in bench.data}, options.seconds > 0
        )
        try:
            outcomes = [_measured(family, bench, results[family]) for family, bench in jobs]
        finally:
            print(markdown(results, servers))
    return all(outcomes)


def _is_used(store: str, families: Iterable[Family]) -> bool:
    return any(family.stores == "once" or store in map(str.lower, family.stores) for family in families)


def _bench(name: str, folder: Path, options: Namespace, exits: ExitStack) -> BenchContext:
    (folder / "store").mkdir(parents=True, exist_ok=True)
    store = exits.enter_context(STORES[name](folder / "store", options.seconds > 0))
    data = [
        LoadedData(store, kind, size, folder)
        for kind in dict.fromkeys(options.kinds)
        for size in sorted(set(options.sizes))
    ]
    return BenchContext(store, data, options.seconds, options.aggregates, folder)


def _benches_of(family: Family, benches: Sequence[BenchContext]) -> Sequence[BenchContext]:
    if family.stores == "once":
        return benches[:1]
    return [
        replace(bench, data=_data_of(family, bench)) for bench in benches if bench.store.name in family.stores
    ]


def _data_of(family: Family, bench: BenchContext) -> list[LoadedData]:
    if family.reads_many:
        return [LoadedData(bench.store, ORDERS.name, bench.aggregates, bench.folder)]
    return [data for data in bench.data if family.kind in (None, data.kind)]


def _load(wanted: set[LoadedData], timing: bool) -> None:
    """Load missing data. If it is to be timed, other processes do, so that its garbage disturbs nothing."""
    missing = sorted((data for data in wanted if not data.loaded), key=lambda data: -data.size)
    if missing:
        _print_progress(f"Loading {sum(data.size for data in missing):,} aggregates")
        with ProcessPoolExecutor(mp_context=get_context("spawn")) as processes:
            loads = processes.map(LoadedData.load, missing) if timing else map(LoadedData.load, missing)
            for data, _ in zip(missing, loads, strict=True):
                _print_progress(f"Loaded {data} into {data.store.name}")


def _measured(family: Family, bench: BenchContext, results: list[Result]) -> bool:
    async def measure() -> None:
        async for result in family.measure(bench):
            results.append(result)
            _print_progress(f"{family.title} {line(result.cells())}")

    # Otherwise a full collection of every peer's libraries would land in one side's figure.
    gc.collect()
    gc.freeze()
    try:
        asyncio.run(measure())
    except Exception:
        _print_progress(f"FAILED: {family.title} on {bench.store.name}\n{traceback.format_exc()}")
        return False
    return True


def _print_progress(text: str) -> None:
    print(f"{perf_counter() - _START:4.0f} s  {text}", file=sys.stderr)
