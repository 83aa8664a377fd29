"""What is left of an aggregate that was taken out of a log."""

from collections.abc import Collection
from typing import Final

from wowquery.model.commits import AggregateKey, StoredCommit
from wowquery.stores.roles import Transaction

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


async def fates(transaction: Transaction, keys: Collection[AggregateKey]) -> dict[AggregateKey, str | None]:
    """For those with a lasting tombstone: the tenant that they went to, or `None` if they were erased."""
    found = await transaction.requests([(*key, _LASTING) for key in keys]) if keys else ()
    return {commit.key: commit.operator for commit in found if commit.is_tombstone}
