"""Takes an aggregate out of a log, and leaves a tombstone."""

from collections.abc import Collection
from hashlib import blake2b
from typing import Final

from wowquery.model.commits import AggregateKey, Receipt, StoredCommit
from wowquery.stores.roles import Log

_PAGE = 200
_LASTING: Final = "(lasting)"
"""The request id of the tombstones that a source's later commits must respect. It finds many at once."""


def tombstone(position: int, key: AggregateKey, now: int) -> StoredCommit:
    """After it, the id may be used again."""
    return StoredCommit(position, *key, 0, now, None, None, None, None, b"[]")


def lasting_tombstone(
    position: int, key: AggregateKey, now: int, moved_to: str | None = None
) -> StoredCommit:
    """Of a followed aggregate that was erased for good, or that went to another tenant."""
    return StoredCommit(position, *key, 0, now, None, None, moved_to, _LASTING, b"[]")


async def tombstone_targets(log: Log, keys: Collection[AggregateKey]) -> dict[AggregateKey, str | None]:
    """For those with a lasting tombstone: the tenant that they went to, or `None` if they were erased."""
    found = await log.requests([(*key, _LASTING) for key in keys]) if keys else ()
    return {commit.key: commit.operator for commit in found if commit.is_tombstone}


def request_digest(key: AggregateKey, request_id: str) -> str:
    """What is kept of an erased commit's request, so that a repeat of it is known."""
    return blake2b(repr((*key, request_id)).encode(), digest_size=16).hexdigest()


async def receipts_of(log: Log, key: AggregateKey) -> dict[str, Receipt]:
    """Those of an aggregate's requests, by digest."""
    receipts, commits = {}, await log.history(key, 0, _PAGE)
    while commits:
        for commit in commits:
            if commit.request_id is not None:
                receipts[request_digest(key, commit.request_id)] = Receipt(commit.version, commit.position)
        commits = await log.history(key, commits[-1].version, _PAGE) if len(commits) == _PAGE else ()
    return receipts
