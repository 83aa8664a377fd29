"""Runs the commands that the manual shows."""

import shlex
from pathlib import Path

from tests.manual import ROOT, fences

PAGE = ROOT / "docs/command-line.md"
MODEL = """
from dataclasses import dataclass, replace
from decimal import Decimal

from wowquery import AggregateType

@dataclass(frozen=True)
class Order:
    status: str
    total: Decimal

@dataclass(frozen=True)
class Placed:
    total: Decimal

@dataclass(frozen=True)
class Paid: ...

def evolve(order, event):
    return Order("OPEN", event.total) if isinstance(event, Placed) else replace(order, status="PAID")

orders = AggregateType("shop.order", state=Order, events=[Placed, Paid], evolve=evolve)
"""


def test_the_import_file_and_the_commands_of_the_manual_run(run):
    Path("manual_shop.py").write_text(MODEL)
    Path("settings.toml").write_text('wow.models = ["manual_shop"]')
    Path("by-status.json").write_text('{"sort": [{"field": "state.status"}]}')
    [lines] = fences(PAGE, "json")
    assert run("import", "shop.order", stdin=lines.content).json == {"stored": 2, "skipped": 0}
    commands = [line for block in fences(PAGE, "sh") for line in block.content.splitlines()]
    assert commands
    for command in commands:
        outcome = run(*shlex.split(command.partition(" > ")[0])[1:])
        assert outcome.status == 0, (command, outcome.err)
