"""Commands: commits that are stored together, and `execute`, which loads, decides, appends and retries."""

import asyncio
import inspect
import random
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeAlias, TypeVar

from msgspec import UNSET

from wowquery.errors import InvalidCommit, VersionConflict, WowError
from wowquery.log.append_queue import AppendQueue, store_group
from wowquery.log.pending import PendingCommit, aggregate_key, commit_note
from wowquery.log.retries import WriteRetries
from wowquery.log.together import CommitGroup, DecidedOn
from wowquery.log.writer import LogWriter
from wowquery.model.aggregate import AggregateRef
from wowquery.model.commits import AggregateKey, Commit, Receipt
from wowquery.model.decisions import CommitOf, Decide, commits_of, decision_of, is_pair
from wowquery.model.identifiers import identifier
from wowquery.projections.log_reading import BATCH_SIZE
from wowquery.repository.repository import Repository

S = TypeVar("S")

_Commits: TypeAlias = list[tuple[LogWriter, PendingCommit]]

MOST_TOGETHER = 10 * BATCH_SIZE
"""The most commits that are stored together."""
_MOST_MEBIBYTES = 16
"""Of their events, besides the largest commit's. Every store must take them, and a follower hold them."""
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
        self._last_in_line: dict[tuple[LogWriter, AggregateKey], asyncio.Future[None]] = {}

    async def close(self) -> None:
        """Finish the commits that are queued."""
        for queue in list(self._queues.values()):
            await queue.close()

    def group_of(self, commits: Iterable[CommitOf]) -> CommitGroup:
        """Check and encode commits that are to be stored together."""
        if not isinstance(commits, Iterable):
            raise _not_a_pair(commits)
        return CommitGroup(self.checked(commits))

    async def append_together(self, group: CommitGroup) -> list[Receipt]:
        """Store all of a group's commits in one write, or none."""
        return await self._queue_for(group).append(group) if group.commits else []

    async def execute(
        self, repository: Repository[S], own: Commit, decide: Decide[S, Any], attempts: int
    ) -> Receipt | None:
        """Run a command. `own` is the commit of its aggregate, but for the events, which `decide` gives."""
        if type(attempts) is not int or attempts < 1:
            raise InvalidCommit.at("attempts", "invalid-value", f"{attempts!r} is not a whole number above 0")
        if own.expected_version is not None:
            raise InvalidCommit.at(
                "expected_version", "invalid-value", "is not for execute: compare row.version in decide"
            )
        repository.require_own_log()
        execution = _Execution(self, repository, own, decide)
        async with self._turn(repository.writer, execution.key):
            return await execution.run(attempts)

    def checked(self, commits: Iterable[Any]) -> _Commits:
        """Check and encode `(model, Commit)` pairs."""
        checked, size, largest = [], 0, 0
        for pair in commits:
            if not is_pair(pair):
                raise _not_a_pair(pair)
            repository = self._repository_of(pair[0])
            try:
                checked.append((repository.writer, pending := repository.check(pair[1])))
            except InvalidCommit as error:
                if all(it.path != "id" for it in error.violations):
                    error.add_note(commit_note(repository.model.name, pair[1].id))
                raise
            size, largest = size + len(pending.events.json), max(largest, len(pending.events.json))
            if len(checked) > MOST_TOGETHER:
                raise _too_much(f"{MOST_TOGETHER} commits")
            if size - largest > _MOST_MEBIBYTES << 20:
                raise _too_much(f"{_MOST_MEBIBYTES} MiB of events, besides the largest commit's,")
        return checked

    def has_fixed_tenant(self, model: Any) -> bool:
        """Whether the settings fix an aggregate type's tenant."""
        return self._repository_of(model).tenant is not None

    def _queue_for(self, group: CommitGroup) -> AppendQueue:
        """The queue of the groups that go to the same logs, and so may share a write."""
        if (queue := self._queues.get(writers := frozenset(group.keys))) is None:
            queue = self._queues[writers] = AppendQueue(list(writers))
        return queue

    @asynccontextmanager
    async def _turn(self, writer: LogWriter, key: AggregateKey) -> AsyncIterator[None]:
        """Wait for this process's earlier commands on an aggregate, which would only conflict with it."""
        loop, name = asyncio.get_running_loop(), (writer, key)
        before, ended = self._last_in_line.get(name), loop.create_future()
        self._last_in_line[name] = ended

        def end(_: object = None) -> None:
            if not ended.done():
                ended.set_result(None)
            if self._last_in_line.get(name) is ended:
                del self._last_in_line[name]

        if before is not None:
            try:
                await asyncio.shield(before)
            except asyncio.CancelledError:
                # Those behind this one still have to wait for the one before it.
                before.add_done_callback(end)
                raise
        timer = loop.call_later(_LONGEST_TURN, end)
        try:
            yield
        finally:
            timer.cancel()
            end()


