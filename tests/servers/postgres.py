"""PostgreSQL servers, and databases on them."""

import secrets
import signal
from contextlib import contextmanager
from urllib.parse import urlsplit

import psycopg

from tests.servers.installation import installed
from tests.servers.processes import HOST, Server, wait_until

# As users' databases do, these sort by language, so a store that needs code-point order must ask for it.
LINGUISTIC = "TEMPLATE template0 ENCODING 'UTF8' LOCALE_PROVIDER icu ICU_LOCALE 'en-US'"


def execute(url, statement, parameters=None):
    """Run one statement outside a transaction, and give its rows if it has any."""
    with psycopg.connect(url, autocommit=True, connect_timeout=10) as connection:
        cursor = connection.execute(statement, parameters)
        return cursor.fetchall() if cursor.description else None


def answers(url):
    try:
        execute(url, "SELECT 1")
    except psycopg.OperationalError:
        return False
    return True


@contextmanager
def fresh_database(server_url):
    name = f"wowquery_{secrets.token_hex(6)}"
    execute(server_url, f"CREATE DATABASE {name} {LINGUISTIC} STRATEGY file_copy")
    try:
        yield urlsplit(server_url)._replace(path=f"/{name}").geturl()
    finally:
        execute(server_url, f"DROP DATABASE {name} WITH (FORCE)")


class PostgresServer(Server):
    """Keywords are server settings. `fsync` is off unless given: a killed process loses nothing by that."""

    # An immediate shutdown, which unlike SIGKILL gives its shared memory back.
    stop_signal = signal.SIGQUIT

    def __init__(self, **settings):
        super().__init__()
        self.programs = installed("postgresql=17") / "bin"
        self.password = secrets.token_hex(8)
        self.settings = {"fsync": "off", "max_connections": 200, **settings}

    @property
    def url(self):
        return f"postgresql://postgres:{self.password}@{HOST}:{self.port}/postgres"

    def prepare(self):
        (self.folder / "password").write_text(self.password)
        self.hand_over()
        self.run(
            self.programs / "initdb",
            *("--pgdata=data", "--username=postgres", "--pwfile=password", "--auth=scram-sha-256"),
            *("--encoding=UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en-US"),
            *("--no-sync", "--set=scram_iterations=1"),
        )

    def command(self):
        place = {"port": self.port, "listen_addresses": HOST, "unix_socket_directories": self.folder}
        settings = [f"--{name}={value}" for name, value in (self.settings | place).items()]
        return [self.programs / "postgres", "-D", "data", *settings]

    def ready(self):
        return answers(self.url)

    def replica(self, **settings):
        """A streaming replica of this server, to be entered like any other."""
        return PostgresReplica(self, **settings)


class PostgresReplica(PostgresServer):
    def __init__(self, primary, **settings):
        super().__init__(**primary.settings | settings)
        self.primary = primary
        self.password = primary.password

    def prepare(self):
        self.run(
            self.programs / "pg_basebackup",
            *(f"--dbname={self.primary.url}", "--pgdata=data", "--write-recovery-conf"),
            *("--checkpoint=fast", "--no-sync"),
        )

    def pause(self):
        """Keep answering from what has been replayed so far."""
        execute(self.url, "SELECT pg_wal_replay_pause()")
        state = "SELECT pg_get_wal_replay_pause_state()"
        wait_until(lambda: execute(self.url, state) == [("paused",)], "the replica to pause")

    def promote(self):
        execute(self.url, "SELECT pg_promote()")

    def resume(self):
        execute(self.url, "SELECT pg_wal_replay_resume()")

    def catch_up(self):
        """Wait until all that the primary has committed is visible here."""
        [head] = execute(self.primary.url, "SELECT pg_current_wal_flush_lsn()")
        reached = "SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn"
        wait_until(lambda: execute(self.url, reached, head) == [(True,)], "the replica to catch up")
