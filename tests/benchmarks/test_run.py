"""The benchmark runs, and its sides answer alike. No speed is asserted."""

import subprocess
import sys

import pytest

from benchmarks.results import REFUSED, Result, within
from benchmarks.rows import FAMILIES, GROUPS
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


def test_every_row_agrees_with_its_peer_on_sqlite():
    rows = [name for name, family in FAMILIES.items() if family.stores == "once" or "SQLite" in family.stores]
    rows.remove("growth")
    done = benchmark("--stores=sqlite", "--kinds=orders", "--sizes=500", "--aggregates=600", "--rows", *rows)
    assert titles(done) == {FAMILIES[name].title for name in rows}


@pytest.mark.server
def test_rows_with_sql_of_their_own_agree_on_postgresql():
    rows = ["reads", "overhead", "sum", "strong", *GROUPS["across"]]
    done = benchmark("--stores=postgresql", "--sizes=500", "--rows", *rows)
    assert titles(done) == {FAMILIES[name].title for name in rows}


@pytest.mark.server
def test_the_rows_of_writes_agree_on_postgresql():
    done = benchmark("--stores=postgresql", "--sizes=500", "--rows=writes")
    assert titles(done) == {FAMILIES[name].title for name in GROUPS["writes"]}


def test_refused_work_is_shown_as_missed():
    result = Result("work", "store", "data", Medians(REFUSED, 0.001), within(2))
    assert result.cells()[3:] == ["refused", "1,000 µs", "", "at most 2x", "**missed**"]


def test_kept_data_is_loaded_once(tmp_path):
    common = "--stores=sqlite", "--kinds=flights", "--data", tmp_path
    first = benchmark(*common, "--sizes", 500, 1000, "--rows", "growth", "masked")
    second = benchmark(*common, "--sizes", 500, "--rows", "reads")
    assert ("Loading" in first.stderr, "Loading" in second.stderr) == (True, False)
    assert titles(first) | titles(second) == {FAMILIES[name].title for name in ("growth", "masked", "reads")}


@pytest.mark.server
def test_rows_agree_with_beanie_and_the_bare_driver_on_mongodb():
    rows = ["mongodb", "overhead"]
    done = benchmark("--stores=mongodb", "--kinds=orders", "--sizes=500", "--rows", *rows)
    assert titles(done) == {FAMILIES[name].title for name in rows}


@pytest.mark.server
def test_rows_agree_with_the_client_on_opensearch():
    done = benchmark("--stores=opensearch", "--kinds=orders", "--sizes=500", "--rows=opensearch")
    assert titles(done) == {FAMILIES["opensearch"].title}
