"""A test's own copy in a search server: planes that use it, and direct requests about its indexes."""

from contextlib import asynccontextmanager, contextmanager

from tests.planes import plane_for
from tests.plugins.sql.shop import order_type
from tests.servers.search import request
from wowquery.settings import bind_options
from wowquery.spi.store import StoreContext
from wowquery.testing.kit.harness import unique
from wowquery_elasticsearch import SearchStore

orders = order_type()


class Copy:
    def __init__(self, url, log_url):
        self.url, self.log_url, self.prefix = url, log_url, f"{unique()}_"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for index in self.indexes():
            self.ask("DELETE", f"/{index}")

    def plane(self, model=orders, store=None, **wow):
        own = {"url": self.url, "prefix": self.prefix, "replicas": 0, **(store or {})}
        copied = {"query": {"snapshot": {"store": "copy"}, "events": {"store": "copy"}}}
        return plane_for(
            [model],
            stores={"main": {"url": self.log_url}, "copy": own},
            aggregates={model.name: copied},
            query={"max-wait": "60s", "state": {"min-version-wait": "60s"}, **wow.pop("query", {})},
            **wow,
        )

    @asynccontextmanager
    async def views(self, ddl="auto", write_timeout=60, **keys):
        """The store's `Views`, with no plane and so no follower."""
        properties = self.plane(store=keys).settings.stores["copy"]
        options = bind_options(properties, SearchStore.options_type)
        store = SearchStore(StoreContext("copy", properties, ddl, options, write_timeout=write_timeout))
        try:
            await store.open()
            yield store.views
        finally:
            await store.close()

    def ask(self, method, path, body=None):
        return request(self.url, method, path, body)

    def indexes(self):
        return sorted(self.ask("GET", f"/{self.prefix}*/_alias"))

    @property
    def index(self):
        """The only one, or that of a plane's snapshots."""
        found = self.ask("GET", f"/{self.prefix}*/_alias")
        (index,) = (
            found if len(found) == 1 else self.ask("GET", f"/{self.prefix}*-{orders.fingerprint}/_alias")
        )
        return index

    @contextmanager
    def cluster_setting(self, name, value):
        self.ask("PUT", "/_cluster/settings", {"transient": {name: value}})
        try:
            yield
        finally:
            self.ask("PUT", "/_cluster/settings", {"transient": {name: None}})


def strong(plane):
    return plane.api.trusted(tenant="acme").strong().snapshots("shop.order")
