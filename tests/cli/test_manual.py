"""Runs the commands that the manual shows, on the tutorial's model."""

import shlex
from pathlib import Path

from tests.manual import ROOT, fences

PAGE = ROOT / "docs/command-line.md"


def test_the_import_file_and_the_commands_of_the_manual_run(run):
    [model] = fences(ROOT / "docs/tutorial.md", "python title=shop.py")
    Path("manual_shop.py").write_text(model.content)
    Path("settings.toml").write_text('wow.models = ["manual_shop"]')
    Path("by-status.json").write_text('{"sort": [{"field": "state.status"}]}')
    [lines] = fences(PAGE, "json")
    assert run("import", "shop.order", stdin=lines.content).json == {"stored": 2, "skipped": 0}
    commands = [line for block in fences(PAGE, "sh") for line in block.content.splitlines()]
    assert commands
    for command in commands:
        outcome = run(*shlex.split(command.partition(" > ")[0])[1:])
        assert outcome.status == 0, (command, outcome.err)
