"""A model's log, and the transaction that appends to it."""

from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager

from bson.raw_bson import RawBSONDocument
from msgspec.structs import astuple

from wowquery.spi import DEFAULT_TENANT, AggregateKey, Changes, Head, SettingsError, StoredCommit, View
from wowquery_mongo.compiler.terms import Document, Pipeline
from wowquery_mongo.connection import Session, fetch
from wowquery_mongo.ddl import ensure
from wowquery_mongo.documents import encoded, identity
from wowquery_mongo.indexes import Index
from wowquery_mongo.registry import Registry
from wowquery_mongo.turns import Turn
from wowquery_mongo.view import MongoView, by_key, loading, removing
from wowquery_mongo.views import epochs, erase, sweep

_ALL = 2**61
_INDEXES = (
    Index("aggregates", ["tenantId", "aggregateId", "version"]),
    Index("request ids", ["request"], only_with="request"),
)
_NAMED_TENANT: Pipeline = [
    {"$match": {"tenantId": {"$ne": DEFAULT_TENANT}, "version": {"$gt": 0}}},
    {"$limit": 1},
    {"$project": {"_id": 0, "tenantId": 1}},
]
_MEMBERS = (
    "_id",
    "tenantId",
    "aggregateId",
    "version",
    "time",
    "ownerId",
    "spaceId",
    "operator",
    "requestId",
    "events",
)
"""In the order of `StoredCommit`'s fields."""


class MongoLogs:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    async def log(self, model: str) -> "MongoLog":
        registry = self._registry
        if registry.primary.standalone:
            raise SettingsError(
                f"wow.stores.{registry.context.name} is a standalone MongoDB server, which has no "
                f"transactions and so cannot hold the log of {model}. Make it a replica set (one member "
                "will do: start mongod with --replSet rs0, then run rs.initiate()), or keep the log in "
                "another store and use this one for a copy"
            )
        log = MongoLog(registry, model)
        await ensure(registry, log.name, _INDEXES, f"the log of {model}")
        return log


class MongoLog:
    def __init__(self, registry: Registry, model: str) -> None:
        self.registry = registry
        self.model = model
        self.name = f"{registry.stem(model)}commits"

    async def head(self) -> Head:
        found = await self.registry.find(self.model)
        return Head() if found is None else _head_of(found)

    async def read(self, after: int, limit: int) -> Sequence[StoredCommit]:
        return _commits(await self.registry.primary.read(self.name, _later(after, limit))) if limit else []

    async def history(self, key: AggregateKey, after: int, limit: int) -> Sequence[StoredCommit]:
        return _commits(await self.registry.primary.read(self.name, _own(key, after, limit))) if limit else []

    async def size(self) -> int:
        counted = await self.registry.primary.read(
            self.name, [{"$match": {"version": {"$gt": 0}}}, {"$count": "n"}]
        )
        return sum(each["n"] for each in counted)

    async def has_named_tenant(self) -> bool:
        return bool(await self.registry.primary.read(self.name, _NAMED_TENANT))

    @asynccontextmanager
    async def transaction(self, view: View) -> AsyncIterator["MongoTransaction"]:
        assert isinstance(view, MongoView)
        registry = self.registry
        waited = registry.primary.busy >= registry.primary.size
        async with registry.locked(self.model) as turn:
            try:
                yield MongoTransaction(self, view, turn)
            finally:
                registry.context.on_append(turn.seconds, waited)


class MongoTransaction:
    def __init__(self, log: MongoLog, view: MongoView, turn: Turn) -> None:
        self.head = _head_of(turn.document)
        self._place, self.checkpoint = view.locator.locate(turn.document["generations"])
        self._log = log
        self._view = view
        self._turn = turn
        self._database = log.registry.primary.database

    async def load(self, keys: Collection[AggregateKey]) -> Mapping[AggregateKey, bytes]:
        return by_key(await self._fetch(self._place.snapshots, loading(keys))) if keys else {}

    async def read(self, after: int, limit: int) -> Sequence[StoredCommit]:
        return _commits(await self._fetch(self._log.name, _later(after, limit))) if limit else []

    async def history(self, key: AggregateKey) -> Sequence[StoredCommit]:
        return _commits(await self._fetch(self._log.name, _own(key, -1, _ALL)))

    async def has_named_tenant(self) -> bool:
        return bool(await self._fetch(self._log.name, _NAMED_TENANT))

    async def requests(self, wanted: Collection[tuple[str, str, str]]) -> Sequence[StoredCommit]:
        requests = {"request": {"$in": [identity(*each) for each in wanted]}}
        return _commits(await self._fetch(self._log.name, [{"$match": requests}])) if wanted else []

    async def commit(self, commits: Sequence[StoredCommit], head: Head, changes: Changes) -> None:
        log, generations = self._log, self._turn.document["generations"]
        tombstones = {commit.key: commit.position for commit in commits if commit.is_tombstone}
        documents = [
            _document(each, log.model) for each in commits if each.position >= tombstones.get(each.key, 0)
        ]
        write_rows, collection = self._view.writing(self._place, changes), self._database[log.name]

        async def write(session: Session) -> None:
            if tombstones:
                await collection.bulk_write(removing(tombstones), session=session)
                await erase(log.registry, log.model, generations, tombstones, session)
            if documents:
                await collection.insert_many(documents, ordered=False, session=session)
            await write_rows(session)

        update = {
            "$set": {"position": head.position, "source": head.source}
            | self._view.moved(self.checkpoint, changes)
        }
        if tombstones:
            update["$inc"] = epochs(generations)
            await sweep(log.registry, log.model)
        await self._turn.finish(update, write)

    async def _fetch(self, name: str, pipeline: Pipeline) -> list[Document]:
        return await self._turn.run(lambda session: fetch(self._database[name], pipeline, session))


def _head_of(document: Document) -> Head:
    return Head(int(document["position"]), document["source"])


def _later(after: int, limit: int) -> Pipeline:
    return [
        {"$match": {"_id": {"$gt": min(after, _ALL)}}},
        {"$sort": {"_id": 1}},
        {"$limit": min(limit, _ALL)},
    ]


def _own(key: AggregateKey, after: int, limit: int) -> Pipeline:
    own = {"tenantId": key[0], "aggregateId": key[1], "version": {"$gt": min(after, _ALL)}}
    return [{"$match": own}, {"$sort": {"version": 1}}, {"$limit": min(limit, _ALL)}]


def _document(commit: StoredCommit, model: str) -> RawBSONDocument:
    document = {
        name: value for name, value in zip(_MEMBERS, astuple(commit), strict=True) if value is not None
    }
    if commit.request_id is not None:
        document["request"] = identity(*commit.key, commit.request_id)
    return encoded(document, f"a commit of {model}")


def _commits(documents: Sequence[Document]) -> list[StoredCommit]:
    """The driver gives large numbers as a subclass of `int`, which JSON encoders refuse."""
    return [
        StoredCommit(*[int(value) if isinstance(value, int) else value for value in map(each.get, _MEMBERS)])  # type: ignore[arg-type]
        for each in documents
    ]
