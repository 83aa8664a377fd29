"""Formats the results as Markdown tables, under a description of the machine that gave them."""

import platform
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks.results import Result
from benchmarks.rows.family import Family

_PACKAGES = [
    "msgspec",
    "SQLAlchemy",
    "pydantic",
    "asyncpg",
    "aiosqlite",
    "FastAPI",
    "uvicorn",
    "eventsourcing",
]


def markdown(results: Mapping[Family, Sequence[Result]], servers: Iterable[str]) -> str:
    return "\n\n".join([_machine(servers), *(_table(*each) for each in results.items() if each[1])])


def line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _table(family: Family, results: Sequence[Result]) -> str:
    head = line(["Work", "Store", "Data", *family.columns, "Gap", "Target", "Result"])
    rows = [line(result.cells()) for result in results]
    return "\n".join([f"### {family.title}", "", head, "|---|---|---|--:|--:|--:|--:|---|", *rows])


def _machine(servers: Iterable[str]) -> str:
    memory = psutil.virtual_memory().total / 2**30
    hardware = f"{_processor()}, {psutil.cpu_count()} cores, {memory:.0f} GiB, {platform.system()}"
    software = [
        f"Python {platform.python_version()}",
        *servers,
        *(f"{name} {version(name)}" for name in _PACKAGES),
    ]
    return f"{hardware}.\n{', '.join(software)}."


def _processor() -> str:
    described = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", described.read_text()) if described.exists() else None
    return found[1] if found else platform.machine()
