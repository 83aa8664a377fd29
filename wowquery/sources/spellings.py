"""Finds out how a followed log spells UUIDs, and keeps any one of them from being spelled in two ways.

A reader's UUID is looked for in each spelling that the log has. So two spellings of one would be an aggregate
in two parts, or two tenants who see each other's rows.
"""

from collections.abc import Iterable, Iterator, Sequence

from wowquery.model.commits import StoredCommit
from wowquery.model.uuids import RoleAndText, SpellingsByRole, canonical, spelling_of, with_spellings
from wowquery.projections.log_reading import log_batches
from wowquery.sources.checkpoint import SourceCheckpoint
from wowquery.sources.errors import ImportFailed
from wowquery.sources.incoming import IncomingCommit
from wowquery.stores.roles import Log


class SpellingCheck:
    """Checks the UUIDs of each batch against those of one model's log.

    It reads the log, and holds its UUIDs, only for a role that has more than one spelling, which is rare.
    """

    def __init__(self, name: str, log: Log) -> None:
        self._name = name
        self._log = log
        self._round = 0
        self._found: tuple[SpellingsByRole, int] = {}, 0
        """While the checkpoint lacks them: the log's spellings, and the position up to which it was read."""
        self._start_over(frozenset())

    async def prepare(
        self, checkpoint: SourceCheckpoint, incoming: Sequence[IncomingCommit]
    ) -> SpellingsByRole:
        """Return the spellings that the log has with a batch, and read as much of it as `check` needs."""
        if checkpoint.round != self._round:
            self._round, self._found = checkpoint.round, ({}, 0)
            self._start_over(frozenset())
        if (spellings := checkpoint.spellings) is None:
            async for commits in log_batches(self._log, self._found[1]):
                self._found = with_spellings(self._found[0], _in_log(commits)), commits[-1].position
            spellings = self._found[0]
        spellings = with_spellings(spellings, _in_batch(incoming))
        mixed = frozenset(role for role, names in spellings.items() if len(names) > 1)
        if mixed != self._mixed:
            self._start_over(mixed)
        if mixed:
            async for commits in log_batches(self._log, self._read_up_to):
                self._note(commits)
        return spellings

    def check(self, incoming: Sequence[IncomingCommit]) -> None:
        """Raise `ImportFailed` if the log, with the batch that was prepared, spells a UUID in two ways."""
        if self._fault is not None:
            raise ImportFailed(self._fault)
        in_batch: dict[RoleAndText, str] = {}
        for key, text in self._by_uuid(_in_batch(incoming)):
            erased = self._erased.get(key, ())
            first = self._texts.get(key) or in_batch.setdefault(
                key, min(erased) if erased and text not in erased else text
            )
            if first != text:
                raise ImportFailed(_two_spellings(key[0], first, text))

    def _start_over(self, mixed: frozenset[str]) -> None:
        self._mixed, self._read_up_to = mixed, 0
        self._texts: dict[RoleAndText, str] = {}
        """How the log spells each UUID, by its role and its canonical form."""
        self._erased: dict[RoleAndText, set[str]] = {}
        """The same for erased ids. One that was erased before it came has a tombstone in each spelling."""
        self._fault: str | None = None

    def _note(self, commits: Sequence[StoredCommit]) -> None:
        for key, text in self._by_uuid(_in_log(commits)):
            if (first := self._texts.setdefault(key, text)) != text:
                reread = f"`wowquery rebuild {self._name} --reread`"
                self._fault = _two_spellings(key[0], first, text, f" and run {reread}")
        erasures = (it for it in commits if it.is_tombstone and it.request_id and it.operator is None)
        for key, text in self._by_uuid(("id", it.id) for it in erasures):
            self._erased.setdefault(key, set()).add(text)
        self._read_up_to = commits[-1].position

    def _by_uuid(self, identifiers: Iterable[RoleAndText]) -> Iterator[tuple[RoleAndText, str]]:
        """Yield those that are UUIDs in a role with several spellings, each after its role and UUID."""
        for role, text in identifiers if self._mixed else ():
            if role in self._mixed and spelling_of(text):
                yield (role, canonical(text)), text


def _in_log(commits: Iterable[StoredCommit]) -> Iterator[RoleAndText]:
    for it in commits:
        if not it.is_tombstone:
            yield from _by_role(it.tenant, it.id, it.owner, it.space)


def _in_batch(incoming: Iterable[IncomingCommit]) -> Iterator[RoleAndText]:
    for it in incoming:
        yield from _by_role(*it.key, it.commit.owner, it.commit.space)


def _by_role(tenant: str, id: str, owner: object, space: object) -> list[RoleAndText]:
    scope = [(role, str(it)) for role, it in (("owner", owner), ("space", space)) if it]
    return [("tenant", tenant), ("id", id), *scope]


def _two_spellings(role: str, first: str, second: str, then: str = "") -> str:
    return (
        f"the {role}s {first!r} and {second!r} spell the same UUID. If they are one {role}, have the source "
        f"read its column as UUIDs, with uuids=[...]{then}. If they are two, give it uuids=False"
    )
