"""What a batch does with the commits that it cannot apply, and with the later ones of their aggregates."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wowquery.errors import WowError
from wowquery.model.aggregate import AggregateType
from wowquery.model.codec.values import Encoded
from wowquery.model.commits import AggregateKey, StoredCommit
from wowquery.model.results import Operator
from wowquery.projections.polling import log_stop
from wowquery.projections.set_aside import SetAside
from wowquery.stores.values import SetAsideRecord, StoredRow

_LONGEST_REASON = 500
_MOST_CAUSES = 100


class Causes:
    """Logs each reason for which a model's aggregates are set aside, once."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._logged: set[str] = set()

    def note(self, entry: SetAside, error: WowError) -> None:
        if entry.reason not in self._logged and len(self._logged) < _MOST_CAUSES:
            self._logged.add(entry.reason)
            log_stop(f"{entry.described(self._model)}. `wowquery status` lists any others", error)


class UnappliedCommits:
    """The aggregates of which one batch passes over commits."""

    def __init__(self, earlier: Mapping[AggregateKey, SetAside], causes: Causes) -> None:
        self.entries: dict[AggregateKey, SetAside] = {}
        self._earlier = earlier
        self._causes = causes

    def without(self, commits: Sequence[StoredCommit]) -> Sequence[StoredCommit]:
        """It takes the commits of aggregates that were set aside before the batch, and gives the others."""
        return [commit for commit in commits if not self.takes(commit)] if self._earlier else commits

    def takes(self, commit: StoredCommit) -> bool:
        """Whether the commit is passed over."""
        entry = self.entries.get(commit.key) or self._earlier.get(commit.key)
        # A store with no transactions can be left with an entry that is ahead of its checkpoint.
        if entry is None or commit.version < entry.failed_version:
            return False
        self._put(commit, entry.failed_version, entry.reason)
        return True

    def fail(self, commit: StoredCommit, error: WowError) -> None:
        reason = str(error).encode(errors="backslashreplace").decode()[:_LONGEST_REASON]
        self._causes.note(self._put(commit, commit.version, reason), error)

    def stored(self) -> list[SetAsideRecord]:
        return [entry.stored() for entry in self.entries.values()]

    def _put(self, commit: StoredCommit, failed_version: int, reason: str) -> SetAside:
        entry, later = SetAside.after(commit, failed_version, reason), self.entries.get(commit.key)
        if later is not None and later.position > commit.position:
            entry = replace(later, failed_version=failed_version, reason=reason)
        self.entries[commit.key] = entry
        return entry


class _LastCommit(Struct, rename="camel"):
    """What a snapshot record says of it."""

    last_event_time: int
    operator: Operator | None


_decode_last = msgspec.json.Decoder(_LastCommit).decode


def rescoped(model: AggregateType[Any], record: bytes, entry: SetAside) -> StoredRow | None:
    """A snapshot's row with the entry's owner and space, unless it has them."""
    stored, codec = model.snapshots.stored(record), model.state_codec
    if (stored.owner, stored.space) == (entry.owner, entry.space):
        return None
    last, zones, keys = _decode_last(record), stored.zones.get("state"), None
    # A state that this code cannot read back compares as null.
    with suppress(WowError):
        keys = codec.encode(codec.decode(stored.state, zones), lenient=True).keys
    time, operator = last.last_event_time, last.operator.id if last.operator else None
    commit = StoredCommit(0, *entry.key, stored.version, time, entry.owner, entry.space, operator, None, b"")
    state = Encoded(stored.state, keys, 0, codec.decode, zones)
    return StoredRow(
        *model.snapshots.record(commit, stored.first_time, stored.deleted, state), entry.position
    )
