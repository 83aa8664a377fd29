"""Starts the import of a source afresh.

The old commits leave as erased ones do, by tombstones, so every generation and copy follows without knowing
of it. The tombstones of real erasures stay. Any process can go on with it from the source's checkpoint.
"""

import asyncio

from msgspec.structs import replace

from wowquery.log.erasure import tombstone
from wowquery.log.writer import Writer
from wowquery.projections.backlog import BATCH, read_after
from wowquery.sources.checkpoint import SourceCheckpoint
from wowquery.stores.roles import Write

NOTICE = 0.5
"""Seconds from a fresh start to the first removal. No process answers on older news of the checkpoint."""


async def start_afresh(writer: Writer) -> None:
    async def prepare() -> Write:
        head = await writer.log.head()
        after = SourceCheckpoint(round=SourceCheckpoint.of(head.source).round + 1, clearing=0)
        return Write(writer.log, head.position, source=(head.source, after.encoded()))

    await writer.write(prepare)


async def clear_some(writer: Writer, seen: SourceCheckpoint) -> None:
    async def prepare() -> Write | None:
        head, now = await writer.log.head(), writer.now()
        before = SourceCheckpoint.of(head.source)
        if before.clearing is None or before.round != seen.round:
            return None
        commits = await read_after(writer.log, before.clearing, BATCH)
        keys = dict.fromkeys(commit.key for commit in commits if not commit.is_tombstone)
        write = Write(
            writer.log, head.position, [tombstone(number, key, now) for number, key in enumerate(keys, 1)]
        )
        write.source = (
            head.source,
            replace(before, clearing=commits[-1].position if commits else None).encoded(),
        )
        return write

    if seen.clearing == 0:
        await asyncio.sleep(NOTICE)
    await writer.write(prepare)
