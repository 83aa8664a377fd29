"""Checks a fault test's history against what the manual promises. Each rule yields its violations."""

from bisect import bisect_left
from collections import Counter, defaultdict
from itertools import accumulate, pairwise
from math import inf
from typing import NamedTuple

from tests.faults.application import ACCOUNT, MODELS, WRITE_TIMEOUT, Booked, evolve
from tests.faults.entries import Entries
from tests.faults.history import IN_DOUBT, READS

HEALTH_LAG = 1.25
"""Seconds for which health may give an earlier finding."""
EXPECTED = *IN_DOUBT, "VersionConflict", "StorageUnavailable", "NotCaughtUp", "QueryTimeout", "Busy"
TIMEOUTS = defaultdict(lambda: 2, append_all=4, erase=6, close=6, open=inf, rebuild=inf)
"""How many write timeouts a call may wait. A bulk append, an erasure and closing take several steps."""

RULES = []


class Violation(NamedTuple):
    rule: str
    message: str

    def __str__(self):
        return f"{self.rule}: {self.message}"


def violations(history):
    entries = Entries(history)
    return [Violation(rule.__name__, message) for rule in RULES for message in rule(history, entries)]


def rule(function):
    RULES.append(function)
    return function


@rule
def nothing_is_lost(history, entries):
    tombstones = _tombstones(history)
    for entry in entries:
        is_erased = entry.kept_until < inf and tombstones.get(entry.key, 0) > (entry.position or 0)
        if entry.is_known_stored and not entry.is_logged and not is_erased:
            yield f"{entry} was stored, is not in the log, and was not erased"


@rule
def nothing_is_doubled(history, entries):
    counts = Counter(commit.entry for log in history.logs.values() for commit in log)
    for entry in entries:
        if counts[entry.name] > 1:
            yield f"{entry} is in the log {counts[entry.name]} times"


@rule
def refused_appends_leave_nothing(history, entries):
    for entry in entries:
        if entry.is_known_stored and entry.stored_after > min(entry.stored_by, history.dumps[-1].begin):
            yield f"{entry} was stored, though it was refused: {_deliveries(entry)}"
    for model, log in history.logs.items():
        for commit in log:
            entry = entries.by_name.get(commit.entry)
            if commit.version and (entry is None or entry.key != (model, commit.id)):
                yield f"nobody appended {commit} to {model}"


@rule
def versions_have_no_gaps(history, entries):
    for model, log in history.logs.items():
        versions = {}
        for commit in log:
            if commit.version != versions.get(commit.id, 0) + 1 and (commit.version or commit.id in versions):
                yield f"{commit} of {model} follows version {versions.get(commit.id)}"
            versions[commit.id] = commit.version
    for call in history.operations:
        for id, row in call.rows.items():
            if row.version != len(row.entries) or call.version not in (None, row.version):
                yield f"{id} had {len(row.entries)} entries at version {row.version} in {call}"


@rule
def receipts_are_true(history, entries):
    """Every receipt of a request, every read and the log give it one place, which is the one it expected."""
    owners = {}
    for entry in entries:
        if max(map(len, (entry.versions, entry.positions, entry.predecessors))) > 1:
            places = f"versions {entry.versions}, positions {entry.positions}, after {entry.predecessors}"
            yield f"{entry} had {places}: {_deliveries(entry)}"
        if entry.request.expected_version is not None and entry.versions - {
            entry.request.expected_version + 1
        }:
            yield f"{entry} expected version {entry.request.expected_version}, and got {entry.versions}"
        if entry.position and (owner := owners.setdefault((entry.model, entry.position), entry)) is not entry:
            yield f"{entry} and {owner} both had position {entry.position}"
        for call, _ in entry.deliveries:
            if (call.kind, call.error) == ("append", "VersionConflict") and call.begin > entry.stored_by:
                yield f"{entry} was stored, and its repeat got no receipt: {call}"


@rule
def a_log_is_in_the_order_of_its_appends(history, entries):
    for model in MODELS:
        placed = [it for it in entries.by_model[model] if it.position]
        yield from _out_of_order(placed, "position")


