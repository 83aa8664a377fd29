"""The base classes that a store plugin implements, for each of the three roles that it can play.

- `Views`, `View` and `Records` keep generations of snapshots and event records, and answer queries.
- `Logs` and `Log` keep commits.
- `Tables` and `Records` read datasets that something else writes.

The abstract methods are required. The others have a default, which a store overrides where it has a faster
way.

Every method raises only `WowError`: `StorageUnavailable` if the store cannot be reached, else
`StorageFailed` or `QueryFailed`, with the driver's error as the cause and no stored value in the message.
Cancelling a call returns at once, stops its work in the store and frees what it held.

A call ends within the context's `write_timeout`, and a connection that misses it is dropped. The exceptions
are queries, which have their caller's timeout, and the making or migrating of tables and indexes.
No call leaves anything locked when it returns, and every time that is stored is by the store's clock.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from wowquery.ir.statements import Bindings, Capabilities, CountStatement, Grouping, Select, Statement
from wowquery.model.commits import AggregateKey, CommitHeader, Receipt, StoredCommit
from wowquery.model.dataset import Dataset
from wowquery.model.identifiers import DEFAULT_TENANT
from wowquery.stores.values import (
    Changes,
    Checkpoint,
    Generation,
    GenerationInfo,
    Head,
    HistorySnapshot,
    Loaded,
    StoreExplanation,
)

_PAGE_SIZE = 1000
_HEADERS_PAGE_SIZE = 128


class Records(ABC):
    """Runs statements on one set of records: a generation's, or a dataset's rows.

    Extend this class to translate statements to the store's own language, or `ScanningRecords` to have them
    evaluated in Python.
    """

    capabilities: Capabilities = Capabilities()
    """The features that it lacks. The planner refuses a query that needs one."""

    @abstractmethod
    async def select(self, select: Select, bindings: Bindings) -> Sequence[bytes]:
        """The records that the statement selects, in its order, each as the JSON that was stored."""

    @abstractmethod
    async def count(self, count: CountStatement, bindings: Bindings) -> int:
        """The number of records that match, up to the statement's limit."""

    @abstractmethod
    async def page(
        self, select: Select, count: CountStatement, bindings: Bindings
    ) -> tuple[Sequence[bytes], int]:
        """The answers of `select` and of `count`, which have one condition, with no write between the two."""

    @abstractmethod
    async def group(self, grouping: Grouping, bindings: Bindings) -> Sequence[Sequence[Any]]:
        """A row for each group. Values are keys: a decimal is a `Decimal`, an instant is microseconds."""

    @abstractmethod
    async def explain(self, statement: Statement, bindings: Bindings) -> StoreExplanation:
        """How the store would run the statement."""


class View(ABC):
    """A handle on one generation in one store. Its methods raise `StorageFailed` once that is dropped."""

    generation: Generation

    records: Records
    """Answers queries on the generation.

    A store that joins event records to snapshots shows none past the snapshots' checkpoint. Other code may
    have written those, and they may belong to an owner that the snapshots do not show yet.
    """

    shares_bodies: bool = False
    """Whether it reads events from the log in the same store, and so takes rows whose `record` is empty."""

    @abstractmethod
    async def checkpoint(self, *, fresh: bool = True) -> Checkpoint:
        """How far the generation has followed its log.

        Unless `fresh`, it is read from the server that answers queries. Every cached count calls this.
        """

    @abstractmethod
    async def load(self, keys: Collection[AggregateKey]) -> Mapping[AggregateKey, bytes]:
        """The snapshot records of those of these aggregates that exist, never from a replica."""

    @abstractmethod
    async def set_aside(self, after: int) -> Sequence[bytes]:
        """The JSON of each `SetAsideRecord` past this position, in any order, never from a replica."""

    @abstractmethod
    async def advance(self, before: Checkpoint, after: Checkpoint, changes: Changes) -> bool:
        """Write a follower's batch, and move the checkpoint to `after`. Returns whether it did.

        It does so only if the stored position, epoch and cursor are still those of `before`.

        `after` counts the changes' `unkeyed` already. It is stored only once the rows are visible, or if it
        has a `cursor`, durable. A store that holds logs does both at once. Any other must keep a row from
        being replaced by one with a lower `position`, and from being written once `Views.erase` has raised
        the epoch. The same holds for a `SetAsideRecord`.
        """

    @abstractmethod
    async def lease(self, holder: str, seconds: float) -> bool:
        """Take or renew the right to build the generation, so that processes do not all do that work.

        Returns False if another holder has it. 0 seconds gives it up.
        """

    async def create_indexes(self) -> None:  # noqa: B027
        """Create or check the indexes that the schema declares, as `ddl` says. By default there are none."""

    async def history_snapshot(self, key: AggregateKey, version: int) -> bytes | None:
        """The record of an aggregate's latest history snapshot at or before a version, never from a replica.

        The default is for a copy, which is given none. A store that holds logs must keep `Changes.history`.
        """
        return None

    async def history_snapshots(self, keys: Collection[AggregateKey]) -> Sequence[HistorySnapshot] | None:
        """All those of up to a thousand aggregates, in any order, never from a replica.

        By default it gives `None`, and they are then read one at a time.
        """
        return None

    async def claimants(self, digests: Collection[str]) -> Mapping[str, Sequence[AggregateKey]]:
        """The aggregates that hold each digest, in order, never from a replica. A free digest is left out.

        The default is for a copy, which is given none. A store that holds logs must keep `Changes.claims`.
        """
        return {}


