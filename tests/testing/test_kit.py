"""The kit, as a third party runs it."""

import subprocess
import sys

import pytest

THEIRS = """
import pytest
from wowquery.testing import StoreContract

@pytest.fixture(scope="module")
def store_url():
    return "memory://theirs"

class TestTheirs(StoreContract):
    pass
"""

# Text that compares without case, in the store under test alone.
FAULT = """
from wowquery.stores.memory import MemoryStore, store as views

class Faulty(views.MemoryViews):
    async def view(self, generation):
        view = await super().view(generation)
        select = view.records.select

        async def faulty(statement, call):
            call.values = [it.lower() if isinstance(it, str) else it for it in call.values]
            return await select(statement, call)

        view.records.select = faulty
        return view

MemoryStore.views = property(
    lambda store: (Faulty if store.context.name == "tested" else views.MemoryViews)(store._database)
)
"""


def run(folder, source, *options):
    (folder / "test_theirs.py").write_text(source)
    command = [sys.executable, "-m", "pytest", "-q", *options]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout


@pytest.mark.slow
@pytest.mark.parametrize("options", [["-p", "no:asyncio", "-W", "error"], ["--asyncio-mode=strict"]])
def test_it_needs_no_asyncio_plugin_or_mode(tmp_path, options):
    assert "2 passed" in run(tmp_path, THEIRS, "-k", "lease or keeps_what_it_names", *options)


@pytest.mark.slow
def test_it_reports_every_wrong_answer_of_a_faulty_store(tmp_path):
    output = run(tmp_path, THEIRS + FAULT, "-k", "two_valued or generated")
    assert "3 failed" in output
    assert output.count("expected [") > 3
    assert "gave     ['ab']\n    expected ['Ab']" in output
