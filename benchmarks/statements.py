"""Counts the statements that a database is sent: at SQLite's driver, or at PostgreSQL's server."""

import re
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, TypeAlias
from unittest.mock import patch

from benchmarks.stores import BenchStore, Postgres
from tests.servers.postgres import execute

Counts: TypeAlias = Callable[[], Counter[str]]
"""Gives each database's statements so far."""

_LOGGED = re.compile(r"^(\w+) LOG:  (?:statement:|execute) ", re.MULTILINE)


def counting(store: BenchStore, databases: Sequence[str]) -> AbstractContextManager[Counts]:
    """Count the statements on the connections that are opened from now on."""
    return _at_the_server(store, databases) if isinstance(store, Postgres) else _at_the_driver()


@contextmanager
def _at_the_server(store: Postgres, databases: Sequence[str]) -> Iterator[Counts]:
    for database in databases:
        execute(store.server_url, f"ALTER DATABASE {database} SET log_statement = 'all'")
    yield lambda: Counter(_LOGGED.findall(store.log.read_text(errors="replace")))


@contextmanager
def _at_the_driver() -> Iterator[Counts]:
    connect, sent = sqlite3.connect, list[str]()

    def traced(file: str, *arguments: Any, **options: Any) -> sqlite3.Connection:
        connection: sqlite3.Connection = connect(file, *arguments, **options)
        database = Path(str(file).partition("?")[0]).stem
        connection.set_trace_callback(lambda _: sent.append(database))
        return connection

    with patch("sqlite3.connect", traced):
        yield lambda: Counter(sent.copy())
