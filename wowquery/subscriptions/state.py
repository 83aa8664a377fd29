"""What a store keeps of a subscription: the checkpoint of a generation, under a reserved model name.

Nothing in it names an aggregate or quotes a commit, so an erasure leaves nothing behind here.
"""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from hashlib import blake2b
from typing import Final, Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wowquery.model.commits import StoredCommit
from wowquery.model.records import SNAPSHOT_KEY, snapshot_root
from wowquery.model.schema.shapes import Object, Schema
from wowquery.projections.log_reading import commit_digest
from wowquery.projections.merged_log import LogCheckpoint, with_log_checkpoints
from wowquery.stores.roles import View
from wowquery.stores.values import Changes, Checkpoint, Generation, SetAsideRecord

SUBSCRIPTIONS: Final = "(subscriptions)"
"""The model whose generations are a store's subscriptions. No application's model can have this name."""


def generation_of(name: str) -> Generation:
    """The generation of the subscription with this name. It never has a row."""
    schema = Schema(f"subscription {name}", "snapshot", snapshot_root(Object({})), SNAPSHOT_KEY)
    return Generation(SUBSCRIPTIONS, blake2b(name.encode(), digest_size=8).hexdigest(), schema)


class LogProgress(Struct, frozen=True, omit_defaults=True):
    """How far a subscription is in one log."""

    position: int = 0
    digest: str = ""
    """Identifies the commit at that position, so that a log that was replaced is noticed."""
    last_commit: str = ""
    """The digest of the last commit that was passed and is no tombstone. A reimport keeps it."""
    round: int = 0
    """How many reimports of the log it has been through."""
    repeats_up_to: int = 0
    """The position up to which a reimport has stored again the commits that were passed before it."""

    def moved_past(self, commits: Sequence[StoredCommit]) -> Self:
        """The progress after the log's next commits."""
        if not commits:
            return self
        return replace(
            self.marked_by(commits), position=commits[-1].position, digest=commit_digest(commits[-1])
        )

    def marked_by(self, passed: Sequence[StoredCommit]) -> Self:
        """The same progress, with `last_commit` taken from the last commits that were passed."""
        last = next((it for it in reversed(passed) if not it.is_tombstone), None)
        if last is None or last.position <= self.repeats_up_to:
            return self
        return replace(self, last_commit=commit_digest(last))


class Failure(Struct, frozen=True):
    """Why a subscription cannot go on: the commit at a position of a log fails, or with 0, the log does."""

    log: str
    position: int
    reason: str
    tries: int = 1


class SubscriptionState(Struct, frozen=True, omit_defaults=True):
    """A subscription's place in its logs. It is the `digest` of its checkpoint, as JSON."""

    name: str = ""
    """Empty until the subscription's first start is stored."""
    models: dict[str, str] = {}
    """The names of the models that the code which started last subscribes to, by their logs' names."""
    logs: dict[str, LogProgress] = {}
    """Also has the logs that only other code subscribes to, which may still be running."""
    failure: Failure | None = None
    parked: int = 0
    """How many aggregates are parked."""
    rewinds: int = 0
    retries_asked: int = 0
    retries_done: int = 0
    """While this is below `retries_asked`, the parked aggregates are being tried again."""

    @staticmethod
    def of(checkpoint: Checkpoint) -> "SubscriptionState":
        """Decode a subscription's checkpoint."""
        return _decode(checkpoint.digest or "{}")

    def position_in(self, logs: Iterable[str]) -> int:
        """The sum of its positions in these logs."""
        return sum([self.logs[name].position for name in logs if name in self.logs])

    def with_logs(self, logs: Mapping[str, LogProgress]) -> Self:
        """The state with these logs' progress replaced."""
        return replace(self, logs={**self.logs, **logs})

    def merged_checkpoint(self) -> Checkpoint:
        """The same place, as a `MergedLog` takes it."""
        places = {name: LogCheckpoint(it.position, it.digest) for name, it in self.logs.items()}
        return with_log_checkpoints(Checkpoint(), places)


_decode = msgspec.json.Decoder(SubscriptionState).decode


async def store_state(
    view: View, before: Checkpoint, state: SubscriptionState, parked: Sequence[SetAsideRecord] = ()
) -> Checkpoint | None:
    """Store a state and changes to the parked aggregates, or return `None` if `before` is out of date."""
    position = state.position_in(state.logs)
    is_progress = position > before.position and state.rewinds == SubscriptionState.of(before).rewinds
    after = replace(
        before,
        position=position,
        digest=msgspec.json.encode(state).decode(),
        # A store compares only the position and the epoch, so every change moves one of them on.
        epoch=before.epoch + (not is_progress),
        error=None,
        set_aside=1 + secrets.randbits(62) if parked else before.set_aside,
    )
    return after if await view.advance(before, after, Changes(set_aside=parked)) else None
