"""UmaDB, an event store with dynamic consistency boundaries. Its server comes with its Python client."""

import socket
import sysconfig
from pathlib import Path

from tests.servers.processes import HOST, Server


class UmaDB(Server):
    """One server, which has one log. `environment_of_app` puts an `eventsourcing` application on it."""

    is_python = True

    def __init__(self):
        super().__init__()
        self.url = f"http://{HOST}:{self.port}"
        self.environment_of_app = {"PERSISTENCE_MODULE": "eventsourcing_umadb", "UMADB_URI": self.url}

    def command(self):
        program = Path(sysconfig.get_path("scripts")) / "umadb"
        return [program, "--listen", f"{HOST}:{self.port}", "--db-path", "uma.db"]

    def ready(self):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0
