"""The feed index of a projection: which source aggregates have fed which rows.

An erasure needs it both ways: the erased aggregate's commits are gone, so only the index says which rows it
fed, and those rows are folded again from the other aggregates that fed them. A redaction needs it likewise.

The index is kept as the generation's history snapshots, which a projection has no other use for. So it is
written in one transaction with the rows, and promoted and dropped with them. Each batch adds an entry under
each row and each source aggregate that it newly connects, with the batch's position as the version. The keys
are digests, so a row can be removed while its entries stay.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Container, Iterable
from hashlib import blake2b
from typing import TypeAlias

import msgspec

from wowquery.model.commits import AggregateKey
from wowquery.stores.roles import View
from wowquery.stores.values import HistorySnapshot

SourceKey: TypeAlias = tuple[str, AggregateKey]
"""A source aggregate: the stored name of its log, and its key."""
Feed: TypeAlias = tuple[SourceKey, str]
"""A source aggregate, and the id of a row in its tenant that it has fed."""

_MOST_REMEMBERED = 50_000
_LAST_POSITION = 2**62
_KEYS_PER_READ = 1000

_encode = msgspec.json.encode
_decode = msgspec.json.Decoder(tuple[int, list[str]]).decode


def key_of_source(log: str, key: AggregateKey) -> AggregateKey:
    """The key under which a generation keeps notes on a source aggregate. No row has the empty tenant."""
    return "", blake2b(_encode((log, key)), digest_size=16).hexdigest()


def key_of_row(row: AggregateKey) -> AggregateKey:
    """The key of a row's entries in the feed index. No log has the empty name."""
    return key_of_source("", row)


class FeedIndex:
    """Reads one generation's feed index, and works out the entries to write. It serves for one epoch."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._stored: set[Feed] = set()

    def entries_for(self, feeds: Iterable[Feed], position: int) -> list[HistorySnapshot]:
        """The entries that add a batch's feeds, but for those that are known to be stored."""
        by_source, by_row = (
            defaultdict[SourceKey, list[str]](list),
            defaultdict[AggregateKey, list[str]](list),
        )
        for feed in feeds:
            if feed not in self._stored:
                (log, (tenant, source_id)), id = feed
                by_source[feed[0]].append(id)
                by_row[tenant, id].append(f"{log}/{source_id}")
        return [
            *(_entry(key_of_source(*source), position, ids) for source, ids in by_source.items()),
            *(_entry(key_of_row(row), position, names) for row, names in by_row.items()),
        ]

    def note_stored(self, feeds: Collection[Feed]) -> None:
        """Remember feeds whose batch was stored, so that later commits need not add them again."""
        if len(self._stored) > _MOST_REMEMBERED:
            self._stored.clear()
        self._stored.update(feeds)

    async def sources_of(self, rows: Iterable[AggregateKey]) -> set[SourceKey]:
        """The source aggregates that have fed some rows."""
        tenants = {key_of_row(row): row[0] for row in rows}
        return {
            (log, (tenants[key], id))
            async for key, _, names in self._entries(list(tenants))
            for log, _, id in (name.partition("/") for name in names)
        }

    async def feeds_of(self, sources: Iterable[SourceKey]) -> list[tuple[Feed, int]]:
        """What some source aggregates have fed, each with the position of an entry that says so."""
        by_key = {key_of_source(*source): source for source in sources}
        return [((by_key[key], id), at) async for key, at, ids in self._entries(list(by_key)) for id in ids]

    async def entries_replacing(
        self,
        removed: Iterable[tuple[Feed, int]],
        added: Iterable[Feed],
        position: int,
        dropped: Container[AggregateKey],
    ) -> list[HistorySnapshot]:
        """The entries that take out all that `feeds_of` found, and add other feeds at the last position.

        There are none under the `dropped` keys.
        """
        names: dict[tuple[AggregateKey, int], dict[str, None]] = {}

        async def names_at(key: AggregateKey, at: int) -> dict[str, None]:
            if (key, at) not in names:
                record = await self._view.history_snapshot(key, at)
                found, stored = _decode(record) if record else (at, [])
                names[key, at] = dict.fromkeys(stored if found == at else ())
            return names[key, at]

        for ((log, key), id), at in removed:
            names[key_of_source(log, key), at] = {}
            if (of_row := key_of_row((key[0], id))) not in dropped:
                (await names_at(of_row, at)).pop(f"{log}/{key[1]}", None)
        for (log, key), id in added:
            (await names_at(key_of_source(log, key), position))[id] = None
            (await names_at(key_of_row((key[0], id)), position))[f"{log}/{key[1]}"] = None
        return [_entry(key, at, list(each)) for (key, at), each in names.items()]

    async def _entries(self, keys: list[AggregateKey]) -> AsyncIterator[tuple[AggregateKey, int, list[str]]]:
        """Yield the key, the position and the names of each entry under these keys."""
        for start in range(0, len(keys), _KEYS_PER_READ):
            found = await self._view.history_snapshots(some := keys[start : start + _KEYS_PER_READ])
            for each in found or ():
                yield each.key, *_decode(each.record)
            for key in some if found is None else ():
                before = _LAST_POSITION
                while record := await self._view.history_snapshot(key, before - 1):
                    before, names = _decode(record)
                    yield key, before, names


def _entry(key: AggregateKey, position: int, names: list[str]) -> HistorySnapshot:
    return HistorySnapshot(key, position, _encode((position, names)))
