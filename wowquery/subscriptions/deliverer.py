"""Takes a subscription one batch further: delivers the next commits, and stores how far that got."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from msgspec.structs import replace

from wowquery.model.commits import StoredCommit
from wowquery.model.value_errors import safe_cause
from wowquery.projections.applier import Applier
from wowquery.projections.log_reading import (
    FIRST_BATCH_SIZE,
    BatchSize,
    FollowerStopped,
    LogReplaced,
    last_redaction,
)
from wowquery.projections.merged_log import MergedLog, NamedCommit
from wowquery.stores.roles import View
from wowquery.stores.values import Checkpoint, Head
from wowquery.subscriptions.declaration import Subscription
from wowquery.subscriptions.handler import HandlerRunner, Outcome
from wowquery.subscriptions.parking import (
    MOST_PARKED,
    Parked,
    ParkedList,
    ParkingChanges,
    aggregate_digest,
    parking_place,
)
from wowquery.subscriptions.reimports import ReimportSearch, is_left_by_reimport, last_commits, round_of
from wowquery.subscriptions.state import Failure, LogProgress, SubscriptionState, store_state

logger = logging.getLogger("wowquery.subscriptions")

CHECKPOINT_INTERVAL = 0.1
"""Seconds after which a batch begins no further call. It bounds what a kill repeats."""
LARGEST_BATCH = 8000
"""The most commits in a batch. A quick handler takes a thousand in less time than a checkpoint does."""
FIRST_PAUSE, LONGEST_PAUSE = 0.1, 30.0
"""Seconds before a commit that failed is tried again. The pause doubles with each try."""
_RETRY_PAGE = 100


@dataclass
class _Step:
    """What one batch changes in a subscription's state."""

    logs: Mapping[str, LogProgress] = field(default_factory=dict)
    failure: Failure | None = None
    parked: ParkingChanges = field(default_factory=dict)
    retries_done: int = 0