@rule
def a_store_is_in_the_order_of_its_appends(history, entries):
    logged = [it for it in entries if it.is_logged]
    yield from _out_of_order(logged, "sequence")
    for model, log in history.logs.items():
        for earlier, later in pairwise(log):
            if earlier.sequence > later.sequence:
                yield f"{earlier} of {model} is before {later}"


@rule
def reads_are_not_stale(history, entries):
    for call in history.operations:
        if (call.kind in READS and not call.error) or (call.kind == "erase" and call.result is False):
            for entry in entries.by_key[call.model, call.id] if call.id else entries.by_model[call.model]:
                if _is_due(entry, call) and _is_missed(entry, call, entries):
                    yield f"{entry}, stored by {entry.stored_by:.3f}, was missed by {call}"


@rule
def counts_are_not_stale(history, entries):
    for call in history.operations:
        if call.kind == "count" and not call.error:
            begun = [it for it in entries.by_model[call.model] if it.stored_after < call.end]
            least = len({it.request.id for it in begun if it.kept_until > call.end and _is_due(it, call)})
            most = len({it.request.id for it in begun if it.gone_by > call.begin})
            if not least <= call.result <= most:
                yield f"there were from {least} to {most} for {call}"


@rule
def projections_equal_a_fold_of_the_log(history, entries):
    for it in history.projections:
        name, log = f"code {it.code}'s {it.model} in {it.store}", history.logs[it.model]
        folded = _fold(log, it.code)
        for id in folded.keys() | it.snapshots.keys():
            if folded.get(id) != it.snapshots.get(id):
                yield f"{name} has {it.snapshots.get(id)} for {id}, not {folded.get(id)}"
        events = sorted((commit.id, commit.version, commit.entry) for commit in log if commit.version)
        if events != sorted(it.events):
            yield f"the events of {name} differ from the log in {set(events) ^ set(it.events)}"


@rule
def what_was_erased_is_never_seen_again(history, entries):
    for entry in entries:
        if entry.is_logged and entry.gone_by < inf:
            yield f"{entry}, erased by {entry.gone_by:.3f}, is in the log: {_deliveries(entry)}"
    shown = [(it, it.begin, row.entries) for it in history.operations for row in it.rows.values()]
    for dump in history.dumps:
        shown += [(place, dump.begin, names) for place, names in (dump.tables | dump.files).items()]
    for place, time, names in shown:
        known = filter(None, map(entries.by_name.get, names))
        if entry := next((it for it in known if it.gone_by < time), None):
            yield f"{entry}, erased by {entry.gone_by:.3f}, was at {time:.3f} in {place}"


@rule
def an_erasure_ends_everywhere_or_nowhere(history, entries):
    logged, tables = {it.name for it in entries if it.is_logged}, history.dumps[-1].tables
    for table, names in tables.items():
        if left := set(names) - logged:
            yield f"{table} holds {sorted(left)}, which the log does not"
    if unseen := logged.difference(*tables.values()):
        yield f"the dump did not find {len(unseen)} entries of the log, so it proves nothing"
    tombstones = _tombstones(history)
    for key in tombstones.keys() | entries.erasures.keys():
        erasures = entries.erasures[key]
        if key in tombstones and not any(it.error or it.result for it in erasures):
            yield f"{key} has a tombstone, and nobody erased it"
        if key not in tombstones and any(it.result for it in erasures):
            yield f"{key} was erased, and has no tombstone"


@rule
def calls_fail_only_as_documented(history, entries):
    closed = {it.process for it in history.operations if it.kind == "close"}
    for call in history.operations:
        if call.error not in (None, *EXPECTED) and not (
            call.error == "PlaneClosed" and call.process in closed
        ):
            yield str(call)


@rule
def calls_end_near_the_write_timeout(history, entries):
    for call in history.operations:
        if call.waited > TIMEOUTS[call.kind] * WRITE_TIMEOUT + 1:
            yield f"{call.waited:.1f} s were waited by {call}"


