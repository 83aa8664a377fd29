"""Checks the stored format, and removes the copies of format 1, which the core then builds again.

A format 1 process makes its index anew when its alias is missing. So the aliases are kept, and moved to an
empty *retired* index that refuses every read and write.
"""

from wowquery import StorageFailed
from wowquery.spi.store import StoreContext
from wowquery_elasticsearch import indexes
from wowquery_elasticsearch.indexes import FORMAT, index_meta, read_metas
from wowquery_elasticsearch.server import NO_INDEX, Json, ServerApi

_RETIRED_SETTINGS = {
    "number_of_shards": 1,
    "auto_expand_replicas": "0-1",
    "hidden": True,
    "blocks.read": True,
    "blocks.write": True,
}


async def outdated_indexes(server: ServerApi, context: StoreContext, start: str) -> list[str]:
    """This store's format 1 indexes whose names begin with `start`.

    Raises if it finds a newer format, or format 1 where `ddl` does not allow a migration.
    """
    found = []
    for index, meta in (await read_metas(server, f"{start}*") or {}).items():
        if meta.get("prefix") != context.properties.prefix:
            continue
        if (stored := meta.get("wowquery", FORMAT)) > FORMAT:
            raise StorageFailed(
                f"{server.label} holds stored format {stored}, which is newer than "
                f"this wowquery's format {FORMAT}: upgrade wowquery"
            )
        if stored < FORMAT and indexes.stem_of(index):
            found.append(index)
    if found and context.ddl != "auto":
        context.require_migration(1)
    return found


async def migrate(server: ServerApi, context: StoreContext, start: str) -> None:
    """Delete the format 1 indexes whose names begin with `start`, and retire their aliases.

    Each goes in one step, so any number of processes may do this, and be killed at any point.
    """
    while old := await outdated_indexes(server, context, start):
        context.require_migration(1)
        retired = await _create_retired(server, context.properties.prefix)
        for index in old:
            await _retire(server, index, retired)


async def _create_retired(server: ServerApi, prefix: str) -> str:
    index = indexes.retired_index(prefix)
    body = {"settings": {"index": _RETIRED_SETTINGS}, "mappings": {"_meta": index_meta(prefix, {})}}
    await server.call_ddl("PUT", f"/{index}", body, ["resource_already_exists_exception"])
    return index


async def _retire(server: ServerApi, index: str, retired: str) -> None:
    found = await server.call("GET", f"/{index}/_alias", expected=[NO_INDEX])
    start = indexes.generation_alias(indexes.stem_of(index) or index, "")
    actions: list[Json] = [{"remove_index": {"index": index}}]
    for alias in found.get(index, {}).get("aliases", ()):
        if alias.startswith(start):
            actions.append({"add": {"index": retired, "alias": alias, "is_hidden": True}})
    await server.call_ddl("POST", "/_aliases", {"actions": actions}, [NO_INDEX])
