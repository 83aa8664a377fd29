"""Runs the benchmark. It exits with 1 if a row failed to run or its two sides disagreed."""

from benchmarks.options import parse
from benchmarks.run import run

if __name__ == "__main__":
    raise SystemExit(0 if run(parse()) else 1)
