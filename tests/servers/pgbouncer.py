"""PgBouncer in transaction mode. conda-forge lacks it, so it comes from the system's packages."""

import os
import shutil
from urllib.parse import urlsplit

import pytest

from tests.servers.postgres import answers
from tests.servers.processes import HOST, Server


class PgBouncer(Server):
    """In front of one database. Keywords are its settings."""

    def __init__(self, database_url, **settings):
        super().__init__()
        self.program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
        if self.program is None:
            (pytest.fail if os.environ.get("CI") else pytest.skip)("pgbouncer is not installed")
        self.target = urlsplit(database_url)
        self.url = f"postgresql://{self.target.username}@{HOST}:{self.port}/pooled"
        self.settings = {
            "listen_addr": HOST,
            "listen_port": self.port,
            "unix_socket_dir": "",
            "auth_type": "any",
            "pool_mode": "transaction",
            # So that one client's transactions meet different sessions.
            "server_round_robin": 1,
            **settings,
        }

    def prepare(self):
        to = self.target
        place = f"host={to.hostname} port={to.port or 5432} dbname={to.path[1:]} user={to.username}"
        lines = ["[databases]", f"pooled = {place} password={to.password or 'none'}", "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in self.settings.items()]
        (self.folder / "pgbouncer.ini").write_text("\n".join(lines) + "\n")

    def command(self):
        return [self.program, "pgbouncer.ini"]

    def ready(self):
        return answers(self.url)
