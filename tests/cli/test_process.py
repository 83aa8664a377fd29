"""What only a process of its own can show."""

import os
import pty
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from tests.cli.lines import written


@pytest.mark.parametrize(
    ("source", "cause"),
    [("print('hello')\nundefined_name\n", "line 2: NameError"), ("\ndef broken(:\n", "line 2: SyntaxError")],
)
def test_a_fault_in_the_users_module_is_one_line_with_its_place(start, source, cause):
    Path("mine.py").write_text(source)
    Path("settings.toml").write_text('[wow]\nmodels = ["mine"]\n')
    process = start("wiring")
    out, err = process.communicate()
    assert (process.returncode, out) == (1, "")
    [message] = err.removeprefix("hello\n").splitlines()
    assert f"mine.py, {cause}" in message


def test_a_closed_pipe_ends_an_export_with_one_line(load, start):
    load(written("a"))
    process = start("query", "desk.note", "--format", "jsonl")
    process.stdout.close()
    assert process.stderr.read() == "wowquery: the output was closed before all of it was written\n"
    assert process.wait() == 141


def test_ctrl_c_stops_an_import_that_waits_for_input(start):
    process = start("import", "desk.note")
    # More than a pipe holds, so the import is reading once this returns.
    process.stdin.write(" " * 200_000)
    process.stdin.flush()
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    assert process.stderr.read().startswith("wowquery: interrupted\nNothing is stored.")


@pytest.mark.parametrize(("options", "sign"), [((), "1 row"), (("--format", "csv"), "tenantId,")])
def test_a_terminal_gets_a_table_and_no_stored_escape(load, start, options, sign):
    load(written("a", "\x1b]0;title\x07"))
    screen, terminal = pty.openpty()
    process = start("query", "desk.note", *options, stdout=terminal)
    os.close(terminal)
    shown = b""
    with os.fdopen(screen, "rb", 0) as reading, suppress(OSError):
        while data := reading.read(4096):
            shown += data
    assert process.wait() == 0
    assert sign in shown.decode()
    assert rb"\u001b]0;title\u0007" in shown
