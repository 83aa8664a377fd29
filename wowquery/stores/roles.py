"""The roles that a store can play: `Logs`, `Views` and `Tables`.

Every method raises only `WowError`: `StorageUnavailable` if the store cannot be reached, else
`StorageFailed` or `QueryFailed`, with the driver's error as the cause and no stored value in the message.
Cancelling a call returns at once, stops its work in the store and frees what it held.

A call ends within the context's `write_timeout`, and a connection that misses it is dropped. The exceptions
are queries, which have their caller's timeout, and the making or migrating of tables and indexes.
No call leaves anything locked when it returns, and every time that is stored is by the store's clock.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from msgspec import Struct

from wowquery.ir.statements import Bindings, Capabilities, CountStatement, Grouping, Select, Statement
from wowquery.model.commits import AggregateKey, Receipt, StoredCommit
from wowquery.model.dataset import Dataset
from wowquery.stores.values import (
    Changes,
    Checkpoint,
    Generation,
    GenerationInfo,
    Head,
    Loaded,
    StoreExplanation,
)


class Records(Protocol):
    """Snapshots, event records or a dataset's rows, ready to be queried."""

    @property
    def capabilities(self) -> Capabilities: ...

    async def select(self, select: Select, call: Bindings) -> Sequence[bytes]:
        """Each record as finished JSON."""

    async def count(self, tally: CountStatement, call: Bindings) -> int: ...

    async def page(
        self, select: Select, tally: CountStatement, call: Bindings
    ) -> tuple[Sequence[bytes], int]:
        """Both, from one view of the store."""

    async def group(self, grouping: Grouping, call: Bindings) -> Sequence[Sequence[Any]]:
        """Values come back as keys: a decimal as `Decimal`, an instant as microseconds, and so on."""

    async def explain(self, statement: Statement, call: Bindings) -> StoreExplanation: ...


class View(Protocol):
    """One generation in one store. Once that is dropped, its methods raise `StorageFailed`."""

    @property
    def generation(self) -> Generation: ...

    @property
    def records(self) -> Records:
        """A store that joins event records to snapshots shows none past the snapshots' checkpoint.

        Other code may have written those, and they may belong to an owner that the snapshots do not show yet.
        """

    @property
    def shares_bodies(self) -> bool:
        """Whether it reads events from the log beside it, and so takes rows whose `record` is empty."""

    async def create_indexes(self) -> None:
        """Create or check the indexes that the schema declares, as the store's `ddl` says."""

    async def checkpoint(self, *, fresh: bool = True) -> Checkpoint:
        """Unless `fresh`, it is read from the server that answers queries. Every cached count asks."""

    async def load(self, keys: Collection[AggregateKey]) -> Mapping[AggregateKey, bytes]:
        """The latest snapshot records of those that exist, never from a replica."""

    async def history_snapshot(self, key: AggregateKey, version: int) -> bytes | None:
        """The record of the latest history snapshot at or before a version, never from a replica."""

    async def set_aside(self, after: int) -> Sequence[bytes]:
        """The `SetAsideRecord`s with positions above this, in any order, never from a replica."""

    async def advance(self, before: Checkpoint, after: Checkpoint, changes: Changes) -> bool:
        """Write the changes and store `after`, if the position, epoch and cursor are still those of `before`.

        `after` counts the changes' `unkeyed` already. It is stored only once the rows are visible. A store
        that cannot do both at once must keep a row from being replaced by one with a lower `position`, and
        from being written once `Views.erase` has raised the epoch. The same holds for a `SetAsideRecord`.
        """

    async def lease(self, holder: str, seconds: float) -> bool:
        """Take or renew the right to build, unless another holder has it. 0 seconds gives it up."""


class Views(Protocol):
    """Keeps generations."""

    async def view(self, generation: Generation) -> View:
        """Create or check the generation's tables, as the store's `ddl` says. Indexes may wait."""

    async def generations(self, model: str) -> Sequence[GenerationInfo]:
        """Those of any code, by id."""

    async def checkpoints(self, generations: Sequence[Generation]) -> Sequence[Checkpoint | None]:
        """Each one's, or `None` if it was dropped. It is the poll, so it takes one statement for them all."""

    async def touch(self, generations: Sequence[Generation]) -> None:
        """Note that those that exist are in use now. It takes no lock that a dead caller could keep."""

    async def promote(self, staged: Generation, live: Generation) -> bool:
        """Put `staged`'s rows and checkpoint in the place of `live`'s at once, with an epoch above `live`'s.

        Views of `live`, in any process, go on working, and `staged` is gone. It does nothing and gives False
        if its tables cannot be had at once, or unless `Checkpoint.can_replace` holds at that moment.
        """

    async def drop(self, model: str, generation_id: str) -> bool:
        """It does nothing and gives False if its tables cannot be had at once."""

    async def erase(self, model: str, generation_id: str, tombstones: Sequence[StoredCommit]) -> None:
        """Remove aggregates from a copy, if it exists, raise its epoch and move `erased` to the last one.

        The tombstones are in order. Those at or before the checkpoint's `position` or `erased` are passed
        over, since the id may have been used again. If all are, nothing changes.
        """

    async def scrub(self, model: str, erased: int) -> None:
        """Overwrite what erased aggregates left in files and statistics, or raise.

        `erased` is the last tombstone's position. Every process calls it, so a repeat should cost little.
        """


