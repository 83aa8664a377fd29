"""Gives versions to the commits of a source that has none.

Such a commit is its aggregate's next version. Its request id tells whether the log has it already. That of an
entry of a `NumberedSource` holds the entry's number, which also tells where it belongs if it comes late.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from wowquery.log.batch import WriteBatch
from wowquery.log.pending import PendingCommit, pending_from_source, scope_after
from wowquery.model.aggregate import AggregateType
from wowquery.model.commits import AggregateKey, Commit, StoredCommit
from wowquery.model.source import Position, Rescoped, commits_in
from wowquery.sources.errors import call_source
from wowquery.sources.incoming import IncomingCommit, entry_number
from wowquery.sources.numbered import NumberedSource
from wowquery.stores.roles import Log


class FollowerVersions:
    """Finds the versions of one batch's commits that come without.

    `numbered` is the source, if it is a `NumberedSource`, and `others` are the other readings' positions.
    """

    def __init__(
        self,
        model: AggregateType[Any],
        log: Log,
        batch: WriteBatch,
        numbered: NumberedSource[Any] | None,
        others: Sequence[Position],
    ) -> None:
        self._model = model
        self._log = log
        self._batch = batch
        self._numbered = numbered
        self._others = others
        self._may_repeat = numbered is None or bool(others)
        """One reading of a numbered source gets each entry once."""
        self._versions: defaultdict[AggregateKey, dict[str | None, int]] = defaultdict(dict)
        """By aggregate, the version of each request id that was looked up, or 0 if it has no such commit."""
        self._complete: set[AggregateKey] = set()
        """The aggregates for which that is known of every request id."""
        self._rewritten: set[AggregateKey] = set()

    async def prefetch(self, incoming: Sequence[IncomingCommit]) -> None:
        """Find, in one read, those of the commits that the log has under the keys that they name."""
        if not self._may_repeat:
            return
        wanted = [(it.former_key, it.request_id) for it in incoming if it.version is None and it.request_id]
        for key, request_id in wanted:
            self._versions[key][request_id] = 0
        if of_existing := {(*key, request_id) for key, request_id in wanted if self._batch.version(key)}:
            for stored in await self._log.requests(of_existing):
                self._versions[stored.key][stored.request_id] = stored.version

    async def version_of(self, incoming: IncomingCommit, key: AggregateKey) -> int:
        """The version that a commit has in the aggregate that is now at `key`, or else the next one."""
        if self._may_repeat and incoming.request_id is not None:
            if incoming.request_id not in self._versions[key] and key not in self._complete:
                self._complete.add(key)
                self._versions[key] = {it.request_id: it.version for it in await self._batch.history(key)}
            if version := self._versions[key].get(incoming.request_id):
                return version
        return self._batch.version(key) + 1

    def note_added(self, commit: StoredCommit) -> None:
        """Note a commit that was added to the batch, as the same batch may repeat it."""
        self._versions[commit.key][commit.request_id] = commit.version

    def note_rewritten(self, key: AggregateKey) -> None:
        """Note that the batch stores an aggregate's whole history again at this key."""
        self._versions.pop(key, None)
        self._complete.discard(key)
        self._rewritten.add(key)

    async def history_with_late(
        self, incoming: IncomingCommit, added: StoredCommit, pending: PendingCommit
    ) -> list[StoredCommit] | None:
        """For a commit that was just added: its aggregate's history in the order of the source's numbers.

        It is `None` if that is the order already, as no entry with a higher number was imported before it.
        """
        source = self._numbered
        if source is None or added.version == 1 or not source.is_late(incoming.entry, self._others):
            return None
        number = source.number(incoming.entry)
        # Reading one commit is enough for nearly all. The log lacks it if it is in this batch.
        stored = await self._log.history(added.key, added.version - 2, 1)
        if stored and added.key not in self._rewritten and not _is_after(stored[0], number):
            return None
        *earlier, _ = await self._batch.history(added.key)
        later: list[StoredCommit] = []
        while earlier and _is_after(earlier[-1], number):
            later.insert(0, earlier.pop())
        if not later:
            return None
        before = earlier[-1] if earlier else None
        history = [*earlier, _after(before, added, pending.owner, pending.space)]
        for commit in later:
            owner, space = await self._scope_given(incoming, before, history[-1], commit)
            history.append(_after(history[-1], commit, owner, space))
            before = commit
        return history

    async def _scope_given(
        self, late: IncomingCommit, was: StoredCommit | None, now: StoredCommit, commit: StoredCommit
    ) -> tuple[str | None, str | None]:
        """The owner and space that a commit gave, as in `PendingCommit`. It came after `was`, and now `now`.

        The log has only those that the aggregate had after it. So if the late commit has changed them, the
        source is asked whether this one named the former ones or left them out. A `Rescoped` source may
        work them out from all the events before, so it is always asked.
        """
        scope = (was.owner, was.space) if was else (None, None)
        if self._numbered and (scope != (now.owner, now.space) or _gives_scope(late.commit)):
            read, number = self._numbered.commit_at, entry_number(commit.request_id)
            for given in commits_in(await call_source(self._model.name, read, number, late.entry)):
                if str(given.id) == commit.id:
                    pending = pending_from_source(self._model, commit.key, given)
                    return pending.owner, pending.space
        owner = None if commit.owner == scope[0] else commit.owner or ""
        return owner, None if commit.space == scope[1] else commit.space or ""


def _gives_scope(commit: Commit) -> bool:
    return isinstance(commit, Rescoped) and (commit.owner, commit.space) != (UNSET, UNSET)


def _is_after(commit: StoredCommit, number: int) -> bool:
    """Whether a commit was imported from an entry with a higher number."""
    own = entry_number(commit.request_id)
    return own is not None and own > number


def _after(
    before: StoredCommit | None, commit: StoredCommit, owner: str | None, space: str | None
) -> StoredCommit:
    """A commit as the version after `before`, from which it has the owner or space that it does not give."""
    version, kept_owner, kept_space = (
        (before.version, before.owner, before.space) if before else (0, None, None)
    )
    return replace(
        commit,
        version=version + 1,
        owner=scope_after(kept_owner, owner),
        space=scope_after(kept_space, space),
    )
