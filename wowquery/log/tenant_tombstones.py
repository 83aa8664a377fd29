"""Writes the tombstones of one tenant's aggregates to one log, a batch at a time. It needs no model."""

from collections.abc import Awaitable, Callable
from typing import TypeAlias

from wowquery.log.retries import WriteRetries
from wowquery.log.tombstones import lasting_tombstone, receipts_of, tombstone
from wowquery.model.commits import AggregateKey, Receipt
from wowquery.projections.log_reading import BATCH_SIZE, read_tenant, tombstone_pages
from wowquery.stores.roles import Log, Write
from wowquery.stores.store import Store

TOMBSTONES_PER_WRITE = 500
_COMMITS_PER_WRITE = 5 * BATCH_SIZE
"""A write ends with the aggregate that brings it to so many, as appends wait while it removes them."""

Prepare: TypeAlias = Callable[[], Awaitable[Write | None]]
StoreWrite: TypeAlias = Callable[[Prepare], Awaitable[None]]
"""As `LogWriter.write`."""


class TenantTombstones:
    """Erases from a log those aggregates of a tenant that it had at the position `up_to`.

    `follows_source` is `None` if the model is not known, and the log's head then tells.
    """

    def __init__(
        self, log: Log, tenant: str, up_to: int, follows_source: bool | None, now: Callable[[], int]
    ) -> None:
        self._log = log
        self._tenant = tenant
        self._up_to = up_to
        self._follows_source = follows_source
        self._now = now
        self._after = tenant, "", 0
        """The tenant, id and version after which the next batch begins."""
        self._batch_end: tuple[str, str, int] | None = None
        """The same for the batch after the one that was last prepared, or `None` if that is the last."""

    async def write_all(self, write: StoreWrite) -> None:
        """Store the tombstones. Any number of processes may do so at once."""
        await write(self._prepare)
        while self._batch_end is not None:
            self._after = self._batch_end
            await write(self._prepare)

    async def count(self) -> int:
        """How many aggregates of the tenant have been erased since `up_to`, by any process."""
        count = 0
        async for page in tombstone_pages(self._log, self._up_to):
            count += sum([it.tenant == self._tenant and not (it.is_redaction or it.operator) for it in page])
        return count

    async def _prepare(self) -> Write | None:
        head = await self._log.head()
        keys, receipts = await self._read_batch(head.position)
        if not keys:
            return None
        is_lasting = head.source is not None if self._follows_source is None else self._follows_source
        make, now = lasting_tombstone if is_lasting else tombstone, self._now()
        tombstones = [make(number, key, now) for number, key in enumerate(keys, 1)]
        return Write(self._log, head.position, tombstones, erased_requests={} if is_lasting else receipts)

    async def _read_batch(self, head: int) -> tuple[list[AggregateKey], dict[str, Receipt]]:
        """The next aggregates to erase, with the receipts of all their commits up to the head."""
        keys, receipts, after, count = list[AggregateKey](), dict[str, Receipt](), self._after, 0
        self._batch_end = None
        while commits := await read_tenant(self._log, after, head, TOMBSTONES_PER_WRITE + 1):
            for commit in commits:
                if commit.version == 1 and (len(keys) == TOMBSTONES_PER_WRITE or count >= _COMMITS_PER_WRITE):
                    self._batch_end = *commit.key, 0
                    return keys, receipts
                if commit.version == 1 and commit.position <= self._up_to:
                    keys.append(commit.key)
                if keys and keys[-1] == commit.key:
                    receipts |= receipts_of([commit])
                count += 1
            after = *commits[-1].key, commits[-1].version
        return keys, receipts


async def write_without_rows(store: Store, name: str, log: Log, prepare: Prepare) -> None:
    """As `LogWriter.write`, for a log whose model this process does not declare."""
    retries = WriteRetries({name: log}, store.context.write_timeout)
    try:
        while (write := await prepare()) and not await store.logs.write([write], retries.holder):
            await retries.wait_out_reservation()
            await retries.back_off()
    finally:
        await retries.release()
