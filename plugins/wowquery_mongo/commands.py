"""Turns a pipeline into a `find` or an `aggregate` command, sends it, and reads all that it finds.

The commands are written out, since the driver's own cursors cost a tenth of a small read.
"""

from typing import Any

from pymongo.asynchronous.client_session import AsyncClientSession
from pymongo.asynchronous.collection import AsyncCollection
from pymongo.asynchronous.database import AsyncDatabase

from wowquery_mongo.documents import Document, Pipeline
from wowquery_mongo.drivers import maybe_await

_FIND_STAGES = {
    "$match": "filter",
    "$sort": "sort",
    "$skip": "skip",
    "$limit": "limit",
    "$project": "projection",
}
"""The stages that `find` can run, in the order in which it runs them, with its argument for each."""
# A batch ends at 16 MB anyway. Left alone, the first would end at 101 documents.
_BATCH_SIZE = 1_000_000
_MAX_TIME_MS = 2**31 - 1


def read_command(collection: str, pipeline: Pipeline) -> Document:
    """The command that runs a pipeline: a `find` if one is equivalent, since the server starts it sooner."""
    find, allowed = {"find": collection, "batchSize": _BATCH_SIZE, "allowDiskUse": True}, iter(_FIND_STAGES)
    for stage in pipeline:
        [(name, argument)] = stage.items()
        if name not in allowed:
            cursor = {"batchSize": _BATCH_SIZE}
            return {"aggregate": collection, "pipeline": pipeline, "cursor": cursor, "allowDiskUse": True}
        find[_FIND_STAGES[name]] = argument
    return find


def time_limit(seconds: float) -> int:
    """A timeout as a command's `maxTimeMS`."""
    return min(int(seconds * 1000) + 1, _MAX_TIME_MS)


async def from_only_server(
    database: AsyncDatabase[Any], command: Document, session: AsyncClientSession
) -> list[Document]:
    """Run a command on the primary of a replica set, or on a standalone, and return all its documents."""
    cursor = (await database.command(command, session=session))["cursor"]
    found: list[Document] = cursor["firstBatch"]
    while cursor["id"]:
        more = {"getMore": cursor["id"], "collection": cursor["ns"].partition(".")[2]}
        cursor = (await database.command(more, session=session))["cursor"]
        found += cursor["nextBatch"]
    return found


async def from_any_server(
    database: AsyncDatabase[Any], command: Document, session: AsyncClientSession
) -> list[Document]:
    """The same where several servers may answer. The driver's cursor stays with the one that began to."""
    cursor = await database.cursor_command(command, read_preference=database.read_preference, session=session)
    return await cursor.to_list(None)


async def aggregate(
    collection: AsyncCollection[Any], pipeline: Pipeline, session: AsyncClientSession, **options: Any
) -> list[Document]:
    """Run a pipeline that is no plain read, such as one that writes, through the driver's `aggregate`."""
    found = collection.aggregate(
        pipeline, session=session, batchSize=_BATCH_SIZE, allowDiskUse=True, **options
    )
    documents: list[Document] = await (await maybe_await(found)).to_list(None)
    return documents
