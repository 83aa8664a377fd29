"""Measures `import wowquery` in a new process, and checks that it loads no driver."""

import subprocess
import sys
from collections.abc import AsyncIterator
from statistics import median

from benchmarks.results import UNDER_LIMIT, Result
from benchmarks.rows.family import BenchContext, Family
from benchmarks.timing import Disagreement, Medians

_DRIVERS = {"sqlite3", "asyncpg", "psycopg", "duckdb", "pymongo", "motor", "elasticsearch", "sqlalchemy"}
_PROGRAM = """
import sys, time
start = time.perf_counter()
import wowquery
print(time.perf_counter() - start, *sys.modules)
"""


def _import() -> float:
    seconds, *modules = subprocess.check_output([sys.executable, "-c", _PROGRAM], text=True).split()
    if loaded := _DRIVERS.intersection(modules):
        raise Disagreement(f"importing wowquery loads {', '.join(loaded)}")
    return float(seconds)


async def _measure(bench: BenchContext) -> AsyncIterator[Result]:
    seconds = median(_import() for _ in range(1 + round(bench.seconds * 12)))
    yield Result("`import wowquery`, with no driver", "", "", Medians(seconds, 0.3), UNDER_LIMIT)


IMPORT = Family("Start", ("wowquery", "Limit"), _measure, "once", reads_data=False)
