"""An OpenSearch server, tuned to start quickly."""

import json
from urllib.request import ProxyHandler, Request, build_opener

from tests.servers.installation import installed
from tests.servers.processes import HOST, Server, free_port

# The quick compiler and the plain collector: a test's server never lives long enough to gain from the others.
_QUICK_START = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xshare:auto")


def request(url, method, path, body=None):
    """One call to the server that a store's URL names, and its answer."""
    address = f"http://{url.partition('://')[2].rstrip('/')}{path}"
    data = None if body is None else json.dumps(body).encode()
    asked = Request(address, data, {"content-type": "application/json"}, method=method)
    with build_opener(ProxyHandler({})).open(asked, timeout=120) as reply:
        return json.load(reply)


class SearchServer(Server):
    """`lasting` gives it the Java options of a server that runs for long, as a benchmark needs."""

    def __init__(self, lasting=False):
        super().__init__()
        self.prefix = installed("opensearch=3.5")
        self.options = () if lasting else _QUICK_START
        self.settings = {
            "discovery.type": "single-node",
            "network.host": HOST,
            "http.port": self.port,
            "transport.port": free_port(),
            "cluster.routing.allocation.disk.threshold_enabled": "false",
            "action.destructive_requires_name": "true",
            # Timeouts go by this clock, which otherwise moves five times a second.
            "thread_pool.estimated_time_interval": "5ms",
        }

    @property
    def url(self):
        return f"opensearch://{HOST}:{self.port}"

    def prepare(self):
        home = self.prefix / "libexec/opensearch"
        for folder in ("config", "modules", "plugins", "tmp"):
            (self.folder / folder).mkdir()
        # No other module is needed, and each makes the start slower.
        for part in ("bin", "lib", "agent", "modules/transport-netty4"):
            (self.folder / part).symlink_to(home / part)
        (self.folder / "config/opensearch.yml").write_text("{}")
        (self.folder / "config/log4j2.properties").write_text(
            "appender.out.type = Console\nappender.out.name = out\n"
            "rootLogger.level = warn\nrootLogger.appenderRef.out.ref = out\n"
        )

    def command(self):
        return [
            self.prefix / "lib/jvm/bin/java",
            *("-Xms1g", "-Xmx1g", *self.options),
            *("-javaagent:agent/opensearch-agent.jar", "--enable-native-access=ALL-UNNAMED"),
            *(f"-Djava.io.tmpdir={self.folder}/tmp", "-Dlog4j2.disable.jmx=true"),
            *(f"-Dopensearch.path.home={self.folder}", f"-Dopensearch.path.conf={self.folder}/config"),
            *("-cp", "lib/*", "org.opensearch.bootstrap.OpenSearch"),
            *(f"-E{name}={value}" for name, value in self.settings.items()),
        ]

    def ready(self):
        try:
            request(self.url, "GET", "/_cluster/health?wait_for_status=yellow&timeout=1s")
        except OSError:
            return False
        return True