class _Execution:
    """One call of `execute`, with its attempts."""

    def __init__(
        self, commands: Commands, repository: Repository[S], own: Commit, decide: Decide[S, Any]
    ) -> None:
        self.key = aggregate_key(repository.model, repository.tenant, own.id, own.tenant)
        self._commands = commands
        self._repository = repository
        self._writer = repository.writer
        self._own = own
        self._decide = decide
        self._request_id = None if own.request_id is None else identifier(own.request_id, "request_id")
        self._retries = WriteRetries({}, self._writer.timeout)
        self._lost: tuple[object, VersionConflict] | None = None
        """What the last attempt expected of its aggregates, and the conflict that it met."""

    async def run(self, attempts: int) -> Receipt | None:
        conflicts = 0
        try:
            while True:
                began = time.monotonic()
                if not isinstance(outcome := await self._attempt(), VersionConflict):
                    return outcome
                if (conflicts := conflicts + 1) == attempts:
                    raise outcome
                await self._back_off(conflicts, time.monotonic() - began)
        finally:
            await self._retries.release()

    async def _attempt(self) -> Receipt | VersionConflict | None:
        """Load, decide and append once. A conflict is returned if another attempt may get past it."""
        # The request is looked for after the load, so the row never shows the command's own events.
        record = await self._repository.load_record(self.key, self._own.tenant is UNSET)
        if first := await self._writer.first_receipt(self.key, self._request_id, exists=record is not None):
            return first
        # Unless it is stored, look again: a repeat may have been stored since, and `decide` seen its effects.
        try:
            outcome = await self._decide_and_store(record)
        except Exception:
            with suppress(WowError):
                if first := await self._writer.first_receipt(self.key, self._request_id):
                    return first
            raise
        if isinstance(outcome, Receipt):
            return outcome
        return await self._writer.first_receipt(self.key, self._request_id) or outcome

    async def _decide_and_store(self, record: bytes | None) -> Receipt | VersionConflict | None:
        """The receipt is that of the command's own aggregate, or if that has no commit, of the first."""
        model = self._repository.model
        row = None if record is None else model.snapshots.unmasked(record)
        version, decision = row.version if row else 0, decision_of(self._decide, row)
        while inspect.isawaitable(decision):
            decision = await decision
        pairs = commits_of(decision, model, self._own, self._commands.has_fixed_tenant)
        if not (commits := self._commands.checked(pairs)):
            return None
        expected = record, [(writer, it.key, it.expected_version) for writer, it in commits]
        if self._lost and self._lost[0] == expected:
            raise self._lost[1]
        own = [n for n, (writer, it) in enumerate(commits) if (writer, it.key) == (self._writer, self.key)]
        self._add_request_id(commits, commits[own[-1]][1] if own else None, exists=record is not None)
        group = CommitGroup(commits, DecidedOn(self._writer, self.key, version, record))
        try:
            return (await self._store(group))[own[-1] if own else 0]
        except VersionConflict as conflict:
            self._lost = expected, conflict
            return conflict

    def _add_request_id(self, commits: _Commits, own: PendingCommit | None, *, exists: bool) -> None:
        if self._request_id is None:
            return
        if own is None or own.request_id not in (None, self._request_id):
            raise InvalidCommit.at(
                "request_id",
                "invalid-value",
                f"is stored with the commit of {self._writer.model.name} {self.key[1]!r}, but decide gave it "
                "no events, or a request id of its own: execute the command on an aggregate that it changes",
            )
        # A repeat that is stored since changes the row. But with no row, it may have been erased again.
        is_new = exists and all(it.request_id is None for _, it in commits if it is not own)
        own.request_id = self._request_id
        for _, pending in commits:
            pending.is_new_request = is_new

    async def _store(self, group: CommitGroup) -> list[Receipt]:
        self._retries.logs = {writer.model.name: writer.log for writer in group.keys}
        if not self._retries.reserved:
            return await self._commands.append_together(group)
        return await store_group(group, self._retries)

    async def _back_off(self, conflicts: int, took: float) -> None:
        """Before the next attempt, reserve the logs or pause. `took` is the seconds of the one that lost."""
        if conflicts >= _RESERVE_FROM and took < _LONGEST_RESERVATION:
            await self._retries.reserve(_LONGEST_RESERVATION)
        else:
            await self._retries.release()
            await asyncio.sleep(random.uniform(0, min(took * conflicts, _LONGEST_TURN)))


def _too_much(what: str) -> InvalidCommit:
    return InvalidCommit(f"more than {what} cannot be stored together: use append_all for so many")


def _not_a_pair(given: object) -> InvalidCommit:
    return InvalidCommit(f"expected a list of (model, Commit) pairs, and found a {type(given).__name__}")
