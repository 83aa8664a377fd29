"""Commits that are stored together or not at all, which may be of several aggregate types in one store."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from wowquery.errors import InvalidCommit, RequestConflict, StorageFailed, StorageUnavailable, WowError
from wowquery.log.pending import PendingCommit, commit_note
from wowquery.log.tombstones import request_digest
from wowquery.log.writer import Batches, LogWriter
from wowquery.model.commits import AggregateKey, Receipt, StoredCommit


class DecidedOn(NamedTuple):
    """The snapshot record that a command was decided on, or `None` if its aggregate did not exist."""

    writer: LogWriter
    key: AggregateKey
    version: int
    record: bytes | None


class CommitGroup:
    """Commits that are all accepted or all refused, each with the writer of its log.

    With `decided_on`, they are refused if that aggregate has changed, even if none of them is its own.
    """

    def __init__(
        self, commits: Sequence[tuple[LogWriter, PendingCommit]], decided_on: DecidedOn | None = None
    ) -> None:
        self.commits = commits
        self.keys: dict[LogWriter, list[AggregateKey]] = {}
        """The aggregates that each log's batch has to load."""
        for writer, pending in commits:
            self.keys.setdefault(writer, []).append(pending.key)
        if decided_on is not None:
            self.keys.setdefault(decided_on.writer, []).append(decided_on.key)
        self._decided_on = decided_on
        _require_one_store(list(self.keys))
        if len(commits) > 1:
            self._require_distinct_requests()
            self._share_request_id()

    @property
    def size(self) -> int:
        """The bytes of JSON in its events."""
        return sum([len(pending.events.json) for _, pending in self.commits])

    async def try_add(self, batches: Batches) -> Sequence[Receipt | StoredCommit] | WowError:
        """As `WriteBatch.try_add`, for all the commits. If one is refused, the batches are as before."""
        savepoints = [
            (batches[writer], batches[writer].savepoint(keys)) for writer, keys in self.keys.items()
        ]
        try:
            if (on := self._decided_on) is not None:
                batches[on.writer].guard(on.key, on.version, on.record)
            if repeated := await self._first_outcomes(batches):
                return repeated
            added = [await _add(batches, writer, pending) for writer, pending in self.commits]
            for batch, savepoint in savepoints:
                batch.check_claims(savepoint)
        except (StorageUnavailable, StorageFailed):
            raise
        except WowError as error:
            for batch, savepoint in savepoints:
                batch.roll_back(savepoint)
            return error
        return added

    def receipts(self, batches: Batches, outcomes: Sequence[Receipt | StoredCommit]) -> list[Receipt]:
        """The receipts for what `try_add` returned. Call it once the batches are stored."""
        return [batches[writer].receipt(it) for (writer, _), it in zip(self.commits, outcomes, strict=True)]

    async def _first_outcomes(self, batches: Batches) -> list[Receipt | StoredCommit]:
        """The first outcomes if the group is a repeat, or else none. Raises if only a part of it is one."""
        found = [batches[writer].first_outcome(pending) for writer, pending in self.commits]
        if not any(found):
            return []
        outcomes = []
        for outcome, (writer, pending) in zip(found, self.commits, strict=True):
            # The logs were read one after another, and the first attempt may have been stored in between.
            if (first := outcome or await writer.first_receipt(pending.key, pending.request_id)) is None:
                raise RequestConflict(
                    f"some of these commits repeat a request, but that of {writer.model.name} "
                    f"{pending.key[1]!r} does not: give each request an id of its own"
                )
            outcomes.append(first)
        return outcomes

    def _require_distinct_requests(self) -> None:
        """Raise if a commit would be taken for a repeat of another here, and so be left out."""
        requests = Counter((writer, it.key, it.request_id) for writer, it in self.commits if it.request_id)
        for (writer, key, request_id), count in requests.items():
            if count > 1:
                raise InvalidCommit.at(
                    "request_id",
                    "invalid-value",
                    f"{request_id!r} is on {count} commits of {writer.model.name} {key[1]!r}: give it to "
                    "just one, which makes all that are stored together safe to repeat",
                )

    def _share_request_id(self) -> None:
        """Give the commits that lack a request id one that is made from another's, so that all repeat."""
        given = [
            (writer.model.stored_name, it.key, it.request_id) for writer, it in self.commits if it.request_id
        ]
        if given and len(given) < len(self.commits):
            log, key, request_id = min(given)
            shared, seen = request_digest(key, f"{log}/{request_id}"), Counter[object]()
            for writer, pending in self.commits:
                if pending.request_id is None:
                    seen[writer, pending.key] += 1
                    pending.request_id = f"{shared}-{seen[writer, pending.key]}"


async def _add(batches: Batches, writer: LogWriter, pending: PendingCommit) -> Receipt | StoredCommit:
    try:
        return await batches[writer].add_appended(pending)
    except InvalidCommit as error:
        error.add_note(commit_note(writer.model.name, pending.key[1]))
        raise


def _require_one_store(writers: Sequence[LogWriter]) -> None:
    for other in writers[1:]:
        if other.store is not writers[0].store:
            places = (
                f"{it.model.name} is in wow.stores.{it.store.context.name}" for it in (writers[0], other)
            )
            raise InvalidCommit(
                f"{' and '.join(places)}, and commits are stored together only within a store: keep both "
                "logs in one, or append to the second from a subscription to the first"
            )
