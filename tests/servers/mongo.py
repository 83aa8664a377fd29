"""MongoDB servers: standalone, a replica set of one, and two shards behind `mongos`."""

import secrets
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

from pymongo import MongoClient
from pymongo.errors import ConnectionFailure

from tests.servers.installation import installed
from tests.servers.processes import HOST, Server, wait_until


@contextmanager
def fresh_database(server_url):
    name = f"wowquery_{secrets.token_hex(6)}"
    try:
        yield urlsplit(server_url)._replace(path=f"/{name}").geturl()
    finally:
        with MongoClient(server_url) as client:
            client.drop_database(name)


class MongoProcess(Server):
    def __init__(self, program, *options):
        super().__init__()
        self.program = installed("mongodb=8.0") / "bin" / program
        self.options = options

    @property
    def address(self):
        return f"{HOST}:{self.port}"

    @property
    def url(self):
        return f"mongodb://{self.address}/test"

    def command(self):
        place = "--bind_ip", HOST, "--port", self.port, "--nounixsocket"
        parameters = "enableTestCommands=1", "diagnosticDataCollectionEnabled=false"
        return [self.program, *place, *(f"--setParameter={each}" for each in parameters), *self.options]

    def admin(self, *command, **arguments):
        with MongoClient(self.address, directConnection=True, serverSelectionTimeoutMS=100) as client:
            return client.admin.command(*command, **arguments)

    def ready(self):
        try:
            self.admin("hello")
        except ConnectionFailure:
            return False
        return True


class Standalone(MongoProcess):
    def __init__(self, *options):
        super().__init__("mongod", "--dbpath", "data", "--wiredTigerCacheSizeGB", "1", *options)

    def prepare(self):
        (self.folder / "data").mkdir()


class ReplicaSet(Standalone):
    def __init__(self, *options):
        self.name = f"set{secrets.token_hex(3)}"
        super().__init__("--replSet", self.name, "--oplogSize", "256", *options)
        self._initiated = False

    def start(self):
        super().start()
        if not self._initiated:
            self.admin("replSetInitiate", {"_id": self.name, "members": [{"_id": 0, "host": self.address}]})
            self._initiated = True
        wait_until(lambda: self.admin("hello")["isWritablePrimary"], "a primary")


@contextmanager
def sharded_cluster():
    """Gives the router. The first of the two shards is also the config server."""
    with ExitStack() as servers:
        first = servers.enter_context(ReplicaSet("--configsvr"))
        second = servers.enter_context(ReplicaSet("--shardsvr"))
        router = servers.enter_context(MongoProcess("mongos", "--configdb", f"{first.name}/{first.address}"))
        router.admin("transitionFromDedicatedConfigServer")
        router.admin("addShard", f"{second.name}/{second.address}")
        yield router
