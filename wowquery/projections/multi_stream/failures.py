"""The rows, and the source aggregates, that one fold of a projection sets aside.

A row is set aside if `evolve` fails for it. A source aggregate is set aside if one of its commits cannot be
replayed or `key` fails, since the rows that it feeds are then unknown. Either has its later commits skipped.
"""

from collections.abc import Mapping

from wowquery.errors import WowError
from wowquery.model.commits import AggregateKey, StoredCommit
from wowquery.projections.multi_stream.feeds import key_of_source
from wowquery.projections.set_aside import NONE_SET_ASIDE, SOURCE_MARK, SetAsideEntry, reason_of
from wowquery.stores.values import SetAsideRecord


class Failures:
    """What is set aside: the `earlier` entries, and the `new` ones with the errors that caused them."""

    def __init__(self, earlier: Mapping[AggregateKey, SetAsideEntry] = NONE_SET_ASIDE) -> None:
        self.new: dict[AggregateKey, tuple[SetAsideEntry, WowError]] = {}
        self._earlier = earlier

    def __bool__(self) -> bool:
        return bool(self.new or self._earlier)

    def __contains__(self, key: AggregateKey) -> bool:
        return key in self.new or key in self._earlier

    def skips(self, log: str, commit: StoredCommit) -> bool:
        """Whether a source's commit is skipped. A copy may know of a failure that it has yet to reach."""
        earlier = self._earlier.get(key := entry_key(log, commit.key))
        return key in self.new or (earlier is not None and commit.version >= earlier.failed_version)

    def add_row(
        self, key: AggregateKey, version: int, log: str, commit: StoredCommit, error: WowError
    ) -> None:
        """Set a row aside, as a source's commit could not give it this version."""
        reason = f"at version {commit.version} of {log} {commit.id!r}: {reason_of(error)}"
        self.new[key] = SetAsideEntry(*key, 0, version, None, None, version, reason), error

    def add_source(self, log: str, commit: StoredCommit, error: WowError) -> None:
        """Set a source aggregate aside at one of its commits."""
        id, version = f"{log}/{commit.id}", commit.version
        entry = SetAsideEntry(commit.tenant, id, 0, version, None, None, version, reason_of(error), True)
        self.new[entry.key] = entry, error


def entry_key(log: str, key: AggregateKey) -> AggregateKey:
    """The key of a source aggregate's set-aside entry."""
    return key[0], f"{log}/{key[1]}{SOURCE_MARK}"


def source_of(entry: SetAsideEntry) -> tuple[str, AggregateKey]:
    """The log and the key of the source aggregate that an entry is of."""
    log, _, id = entry.id.partition("/")
    return log, (entry.tenant, id)


def set_aside_record(entry: SetAsideEntry, position: int) -> SetAsideRecord:
    """The record that stores an entry in a batch with this position."""
    record = entry.to_record()
    record.position = position
    if entry.is_source:
        record.key = key_of_source(*source_of(entry))
    return record
