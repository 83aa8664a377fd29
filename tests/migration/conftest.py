"""The released commit, taken from this repository's history, and the stores that it writes."""

import json
import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.servers.search import SearchServer

RELEASED = "9fb8541"
ROOT = Path(__file__).parents[2]


class Released:
    """Calls into a process that runs the released wowquery."""

    class Error(Exception):
        """A `WowError` that was raised there."""

    def __init__(self, process):
        self._process = process

    def __call__(self, name, *arguments):
        print(json.dumps([name, *arguments]), file=self._process.stdin, flush=True)
        outcome = json.loads(self._process.stdout.readline())
        if "error" in outcome:
            raise self.Error(outcome["error"])
        return outcome["result"]


@pytest.fixture(scope="package")
def released_tree(tmp_path_factory):
    if shutil.which("git") is None:
        pytest.skip("git is not installed, so the released commit cannot be extracted")
    archive = subprocess.run(
        ["git", "archive", RELEASED, "wowquery", "plugins"], cwd=ROOT, capture_output=True, check=False
    )
    if archive.returncode:
        pytest.skip(f"this copy's history lacks the released commit, {RELEASED}")
    tree = tmp_path_factory.mktemp("released")
    subprocess.run(["tar", "-x"], cwd=tree, input=archive.stdout, check=True)
    return tree


@pytest.fixture(scope="package")
def released(released_tree):
    with subprocess.Popen(
        [sys.executable, Path(__file__).with_name("released_process.py")],
        env=os.environ | {"PYTHONPATH": f"{released_tree}{os.pathsep}{released_tree / 'plugins'}"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            call = Released(process)
            assert Path(call("origin")).is_relative_to(released_tree)
            yield call
        finally:
            process.kill()


@pytest.fixture(scope="package")
def search_url(real_server):
    if url := os.environ.get("WOWQUERY_TEST_SEARCH_URL"):
        yield url
    else:
        with SearchServer() as server:
            yield server.url


@pytest.fixture(
    params=[
        "sqlite",
        *(pytest.param(name, marks=pytest.mark.server) for name in ("postgres", "mongo", "search")),
    ]
)
def wow(request):
    """Settings. With `search`, the log is on SQLite and the orders are queried in a copy."""
    query = {"max-wait": "60s", "state": {"min-version-wait": "60s"}}
    if request.param != "search":
        return {"stores": {"main": {"url": request.getfixturevalue(f"{request.param}_url")}}, "query": query}
    copy = {
        "url": request.getfixturevalue("search_url"),
        "prefix": f"m{secrets.token_hex(4)}_",
        "replicas": 0,
    }
    return {
        "stores": {"main": {"url": request.getfixturevalue("sqlite_url")}, "search": copy},
        "aggregates": {
            "shop.order": {"query": {kind: {"store": "search"} for kind in ("snapshot", "events")}}
        },
        "query": query,
    }
