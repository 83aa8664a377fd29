import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import pytest

from tests.plugins.eventsourcing.shop import Shop, on_postgres, on_sqlite

ROOT = Path(__file__).parents[3]


@contextmanager
def gunicorn(folder, environment, preload):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("WOW_")}
    environment = {
        **inherited,
        **environment,
        "PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT}/plugins",
        "HOME": str(folder),
    }
    environment["WOW_QUERY__STATE__MIN_VERSION_WAIT"] = "30s"
    with socket.create_server(("127.0.0.1", 0)) as listener, (folder / "log").open("w") as log:
        command = [sys.executable, "-m", "gunicorn", "--workers=2", f"--bind=fd://{listener.fileno()}"]
        command += [*["--preload"] * preload, "tests.plugins.eventsourcing.web:application"]
        server = subprocess.Popen(
            command, cwd=folder, env=environment, pass_fds=[listener.fileno()], stderr=log
        )
        try:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
                yield client
        finally:
            server.terminate()
            server.wait(60)
    assert "Traceback" not in (folder / "log").read_text()


def exercise(write_and_count):
    """From three threads, until both workers have answered often."""
    answers, deadline = [], time.monotonic() + 60

    def run(tenant):
        placed = 0
        while len(workers := set(answers)) < 2 or min(map(answers.count, workers)) < 10:
            assert time.monotonic() < deadline
            placed += 1
            worker, count = write_and_count(tenant).raise_for_status().text.split()
            assert int(count) == placed
            answers.append(worker)

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(run, "abc"))


@pytest.mark.parametrize("preload", [False, True])
def test_each_worker_reads_its_own_writes(tmp_path, preload):
    environment = on_sqlite(tmp_path / "shop.db")
    Shop(environment).close()
    environment["WOW_STORES__MAIN__URL"] = f"sqlite:///{tmp_path}/queries.db"
    with gunicorn(tmp_path, environment, preload) as client:
        exercise(lambda tenant: client.post(f"/{tenant}"))


def test_preloaded_workers_share_no_connection_to_postgresql(tmp_path, postgres_url):
    environment = {**on_postgres(postgres_url), "WOW_STORES__MAIN__URL": postgres_url}
    # The library's own connections do not survive a fork, so the writes are made from here.
    with closing(Shop(environment)) as shop, gunicorn(tmp_path, environment, preload=True) as client:
        exercise(lambda tenant: shop.place(tenant) and client.get(f"/{tenant}"))
