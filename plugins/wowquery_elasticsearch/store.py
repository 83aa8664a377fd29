"""`elasticsearch://` and `opensearch://`, each also with `+https`."""

import asyncio
from contextlib import AsyncExitStack, suppress
from typing import Any

from elasticsearch import AsyncElasticsearch

from wowquery import SettingsError
from wowquery.settings import Url
from wowquery.spi.store import PoolSize, Store, StoreContext, Views
from wowquery_elasticsearch.indexes import LONGEST_PREFIX
from wowquery_elasticsearch.server import Server
from wowquery_elasticsearch.settings import SearchOptions, client_for
from wowquery_elasticsearch.views import SearchViews

_CLOSING = 1.0


class SearchStore(Store):
    options_type = SearchOptions

    def __init__(self, context: StoreContext) -> None:
        super().__init__(context)
        if len(prefix := context.properties.prefix) > LONGEST_PREFIX:
            raise context.refusal(
                "prefix",
                f"{len(prefix)} characters leave no room in an index's name: use at most {LONGEST_PREFIX}",
            )
        self._exits = AsyncExitStack()

    async def open(self) -> None:
        context, properties = self.context, self.context.properties
        queries = primary = self._server("url", properties.url, context.client)
        if properties.query_url is not None or context.query_client is not None:
            queries = self._server("query-url", properties.query_url or properties.url, context.query_client)
        self._views = SearchViews(primary, queries, context)
        await self._views.check_format()

    async def close(self) -> None:
        await self._exits.aclose()

    @property
    def pool(self) -> PoolSize:
        return PoolSize(self.context.properties.pool_size, shared=False)

    @property
    def views(self) -> Views:
        return self._views

    def _server(self, key: str, url: Url, client: Any) -> Server:
        name = self.context.name
        if client is None:
            client = client_for(self.context, key, url)
            self._exits.push_async_callback(_close, client)
        elif not isinstance(client, AsyncElasticsearch):
            raise SettingsError(
                f"the client of wow.stores.{name} is a {type(client).__name__}: give an AsyncElasticsearch"
            )
        long_timeout = self.context.options.request_timeout.total_seconds()
        server = Server(client, name, self.context.write_timeout, long_timeout)
        self._exits.push_async_callback(server.settle)
        return server


async def _close(client: AsyncElasticsearch) -> None:
    """A silent server never answers the end of a TLS connection."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_CLOSING):
            await client.close()