@rule
def a_frozen_process_blocks_nobody(history, entries):
    for fault in history.faults if not history.freezing_blocks else ():
        for call in _blocked_appends(history, fault) if fault.kind == "frozen" else ():
            if call.process != fault.process and call.waited > WRITE_TIMEOUT / 2:
                yield f"no append was stored while {fault.process} was frozen: {call}"


@rule
def health_is_down_while_appends_fail(history, entries):
    """A connection that is silent for good is left out: health may be asking on another one."""
    for fault in history.faults:
        calls = _during(history, fault) if fault.kind != "silent" else []
        blocked = _blocked_appends(history, fault)
        for health in calls:
            if health.kind == "health" and health.result and health.begin > fault.begin + HEALTH_LAG:
                own = [it for it in calls if (it.process, it.kind) == (health.process, "append")]
                by_model = ([it for it in own if it.model == model] for model in MODELS)
                if any(_all_fail(appends, blocked, health) for appends in by_model):
                    yield f"no append was stored while {fault.process} was {fault.kind}, yet {health}"


def _blocked_appends(history, fault):
    """Those that failed during a fault, and for that reason.

    On a busy machine an append may time out as others come first. Behind a lock, none is stored.
    """
    appends = [it for it in history.operations if it.kind in ("append", "append_all")]
    stored = [it for it in appends if not it.error and it.process != fault.process]

    def lost_to_others(call):
        beside = (it for it in stored if it.model == call.model and call.begin < it.end < call.end)
        return call.process != fault.process and any(beside)

    failed = (it for it in appends if it.is_unavailable and fault.begin < it.begin and it.end < fault.end)
    return [it for it in failed if not lost_to_others(it)]


def _all_fail(appends, blocked, health):
    """Whether all of them failed, and were blocked from before health was asked until after it answered."""
    failed = [it for it in appends if it in blocked]
    is_covered = any(it.begin < health.begin for it in failed) and any(it.end > health.end for it in failed)
    return is_covered and all(it.error for it in appends)


def _during(history, fault):
    return [it for it in history.operations if fault.begin < it.begin and it.end < fault.end < inf]


def _tombstones(history):
    return {
        (model, it.id): it.position for model, log in history.logs.items() for it in log if not it.version
    }


def _deliveries(entry):
    return "; ".join(str(call) for call, _ in entry.deliveries)


def _out_of_order(entries, order):
    by_end = sorted(entries, key=lambda it: it.stored_by)
    ends = [it.stored_by for it in by_end]
    highest = list(accumulate(by_end, lambda *both: max(both, key=lambda it: getattr(it, order))))
    for later in entries:
        if later.stored_after < inf and (before := bisect_left(ends, later.stored_after)):
            earlier = highest[before - 1]
            if getattr(earlier, order) >= getattr(later, order):
                yield f"{earlier} was stored before {later} began, and its {order} is not lower"


def _is_due(entry, read):
    """Whether the read must show it.

    A plain one of the log's own store shows its own process's appends, and its own code's unless the store
    failed between a commit and its rows.
    """
    if entry.stored_by > read.begin or read.kind == "past":
        return False
    if read.strong or read.kind in ("load", "erase"):
        return True
    return read.model == ACCOUNT and any(
        outcome == "stored" and call.end < read.begin
        for call, outcome in entry.deliveries
        if call.process == read.process or (call.code == read.code and not call.left_behind)
    )


def _is_missed(entry, read, entries):
    row = read.rows.get(entry.request.id)
    if row is None or not row.entries:
        return entry.kept_until > read.end
    last = entries.by_name.get(row.entries[-1])
    is_newer = last and last.position and entry.position and entry.position > last.position
    return is_newer or (entry.kept_until > read.end and entry.name not in row.entries)


def _fold(log, code):
    states, versions = {}, {}
    for commit in log:
        if commit.version:
            states[commit.id] = evolve(code, states.get(commit.id), Booked(commit.entry))
            versions[commit.id] = commit.version
    return {id: (versions[id], repr(state)) for id, state in states.items()}
