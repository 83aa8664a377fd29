"""Servers that run as processes of their own."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.servers.processes import wait_until

ROOT = Path(__file__).parents[2]


class Running:
    def __init__(self, process, log):
        self.process = process
        self._log = log

    @property
    def output(self):
        return self._log.read_text()

    def said(self, pattern):
        def found():
            assert self.process.poll() is None, self.output
            return re.search(pattern, self.output)

        wait_until(found, pattern, 60)
        return found()[0]

    @property
    def url(self):
        return self.said(r"http://127\.0\.0\.1:\d+(?=\D)")

    def client(self, headers):
        return httpx.AsyncClient(base_url=self.url, headers=headers, trust_env=False, timeout=60)

    def run(self, command):
        """What a line of shell prints."""
        environment = os.environ | {"no_proxy": "127.0.0.1"}
        return subprocess.run(command, shell=True, env=environment, capture_output=True, check=True).stdout


@contextmanager
def running(folder, *module, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("WOW_")}
    log = folder / "output.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", *module],
            cwd=folder,
            env=environment | {"PYTHONPATH": str(ROOT)} | variables,
            stdout=output,
            stderr=output,
        )
    try:
        yield Running(process, log)
    finally:
        process.kill()
        process.wait()
