"""The peer on MongoDB: Beanie, with a document for each aggregate and indexes that match wowquery's."""

import json
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from datetime import datetime
from decimal import Decimal
from itertools import islice
from typing import Any

import beanie
from bson import Decimal128
from bson.codec_options import TypeDecoder, TypeRegistry
from pydantic import TypeAdapter, create_model
from pydantic_core import to_json
from pymongo import AsyncMongoClient

from benchmarks.workloads.windows import Window
from benchmarks.workloads.workload import Workload
from wowquery import Commit, CursorPage, Page

_BATCH = 2000


def _document_class(state: type) -> Any:
    """With no base of its own: Beanie sets attributes on one, which the next subclass takes for defaults."""
    fields: dict[str, Any] = {"tenant_id": str, "aggregate_id": str, "version": int, "state": state}
    fields |= {"first_event_time": datetime, "last_event_time": datetime}
    return create_model("aggregates", __base__=beanie.Document, **fields)


class _Decimals(TypeDecoder):
    bson_type = Decimal128

    def transform_bson(self, value: Decimal128) -> Decimal:
        return value.to_decimal()


class Odm:
    """It has the methods of `Orm`."""

    def __init__(self, workload: Workload) -> None:
        self.document = _document_class(workload.pydantic_state)
        self._workload = workload
        self._key, self._rank = f"state.{workload.key}", f"state.{workload.rank}"
        self._parse_rank = TypeAdapter[Any](workload.rank_type).validate_python

    async def first(self, window: Window) -> Any:
        return await self._within(window).first_or_none()

    async def rows(self, window: Window, size: int) -> Any:
        return await self._within(window).limit(size).to_list()

    async def cursor(self, window: Window, size: int, cursor: str | None = None) -> CursorPage[Any]:
        if cursor is None:
            found = self._within(window)
        else:
            text, id = json.loads(urlsafe_b64decode(cursor))
            rank = self._parse_rank(text)
            beyond = {"$or": [{self._rank: {"$gt": rank}}, {"aggregate_id": {"$gt": id}}]}
            found = self._within(window._replace(low=rank)).find(beyond)
        rows = await found.limit(size + 1).to_list()
        if len(rows) <= size:
            return CursorPage(rows, None)
        position = to_json([getattr(rows[size - 1].state, self._workload.rank), rows[size - 1].aggregate_id])
        return CursorPage(rows[:size], urlsafe_b64encode(position).decode())

    async def paged(self, window: Window, size: int) -> Page[Any]:
        return Page(await self.rows(window, size), await self._within(window).count(), exact=True)

    async def fill(self, states: Iterable[tuple[Commit, Any]]) -> None:
        documents = (self.document(**self._workload.document_of(*each)) for each in states)
        while batch := list(islice(documents, _BATCH)):
            await self.document.insert_many(batch)
        collection = self.document.get_pymongo_collection()
        await collection.create_index(["tenant_id", "aggregate_id"], unique=True)
        for then in self._workload.rank, self._workload.amount:
            await collection.create_index(["tenant_id", self._key, f"state.{then}", "aggregate_id"])

    def _within(self, window: Window) -> Any:
        between = {"$gte": window.low, "$lte": window.high}
        found = self.document.find({"tenant_id": window.tenant, self._key: window.key, self._rank: between})
        return found.sort(self._rank, "aggregate_id")


@asynccontextmanager
async def opened_odm(url: str, workload: Workload) -> AsyncIterator[Odm]:
    async with AsyncMongoClient[Any](url, tz_aware=True, type_registry=TypeRegistry([_Decimals()])) as client:
        odm = Odm(workload)
        await beanie.init_beanie(client.get_default_database(), document_models=[odm.document])
        yield odm
