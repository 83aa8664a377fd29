"""The roles that a store can play: `Log`, `Views` and `Tables`.

Every method raises only `WowError`: `StorageUnavailable` if the store cannot be reached, else
`StorageFailed` or `QueryFailed`, with the driver's error as the cause and no stored value in the message.
Cancelling a call stops its work in the store and frees what it held.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from wowquery.model.commits import AggregateKey, StoredCommit
from wowquery.model.dataset import Dataset
from wowquery.plan.capabilities import Capabilities
from wowquery.plan.statements import Call, Grouping, Select, Statement, Tally
from wowquery.stores.values import Changes, Checkpoint, Explained, Generation, GenerationInfo, Head


class Records(Protocol):
    """Snapshots, event records or a dataset's rows, ready to be queried."""

    @property
    def capabilities(self) -> Capabilities: ...

    async def select(self, select: Select, call: Call) -> Sequence[bytes]:
        """Each record as finished JSON."""

    async def count(self, tally: Tally, call: Call) -> int: ...

    async def page(self, select: Select, tally: Tally, call: Call) -> tuple[Sequence[bytes], int]:
        """Both, from one view of the store."""

    async def group(self, grouping: Grouping, call: Call) -> Sequence[Sequence[Any]]:
        """Values come back as keys: a decimal as `Decimal`, an instant as microseconds, and so on."""

    async def explain(self, statement: Statement, call: Call) -> Explained: ...


class View(Protocol):
    """One generation in one store."""

    @property
    def generation(self) -> Generation: ...

    @property
    def snapshots(self) -> Records: ...

    @property
    def events(self) -> Records: ...

    async def checkpoint(self, *, fresh: bool = True) -> Checkpoint:
        """Unless `fresh`, it is read from the server that answers queries. Every cached count asks."""

    async def load(self, keys: Collection[AggregateKey]) -> Mapping[AggregateKey, bytes]:
        """The latest snapshot records of those that exist, never from a replica."""

    async def advance(self, since: int, changes: Changes) -> bool:
        """Write the changes and move the checkpoint, if it is still at `since`; say whether it was.

        The checkpoint moves only once the rows are visible. A store that cannot do both at once must keep
        a row from being replaced by one with a lower `position`.
        """

    async def lease(self, holder: str, seconds: float) -> bool:
        """Take or renew the right to build, unless another holder has it. 0 seconds gives it up."""

    async def report(self, error: str | None) -> None:
        """Record why the follower stopped, or that it did not, and that the generation is in use now."""


class Views(Protocol):
    """Keeps generations."""

    async def view(self, generation: Generation) -> View:
        """Create, update or check the generation's tables and indexes, as the store's `ddl` says."""

    async def generations(self, model: str) -> Sequence[GenerationInfo]: ...

    async def promote(self, staged: Generation, live: Generation) -> None:
        """Put `staged`'s rows and checkpoint in the place of `live`'s at once, and raise its epoch.

        Views of `live`, in any process, go on working. `staged` is gone afterwards.
        """

    async def drop(self, model: str, generation_id: str) -> None: ...

    async def erase(self, model: str, key: AggregateKey) -> None:
        """Remove an aggregate from every generation, of any code, and raise their epochs."""


class Transaction(Protocol):
    """Holds a model's lock, against every process. Leaving it without `commit` writes nothing."""

    @property
    def head(self) -> Head: ...

    @property
    def checkpoint(self) -> Checkpoint:
        """The view's. Nothing else moves it while the lock is held."""

    async def load(self, keys: Collection[AggregateKey]) -> Mapping[AggregateKey, bytes]:
        """As `View.load`."""

    async def read(self, after: int, limit: int) -> Sequence[StoredCommit]:
        """As `Log.read`."""

    async def history(self, key: AggregateKey) -> Sequence[StoredCommit]:
        """All of an aggregate's commits by version, its tombstone first if it has one."""

    async def has_named_tenant(self) -> bool:
        """As `Log.has_named_tenant`."""

    async def requests(self, wanted: Collection[tuple[str, str, str]]) -> Sequence[StoredCommit]:
        """The commits that have these (tenant, id, request id), tombstones too.

        In a log that is a copy, several commits may have one of them. Any one of those will do.
        """

    async def commit(self, commits: Sequence[StoredCommit], head: Head, changes: Changes) -> None:
        """Store all three durably, or nothing; `OutcomeUnknown` if the store was lost meanwhile.

        For a tombstone, the aggregate's other commits are removed first, and so is the aggregate from
        every generation in this store, as by `Views.erase`.
        """


class Log(Protocol):
    """One model's commits. Positions start at 1 and follow commit order; erasure leaves gaps."""

    async def head(self) -> Head:
        """Never from a replica, as for all of a log's reads."""

    async def read(self, after: int, limit: int) -> Sequence[StoredCommit]:
        """Commits by position, tombstones included."""

    async def history(self, key: AggregateKey, after: int, limit: int) -> Sequence[StoredCommit]:
        """An aggregate's commits with versions above `after`, by version. -1 includes its tombstone."""

    async def size(self) -> int:
        """How many commits it holds, not counting tombstones."""

    async def has_named_tenant(self) -> bool:
        """Whether a commit, other than a tombstone, is in any tenant but `DEFAULT_TENANT`."""

    def transaction(self, view: View) -> AbstractAsyncContextManager[Transaction]:
        """Wait for the model's lock. The view is one of this store's."""


class Logs(Protocol):
    """Keeps logs. A store that does also keeps views."""

    async def log(self, model: str) -> Log:
        """Create, update or check the model's log, as the store's `ddl` says."""


class Tables(Protocol):
    """Reads tables that something else writes."""

    async def table(self, dataset: Dataset[Any]) -> Records:
        """Open it read-only. `ModelError`, naming the column, if the declaration does not fit."""
