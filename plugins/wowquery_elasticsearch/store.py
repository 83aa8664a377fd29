"""The plugin class for `elasticsearch://` and `opensearch://` URLs, each also with `+https`."""

import asyncio
from contextlib import AsyncExitStack, suppress
from typing import Any

from elasticsearch import AsyncElasticsearch

from wowquery import SettingsError
from wowquery.settings import Url
from wowquery.spi.store import PoolSize, Store, StoreContext, Views
from wowquery_elasticsearch.indexes import MAX_PREFIX_LENGTH
from wowquery_elasticsearch.server import ServerApi
from wowquery_elasticsearch.settings import SearchOptions, client_for
from wowquery_elasticsearch.views import SearchViews

_CLOSE_TIMEOUT = 1.0


class SearchStore(Store):
    """A store in an Elasticsearch or OpenSearch cluster. It keeps copies of generations, and no log."""

    options_type = SearchOptions

    def __init__(self, context: StoreContext) -> None:
        super().__init__(context)
        if len(prefix := context.properties.prefix) > MAX_PREFIX_LENGTH:
            raise context.refusal(
                "prefix",
                f"{len(prefix)} characters leave no room in an index's name: use at most {MAX_PREFIX_LENGTH}",
            )
        self._exits = AsyncExitStack()

    async def open(self) -> None:
        """Connect, and refuse a cluster whose stored format is newer, or may not be migrated."""
        context, properties = self.context, self.context.properties
        queries = primary = self._connect("url", properties.url, context.client)
        if properties.query_url is not None or context.query_client is not None:
            queries = self._connect("query-url", properties.query_url or properties.url, context.query_client)
        self._views = SearchViews(primary, queries, context)
        await self._views.check_format()

    async def close(self) -> None:
        """Free open scrolls and close the clients, except those that the application handed in."""
        await self._exits.aclose()

    @property
    def pool(self) -> PoolSize:
        """How many queries can run at once. No append competes for those connections."""
        return PoolSize(self.context.properties.pool_size, shared=False)

    @property
    def views(self) -> Views:
        """The store's generations, once it is open."""
        return self._views

    def _connect(self, key: str, url: Url, client: Any) -> ServerApi:
        """The API for the setting `key`, through the application's `client` if there is one."""
        name = self.context.name
        if client is None:
            client = client_for(self.context, key, url)
            self._exits.push_async_callback(_close, client)
        elif not isinstance(client, AsyncElasticsearch):
            raise SettingsError(
                f"the client of wow.stores.{name} is a {type(client).__name__}: give an AsyncElasticsearch"
            )
        long_timeout = self.context.options.request_timeout.total_seconds()
        server = ServerApi(client, name, self.context.write_timeout, long_timeout)
        self._exits.push_async_callback(server.wait_for_cleanup)
        return server


async def _close(client: AsyncElasticsearch) -> None:
    """Close a client, with a time limit: a silent server never answers the end of a TLS connection."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_CLOSE_TIMEOUT):
            await client.close()
