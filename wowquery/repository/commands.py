"""Commands: commits that are stored together, and `execute`, which loads, decides, appends and retries."""

import asyncio
import inspect
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

from msgspec import UNSET

from wowquery.errors import InvalidCommit, VersionConflict, WowError
from wowquery.log.append_queue import AppendQueue, store_group
from wowquery.log.pending import PendingCommit, aggregate_key
from wowquery.log.retries import WriteRetries
from wowquery.log.together import CommitGroup, DecidedOn
from wowquery.log.writer import LogWriter
from wowquery.model.aggregate import AggregateRef
from wowquery.model.commits import AggregateKey, Commit, Receipt
from wowquery.model.identifiers import identifier
from wowquery.model.results import Snapshot
from wowquery.projections.log_reading import BATCH_SIZE
from wowquery.repository.repository import Repository

E = TypeVar("E")
S = TypeVar("S")

CommitOf: TypeAlias = tuple[AggregateRef, Commit[Any]]
"""A commit, after its aggregate type."""
Decision: TypeAlias = Iterable[E | CommitOf] | None
"""What `decide` returns: events of the command's own aggregate, and commits to store together with them."""
Decide: TypeAlias = Callable[[Snapshot[S] | None], Decision[E] | Awaitable[Decision[E]]]

MOST_TOGETHER = 10 * BATCH_SIZE
"""The most commits that are stored together."""
_LONGEST_TURN = 1.0
"""Seconds for which a command keeps the next one on its aggregate waiting. That may be one that it calls."""
_RESERVE_FROM = 3
"""The conflict after which a command reserves its logs, so that a busier process cannot starve it."""
_LONGEST_RESERVATION = 0.5
"""Seconds. A command that takes longer reserves nothing, as that would hold up other writers."""


class Commands:
    """Runs one plane's commands. `repository_of` gives an aggregate type's repository, or raises."""

    def __init__(self, repository_of: Callable[[AggregateRef], Repository[Any]]) -> None:
        self._repository_of = repository_of
        self._queues: dict[frozenset[LogWriter], AppendQueue] = {}
        self._last_in_line: dict[tuple[LogWriter, AggregateKey], asyncio.Event] = {}

    async def close(self) -> None:
        """Finish the commits that are queued."""
        for queue in list(self._queues.values()):
            await queue.close()

    def group_of(self, commits: Iterable[CommitOf]) -> CommitGroup:
        """Check and encode commits that are to be stored together."""
        if not isinstance(commits, Iterable):
            raise _not_a_pair(commits)
        return CommitGroup(self._checked(commits))

    async def append_together(self, group: CommitGroup) -> list[Receipt]:
        """Store all of a group's commits in one write, or none."""
        return await self._queue_for(group).append_group(group) if group.commits else []

    async def execute(
        self, repository: Repository[S], own: Commit[Any], decide: Decide[S, Any], attempts: int
    ) -> Receipt | None:
        """Run a command. `own` is the commit of its aggregate, but for the events, which `decide` gives."""
        if type(attempts) is not int or attempts < 1:
            raise InvalidCommit.at("attempts", "invalid-value", f"{attempts!r} is not a whole number above 0")
        if own.expected_version is not None:
            raise InvalidCommit.at(
                "expected_version", "invalid-value", "is not for execute: compare row.version in decide"
            )
        repository.require_own_log()
        key = aggregate_key(repository.model, repository.tenant, own.id, own.tenant)
        if own.request_id is not None:
            own = replace(own, request_id=identifier(own.request_id, "request_id"))
        retries, conflicts = WriteRetries({}, repository.writer.timeout), 0
        async with self._turn(repository.writer, key):
            try:
                while True:
                    began = time.monotonic()
                    outcome = await self._attempt(repository, key, own, decide, retries)
                    if not isinstance(outcome, VersionConflict):
                        return outcome
                    if (conflicts := conflicts + 1) == attempts:
                        raise outcome
                    await _back_off(retries, conflicts, time.monotonic() - began)
            finally:
                await retries.release()

    async def _attempt(
        self,
        repository: Repository[S],
        key: AggregateKey,
        own: Commit[Any],
        decide: Decide[S, Any],
        retries: WriteRetries,
    ) -> Receipt | VersionConflict | None:
        """Load, decide and append once. A conflict is returned, so that one from `decide` is not retried."""
        writer, request_id = repository.writer, None if own.request_id is None else str(own.request_id)
        # The request is looked for after the load, so the row never shows the command's own events.
        record = await repository.load_record(key, own.tenant is UNSET)
        if first := await writer.first_receipt(key, request_id, exists=record is not None):
            return first
        row = None if record is None else repository.model.snapshots.unmasked(record)
        decided_on, outcome = DecidedOn(writer, key, row.version if row else 0, record), None
        try:
            decision = decision_of(decide, row)
            while inspect.isawaitable(decision):
                decision = await decision
            if commits := self._checked(_commits_of(decision, repository.model, own)):
                outcome = await self._store(commits, decided_on, request_id, retries)
        except Exception:
            # A repeat of this very request may have been stored meanwhile, and `decide` seen its effects.
            if first := await _first_receipt_if_reachable(writer, key, request_id):
                return first
            raise
        return (
            outcome
            if isinstance(outcome, Receipt)
            else await writer.first_receipt(key, request_id) or outcome
        )

    async def _store(
        self,
        commits: Sequence[tuple[LogWriter, PendingCommit]],
        decided_on: DecidedOn,
        request_id: str | None,
        retries: WriteRetries,
    ) -> Receipt | VersionConflict:
        """Store a decision, and return the receipt of its own aggregate's commit, or else of its first."""
        own = [n for n, (writer, it) in enumerate(commits) if (writer, it.key) == decided_on[:2]]
        if request_id is not None:
            if not own or commits[own[-1]][1].request_id not in (None, request_id):
                raise InvalidCommit.at(
                    "request_id",
                    "invalid-value",
                    f"is stored with the commit of {decided_on.writer.model.name} {decided_on.key[1]!r}, but "
                    "decide gave it no events, or a request id of its own: execute the command on an "
                    "aggregate that it changes",
                )
            commits[own[-1]][1].request_id = request_id
        given = [pending for _, pending in commits if pending.request_id not in (None, request_id)]
        group = CommitGroup(commits, decided_on)
        for _, pending in commits:
            pending.is_new_request = request_id is not None and not given
        _require_one_store(list(group.keys))
        retries.logs = {writer.model.name: writer.log for writer in group.keys}
        try:
            if retries.reserved:
                receipts = await store_group(group, retries)
            else:
                receipts = await self._queue_for(group).append_group(group)
        except VersionConflict as conflict:
            return conflict
        return receipts[own[-1] if own else 0]

    def _checked(self, commits: Iterable[CommitOf]) -> list[tuple[LogWriter, PendingCommit]]:
        checked = []
        for pair in commits:
            if not _is_pair(pair):
                raise _not_a_pair(pair)
            repository = self._repository_of(pair[0])
            checked.append((repository.writer, repository.check(pair[1])))
            if len(checked) > MOST_TOGETHER:
                raise InvalidCommit(
                    f"more than {MOST_TOGETHER} commits cannot be stored together: use append_all for so many"
                )
        return checked

    def _queue_for(self, group: CommitGroup) -> AppendQueue:
        """The queue of the groups that go to the same logs, and so may share a write."""
        if (queue := self._queues.get(writers := frozenset(group.keys))) is None:
            _require_one_store(list(group.keys))
            queue = self._queues[writers] = AppendQueue(list(writers))
        return queue

    @asynccontextmanager
    async def _turn(self, writer: LogWriter, key: AggregateKey) -> AsyncIterator[None]:
        """Wait for this process's earlier commands on an aggregate, which would only conflict with it."""
        name, ended = (writer, key), asyncio.Event()
        before, self._last_in_line[name], timer = self._last_in_line.get(name), ended, None
        try:
            if before is not None:
                await before.wait()
            timer = asyncio.get_running_loop().call_later(_LONGEST_TURN, ended.set)
            yield
        finally:
            ended.set()
            if timer is not None:
                timer.cancel()
            if self._last_in_line.get(name) is ended:
                del self._last_in_line[name]


