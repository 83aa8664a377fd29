"""OpenSearch's own client, with a plain document for each aggregate, validated into pydantic models."""

import json
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from datetime import datetime
from decimal import Decimal
from typing import Any

from opensearchpy import AsyncOpenSearch
from opensearchpy.helpers import async_bulk
from pydantic import BaseModel, create_model

from benchmarks.workloads.windows import Window
from benchmarks.workloads.workload import Workload
from wowquery import Commit, CursorPage, Page
from wowquery_elasticsearch import layout

_RANKS = {Decimal: {"type": "double"}, datetime: {"type": "date"}}
_KEYWORD = {"type": "keyword"}


class Aggregate(BaseModel):
    tenant_id: str
    aggregate_id: str
    version: int
    first_event_time: datetime
    last_event_time: datetime


class Searcher:
    """It has the methods of `Orm`."""

    def __init__(self, client: AsyncOpenSearch, index: str, workload: Workload) -> None:
        self._client, self._index, self._workload = client, index, workload
        self._model: Any = create_model("Aggregate", __base__=Aggregate, state=workload.pydantic_state)
        self._key, self._rank = f"state.{workload.key}", f"state.{workload.rank}"

    async def first(self, window: Window) -> Any:
        return next(iter(await self.rows(window, 1)), None)

    async def rows(self, window: Window, size: int) -> list[Any]:
        return self._validated((await self._search(window, size=size))["hits"])

    async def cursor(self, window: Window, size: int, cursor: str | None = None) -> CursorPage[Any]:
        after = {} if cursor is None else {"search_after": json.loads(urlsafe_b64decode(cursor))}
        hits = (await self._search(window, size=size + 1, **after))["hits"]
        if len(hits) <= size:
            return CursorPage(self._validated(hits), None)
        position = urlsafe_b64encode(json.dumps(hits[size - 1]["sort"]).encode())
        return CursorPage(self._validated(hits[:size]), position.decode())

    async def paged(self, window: Window, size: int) -> Page[Any]:
        found = await self._search(window, size=size, track_total_hits=True)
        return Page(self._validated(found["hits"]), found["total"]["value"], exact=True)

    async def fill(self, states: Iterable[tuple[Commit, Any]]) -> None:
        """Only the fields that the reads use are indexed."""
        fields = {"tenant_id": _KEYWORD, "aggregate_id": _KEYWORD, self._key: _KEYWORD}
        mappings = {"dynamic": False, "properties": {**fields, self._rank: _RANKS[self._workload.rank_type]}}
        await self._client.indices.create(index=self._index, body={"mappings": mappings})
        models = (self._model(**self._workload.document_of(*each)) for each in states)
        documents = ({"_source": model.model_dump(mode="json")} for model in models)
        await async_bulk(self._client, documents, index=self._index)
        await self._client.indices.refresh(index=self._index)

    async def fill_like(self, index: str, documents: Iterable[dict[str, Any]]) -> int:
        """Send finished documents to an index with the mapping of another, and count the snapshots."""
        [other] = (await self._client.indices.get_mapping(index=index)).values()
        body = {"mappings": other["mappings"], "settings": {"refresh_interval": "-1"}}
        await self._client.indices.create(index=self._index, body=body)
        await async_bulk(self._client, documents, index=self._index)
        await self._client.indices.refresh(index=self._index)
        snapshots = {"query": {"term": {layout.KIND: "snapshot"}}}
        return int((await self._client.count(index=self._index, body=snapshots))["count"])

    async def _search(self, window: Window, **more: object) -> Any:
        filters = [
            {"term": {"tenant_id": window.tenant}},
            {"term": {self._key: window.key}},
            {"range": {self._rank: {"gte": window.low, "lte": window.high}}},
        ]
        body = {"query": {"bool": {"filter": filters}}, "sort": [self._rank, "aggregate_id"]}
        reply = await self._client.search(index=self._index, body={**body, "track_total_hits": False, **more})
        return reply["hits"]

    def _validated(self, hits: list[Any]) -> list[Any]:
        return [self._model.model_validate(hit["_source"]) for hit in hits]


@asynccontextmanager
async def opened_searcher(address: str, index: str, workload: Workload) -> AsyncIterator[Searcher]:
    async with AsyncOpenSearch(address, maxsize=16, timeout=120) as client:
        yield Searcher(client, index, workload)