class Views(ABC):
    """The role of a store that keeps generations: it opens, lists, swaps, drops and erases from them."""

    @abstractmethod
    async def view(self, generation: Generation) -> View:
        """Open a generation, and create or check its tables, as the store's `ddl` says. Indexes may wait."""

    @abstractmethod
    async def generations(self, model: str) -> Sequence[GenerationInfo]:
        """Every generation of a model that the store holds, whichever code made it, ordered by id."""

    @abstractmethod
    async def touch(self, generations: Sequence[Generation]) -> None:
        """Note that these generations are in use now, so that `prune` keeps them. Some may not exist.

        It takes no lock that a dead caller could keep.
        """

    @abstractmethod
    async def promote(self, staged: Generation, live: Generation) -> bool:
        """End a rebuild: put `staged`'s rows and checkpoint in the place of `live`'s, at once.

        The new epoch is above `live`'s. Views of `live`, in any process, go on working, and `staged` is gone.
        It does nothing and returns False if its tables cannot be locked at once, or unless
        `Checkpoint.can_replace` holds at that moment.
        """

    @abstractmethod
    async def drop(self, model: str, generation_id: str) -> bool:
        """Delete a generation. It does nothing and returns False if its tables cannot be locked at once."""

    @abstractmethod
    async def erase(self, model: str, generation_id: str, tombstones: Sequence[StoredCommit]) -> None:
        """Remove the tombstones' aggregates from a copy, if that exists.

        It also raises the checkpoint's `epoch`, and moves its `erased` to the last tombstone. The tombstones
        are in order. Those at or before `Checkpoint.erased_up_to` are passed over, since the id may have been
        used again. If all are, nothing changes. A row at a tombstone's own position is a redacted one, and
        must outlast a call that is slow to apply that tombstone.
        """

    @abstractmethod
    async def scrub(self, model: str, erased: int) -> None:
        """Overwrite what erased aggregates left in the store's files and statistics, or raise.

        `erased` is the last tombstone's position. Every process calls it, so a repeat should cost little.
        """

    async def checkpoints(self, generations: Sequence[Generation]) -> Sequence[Checkpoint | None]:
        """Each generation's checkpoint, or `None` if it was dropped.

        Every process polls this. By default it lists the generations of each model.
        """
        found = {
            (model, info.id): info.checkpoint
            for model in {generation.model for generation in generations}
            for info in await self.generations(model)
        }
        return [found.get((generation.model, generation.id)) for generation in generations]


