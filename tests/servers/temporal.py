"""Temporal's development server, with the search attributes that the tests use."""

from tests.servers.installation import installed
from tests.servers.processes import HOST, Server

ATTRIBUTES = {
    **dict.fromkeys(("Tenant", "Owner", "Team", "Stage"), "Keyword"),
    "Items": "Int",
    "Weight": "Double",
    "Urgent": "Bool",
    "Due": "Datetime",
    "Labels": "KeywordList",
}
SETTINGS = (
    "frontend.enableServerVersionCheck=false",
    # Otherwise the deletion of a run waits for up to a minute.
    "history.transferProcessorEnsureCloseBeforeDelete=false",
    "history.visibilityProcessorEnsureCloseBeforeDelete=false",
    'history.timerProcessorMaxTimeShift="10ms"',
    "frontend.namespaceRPS.visibility=10000",
)


class TemporalServer(Server):
    """It keeps its data in a file, so that it finds the runs again after `kill` and `start`."""

    def __init__(self):
        super().__init__()
        self.program = installed("temporalio-cli=1.7") / "bin" / "temporal"
        self.environment["TEMPORAL_VERSION_CHECK_DISABLED"] = "1"

    @property
    def address(self):
        return f"{HOST}:{self.port}"

    def command(self):
        return [
            *(self.program, "server", "start-dev", "--headless", "--ip", HOST, "--port", self.port),
            *("--db-filename", "temporal.db"),
            *(f"--sqlite-pragma={each}" for each in ("synchronous=off", "journal_mode=wal")),
            *(f"--dynamic-config-value={each}" for each in SETTINGS),
            *(f"--search-attribute={name}={kind}" for name, kind in ATTRIBUTES.items()),
        ]

    def start(self):
        self.log.unlink(missing_ok=True)
        super().start()

    def ready(self):
        # It prints its address once the namespace and the search attributes are there.
        return self.address.replace(HOST, "localhost") in self.log.read_text()
