"""Tombstones, the commits that record an aggregate's removal from a log, and the request ids that outlive it.

A tombstone has version 0 and no events. A plain one frees the id. A *lasting* one is for a model that follows
a source, which may go on sending the aggregate: it tells the import to drop those commits, or where they now
go. That of a redaction has version -1, and its aggregate stays.
"""

from collections.abc import Collection, Iterable
from hashlib import blake2b
from typing import Final

from wowquery.model.commits import REDACTION, AggregateKey, Receipt, StoredCommit
from wowquery.projections.log_reading import history_pages
from wowquery.stores.roles import Log

_LASTING: Final = "(lasting)"
"""The request id of every lasting tombstone, so that `Log.requests` finds many of them in one read."""


def tombstone(position: int, key: AggregateKey, now: int) -> StoredCommit:
    """A plain tombstone, after which the id may be used again."""
    return StoredCommit(position, *key, 0, now, None, None, None, None, b"[]")


def lasting_tombstone(
    position: int, key: AggregateKey, now: int, moved_to: str | None = None
) -> StoredCommit:
    """The tombstone of an imported aggregate that was erased for good, or that moved to another tenant.

    The new tenant is stored in the commit's `operator`.
    """
    return StoredCommit(position, *key, 0, now, None, None, moved_to, _LASTING, b"[]")


def redaction_tombstone(position: int, key: AggregateKey, now: int) -> StoredCommit:
    """The tombstone that says that an aggregate's earlier commits have been rewritten."""
    return StoredCommit(position, *key, REDACTION, now, None, None, None, None, b"[]")


async def tombstone_targets(log: Log, keys: Collection[AggregateKey]) -> dict[AggregateKey, str | None]:
    """For each key with a lasting tombstone: the tenant that it moved to, or `None` if it was erased."""
    found = await log.requests([(*key, _LASTING) for key in keys]) if keys else ()
    return {commit.key: commit.operator for commit in found if commit.is_tombstone}


def request_digest(key: AggregateKey, request_id: str) -> str:
    """A digest of an aggregate's key and a request id. It is kept after an erasure, to recognise a repeat."""
    return blake2b(repr((*key, request_id)).encode(), digest_size=16).hexdigest()


def receipts_of(commits: Iterable[StoredCommit]) -> dict[str, Receipt]:
    """The receipts of those of the commits that have a request id, by `request_digest`."""
    return {
        request_digest(commit.key, commit.request_id): Receipt(commit.version, commit.position)
        for commit in commits
        if commit.request_id is not None
    }


async def request_receipts(log: Log, key: AggregateKey) -> dict[str, Receipt]:
    """The `receipts_of` all of an aggregate's commits."""
    return {digest: it async for page in history_pages(log, key) for digest, it in receipts_of(page).items()}