class Log(ABC):
    """One model's commits, never read from a replica. Positions start at 1, and erasure leaves gaps."""

    @abstractmethod
    async def head(self) -> Head:
        """The end of the log."""

    @abstractmethod
    async def read(self, after: int, limit: int) -> Sequence[StoredCommit]:
        """The first commits with positions above `after`, in order, tombstones included."""

    @abstractmethod
    async def history(self, key: AggregateKey, after: int, limit: int) -> Sequence[StoredCommit]:
        """One aggregate's first commits with versions above `after`, ordered by version.

        -1 includes the tombstone of its erasure, and -2 that of its redaction too.
        """

    @abstractmethod
    async def histories(self, after: tuple[str, str, int], up_to: int, limit: int) -> Sequence[StoredCommit]:
        """The commits up to a position, ordered by (tenant, id, version), that come after that triple.

        A build reads the log in this order, aggregate by aggregate. Tombstones are left out.
        """

    @abstractmethod
    async def requests(self, wanted: Collection[tuple[str, str, str]]) -> Sequence[StoredCommit]:
        """The commits and tombstones that have these (tenant, id, request id), to detect a repeated append.

        In a followed log, several commits may have one of them. Any one of those will do.
        """

    @abstractmethod
    async def erased_requests(self, digests: Collection[str]) -> Mapping[str, Receipt]:
        """The receipts, by digest, that earlier writes stored as their `Write.erased_requests`."""

    @abstractmethod
    async def all_erased_requests(self, after: str, limit: int) -> Mapping[str, Receipt]:
        """The first of all those receipts whose digests are above `after`, in the order of their digests."""

    @abstractmethod
    async def reserve(self, holder: str, seconds: float) -> bool:
        """Have other holders' writes refused for a while, so that a writer that keeps losing gets through.

        Returns False if another holder has reserved the log. 0 seconds gives the reservation up, and so does
        the holder's own next write that is stored.
        """

    async def load(self, snapshots: View, keys: Collection[AggregateKey]) -> Loaded:
        """All that an append needs before it folds. The view is in the same store as this log.

        By default it takes three calls, where a server can answer in one round trip.
        """
        checkpoint, records = await snapshots.checkpoint(), dict(await snapshots.load(keys))
        return Loaded(await self.head(), checkpoint, records)

    async def headers(self, after: int, limit: int) -> Sequence[CommitHeader]:
        """The headers of the commits that `read` gives, to learn which tenants another process has written.

        By default it reads the whole commits, a few at a time.
        """
        found: list[CommitHeader] = []
        while (size := min(limit - len(found), _HEADERS_PAGE_SIZE)) > 0:
            page = await self.read(found[-1].position if found else after, size)
            found += [CommitHeader(it.position, it.tenant, it.id, it.version, it.time) for it in page]
            if len(page) < size:
                break
        return found

    async def tombstones(self, after: int, limit: int) -> Sequence[StoredCommit]:
        """The first tombstones with positions above `after`. By default it reads the log from there."""
        found: list[StoredCommit] = []
        async for page in self._pages(after):
            found += [commit for commit in page if commit.is_tombstone]
            if len(found) >= limit:
                break
        return found[:limit]

    async def first_after(self, key: AggregateKey, time: int) -> int | None:
        """The lowest version of an aggregate whose commit is later than `time`. By default it reads them."""
        version = 0
        while page := await self.history(key, version, _PAGE_SIZE):
            if later := [commit.version for commit in page if commit.time > time]:
                return later[0]
            version = page[-1].version
        return None

    async def size(self) -> int:
        """How many commits the log holds, not counting tombstones. By default it reads them all."""
        return sum([sum(not commit.is_tombstone for commit in page) async for page in self._pages(0)])

    async def has_named_tenant(self) -> bool:
        """Whether a commit, other than a tombstone, is in any tenant but `DEFAULT_TENANT`.

        By default it reads the log until it finds one.
        """
        async for page in self._pages(0):
            if any(commit.tenant != DEFAULT_TENANT and not commit.is_tombstone for commit in page):
                return True
        return False

    async def _pages(self, after: int) -> AsyncIterator[Sequence[StoredCommit]]:
        while page := await self.read(after, _PAGE_SIZE):
            yield page
            after = page[-1].position


class Inline(NamedTuple):
    """Changes to a generation in the log's own store, which are stored in one write with their commits.

    They are stored, and the checkpoint moves to the new head, only if it was at the head, with no cursor and
    with this epoch, if one is given. If not, the commits are stored all the same.
    """

    view: View
    changes: Changes
    epoch: int | None = None
    takes: Collection[str] = ()
    """Those digests of `changes.claims` that are newly taken. If there are any, the whole write is refused
    unless the changes are stored, and unless each aggregate that held one before is a key of those claims."""


