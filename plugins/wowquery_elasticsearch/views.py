"""The store's `Views` role: creates, lists, promotes and drops generations, and erases from them."""

import asyncio
import time
from collections.abc import Sequence
from functools import cache

from wowquery import StorageFailed, StorageUnavailable, WowError
from wowquery.spi.store import Checkpoint, Generation, GenerationInfo, StoreContext, StoredCommit, Views
from wowquery_elasticsearch import bookkeeping, indexes, migration, writer
from wowquery_elasticsearch.alias import GenerationAlias
from wowquery_elasticsearch.bookkeeping import PROGRESS
from wowquery_elasticsearch.indexes import index_definition, index_meta, read_metas
from wowquery_elasticsearch.server import NO_INDEX, RETRY_PAUSE, Json, ServerApi
from wowquery_elasticsearch.view import SearchView

_INDEX_INFO = "filter_path=error,*.aliases,*.settings.index.creation_date"
_REPLICATION = "index.replication.type"
_CLUSTER_CHECKS = 20


class SearchViews(Views):
    """All the generations of a search store."""

    def __init__(self, primary: ServerApi, queries: ServerApi, context: StoreContext) -> None:
        self._server = primary
        self._queries = queries
        self._context = context
        self._prefix = context.properties.prefix
        self._shared_alias = cache(GenerationAlias)
        self._outdated = False
        self._migrating = asyncio.Lock()

    async def check_format(self) -> None:
        """Refuse a stored format that cannot be used, and note whether a migration is due."""
        self._outdated = bool(await migration.outdated_indexes(self._server, self._context, self._prefix))

    async def view(self, generation: Generation) -> SearchView:
        await self._migrate()
        alias = self._alias(generation.model, generation.id)
        queried = self._shared_alias(self._queries, alias.name)
        view = SearchView(alias, queried, generation, self._context.options)
        if self._context.ddl != "none":
            await self._require_index(generation.model, alias.name, view.fields)
            await self._wait_for_shards(alias.name)
        if self._queries is not self._server:
            await self._require_one_cluster(alias.name)
        if await self._replicates_segments(alias.name):
            self._server.primaries_only = self._queries.primaries_only = True
        return view

    async def generations(self, model: str) -> Sequence[GenerationInfo]:
        async with self._server.deadline():
            created = {
                alias: int(about["settings"]["index"]["creation_date"])
                for about in (await self._describe_indexes(model)).values()
                for alias in about.get("aliases", ())
                if alias.startswith(self._alias_name(model, ""))
            }
            aliases = sorted(created)
            progress = await PROGRESS.read_all(self._server, aliases)
            used = await bookkeeping.last_used(self._server, aliases)
            now = await bookkeeping.server_time(self._server, aliases) or 0
        idle = [max(now - max(at, created[it]), 0) / 1000 for it, at in zip(aliases, used, strict=True)]
        return [
            GenerationInfo(alias.rpartition("-")[2], found.value.checkpoint, seconds)
            for alias, found, seconds in zip(aliases, progress, idle, strict=True)
            if found is not None
        ]

    async def checkpoints(self, generations: Sequence[Generation]) -> Sequence[Checkpoint | None]:
        aliases = [self._alias(it.model, it.id) for it in generations]
        async with self._server.deadline():
            progress = await PROGRESS.read_all(self._server, [it.name for it in aliases])
        return [
            None if found is None else alias.newest(found).value.checkpoint
            for alias, found in zip(aliases, progress, strict=True)
        ]

    async def touch(self, generations: Sequence[Generation]) -> None:
        async with self._server.deadline():
            await bookkeeping.touch(self._server, [self._alias_name(it.model, it.id) for it in generations])

    async def promote(self, staged: Generation, live: Generation) -> bool:
        staged_alias, live_alias = self._alias(staged.model, staged.id), self._alias(live.model, live.id)
        async with self._server.deadline():
            await bookkeeping.touch(self._server, [staged_alias.name])
            promoted = await live_alias.promote(staged_alias)
            # A step of its own: if the alias's move deleted the index, a node would close the old shards
            # before it knew the new alias.
            await self._delete_replaced(live.model)
        return promoted

    async def drop(self, model: str, generation_id: str) -> bool:
        async with self._server.deadline():
            if index := await self._index_of(model, generation_id):
                await self._delete(index)
        return True

    async def erase(self, model: str, generation_id: str, tombstones: Sequence[StoredCommit]) -> None:
        if not tombstones:
            return
        alias = self._alias(model, generation_id)
        async with self._server.deadline():
            try:
                await writer.erase(alias, tombstones, self._context.options.max_document_size)
            except WowError:
                if await self._index_of(model, generation_id):
                    raise

    async def scrub(self, model: str, erased: int) -> None:
        """Delete the indexes that no erasure reaches, and empty the translog of the others.

        Erased bytes stay in segment files until the server merges those.
        """
        generations = self._alias_name(model, "*")
        async with self._server.deadline():
            await migration.migrate(self._server, self._context, indexes.model_name(self._prefix, model))
            await self._delete_replaced(model)
            self._server.require_all_shards(await self._server.call("POST", f"/{generations}/_flush"))

    async def _migrate(self) -> None:
        """Migrate when the first generation is opened.

        `open` would be too early: if the log then cannot be migrated, running processes must keep their copy.
        """
        async with self._migrating:
            if self._outdated:
                await migration.migrate(self._server, self._context, self._prefix)
                self._outdated = False

    def _alias_name(self, model: str, generation_id: str) -> str:
        return indexes.generation_alias(indexes.stem(self._prefix, model), generation_id)

    def _alias(self, model: str, generation_id: str) -> GenerationAlias:
        return self._shared_alias(self._server, self._alias_name(model, generation_id))

    async def _describe_indexes(self, model: str) -> dict[str, Json]:
        """The aliases and creation date of each of a model's indexes."""
        stem = indexes.stem(self._prefix, model)
        found = await self._server.call("GET", f"/{indexes.index_pattern(stem)}?{_INDEX_INFO}")
        return {index: about for index, about in found.items() if indexes.stem_of(index) == stem}

    async def _index_of(self, model: str, generation_id: str) -> str | None:
        """A generation's index, by the cluster's state, which answers even if the shards do not."""
        alias, found = self._alias_name(model, generation_id), await self._describe_indexes(model)
        return next((index for index, about in found.items() if alias in about.get("aliases", ())), None)

    async def _delete_replaced(self, model: str) -> None:
        """Delete the indexes that promotions have replaced, also those of a rebuild that then died."""
        for index, about in (await self._describe_indexes(model)).items():
            if indexes.write_alias(index) not in about.get("aliases", ()):
                await self._delete(index)

    async def _delete(self, index: str) -> None:
        await self._server.call("DELETE", f"/{index}", expected=[NO_INDEX])

    async def _replicates_segments(self, alias: str) -> bool:
        """Whether the index uses OpenSearch's segment replication, whose replicas lag behind a refresh."""
        target = f"/{alias}/_settings/{_REPLICATION}?flat_settings=true&ignore_unavailable=true"
        found = await self._server.call("GET", target)
        return any(about["settings"].get(_REPLICATION) == "SEGMENT" for about in found.values())

    async def _require_index(self, model: str, alias: str, fields: Json) -> None:
        """Create the generation's index if `ddl` allows, or check that the one there has these fields."""
        meta, found = index_meta(self._prefix, fields), await read_metas(self._server, alias)
        if found is None and self._context.ddl == "auto":
            await self._create(model, alias, index_definition(fields, meta, self._context.options))
        elif found is None or list(found.values()) != [meta]:
            raise self._index_error(model, alias, missing=found is None)

    async def _create(self, model: str, alias: str, body: Json) -> None:
        index = indexes.new_index_name(indexes.stem(self._prefix, model))
        # An alias has one write index at most, so only one of the processes that start together succeeds.
        aliases = {alias: {"is_write_index": True}, indexes.write_alias(index): {}}
        try:
            await self._server.call_ddl("PUT", f"/{index}", {**body, "aliases": aliases})
        except WowError:
            if await read_metas(self._server, alias) is None:
                raise

    async def _wait_for_shards(self, alias: str) -> None:
        """Wait until an index answers, which takes a while if it is new or its server has just started."""
        deadline = time.monotonic() + self._server.long_timeout
        while True:
            try:
                await self._server.search(alias, {"size": 0}, self._server.timeout)
            except StorageUnavailable:
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(RETRY_PAUSE)
            else:
                return

    async def _require_one_cluster(self, alias: str) -> None:
        """Refuse a `query-url` of another cluster, which may have the same alias with other records."""
        # More than once, since a rebuild may move the alias between two reads.
        for _ in range(_CLUSTER_CHECKS):
            if await PROGRESS.index_behind(self._server, alias) == await PROGRESS.index_behind(
                self._queries, alias
            ):
                return
            await asyncio.sleep(RETRY_PAUSE)
        message = f"it does not reach the index that url has for {alias}: give nodes of the same cluster"
        raise self._context.refusal("query-url", message)

    def _index_error(self, model: str, alias: str, *, missing: bool) -> StorageFailed:
        index = f"{self._server.label}: the index {alias}, for {model},"
        if missing:
            return StorageFailed(
                f'{index} is missing, and ddl is "validate": run `wowquery migrate`, '
                "as a user who may create it"
            )
        return StorageFailed(
            f"{index} was altered, or is something else's: delete it, or set {self._server.label}.prefix"
        )