class Deliverer(Applier):
    """The applier of one subscription. Its follower calls `advance` only while it holds the `lease`.

    With `has_secrets`, the text of a handler's exception is kept out of the logs. It is never stored.
    """

    def __init__(
        self, declared: Subscription, view: View, log: MergedLog, runner: HandlerRunner, has_secrets: bool
    ) -> None:
        super().__init__(view)
        self.declared = declared
        self.log = log
        self.runner = runner
        self.has_indexes = True
        self.state = SubscriptionState()
        """That of the latest checkpoint."""
        self.paused_until = 0.0
        """The `time.monotonic()` before which the commit that failed is not tried again."""
        self._batch_size = BatchSize(FIRST_BATCH_SIZE, LARGEST_BATCH)
        self._has_secrets = has_secrets
        self._parked = ParkedList(view)
        self._searches = {name: ReimportSearch(each) for name, each in log.logs.items()}
        self._unstored: tuple[object, _Step] | None = None
        """A step that was delivered and is yet to be stored, after the place from which it was taken."""

    @property
    def has_unstored_step(self) -> bool:
        """Whether commits were delivered here that the checkpoint does not show yet."""
        return self._unstored is not None

    async def head(self) -> Head:
        return await self.log.head()

    async def verify(self, checkpoint: Checkpoint, head: Head) -> None:
        with self._naming_rewind():
            await self.log.verify(SubscriptionState.of(checkpoint).merged_checkpoint())

    def note_checkpoint(self, checkpoint: Checkpoint) -> None:
        earlier, self.state = self.state, SubscriptionState.of(checkpoint)
        # Every process pauses after any one's try. One that has just started may have mended code.
        if earlier.name and (failure := self.state.failure) != earlier.failure:
            pause = FIRST_PAUSE * 2 ** min(failure.tries - 1, 20) if failure and failure.tries else 0
            self.paused_until = time.monotonic() + min(pause, LONGEST_PAUSE)

    async def advance(self, before: Checkpoint, head: Head) -> Checkpoint | None:
        state = SubscriptionState.of(before)
        await self._parked.read(before)
        # A step stays true through an outage, and through changes by others that leave this place as it is.
        place = [state.logs.get(name) for name in self.log.logs], state.rewinds, before.set_aside
        if self._unstored is None or self._unstored[0] != place:
            self._unstored = None
            if before.error is not None:
                await self.verify(before, head)
            self._unstored = place, await self._next_step(state)
        step = self._unstored[1]
        changed = replace(
            state.with_logs(step.logs),
            failure=step.failure,
            parked=self._parked.count_after(step.parked),
            retries_done=max(state.retries_done, step.retries_done),
        )
        if changed == state and not step.parked and before.error is None:
            self._unstored = None
            return None
        if after := await store_state(self.view, before, changed, self._parked.records_for(step.parked)):
            self._parked.note_stored(step.parked, after)
            self._unstored = None
        return after

    async def _next_step(self, state: SubscriptionState) -> _Step:
        is_repeating = any(
            state.logs[name].position < state.logs[name].repeats_up_to for name in self.log.logs
        )
        if state.retries_done < state.retries_asked and not is_repeating:
            return await self._retry_parked(state)
        with self._naming_rewind():
            commits, heads = await self.log.read(state.merged_checkpoint(), self._batch_size.commits)
        imported = {name for name, head in heads.items() if head.source is not None}
        if imported and (step := await self._step_past_reimport(state)):
            return step
        for name in imported and imported & {log for log, it in commits if it.is_tombstone}:
            # It may have erased the commit by which the place would be found after a reimport.
            earlier = await last_commits(self.log.logs[name], state.logs[name].position)
            state = state.with_logs({name: state.logs[name].marked_by(earlier)})
        return await self._deliver(state, commits, imported)

    async def _deliver(
        self, state: SubscriptionState, commits: list[NamedCommit], imported: set[str]
    ) -> _Step:
        """Deliver those of a batch's commits that are for the handler, as far as one call of it gets."""
        due, parking = commits, list[tuple[int, str, Parked | None]]()
        if imported or self._parked.entries or any(it.is_tombstone for _, it in commits):
            due, parking = self._sort_out(state, commits, imported)
        outcome = await self._run(due)
        passed = len(commits) if outcome.delivered == len(due) else commits.index(due[outcome.delivered])
        self._fit_batch_size(commits, passed)
        step = _Step(parked={key: entry for index, key, entry in parking if index < passed})
        if outcome.error is not None:
            passed += await self._note_failure(state, step, commits[passed], outcome)
        elif not passed and due:
            step.failure = state.failure
        step.logs = {
            name: state.logs[name].moved_past([it for log, it in commits[:passed] if log == name])
            for name in self.log.logs
        }
        return step

    def _fit_batch_size(self, commits: Sequence[NamedCommit], passed: int) -> None:
        """Read less at a time for a handler that did not get through a batch, and else more."""
        size = self._batch_size
        if passed < len(commits):
            size.halve(min(size.commits, len(commits)))
        else:
            size.adjust(size.commits, passed, sum([len(it.events) for _, it in commits]))

    def _sort_out(
        self, state: SubscriptionState, commits: Sequence[NamedCommit], imported: set[str]
    ) -> tuple[list[NamedCommit], list[tuple[int, str, Parked | None]]]:
        """The commits that are for the handler, and what the others, by index, do to parked entries."""
        due: list[NamedCommit] = []
        parking: list[tuple[int, str, Parked | None]] = []
        parked = self._parked.entries.copy()
        for index, (log, commit) in enumerate(commits):
            entry = parked.get(aggregate_digest(log, commit)) if parked else None
            if commit.is_redaction and entry is not None:
                if self.declared.erasures:
                    parked[entry.aggregate] = replace(entry, redacted=True)
                    parking.append((index, entry.aggregate, parked[entry.aggregate]))
            elif commit.is_tombstone:
                if log in imported and is_left_by_reimport(commit, state.logs[log]):
                    continue
                if entry is not None:
                    parking.append((index, parked.pop(entry.aggregate).aggregate, None))
                if self.declared.erasures:
                    due.append(commits[index])
            elif entry is not None:
                if commit.version == entry.version:
                    # A reimport has stored it again, or it is the first after a redaction that failed.
                    parked[entry.aggregate] = replace(entry, position=commit.position)
                    parking.append((index, entry.aggregate, parked[entry.aggregate]))
            elif commit.position > state.logs[log].repeats_up_to:
                due.append(commits[index])
        return due, parking

    async def _note_failure(
        self, state: SubscriptionState, step: _Step, failed: NamedCommit, outcome: Outcome
    ) -> bool:
        """Count a failed try in the step, or park the aggregate. Returns whether it is parked."""
        (log, commit), declared = failed, self.declared
        failure = _next_failure(state, log, commit.position, outcome.reason)
        parks = declared.on_error == "park" and failure.tries >= declared.attempts
        if parks and self._parked.count_after(step.parked) < MOST_PARKED:
            await self._park(state, step, log, commit, outcome)
            return True
        if parks:
            reason = f"{failure.reason}, and {MOST_PARKED:,} aggregates are parked, which is the most"
            failure = replace(failure, reason=reason)
        if failure.tries == 1 or state.failure is None or failure.reason != state.failure.reason:
            self._log_failure(state, log, commit, outcome, "will try again")
        step.failure = failure
        return False

    async def _park(
        self, state: SubscriptionState, step: _Step, log: str, commit: StoredCommit, outcome: Outcome
    ) -> None:
        key, place = aggregate_digest(log, commit), await parking_place(self.log.logs[log], commit)
        step.parked[key] = Parked(log, key, *place, outcome.reason, state.retries_asked, commit.is_redaction)
        self._log_failure(state, log, commit, outcome, "has parked it")

    async def _retry_parked(self, state: SubscriptionState) -> _Step:
        """Deliver the next commits of the aggregate that was parked first, of those yet to be tried again."""
        waiting = (
            it
            for it in self._parked.entries.values()
            if it.retries_done < state.retries_asked and it.log in self.log.logs
        )
        if (entry := min(waiting, key=lambda it: it.position, default=None)) is None:
            return _Step(failure=state.failure, retries_done=state.retries_asked)
        log, page = self.log.logs[entry.log], []
        if first := await entry.first_commit(log):
            if entry.redacted:
                return await self._retry_redaction(state, entry, first)
            page = list(await log.history(first.key, max(entry.version - 1, -1), _RETRY_PAGE + 1))
        if step := await self._step_past_reimport(state):
            return step
        page = [it for it in page if it.position <= state.logs[entry.log].position]
        outcome = await self._run([(entry.log, it) for it in page[:_RETRY_PAGE]])
        step = _Step(failure=state.failure, parked={entry.aggregate: None})
        if outcome.error is not None:
            await self._park(state, step, entry.log, page[outcome.delivered], outcome)
        elif rest := page[outcome.delivered :]:
            step.parked[entry.aggregate] = replace(entry, position=rest[0].position, version=rest[0].version)
        return step

    async def _retry_redaction(self, state: SubscriptionState, entry: Parked, first: StoredCommit) -> _Step:
        """Deliver a parked aggregate's redaction, which comes before its commits that wait."""
        found = await last_redaction(self.log.logs[entry.log], first.key)
        # One that lies ahead has replaced the one that was passed, and is delivered in its turn.
        due = [found] if found and found.position <= state.logs[entry.log].position else []
        outcome = await self._run([(entry.log, it) for it in due])
        if outcome.error is not None:
            entry = replace(entry, reason=outcome.reason, retries_done=state.retries_asked)
            self._log_failure(state, entry.log, due[0], outcome, "has parked it")
        entry = replace(entry, redacted=outcome.delivered < len(due))
        return _Step(failure=state.failure, parked={entry.aggregate: entry})

    async def _step_past_reimport(self, state: SubscriptionState) -> _Step | None:
        """If a log has been reimported, so that what was just read is void: the step to take instead."""
        for name, head in (await self.log.heads()).items():
            if round_of(head) != state.logs[name].round:
                if progress := await self._searches[name].resumed(state.logs[name], head):
                    return _Step({name: progress})
                reason = (
                    "it was imported again, and the last commit that was delivered is not back with the "
                    "same id, version and time: if it still is not once the import has caught up, run "
                    f"`wowquery subscriptions rewind {self.declared.name}`"
                )
                return _Step(failure=_next_failure(state, name, 0, reason))
        return None

    async def _run(self, commits: Sequence[NamedCommit]) -> Outcome:
        if not self.lease.is_held:
            return Outcome()
        return await self.runner.run(
            commits, min(time.monotonic() + CHECKPOINT_INTERVAL, self.lease.expires_at)
        )

    def _log_failure(
        self, state: SubscriptionState, log: str, commit: StoredCommit, outcome: Outcome, sequel: str
    ) -> None:
        # The message has the cause's text, as `wowquery follow` prints no traceback.
        cause = None if outcome.error is None else safe_cause(outcome.error, self._has_secrets)
        logger.error(
            "%s failed at %s %r in tenant %r, version %d, and %s: %s (%s)",
            *(self.name, state.models.get(log, log), commit.id, commit.tenant, commit.version),
            *(sequel, outcome.reason, cause),
            exc_info=cause,
        )

    @contextmanager
    def _naming_rewind(self) -> Iterator[None]:
        """Have the error for a log that was replaced give a subscription's way out."""
        try:
            yield
        except LogReplaced:
            raise FollowerStopped(
                f"a log of {self.name} is not the one that it was delivering, so it was restored or "
                f"renumbered: run `wowquery subscriptions rewind {self.declared.name}`"
            ) from None


def _next_failure(state: SubscriptionState, log: str, position: int, reason: str) -> Failure:
    last = state.failure
    is_same = last is not None and (last.log, last.position) == (log, position)
    return Failure(log, position, reason, last.tries + 1 if last and is_same else 1)
