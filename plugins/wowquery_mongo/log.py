"""Reads one model's log, and defines how a commit is stored. `logs` writes to it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from wowquery import Receipt
from wowquery.spi.store import (
    DEFAULT_TENANT,
    AggregateKey,
    CommitHeader,
    Head,
    Loaded,
    Log,
    StoredCommit,
    View,
)
from wowquery_mongo.documents import MAX_NUMBER, Document, Pipeline, compound_id, encode_document
from wowquery_mongo.indexes import BY_AGGREGATE, IS_TOMBSTONE
from wowquery_mongo.registry import ModelRegistry, claim_update, head_of, is_claimed_by
from wowquery_mongo.view import MongoView

_NAMED_TENANT: Pipeline = [
    {"$match": {"tenantId": {"$ne": DEFAULT_TENANT}, "version": {"$gt": 0}}},
    {"$limit": 1},
    {"$project": {"_id": 0, "tenantId": 1}},
]
_BY_AGGREGATE = dict.fromkeys(BY_AGGREGATE.keys, 1)


class MongoLog(Log):
    """One model's log: a collection with a document for each commit, whose `_id` is the commit's position.

    A tombstone has version 0, or -1 for a redaction. The log's head, size and reservation are in the model's
    document.
    """

    def __init__(self, registry: ModelRegistry, model: str) -> None:
        self.model = model
        self.name = registry.log_name(model)
        self._registry = registry
        self._primary = registry.primary

    async def head(self) -> Head:
        return head_of(await self._document())

    async def load(self, snapshots: View, keys: Collection[AggregateKey]) -> Loaded:
        assert isinstance(snapshots, MongoView)
        return await snapshots.load_with_head(keys)

    async def read(self, after: int, limit: int) -> Sequence[StoredCommit]:
        return await self._find_commits({"_id": _above(after)}, {"_id": 1}, limit)

    async def headers(self, after: int, limit: int) -> Sequence[CommitHeader]:
        pipeline: Pipeline = [
            {"$match": {"_id": _above(after)}},
            {"$sort": {"_id": 1}},
            {"$limit": min(limit, MAX_NUMBER)},
            {"$project": {"tenantId": 1, "aggregateId": 1, "version": 1, "time": 1}},
        ]
        return [
            CommitHeader(
                int(it["_id"]), it["tenantId"], it["aggregateId"], int(it["version"]), int(it["time"])
            )
            for it in (await self._primary.read(self.name, pipeline) if limit else ())
        ]

    async def tombstones(self, after: int, limit: int) -> Sequence[StoredCommit]:
        return await self._find_commits(IS_TOMBSTONE | {"_id": _above(after)}, {"_id": 1}, limit)

    async def history(self, key: AggregateKey, after: int, limit: int) -> Sequence[StoredCommit]:
        return await self._find_commits(
            aggregate_filter(key) | {"version": _above(after)}, {"version": 1}, limit
        )

    async def histories(self, after: tuple[str, str, int], up_to: int, limit: int) -> Sequence[StoredCommit]:
        tenant, id, version = after
        in_range = {"_id": {"$lte": min(up_to, MAX_NUMBER)}, "version": _above(0)}
        ranges = [
            in_range | {"tenantId": tenant, "aggregateId": id, "version": _above(max(version, 0))},
            in_range | {"tenantId": tenant, "aggregateId": {"$gt": id}},
            in_range | {"tenantId": {"$gt": tenant}},
        ]
        return await self._find_commits({"$or": ranges}, _BY_AGGREGATE, limit, hint=BY_AGGREGATE.name)

    async def first_after(self, key: AggregateKey, time: int) -> int | None:
        later = aggregate_filter(key) | {"version": _above(0), "time": _above(time)}
        return next((each.version for each in await self._find_commits(later, {"version": 1}, 1)), None)

    async def requests(self, wanted: Collection[tuple[str, str, str]]) -> Sequence[StoredCommit]:
        requests = {"request": {"$in": [compound_id(*each) for each in wanted]}}
        return (
            list(map(_decode_commit, await self._primary.read(self.name, [{"$match": requests}])))
            if wanted
            else []
        )

    async def erased_requests(self, digests: Collection[str]) -> Mapping[str, Receipt]:
        if not digests:
            return {}
        by_id = {compound_id(self.model, each): each for each in digests}
        found = await self._primary.read(
            self._registry.erased_requests.name, [{"$match": {"_id": {"$in": [*by_id]}}}]
        )
        return {by_id[each["_id"]]: _decode_receipt(each) for each in found}

    async def all_erased_requests(self, after: str, limit: int) -> Mapping[str, Receipt]:
        # An id has the digest's length before the digest, so the digests of each length are in order apart.
        start = passed = compound_id(self.model)
        found: dict[str, Receipt] = {}
        while limit and (first := await self._erased_between(passed, f"{start}:", 1)):
            length = first[0]["_id"].removeprefix(start).partition(":")[0]
            group, passed = f"{start}{length}:", f"{start}{length};"
            for each in await self._erased_between(group + after, passed, limit):
                found[each["_id"].removeprefix(group)] = _decode_receipt(each)
        return {digest: found[digest] for digest in sorted(found)[:limit]}

    async def size(self) -> int:
        return int((await self._document() or {}).get("size", 0))

    async def has_named_tenant(self) -> bool:
        return bool(await self._primary.read(self.name, _NAMED_TENANT))

    async def reserve(self, holder: str, seconds: float) -> bool:
        registry, claim = self._registry, claim_update(holder, seconds)
        async with self._primary.deadline():
            if not seconds and (found := await self._reserved_by()) != holder:
                return found is None
            with registry.monitor.killing_stalled_transactions():
                document = await self._primary.run_untimed(
                    lambda session: registry.models.find_one_and_update(
                        {"_id": self.model}, claim, ["claim"], return_document=True, session=session
                    )
                )
        return is_claimed_by(document, holder)

    async def _erased_between(self, low: str, high: str, limit: int) -> list[Document]:
        between: Document = {"$match": {"_id": {"$gt": low, "$lt": high}}}
        pipeline: Pipeline = [between, {"$sort": {"_id": 1}}, {"$limit": min(limit, MAX_NUMBER)}]
        return await self._primary.read(self._registry.erased_requests.name, pipeline)

    async def _reserved_by(self) -> str | None:
        """The holder whose reservation of the log has not yet run out, if any."""
        held = {"_id": self.model, "$expr": {"$gt": ["$claim.until", "$$NOW"]}}
        found = await self._registry.read([{"$match": held}, {"$project": {"claim": 1}}])
        return next((each["claim"]["holder"] for each in found), None)

    async def _document(self) -> Document | None:
        return (await self._registry.find([self.model])).get(self.model)

    async def _find_commits(
        self, where: Document, order: Document, limit: int, **options: Any
    ) -> list[StoredCommit]:
        pipeline: Pipeline = [{"$match": where}, {"$sort": order}, {"$limit": min(limit, MAX_NUMBER)}]
        return (
            list(map(_decode_commit, await self._primary.read(self.name, pipeline, **options)))
            if limit
            else []
        )


def aggregate_filter(key: AggregateKey) -> Document:
    """The filter that matches all of an aggregate's documents, in a log or a generation."""
    return {"tenantId": key[0], "aggregateId": key[1]}


def encode_commit(commit: StoredCommit, model: str) -> bytes:
    """Encode a commit as BSON, without its position and sequence, which are added under the model's lock."""
    members = {
        "tenantId": commit.tenant,
        "aggregateId": commit.id,
        "version": commit.version,
        "time": commit.time,
        "ownerId": commit.owner,
        "spaceId": commit.space,
        "operator": commit.operator,
        "requestId": commit.request_id,
        "request": None if commit.request_id is None else compound_id(*commit.key, commit.request_id),
        "events": commit.events,
    }
    return encode_document(
        {name: value for name, value in members.items() if value is not None}, f"a commit of {model}"
    )


def _decode_commit(document: Document) -> StoredCommit:
    # The driver gives large numbers as a subclass of `int`, which JSON encoders refuse.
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


def _decode_receipt(document: Document) -> Receipt:
    return Receipt(int(document["version"]), int(document["position"]))


def _above(number: int) -> Document:
    return {"$gt": max(-MAX_NUMBER, min(number, MAX_NUMBER))}
