"""Works out from a history when each entry was stored, where in its log, and when it was erased.

An *entry* is the unique text that one append carries, by which the checker traces it.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from math import inf

from tests.faults.history import IN_DOUBT, Operation, Request


@dataclass
class Entry:
    """All that a history shows about one entry."""

    model: str
    request: Request
    deliveries: list[tuple[Operation, str]] = field(default_factory=list)
    """Each with its outcome: `stored`, `refused` or `in doubt`."""
    versions: set[int] = field(default_factory=set)
    positions: set[int] = field(default_factory=set)
    predecessors: set[str | None] = field(default_factory=set)
    sequence: int | None = None
    """Set if it is in the log at the end."""
    stored_after: float = inf
    stored_by: float = inf
    """When a call that acknowledged or showed it first ended."""
    kept_until: float = inf
    """No erasure that could have removed it began before this."""
    gone_by: float = inf
    """When an erasure that began after `stored_by` first returned."""

    @property
    def name(self):
        return self.request.entry

    @property
    def key(self):
        return self.model, self.request.id

    @property
    def position(self):
        return min(self.positions, default=None)

    @property
    def is_logged(self):
        return self.sequence is not None

    @property
    def is_known_stored(self):
        return self.is_logged or self.stored_by < inf

    def __str__(self):
        return f"{self.name} of {self.model} {self.request.id}"


class Entries:
    """Every entry of a history, by name, by aggregate and by model."""

    def __init__(self, history):
        self.by_name = {}
        self.by_key = defaultdict(list)
        self.by_model = defaultdict(list)
        self.erasures = defaultdict(list)
        for call in history.operations:
            self._add_deliveries(call)
            if call.kind == "erase":
                self.erasures[call.model, call.id].append(call)
        for call in history.operations:
            for row in call.rows.values():
                self._add_read(row.entries, call.end)
        for log in history.logs.values():
            self._add_log(log)
        for entry in self:
            self._add_erasures(entry)

    def __iter__(self):
        return iter(self.by_name.values())

    def _add_deliveries(self, call):
        for index, request in enumerate(call.requests):
            if (entry := self.by_name.get(request.entry)) is None:
                entry = self.by_name[request.entry] = Entry(call.model, request)
                self.by_key[entry.key].append(entry)
                self.by_model[entry.model].append(entry)
            outcome = _outcome(call, index)
            entry.deliveries.append((call, outcome))
            if outcome != "refused":
                entry.stored_after = min(entry.stored_after, call.begin)
            if outcome == "stored":
                entry.stored_by = min(entry.stored_by, call.end)
            if outcome == "stored" and call.kind == "append":
                entry.versions.add(call.result[0])
                entry.positions.add(call.result[1])

    def _add_read(self, names, time):
        for version, (predecessor, name) in enumerate(zip([None, *names], names, strict=False), 1):
            if entry := self.by_name.get(name):
                entry.versions.add(version)
                entry.predecessors.add(predecessor)
                entry.stored_by = min(entry.stored_by, time)

    def _add_log(self, log):
        last = {}
        for commit in log:
            if entry := self.by_name.get(commit.entry):
                entry.versions.add(commit.version)
                entry.positions.add(commit.position)
                entry.predecessors.add(last.get(commit.id))
                entry.sequence = commit.sequence
            last[commit.id] = commit.entry

    def _add_erasures(self, entry):
        for erasure in self.erasures[entry.key]:
            if not erasure.error and erasure.begin > entry.stored_by:
                entry.gone_by = min(entry.gone_by, erasure.end)
            # One that raised may take effect at any later time.
            may_follow = erasure.error or (erasure.result and erasure.end > entry.stored_after)
            if may_follow and not entry.is_logged:
                entry.kept_until = min(entry.kept_until, erasure.begin)


def _outcome(call, index):
    if not call.error or (call.kind == "append_all" and index < (call.result or 0)):
        return "stored"
    return "in doubt" if call.error in IN_DOUBT else "refused"
