"""One release of an application, as a process that runs the statements which it is sent."""

import json
import sys
from uuid import UUID

from eventsourcing.application import Application

from tests.accounts import plane_on
from tests.sources.lists import NO_POLLS
from wowquery import Caller, WowError
from wowquery.sources import reimport
from wowquery_eventsourcing import follow

reimport.REIMPORT_DELAY = 0


class Release:
    def __init__(self):
        self.app = self.plane = self.model = None

    def start(self, folder, cls, **scope):
        self.stop()
        self.app = Application(
            {"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": f"{folder}/app.db"}
        )
        self.model = follow(self.app, cls, name="school.dog", **scope)
        self.plane = plane_on(folder, self.model, query=NO_POLLS).blocking().__enter__()
        self.commits()

    def stop(self):
        if self.plane is not None:
            self.plane.__exit__(None, None, None)
            self.app.close()
            self.plane = None

    def save(self, aggregate):
        self.app.save(aggregate)
        return str(aggregate.id)

    def call(self, id, method, *arguments):
        aggregate = self.app.repository.get(UUID(id))
        getattr(aggregate, method)(*arguments)
        self.app.save(aggregate)
        return aggregate.modified_on.timestamp()

    def names(self, tenant="(0)", **caller):
        rows = self.plane.api.of(Caller(tenant=tenant, **caller)).strong().snapshots(self.model).list()
        return sorted(row.state.name for row in rows)

    def times(self, id, tenant="(0)"):
        history = self.plane.api.of(Caller(tenant=tenant)).strong().snapshots(self.model).history(id)
        return [entry.time.timestamp() for entry in history]

    def commits(self):
        """After catching up: the log's position, which a fresh start or a move takes past its size."""
        self.plane.load(self.model, "none", tenant="none")
        return self.plane.status()[self.model.name].position


if __name__ == "__main__":
    sys.path.insert(0, sys.argv[1])
    release = Release()
    names = {name: getattr(release, name) for name in vars(Release)} | vars(__import__("domain"))
    for line in sys.stdin:
        try:
            answer = eval(line, names)
        except WowError as error:
            answer = f"refused: {error}"
        print(json.dumps(answer), flush=True)
    release.stop()
