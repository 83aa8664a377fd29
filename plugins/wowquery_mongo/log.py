"""A model's log."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from wowquery import Receipt
from wowquery.spi.store import DEFAULT_TENANT, AggregateKey, Head, Loaded, Log, StoredCommit, View
from wowquery_mongo.documents import LARGEST, Document, Pipeline, encoded, identity
from wowquery_mongo.indexes import BY_AGGREGATE
from wowquery_mongo.registry import Registry, claiming, head_of, is_held_by
from wowquery_mongo.view import MongoView

_NAMED_TENANT: Pipeline = [
    {"$match": {"tenantId": {"$ne": DEFAULT_TENANT}, "version": {"$gt": 0}}},
    {"$limit": 1},
    {"$project": {"_id": 0, "tenantId": 1}},
]
_BY_AGGREGATE = dict.fromkeys(BY_AGGREGATE.keys, 1)


class MongoLog(Log):
    def __init__(self, registry: Registry, model: str) -> None:
        self.model = model
        self.name = registry.log_name(model)
        self._registry = registry
        self._primary = registry.primary

    async def head(self) -> Head:
        return head_of(await self._document())

    async def load(self, snapshots: View, keys: Collection[AggregateKey]) -> Loaded:
        assert isinstance(snapshots, MongoView)
        return await snapshots.loaded(keys)

    async def read(self, after: int, limit: int) -> Sequence[StoredCommit]:
        return await self._first({"_id": _above(after)}, {"_id": 1}, limit)

    async def tombstones(self, after: int, limit: int) -> Sequence[StoredCommit]:
        return await self._first({"version": 0, "_id": _above(after)}, {"_id": 1}, limit)

    async def history(self, key: AggregateKey, after: int, limit: int) -> Sequence[StoredCommit]:
        return await self._first(aggregate(key) | {"version": _above(after)}, {"version": 1}, limit)

    async def histories(self, after: tuple[str, str, int], up_to: int, limit: int) -> Sequence[StoredCommit]:
        tenant, id, version = after
        kept = {"_id": {"$lte": min(up_to, LARGEST)}, "version": _above(0)}
        ranges = [
            kept | {"tenantId": tenant, "aggregateId": id, "version": _above(max(version, 0))},
            kept | {"tenantId": tenant, "aggregateId": {"$gt": id}},
            kept | {"tenantId": {"$gt": tenant}},
        ]
        return await self._first({"$or": ranges}, _BY_AGGREGATE, limit, hint=BY_AGGREGATE.name)

    async def first_after(self, key: AggregateKey, time: int) -> int | None:
        later = aggregate(key) | {"version": _above(0), "time": _above(time)}
        return next((each.version for each in await self._first(later, {"version": 1}, 1)), None)

    async def requests(self, wanted: Collection[tuple[str, str, str]]) -> Sequence[StoredCommit]:
        requests = {"request": {"$in": [identity(*each) for each in wanted]}}
        return (
            list(map(_commit, await self._primary.read(self.name, [{"$match": requests}]))) if wanted else []
        )

    async def erased_requests(self, digests: Collection[str]) -> Mapping[str, Receipt]:
        if not digests:
            return {}
        by_id = {identity(self.model, each): each for each in digests}
        found = await self._primary.read(
            self._registry.erased_requests.name, [{"$match": {"_id": {"$in": [*by_id]}}}]
        )
        return {by_id[each["_id"]]: Receipt(int(each["version"]), int(each["position"])) for each in found}

    async def size(self) -> int:
        return int((await self._document() or {}).get("size", 0))

    async def has_named_tenant(self) -> bool:
        return bool(await self._primary.read(self.name, _NAMED_TENANT))

    async def reserve(self, holder: str, seconds: float) -> bool:
        registry, claim = self._registry, claiming(holder, seconds)
        async with self._primary.deadline():
            if not seconds and (found := await self._reserver()) != holder:
                return found is None
            with registry.operations.ending_stalled():
                document = await self._primary.run_untimed(
                    lambda session: registry.models.find_one_and_update(
                        {"_id": self.model}, claim, ["claim"], return_document=True, session=session
                    )
                )
        return is_held_by(document, holder)

    async def _reserver(self) -> str | None:
        held = {"_id": self.model, "$expr": {"$gt": ["$claim.until", "$$NOW"]}}
        found = await self._registry.read([{"$match": held}, {"$project": {"claim": 1}}])
        return next((each["claim"]["holder"] for each in found), None)

    async def _document(self) -> Document | None:
        return (await self._registry.find([self.model])).get(self.model)

    async def _first(
        self, where: Document, order: Document, limit: int, **options: Any
    ) -> list[StoredCommit]:
        pipeline: Pipeline = [{"$match": where}, {"$sort": order}, {"$limit": min(limit, LARGEST)}]
        return list(map(_commit, await self._primary.read(self.name, pipeline, **options))) if limit else []


def aggregate(key: AggregateKey) -> Document:
    return {"tenantId": key[0], "aggregateId": key[1]}


def encoded_commit(commit: StoredCommit, model: str) -> bytes:
    """Without its position and its sequence."""
    members = {
        "tenantId": commit.tenant,
        "aggregateId": commit.id,
        "version": commit.version,
        "time": commit.time,
        "ownerId": commit.owner,
        "spaceId": commit.space,
        "operator": commit.operator,
        "requestId": commit.request_id,
        "request": None if commit.request_id is None else identity(*commit.key, commit.request_id),
        "events": commit.events,
    }
    return encoded(
        {name: value for name, value in members.items() if value is not None}, f"a commit of {model}"
    )


def _commit(document: Document) -> StoredCommit:
    """The driver gives large numbers as a subclass of `int`, which JSON encoders refuse."""
    return StoredCommit(
        int(document["_id"]),
        document["tenantId"],
        document["aggregateId"],
        int(document["version"]),
        int(document["time"]),
        document.get("ownerId"),
        document.get("spaceId"),
        document.get("operator"),
        document.get("requestId"),
        document["events"],
        int(document["sequence"]),
    )


def _above(number: int) -> Document:
    return {"$gt": max(-LARGEST, min(number, LARGEST))}
