import io
import json
import logging
import os
import subprocess
import sys
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import pytest

from wowquery.cli import main
from wowquery.cli.display.console import console
from wowquery.cli.importing import input_file

SETTINGS = '[wow]\nmodels = ["tests.cli.notes"]\n'


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_float=Decimal)

    @property
    def rows(self):
        """The words of each line of a table."""
        assert self.status == 0, self.err
        return [line.split() for line in self.out.splitlines() if line.strip("─ ")]

    @property
    def refusal(self):
        assert (self.status, self.out) == (1, "")
        assert self.err.count("wowquery: ") == 1
        return self.err


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("settings.toml").write_text(SETTINGS)
    return tmp_path


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs a command in this process."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(console, "width", 120)

    def run(*arguments, stdin=""):
        monkeypatch.setattr(sys, "argv", ["wowquery", *arguments])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        with pytest.raises(SystemExit) as ended:
            main()
        return Outcome(ended.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(input_file, "_CHUNK", 100)


@pytest.fixture
def load(run):
    def load(*lines, flags=()):
        Path("lines.jsonl").write_text("".join(f"{line}\n" for line in lines))
        return run("import", "desk.note", "lines.jsonl", *flags)

    return load


@pytest.fixture
def start():
    """Starts a command as a process of its own. `-P` leaves it to the command to find the user's modules."""
    started = []

    def start(*arguments, **streams):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
        root = Path(__file__).parents[2]
        environment = os.environ | {"PYTHONPATH": f"{root}{os.pathsep}{root / 'plugins'}", "TERM": "xterm"}
        command = [sys.executable, "-P", "-m", "wowquery", *arguments]
        started.append(subprocess.Popen(command, env=environment, text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture(autouse=True)
def no_log_handler_outlives_its_command(monkeypatch):
    logger = logging.getLogger("wowquery")
    monkeypatch.setattr(logger, "handlers", list(logger.handlers))
