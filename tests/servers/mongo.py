"""MongoDB servers: standalone, a replica set of one, and two shards behind `mongos`."""

import secrets
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import urlsplit

from pymongo import MongoClient
from pymongo.errors import ConnectionFailure, OperationFailure

from tests.servers.certificates import certificate
from tests.servers.installation import installed
from tests.servers.processes import HOST, Server, wait_until

# Creating collections is most of a test's time, and a killed process loses nothing by this.
UNSYNCED = "--wiredTigerEngineConfigString", "checkpoint_sync=false,transaction_sync=(method=none)"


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
    cache_gigabytes = 1

    def __init__(self, *options):
        super().__init__(
            "mongod", "--dbpath", "data", "--wiredTigerCacheSizeGB", self.cache_gigabytes, *options
        )

    def prepare(self):
        (self.folder / "data").mkdir()


class ReplicaSet(Standalone):
    def __init__(self, *options, name="rs0"):
        self.name = name
        super().__init__("--replSet", name, "--oplogSize", "256", *options)

    def start(self):
        super().start()
        with suppress(OperationFailure):  # It refuses once it has a configuration.
            self.admin("replSetInitiate", {"_id": self.name, "members": [{"_id": 0, "host": self.address}]})
        wait_until(lambda: self.admin("hello")["isWritablePrimary"], "a primary")


class Secondary(Standalone):
    """With no vote it is never elected, and writes go on while it is paused."""

    def __init__(self, primary, votes=0):
        super().__init__("--replSet", primary.name, "--oplogSize", "256", *UNSYNCED)
        self.primary, self.votes = primary, votes

    def start(self):
        super().start()
        config = self.primary.admin("replSetGetConfig")["config"]
        config["members"].append(
            {"_id": 1, "host": self.address, "priority": self.votes, "votes": self.votes}
        )
        config["settings"]["heartbeatIntervalMillis"] = 100
        self.primary.admin("replSetReconfig", config | {"version": config["version"] + 1})
        wait_until(lambda: self.admin("hello").get("secondary"), "a secondary")

    def pause(self):
        self.admin("fsync", lock=True)

    def resume(self):
        self.admin("fsyncUnlock")


class Hosted(ReplicaSet):
    """A replica set that takes TLS, signed by `authority`, and wants the password of `ann` in `admin`."""

    password = "p@ss/w:rd?#[%+ é"

    def __init__(self):
        tls = "--tlsMode", "preferTLS", "--tlsCertificateKeyFile", "node.pem", "--tlsCAFile", "ca.pem"
        super().__init__(*UNSYNCED, *tls, "--tlsAllowConnectionsWithoutCertificates", "--keyFile", "key")

    def prepare(self):
        super().prepare()
        self.authority = certificate(self.folder / "ca.pem")
        certificate(self.folder / "node.pem", self.authority)
        (self.folder / "key").write_text(secrets.token_hex())
        (self.folder / "key").chmod(0o400)

    def start(self):
        super().start()
        self.admin("createUser", "ann", pwd=self.password, roles=["readWriteAnyDatabase"])


@contextmanager
def sharded_cluster():
    """Gives the router. The first of the two shards is also the config server."""
    with ExitStack() as servers:
        first = servers.enter_context(ReplicaSet("--configsvr", *UNSYNCED))
        second = servers.enter_context(ReplicaSet("--shardsvr", *UNSYNCED, name="rs1"))
        router = servers.enter_context(MongoProcess("mongos", "--configdb", f"{first.name}/{first.address}"))
        router.admin("transitionFromDedicatedConfigServer")
        router.admin("addShard", f"{second.name}/{second.address}")
        yield router