def decision_of(decide: Decide[S, E], row: Snapshot[S] | None) -> Any:
    """Call `decide`, and if it is a generator, run it to its end. The result may still have to be awaited."""
    if not callable(decide):
        raise InvalidCommit.at("decide", "invalid-value", "give a function of the aggregate's row")
    return list(decision) if isinstance(decision := decide(row), Iterator) else decision


def _commits_of(decision: Any, model: AggregateRef, own: Commit[Any]) -> list[CommitOf]:
    """The commits that `decide` has asked for. Each takes the command's tenant, time and operator."""
    if decision is None:
        return []
    if type(decision) not in (list, tuple):
        raise InvalidCommit(f"decide returned a {type(decision).__name__}: return a list of events")
    events, commits = [], list[CommitOf]()
    for each in [decision] if _is_pair(decision) else decision:
        if _is_pair(each):
            commits.append((each[0], _with_defaults(each[1], own)))
        else:
            events.append(each)
    return [(model, replace(own, events=events, request_id=None)), *commits] if events else commits


def _with_defaults(commit: Commit[Any], own: Commit[Any]) -> Commit[Any]:
    return replace(
        commit,
        tenant=own.tenant if commit.tenant is UNSET else commit.tenant,
        time=own.time if commit.time is None else commit.time,
        operator=own.operator if commit.operator is None else commit.operator,
    )


def _is_pair(given: Any) -> bool:
    return type(given) in (tuple, list) and len(given) == 2 and isinstance(given[1], Commit)


def _not_a_pair(given: object) -> InvalidCommit:
    return InvalidCommit(f"expected a list of (model, Commit) pairs, and found a {type(given).__name__}")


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


async def _first_receipt_if_reachable(
    writer: LogWriter, key: AggregateKey, request_id: str | None
) -> Receipt | None:
    """As `LogWriter.first_receipt`, but a failure to look does not take the place of the command's error."""
    try:
        return await writer.first_receipt(key, request_id)
    except WowError:
        return None


async def _back_off(retries: WriteRetries, conflicts: int, took: float) -> None:
    """Before the next attempt, reserve the logs or pause. `took` is the seconds of the one that lost."""
    if conflicts >= _RESERVE_FROM and took < _LONGEST_RESERVATION:
        await retries.reserve(_LONGEST_RESERVATION)
    else:
        await retries.release()
        await asyncio.sleep(random.uniform(0, min(took * conflicts, _LONGEST_TURN)))