class Log(Protocol):
    """One model's commits, never read from a replica. Positions start at 1, and erasure leaves gaps."""

    async def head(self) -> Head: ...

    async def load(self, snapshots: View, keys: Collection[AggregateKey]) -> Loaded:
        """What an append folds from, in one round trip. The view is beside this log."""

    async def read(self, after: int, limit: int) -> Sequence[StoredCommit]:
        """Commits by position, tombstones included."""

    async def tombstones(self, after: int, limit: int) -> Sequence[StoredCommit]:
        """As `read`, with only the tombstones."""

    async def history(self, key: AggregateKey, after: int, limit: int) -> Sequence[StoredCommit]:
        """An aggregate's commits with versions above `after`, by version. -1 includes its tombstone."""

    async def histories(self, after: tuple[str, str, int], up_to: int, limit: int) -> Sequence[StoredCommit]:
        """The commits up to a position, by tenant, id and version, after those three. No tombstones."""

    async def first_after(self, key: AggregateKey, time: int) -> int | None:
        """The lowest version of an aggregate whose commit's time is later than this."""

    async def requests(self, wanted: Collection[tuple[str, str, str]]) -> Sequence[StoredCommit]:
        """The commits that have these (tenant, id, request id), tombstones too.

        In a followed log, several commits may have one of them. Any one of those will do.
        """

    async def erased_requests(self, digests: Collection[str]) -> Mapping[str, Receipt]:
        """Those of these that a write has given as its `erased_requests`."""

    async def size(self) -> int:
        """How many commits it holds, not counting tombstones."""

    async def has_named_tenant(self) -> bool:
        """Whether a commit, other than a tombstone, is in any tenant but `DEFAULT_TENANT`."""

    async def reserve(self, holder: str, seconds: float) -> bool:
        """Have other holders' writes refused for a while, unless one of them has done so. 0 gives it up.

        The holder's own next write that is stored gives it up too. False says that another has it.
        """


class Inline(NamedTuple):
    """Changes that are stored with their commits, to a view beside the log.

    They are stored, and the checkpoint moves to the new head, only if it was at the head, with no cursor and
    with this epoch, if one is given. If not, the commits are stored all the same.
    """

    view: View
    changes: Changes
    epoch: int | None = None


class Write(Struct):
    """Finished commits for one log. They and their rows are numbered from 1: the store adds its position.

    A tombstone comes before any other commit of its aggregate. It first removes the aggregate from the log
    and from every generation of the model in this store, of any code, and raises their epochs.
    """

    log: Log
    seen: int
    """It is refused if an aggregate that it writes has a commit or a tombstone after this position."""
    commits: Sequence[StoredCommit] = ()
    digest: str = ""
    """Of the last commit, for the checkpoints."""
    inline: Sequence[Inline] = ()
    erased_requests: Mapping[str, Receipt] = {}
    """By digest. They are kept for good, and one that is there already stays as it is."""
    source: tuple[bytes | None, bytes] | None = None
    """The head's `source`, before and after. It is refused unless the head has the former, at `seen`."""


class Written(NamedTuple):
    head: Head
    """Just after the write."""
    checkpoints: Sequence[Checkpoint | None]
    """For each `Inline`, its new checkpoint, or `None` if its changes were not stored."""


class Logs(Protocol):
    """Keeps logs. A store that does also keeps views."""

    async def log(self, model: str) -> Log:
        """Create or check the model's log, as the store's `ddl` says."""

    async def has_log(self, model: str) -> bool:
        """Whether it holds a log of that name, in any format. It creates and migrates nothing."""

    async def description(self, model: str) -> bytes | None:
        """The JSON that says what has been written to a model's log, never from a replica.

        It is opaque to the store, and up to a few megabytes. It needs no log of that name, and makes none.
        What all models share is created or checked, as the store's `ddl` says.
        """

    async def replace_description(self, model: str, before: bytes | None, after: bytes) -> bool:
        """Store `after` if the description is still `before`, whichever process wrote that."""

    async def heads(self, models: Sequence[str]) -> Sequence[Head]:
        """It is the poll, so it takes one statement for them all."""

    async def write(self, writes: Sequence[Write], holder: str) -> Sequence[Written] | None:
        """Store all of them durably, each in a different log, or none if one is refused, and give `None`.

        Their commits get one `sequence`, above that of any write that has returned and of any earlier write
        to one of these logs. `OutcomeUnknown` says that the store was lost while it may have stored them.
        """

    async def high_water_mark(self, models: Sequence[str]) -> int:
        """A `sequence` up to which these logs are complete. It takes in their writes that have returned."""

    async def probe(self) -> None:
        """Return once a write could get its locks, storing nothing. Raise if the store takes no writes."""


class Tables(Protocol):
    """Reads tables that something else writes."""

    async def table(self, dataset: Dataset[Any]) -> Records:
        """Open it read-only. `ModelError`, naming the column, if the declaration does not fit."""
