"""A store's generations."""

import asyncio
import time
from collections.abc import Sequence
from datetime import UTC, datetime

from wowquery.spi import (
    AggregateKey,
    Generation,
    GenerationInfo,
    StorageFailed,
    StorageUnavailable,
    StoreContext,
    WowError,
    digest,
)
from wowquery_elasticsearch import names
from wowquery_elasticsearch.mapping import FORMAT, definition
from wowquery_elasticsearch.server import NO_INDEX, Json, Server
from wowquery_elasticsearch.view import SearchView
from wowquery_elasticsearch.writing.ledger import PROGRESS, Progress
from wowquery_elasticsearch.writing.rows import Rows

_META = "_mapping?filter_path=error,*.mappings._meta,*.mappings.dynamic"
_REPLICATION = "index.replication.type"
_RETRY = 0.05
_LOOKS = 20


class SearchViews:
    def __init__(self, primary: Server, queries: Server, context: StoreContext) -> None:
        self._server = primary
        self._queries = queries
        self._context = context
        self._prefix = context.properties.prefix

    async def check_format(self) -> None:
        for meta in await self._metas(f"{self._prefix}*") or ():
            if meta.get("prefix") == self._prefix and meta.get("wowquery", FORMAT) > FORMAT:
                raise StorageFailed(
                    f"{self._server.store} holds stored format {meta['wowquery']}, which is newer than "
                    f"this wowquery's format {FORMAT}: upgrade wowquery"
                )

    async def view(self, generation: Generation) -> SearchView:
        alias = self._alias(generation.model, generation.id)
        view = SearchView(self._server, self._queries, alias, generation, self._context.options)
        if self._context.ddl != "none":
            meta = {"wowquery": FORMAT, "prefix": self._prefix, "fields": digest(view.fields)}
            found = await self._metas(alias)
            if found is None and self._context.ddl == "auto":
                await self._create(
                    generation.model, alias, definition(view.fields, meta, self._context.options)
                )
            elif found != [meta]:
                raise self._unfit(generation.model, alias, missing=found is None)
            await self._started(alias)
        if self._queries is not self._server:
            await self._require_one_cluster(alias)
        if await self._replicates_segments(alias):
            self._server.primaries_only = self._queries.primaries_only = True
        return view

    async def generations(self, model: str) -> Sequence[GenerationInfo]:
        found = []
        for id, index in (await self._indexes(model)).items():
            progress = (await PROGRESS.read(self._server, index)).value
            found.append(GenerationInfo(id, progress.checkpoint, datetime.fromtimestamp(progress.used, UTC)))
        return found

    async def promote(self, staged: Generation, live: Generation) -> None:
        staged_alias, live_alias = self._alias(staged.model, staged.id), self._alias(live.model, live.id)
        old, new = [await PROGRESS.read(self._server, alias) for alias in (live_alias, staged_alias)]
        await self._raise_epoch(new.index, above=old.value.checkpoint.epoch)
        actions = [
            {"remove": {"index": new.index, "alias": staged_alias}},
            {"remove": {"index": old.index, "aliases": [live_alias, names.own_alias(old.index)]}},
            {"add": {"index": new.index, "alias": live_alias, "is_write_index": True}},
        ]
        self._acknowledged(await self._server.call("POST", "/_aliases", {"actions": actions}))
        # Not in the same step, in which a node closes the old shards before it knows the new alias.
        await self._delete_replaced(live.model)

    async def drop(self, model: str, generation_id: str) -> None:
        if index := (await self._indexes(model)).get(generation_id):
            await self._delete(index)

    async def erase(self, model: str, key: AggregateKey) -> None:
        for index in (await self._indexes(model)).values():
            try:
                await Rows(self._server, index, self._context.options.max_document_size).erase(key)
                await self._raise_epoch(index)
            except WowError:
                if index in (await self._indexes(model)).values():
                    raise
        await self._delete_replaced(model)

    def _alias(self, model: str, generation_id: str) -> str:
        return names.generation_alias(names.stem(self._prefix, model), generation_id)

    async def _aliases(self, model: str) -> dict[str, Json]:
        """Of each of a model's indexes."""
        every_index = names.every_index(names.stem(self._prefix, model))
        found = await self._server.call("GET", f"/{every_index}/_alias")
        return {index: about["aliases"] for index, about in found.items()}

    async def _indexes(self, model: str) -> dict[str, str]:
        """By the id of their generation."""
        start = self._alias(model, "")
        return {
            alias.removeprefix(start): index
            for index, aliases in (await self._aliases(model)).items()
            for alias in aliases
            if alias.startswith(start)
        }

    async def _delete_replaced(self, model: str) -> None:
        """Also those left by a rebuild that died just after its swap."""
        stem = names.stem(self._prefix, model)
        for index, aliases in (await self._aliases(model)).items():
            if names.is_index(stem, index) and names.own_alias(index) not in aliases:
                await self._delete(index)

    async def _delete(self, index: str) -> None:
        await self._server.call("DELETE", f"/{index}", expected=[NO_INDEX])

    async def _replicates_segments(self, alias: str) -> bool:
        """OpenSearch may, and then its replicas lag behind a refresh."""
        target = f"/{alias}/_settings/{_REPLICATION}?flat_settings=true&ignore_unavailable=true"
        found = await self._server.call("GET", target)
        return any(about["settings"].get(_REPLICATION) == "SEGMENT" for about in found.values())

    async def _metas(self, target: str) -> list[Json] | None:
        found = await self._server.call("GET", f"/{target}/{_META}", expected=[NO_INDEX])
        return None if "failure" in found else [it["mappings"].get("_meta", {}) for it in found.values()]

    async def _create(self, model: str, alias: str, body: Json) -> None:
        index = names.new_index(names.stem(self._prefix, model))
        # An alias has one write index at most, so of the processes that start together one succeeds.
        aliases = {alias: {"is_write_index": True}, names.own_alias(index): {}}
        try:
            await self._server.call("PUT", f"/{index}", {**body, "aliases": aliases})
        except WowError:
            if await self._metas(alias) is None:
                raise
        else:
            await PROGRESS.change(self._server, alias, lambda progress: progress)

    async def _started(self, alias: str) -> None:
        """Wait for the shards of an index that is new, or whose server is."""
        deadline = time.monotonic() + self._server.timeout
        while True:
            try:
                await self._server.search(alias, {"size": 0}, self._server.timeout)
            except StorageUnavailable:
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(_RETRY)
            else:
                return

    async def _require_one_cluster(self, alias: str) -> None:
        """Another cluster may have the same alias, and would answer with its own records."""
        # More than once, since a rebuild may move the alias between two reads.
        for _ in range(_LOOKS):
            if await PROGRESS.index(self._server, alias) == await PROGRESS.index(self._queries, alias):
                return
            await asyncio.sleep(_RETRY)
        message = f"it does not reach the index that url has for {alias}: give nodes of the same cluster"
        raise self._context.refusal("query-url", message)

    async def _raise_epoch(self, index: str, above: int = 0) -> None:
        def raised(progress: Progress) -> Progress:
            return progress.with_checkpoint(epoch=max(progress.checkpoint.epoch, above) + 1)

        await PROGRESS.change(self._server, names.own_alias(index), raised)

    def _acknowledged(self, reply: Json) -> None:
        if not reply.get("acknowledged") or reply.get("errors"):
            raise StorageUnavailable(f"{self._server.store} did not confirm the swap of an alias: try again")

    def _unfit(self, model: str, alias: str, *, missing: bool) -> StorageFailed:
        index = f"{self._server.store}: the index {alias}, for {model},"
        if missing:
            return StorageFailed(
                f'{index} is missing, and ddl is "validate": start once with wow.ddl = "auto", '
                "as a user who may create it"
            )
        return StorageFailed(
            f"{index} was altered, or is something else's: delete it, or set {self._server.store}.prefix"
        )
