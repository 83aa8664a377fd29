"""The record of one fault test: every call and fault, and what the stores held afterwards.

Times are by `time.monotonic`, which processes share.
"""

from math import inf
from typing import Any

from msgspec import Struct

READS = "load", "get", "list", "events", "past"
IN_DOUBT = "OutcomeUnknown", "Cancelled", "Killed"


class Request(Struct, frozen=True):
    """An append of one entry, which no other request has. It may be delivered any number of times."""

    id: str
    entry: str
    expected_version: int | None = None


class Seen(Struct):
    """An aggregate, as a read gave it."""

    version: int
    entries: list[str]


class Operation(Struct, omit_defaults=True):
    """One call of a plane. `kind` names the function of `worker.Calls` that makes it."""

    kind: str
    model: str = ""
    id: str = ""
    requests: list[Request] = []
    arguments: dict[str, Any] = {}
    strong: bool = False
    version: int | None = None
    cancel_after: float | None = None
    number: int = 0
    process: str = ""
    code: int = 0
    begin: float = 0.0
    end: float = inf
    waited: float = 0.0
    """Its seconds, less those in which its process was frozen or had no processor."""
    error: str | None = None
    """The name of what it raised, or `Cancelled`, or `Killed`."""
    message: str = ""
    result: Any = None
    left_behind: bool = False
    """When it ended, its process knew that rows beside the log were yet to be written."""
    rows: dict[str, Seen] = {}

    @property
    def is_unavailable(self):
        return self.error in ("StorageUnavailable", "OutcomeUnknown")

    def __str__(self):
        about = self.id or " ".join(f"{it.id}:{it.entry}" for it in self.requests)
        call = " ".join(filter(None, ["strong" * self.strong, self.kind, self.model, about]))
        outcome = f"{self.error} {self.message}" if self.error else self.result
        return f"#{self.number} {call} by {self.process}, {self.begin:.3f} to {self.end:.3f}: {outcome}"


class Fault(Struct):
    kind: str
    process: str
    begin: float
    end: float = inf


class Dump(Struct):
    """The entries that were anywhere in the stores, by table or file, whatever the code made of them."""

    begin: float
    tables: dict[str, list[str]]
    files: dict[str, list[str]] = {}


class Logged(Struct):
    """A commit. A tombstone has version 0 and no entry."""

    position: int
    sequence: int
    id: str
    version: int
    entry: str | None


class Projection(Struct):
    """One code's generations of a model in one store, once they have caught up."""

    model: str
    code: int
    store: str
    snapshots: dict[str, tuple[int, str]]
    """Each aggregate's version, and the `repr` of its state."""
    events: list[tuple[str, int, str]]


class History(Struct):
    freezing_blocks: bool = True
    """Whether the store lets a frozen process hold the others up."""
    operations: list[Operation] = []
    faults: list[Fault] = []
    dumps: list[Dump] = []
    """The last was taken after every process had ended."""
    logs: dict[str, list[Logged]] = {}
    projections: list[Projection] = []
