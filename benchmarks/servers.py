"""The tests' servers, changed to write durably and to keep their data between runs.

One that will not be `timed` is set to start and write quickly instead.
"""

import os
import signal
from pathlib import Path
from typing import Self

from tests.servers.mongo import ReplicaSet
from tests.servers.postgres import PostgresServer
from tests.servers.processes import Server
from tests.servers.search import SearchServer


class _PersistentServer(Server):
    """A server whose folder is given to it, and is not removed when it stops."""

    def __enter__(self) -> Self:
        try:
            self.start()  # type: ignore[no-untyped-call]
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if self._process is not None:
            self._process.send_signal(self.stop_signal)
            self._process.wait()


class PersistentPostgres(_PersistentServer, PostgresServer):
    stop_signal = signal.SIGINT

    def __init__(self, folder: Path, timed: bool) -> None:
        tuning = {"fsync": "on", "shared_buffers": "2GB", "max_wal_size": "4GB"} if timed else {}
        PostgresServer.__init__(self, log_line_prefix="%d ", **tuning)
        self.folder, self.log = folder, folder / "output.log"
        if (folder / "data").exists():
            self.password = (folder / "password").read_text()
        else:
            self.prepare()  # type: ignore[no-untyped-call]


class PersistentMongo(_PersistentServer, ReplicaSet):
    """A replica set that also keeps its port, since the set's configuration names it."""

    cache_gigabytes = 2

    def __init__(self, folder: Path) -> None:
        ReplicaSet.__init__(self)
        self.folder, self.log = folder, folder / "output.log"
        if (port := folder / "port").exists():
            self.port = int(port.read_text())
        else:
            self.prepare()  # type: ignore[no-untyped-call]
            port.write_text(str(self.port))


class PersistentSearch(SearchServer):
    def __init__(self, folder: Path, timed: bool) -> None:
        super().__init__(lasting=timed)  # type: ignore[no-untyped-call]
        self.settings["path.data"] = self._data = folder

    def prepare(self) -> None:
        super().prepare()  # type: ignore[no-untyped-call]
        self._data.mkdir(exist_ok=True)
        owner = self.folder.stat()
        os.chown(self._data, owner.st_uid, owner.st_gid)
