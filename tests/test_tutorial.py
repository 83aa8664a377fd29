"""Follows the tutorial in an empty folder: saves its files, runs its commands and checks their output."""

import re
import shlex
import subprocess
import sys

import pytest

from tests.manual import ROOT, fences

PAGE = ROOT / "docs/tutorial.md"
PROGRAMS = {"python": [sys.executable], "wowquery": [sys.executable, "-m", "wowquery"]}


@pytest.mark.slow
def test_the_tutorial_prints_what_it_shows(tmp_path):
    shown, printed = [], []
    for block in fences(PAGE):
        if title := re.search(r"title=(\S+)", block.info):
            (tmp_path / title[1]).write_text(block.content, encoding="utf-8")
            continue
        command, _, output = block.content.removeprefix("$ ").partition("\n")
        program, *arguments = shlex.split(command)
        run = subprocess.run([*PROGRAMS[program], *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert run.returncode == 0, run.stderr
        shown.append(output)
        printed.append(run.stdout)
    assert len(shown) == 5
    assert printed == shown
