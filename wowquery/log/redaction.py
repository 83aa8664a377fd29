"""Rewrites the stored events of one aggregate, in place.

Its commits keep their positions, versions, times and request ids, so no follower takes them for new ones. One
write replaces them and their rows, and ends with a tombstone, by which all else learns of the change.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from msgspec.structs import replace

from wowquery.errors import (
    DecodeFailed,
    InvalidCommit,
    NotUnique,
    StorageFailed,
    StorageUnavailable,
    WowError,
)
from wowquery.log.claims import newly_taken
from wowquery.log.tombstones import receipts_of, redaction_tombstone
from wowquery.log.writer import LogWriter
from wowquery.model.codec.events import DeclaredEventCodec, EncodedEvents
from wowquery.model.codec.exact import decode_json
from wowquery.model.codec.stored_bodies import StoredBody, objects_in, unread_fields
from wowquery.model.commits import AggregateKey, StoredCommit
from wowquery.model.event_classes import EventClass
from wowquery.model.value_errors import redacted
from wowquery.model.versions.description import ModelDescription
from wowquery.model.versions.stored_types import StoredEventType
from wowquery.projections.follower import Follower
from wowquery.projections.log_reading import FollowerStopped, commit_digest, history_pages, tombstones_of
from wowquery.projections.replay import AggregateCache, AggregateErased, Replay, claims_of, encode_state
from wowquery.stores.roles import Inline, Write
from wowquery.stores.values import Changes, StoredRow

Rewrite: TypeAlias = Callable[[Any], object]
"""Takes one stored event, and returns the event to keep in its place."""


class Redaction:
    """One call of `plane.redact`. `snapshots` and `events` follow the generations beside the log.

    The store refuses its write after any other write to the log. Another attempt rewrites and folds only the
    commits that the aggregate has gained, unless it was erased or redacted meanwhile.
    """

    def __init__(
        self,
        writer: LogWriter,
        snapshots: Follower,
        events: Follower,
        key: AggregateKey,
        rewrite: Rewrite,
        max_commit_size: int,
    ) -> None:
        self._writer = writer
        self._model = writer.model
        self._snapshots = snapshots
        self._events = events
        self._key = key
        self._rewrite = rewrite
        self._max_commit_size = max_commit_size
        self._start_over([])

    async def store(self) -> bool:
        """Store the rewritten commits, unless they equal the stored ones. False if the log has none."""
        await self._writer.write(self._prepare)
        return bool(self._commits)

    def _start_over(self, tombstones: list[StoredCommit]) -> None:
        self._tombstones = tombstones
        """The aggregate's tombstones from before its commits were read."""
        self._commits: list[StoredCommit] = []
        self._event_rows: list[StoredRow] = []
        self._differs = False
        self._replaced: list[StoredCommit] = []
        """The stored commits that differ from their rewritten form, until they have been checked."""
        self._replay = Replay(self._model, self._history, AggregateCache(spills=False), 0, keeps_history=True)

    async def _history(self, key: AggregateKey) -> Sequence[StoredCommit]:
        return self._commits

    async def _prepare(self) -> Write | None:
        if (tombstones := await tombstones_of(self._writer.log, self._key)) != self._tombstones:
            self._start_over(tombstones)
        await self._rewrite_new_commits()
        # Only what follows has to fit between two other writes.
        seen = (await self._writer.log.head()).position
        await self._rewrite_new_commits()
        await self._require_same_tombstones()
        if not self._differs:
            return None
        await self._require_no_newer_fields()
        for follower in (self._snapshots, self._events):
            # Rows are stored with the commits only in a generation that is level with the log.
            if follower.ready and follower.checkpoint.position < seen:
                with suppress(FollowerStopped):
                    await follower.catch_up(seen)
        return self._to_write(seen, await self._newly_taken(seen))

    async def _newly_taken(self, seen: int) -> list[str]:
        """The claims to unique values that the new state adds. Raises `NotUnique`."""
        if not (claims := claims_of(self._model, self._key, self._replay.aggregates[self._key])):
            return []
        await self._snapshots.catch_up(seen)
        try:
            return await newly_taken(self._model.name, self._snapshots.view, self._key, claims)
        except NotUnique:
            # The aggregate may have given the value up since it was read. If so, the store refuses the write.
            await self._require_same_tombstones()
            if await self._writer.log.history(self._key, len(self._commits), 1):
                return []
            raise

    async def _require_same_tombstones(self) -> None:
        """Have the attempt made again if the commits that were read may not be of one history."""
        if await tombstones_of(self._writer.log, self._key) != self._tombstones:
            raise AggregateErased(f"an aggregate of {self._model.name} was erased while it was redacted")

    async def _require_no_newer_fields(self) -> None:
        """Raise if an event has a field that newer code has added, which this code would write without."""
        model, codec, unchecked = self._model, self._model.event_codec, self._replaced
        self._replaced = []
        description = ModelDescription.decode(await self._writer.store.logs.description(model.stored_name))
        newer = {cls: description.later_versions(own) for cls, own in model.event_types.items()}
        if not (isinstance(codec, DeclaredEventCodec) and any(newer.values())):
            return
        added: list[str] = []
        for commit in unchecked:
            for each in codec.parse(commit.events):
                codec.read(each, lambda of, json: added.extend(_added_fields(of, json, newer[of.cls])))
            if added:
                raise DecodeFailed(
                    f"{self._place(commit)}, newer code has stored `{added[0]}`, which this code would lose. "
                    "Redact it with that code, or name the field in @event(dropped=[...])"
                )

    async def _rewrite_new_commits(self) -> None:
        async for page in history_pages(self._writer.log, self._key, len(self._commits)):
            for commit in page:
                try:
                    await self._add(commit, is_last=commit is page[-1])
                except (StorageUnavailable, StorageFailed):
                    raise
                except WowError as error:
                    await self._require_same_tombstones()
                    raise self._refusal(commit, error) from error.__cause__
            # Let other tasks run: a store in memory never suspends.
            await asyncio.sleep(0)

    async def _add(self, stored: StoredCommit, *, is_last: bool) -> None:
        """Rewrite the next commit, fold it, and make its event record."""
        model = self._model
        originals = model.event_codec.events(stored.events)
        events = self._rewritten(originals, len(stored.events))
        commit, decoded = replace(stored, events=events.stored or events.json), events.events
        if [*map(type, decoded)] != [*map(type, originals)]:
            before = self._replay.aggregates.get(self._key)
            model.check_new_commit(commit.id, commit.version - 1, before and before.accumulator, events)
        await self._replay.apply(commit, decoded)
        if is_last:
            encode_state(model, self._replay.aggregates[self._key])
        record = model.events.record(commit, events, self._events.view.shares_bodies)
        self._event_rows.append(StoredRow(*record, commit.position))
        self._commits.append(commit)
        if commit.events != stored.events:
            self._differs = True
            self._replaced.append(stored)

    def _rewritten(self, originals: Sequence[Any], stored_size: int) -> EncodedEvents:
        codec = self._model.event_codec
        if not originals:
            # This code ignores all the commit's events.
            return codec.decode(b"[]")
        max_size = self._max_commit_size and max(self._max_commit_size, stored_size)
        return codec.encode([self._call_rewrite(event) for event in originals], max_size=max_size)

    def _call_rewrite(self, event: object) -> object:
        given = f"rewrite, given {type(event).__name__},"
        try:
            result = self._rewrite(event)
        except Exception as error:
            # What is to be forgotten need not be marked sensitive, so the text is always withheld.
            raise InvalidCommit(f"{given} raised {type(error).__name__}") from redacted(error)
        if result is None:
            raise InvalidCommit(f"{given} returned None: return the event itself to keep it")
        return result

    def _place(self, commit: StoredCommit) -> str:
        return f"nothing was redacted: at version {commit.version} of {self._model.name} {commit.id!r}"

    def _refusal(self, commit: StoredCommit, error: WowError) -> WowError:
        place = self._place(commit)
        if isinstance(error, DecodeFailed):
            return DecodeFailed(f"{place}, {error}. Redact it with code that can read it, or erase it")
        return InvalidCommit(f"{place}, {error}", error.violations)

    def _to_write(self, seen: int, takes: Sequence[str]) -> Write:
        """The write, in whose numbers the log's head is 0."""
        tombstone = redaction_tombstone(1, self._key, self._writer.now())
        # An erasure of the id's former use may not have reached every follower.
        kept = [*(it for it in self._tombstones if not it.is_redaction), *self._commits]
        commits = [*(replace(it, position=it.position - seen) for it in kept), tombstone]
        changes = self._replay.changes()
        changes.rows = _renumbered(changes.rows, seen)
        inline = [Inline(self._snapshots.view, changes, takes=takes)]
        if self._events.checkpoint.cursor is None:
            inline.append(Inline(self._events.view, Changes(_renumbered(self._event_rows, seen))))
        receipts = receipts_of(self._commits)
        return Write(self._writer.log, seen, commits, commit_digest(tombstone), inline, receipts, exact=True)


def _added_fields(event_class: EventClass, json: bytes, newer: Sequence[StoredEventType]) -> list[str]:
    """The fields of a stored body that its class does not read, and that one of the `newer` types has."""
    return [
        ".".join((event_class.cls.__name__, *path))
        for each in objects_in(StoredBody(decode_json(json), None, None), event_class.declared)
        for path in unread_fields(each, event_class.history.dropped)
        if any(it.has_path(path) for it in newer)
    ]


def _renumbered(rows: Sequence[StoredRow], head: int) -> list[StoredRow]:
    return [replace(row, position=row.position - head) for row in rows]