class Write(Struct):
    """New commits for one log. They and their rows are numbered from 1: the store adds the head's position.

    Each tombstone removes its aggregate from the log and from every generation of the model in this store,
    of any code, and raises their epochs. All those removals come first, and then all that the write adds.
    """

    log: Log
    seen: int
    """The write is refused if one of its aggregates has a commit or a tombstone after this position."""
    commits: Sequence[StoredCommit] = ()
    """In the order of their positions. The last is numbered above 0, and becomes the head."""
    digest: str = ""
    """Identifies the last commit. It goes into the checkpoints that the write moves."""
    inline: Sequence[Inline] = ()
    erased_requests: Mapping[str, Receipt] = {}
    """The receipts of the requests that its tombstones erase, by digest, so that a repeat stores nothing.
    They are kept for good, and one that is there already stays as it is."""
    source: tuple[bytes | None, bytes] | None = None
    """`Head.source`, before and after. The write is refused unless the head has the former, at `seen`."""
    guards: Sequence[AggregateKey] = ()
    """Aggregates that it does not write, but that refuse it as its own do. It then needs no commits."""
    exact: bool = False
    """Whether it is refused unless the head is at `seen`, and so can say where each commit goes.

    Its numbers may then have gaps. The commits and rows of an aggregate that it has a tombstone for, above 0,
    may be numbered 0 or below, which puts them at the earlier positions that the tombstone has freed. A
    commit whose `sequence` is not 0 keeps it, even a negative one.
    """

    @property
    def kept_sequence(self) -> int:
        """The highest sequence that one of its commits keeps, or 0 if none is above that."""
        return max([0, *(each.sequence for each in self.commits)]) if self.exact else 0


class Written(NamedTuple):
    """The result of a `Write` that was stored."""

    head: Head
    """The log's end just after the write."""
    checkpoints: Sequence[Checkpoint | None]
    """For each `Inline`, its new checkpoint, or `None` if its changes were not stored."""


class Logs(ABC):
    """The role of a store that keeps logs: it opens them and writes to them. Such a store has `Views` too."""

    @abstractmethod
    async def log(self, model: str) -> Log:
        """Open a model's log, and create or check its tables, as the store's `ddl` says."""

    @abstractmethod
    async def has_log(self, model: str) -> bool:
        """Whether the store holds a log of that name, in any format. It creates and migrates nothing."""

    @abstractmethod
    async def names(self) -> Sequence[str]:
        """Every name that has a log or a description, sorted."""

    @abstractmethod
    async def description(self, model: str) -> bytes | None:
        """The JSON that says which event types have been written to a model's log, never from a replica.

        It is opaque to the store, and up to a few megabytes. It needs no log of that name, and makes none.
        What all models share is created or checked, as the store's `ddl` says.
        """

    @abstractmethod
    async def replace_description(self, model: str, before: bytes | None, after: bytes) -> bool:
        """Store `after` if the description is still `before`, whichever process wrote that."""

    @abstractmethod
    async def write(self, writes: Sequence[Write], holder: str) -> Sequence[Written] | None:
        """Store the writes durably, each in its own log. If one is refused, store none and return `None`.

        Their commits get one `sequence`, above that of any write that has returned and of any earlier write
        to one of these logs. It is also above any that a `Write.exact`, of these or an earlier one, has kept.
        `OutcomeUnknown` says that the store was lost while it may have stored them.
        Call the context's `on_append` afterwards, or queries are not held back when writes slow down.
        """

    @abstractmethod
    async def high_water_mark(self, models: Sequence[str]) -> int:
        """A `sequence` up to which these logs are complete. It takes in their writes that have returned."""

    @abstractmethod
    async def probe(self) -> None:
        """The health check: return once a write could get its locks. Raise if the store takes no writes."""

    async def heads(self, models: Sequence[str]) -> Sequence[Head]:
        """The end of each of these logs. Every process polls this. By default it opens and asks each log."""
        return [await (await self.log(model)).head() for model in models]


class Tables(ABC):
    """The role of a store that serves datasets: tables or files that something else writes."""

    @abstractmethod
    async def table(self, dataset: Dataset[Any]) -> Records:
        """Open a dataset read-only. `ModelError` names the column where its declaration does not fit."""
