"""Checks the commits that a source gives for its entries, and works out their keys and request ids."""

from collections.abc import Sequence
from typing import Any, Final, NamedTuple

from msgspec import UNSET

from wowquery.errors import InvalidCommit, WowError
from wowquery.log.pending import PendingCommit, aggregate_key, pending_from_source
from wowquery.model.aggregate import AggregateType
from wowquery.model.commits import AggregateKey, Commit
from wowquery.model.identifiers import identifier
from wowquery.model.source import HasReading, Position, Rescoped, Source, SourceEntry, commits_in
from wowquery.sources.errors import ImportFailed, describe, failed_at
from wowquery.sources.numbered import NumberedSource

_ENTRY: Final = "entry-"
"""Followed by its entry's number, it is the request id of a `NumberedSource`'s commit that has no version."""


class IncomingCommit(NamedTuple):
    """A commit from a source, with its aggregate's key and the source's position after it."""

    commit: Commit
    key: AggregateKey
    former_key: AggregateKey
    """Its aggregate's key before this commit, which differs if the commit moves it."""
    entry: Position
    version: int | None
    """`None` if the follower gives it one."""
    request_id: str | None
    """What a commit that has no version is known by."""

    def pending(self, model: AggregateType[Any], key: AggregateKey) -> PendingCommit:
        """The commit, encoded for the aggregate at `key`."""
        pending = pending_from_source(model, key, self.commit)
        if self.version is None:
            pending.request_id = self.request_id
        return pending


class IncomingCheck:
    """Turns the entries of one model's source into `IncomingCommit`s."""

    def __init__(self, model: AggregateType[Any], fixed_tenant: str | None, source: Source) -> None:
        self._model = model
        self._tenant = fixed_tenant
        self._numbered = source if isinstance(source, NumberedSource) else None
        self._is_read_again = isinstance(model.source, HasReading)

    def commits(self, entries: Sequence[SourceEntry]) -> list[IncomingCommit]:
        """The entries' commits, in order. Raises `ImportFailed`."""
        incoming = []
        for given, position in entries:
            of_entry = [self._checked(commit, position) for commit in commits_in(given)]
            if self._numbered and len(of_entry) > 1:
                _require_one_for_each(of_entry)
            incoming += of_entry
        return incoming

    def _checked(self, commit: Commit, entry: Position) -> IncomingCommit:
        if not isinstance(commit, Commit):
            raise ImportFailed(f"its source gave a {type(commit).__name__}: give a Commit, or None")
        try:
            version: Any = getattr(commit, "version", UNSET)
            if version is UNSET:
                version, request_id = None, self._request_id(commit, entry)
            elif type(version) is not int or version < 0 or (version == 0 and commit.events):
                raise InvalidCommit("versions are whole numbers that count from 1")
            else:
                request_id = None
            key = aggregate_key(self._model, self._tenant, commit.id, commit.tenant)
            former = commit.former_tenant if isinstance(commit, Rescoped) else UNSET
            former_key = (
                key if former is UNSET else aggregate_key(self._model, self._tenant, commit.id, former)
            )
            return IncomingCommit(commit, key, former_key, entry, version, request_id)
        except WowError as error:
            raise failed_at(commit, error) from error

    def _request_id(self, commit: Commit, entry: Position) -> str | None:
        if self._numbered is not None:
            if commit.request_id is not None:
                raise InvalidCommit(
                    "a commit without a version gets its entry's number as its request id: "
                    "leave out the request id, or give the version"
                )
            return f"{_ENTRY}{self._numbered.number(entry)}"
        if commit.request_id is not None:
            return identifier(commit.request_id, "request_id")
        if self._is_read_again:
            raise InvalidCommit("a source that is read again must give each commit a version or a request id")
        return None


def entry_number(request_id: str | None) -> int | None:
    """The number of the entry that a commit was imported from, if its request id holds one."""
    number = (request_id or "").removeprefix(_ENTRY)
    return int(number) if number != request_id and number.removeprefix("-").isdecimal() else None


def _require_one_for_each(of_entry: Sequence[IncomingCommit]) -> None:
    """Refuse two commits of one aggregate that would have the same request id."""
    seen: set[AggregateKey] = set()
    for it in of_entry:
        if it.version is None and it.key in seen:
            raise ImportFailed(
                f"{describe(it.commit)}: one entry gave it two commits: give one, with all events"
            )
        seen.add(it.key)
