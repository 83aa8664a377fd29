"""The benchmark runs, and its sides answer alike. No speed is asserted."""

import subprocess
import sys

import pytest

from benchmarks.results import ALONE, NO_TARGET, REFUSED, Result, within
from benchmarks.rows import FAMILIES
from benchmarks.serving import ROOT
from benchmarks.timing import Medians

pytestmark = pytest.mark.slow


def benchmark(*arguments):
    command = [sys.executable, "-m", "benchmarks", "--seconds=0", *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done


def titles(done):
    return {line.removeprefix("### ") for line in done.stdout.splitlines() if line.startswith("### ")}


def rows_on(store):
    return {name for name, family in FAMILIES.items() if family.stores != "once" and store in family.stores}


# These run the same code on either SQL store, and so are checked on SQLite alone.
ALIKE = {"masked", "pydantic", "paged", "http", "memory", "ask", "catalog", "live", "execute-unique"}
ALIKE |= {"processes", "growing-state", "long-history", "first-start", "tenants"}
ROWS = {
    "sqlite": {*rows_on("SQLite"), "import-time"},
    "postgresql": rows_on("PostgreSQL") - ALIKE,
    "mongodb": rows_on("MongoDB"),
    "opensearch": rows_on("OpenSearch"),
}


@pytest.mark.parametrize(
    "store", [pytest.param(name, marks=[] if name == "sqlite" else pytest.mark.server) for name in ROWS]
)
def test_every_row_agrees_with_its_peer(store):
    rows = sorted(ROWS[store] - {"growth"})
    kinds = ["orders", "flights"] if store == "postgresql" else ["orders"]
    done = benchmark(
        f"--stores={store}", "--kinds", *kinds, "--sizes=500", "--aggregates=500", "--rows", *rows
    )
    assert titles(done) == {FAMILIES[name].title for name in rows}


def test_a_line_with_no_peer_or_target_shows_only_its_figure():
    result = Result("work", "store", "data", Medians(0.001, ALONE), NO_TARGET)
    assert result.cells()[3:] == ["1,000 µs", "", "", "", ""]


def test_refused_work_is_shown_as_missed():
    result = Result("work", "store", "data", Medians(REFUSED, 0.001), within(2))
    assert result.cells()[3:] == ["refused", "1,000 µs", "", "at most 2x", "**missed**"]


def test_kept_data_is_loaded_once(tmp_path):
    common = "--stores=sqlite", "--kinds=flights", "--data", tmp_path
    first = benchmark(*common, "--sizes", 500, 1000, "--rows", "growth", "masked")
    second = benchmark(*common, "--sizes", 500, "--rows", "core")
    assert ("Loading" in first.stderr, "Loading" in second.stderr) == (True, False)
    assert titles(first) | titles(second) == {FAMILIES[name].title for name in ("growth", "masked", "core")}
