"""Judges a run of the commands' fault test, by its calls and by the logs that it left.

`logs` has each model's commits, in order, as pairs of a `StoredCommit` and its event. A tombstone has none.
"""

from collections import Counter, defaultdict
from itertools import groupby

from tests.faults.bank import ACCOUNTS, MEMBER, WRITE_TIMEOUT, Audited, Moved, Named
from tests.faults.history import IN_DOUBT

OPENING = "opening"
REFUSALS = {
    "pay": ["VersionConflict"],
    "move": ["VersionConflict"],
    "audit": ["VersionConflict"],
    # A member that does not exist cannot be deleted.
    "name": ["VersionConflict", "NotUnique", "InvalidCommit"],
    "swap": ["NotUnique"],
}


def violations(history, logs):
    return [
        *unbalanced_writes(logs),
        *wrong_transfers(history, logs),
        *values_held_twice(history, logs[MEMBER]),
        *unexplained_errors(history),
    ]


def account_commits(logs):
    """The accounts' commits in the store's order, each with its model and its event."""
    found = [(model, commit, event) for model in ACCOUNTS for commit, event in logs[model] if event]
    return sorted(found, key=lambda it: it[1].sequence)


def unbalanced_writes(logs):
    """Each write adds up to nothing and overdraws no account, and each audit is true when it is stored."""
    balances, versions = Counter(), Counter()
    for sequence, group in groupby(account_commits(logs), lambda it: it[1].sequence):
        write, before = list(group), versions.copy()
        for model, commit, event in write:
            versions[model, commit.id] += 1
            balances[model, commit.id] += getattr(event, "amount", 0)
            if commit.version != versions[model, commit.id]:
                yield f"{model} {commit} is out of turn"
        events = [event for _, _, event in write]
        if sum(it.amount for it in events if isinstance(it, Moved) and it.transfer != OPENING):
            yield f"write {sequence} does not add up: {events}"
        if min(balances.values()) < 0:
            yield f"write {sequence} overdraws an account: {balances}"
        for it in events:
            if (
                isinstance(it, Audited)
                and not before[it.model, it.id] <= it.version <= versions[it.model, it.id]
            ):
                yield f"write {sequence} has {it}, but that account was at {before[it.model, it.id]}"


def wrong_transfers(history, logs):
    """A transfer is stored once if a delivery says so, where that says, and never if all were refused."""
    debits, deliveries = defaultdict(list), defaultdict(list)
    for _, commit, event in account_commits(logs):
        if isinstance(event, Moved) and event.amount < 0:
            debits[event.transfer].append(commit.position)
    for call in history.operations:
        if call.kind in ("pay", "move"):
            deliveries[call.arguments["transfer"]].append(call)
    for transfer, calls in deliveries.items():
        stored, receipts = debits[transfer], {call.result for call in calls if call.result}
        may_be_stored = receipts or any(call.error in IN_DOUBT for call in calls)
        if len(stored) > bool(may_be_stored) or not receipts <= set(stored):
            yield f"{transfer} is at the positions {stored}, after {', '.join(map(str, calls))}"


def values_held_twice(history, log):
    """Walks the log, with the receipts of the commits that were erased since in their gaps."""
    kept = {commit.position: (commit, event) for commit, event in log}
    results = (call.result for call in history.operations if call.kind in ("name", "swap") and call.result)
    acknowledged = {position: (id, Named(**event)) for result in results for position, id, event in result}
    removed_up_to = {commit.id: commit.position for commit, _ in log if commit.version == 0}
    held, since_erased = {}, set()
    for position in range(1, max([0, *kept, *acknowledged]) + 1):
        if position in kept:
            commit, event = kept[position]
            id = commit.id
            if commit.is_redaction:
                continue
            since_erased.discard(id)
        elif position in acknowledged:
            id, event = acknowledged[position]
            since_erased.add(id)
            if position > removed_up_to.get(id, 0):
                yield f"the commit at {position} was acknowledged, and is lost"
        else:
            # It is unknown what was here, but it can have changed only a member that was erased since.
            held = {id: email for id, email in held.items() if id not in since_erased}
            continue
        held[id] = event and event.email
        emails = [email for email in held.values() if email]
        if len(set(emails)) < len(emails) and not (event and event.begins_swap):
            yield f"a value is held twice at position {position}: {held}"


def unexplained_errors(history):
    """Only a fault excuses a call that fails for no reason of its own, such as a deadlock."""
    for call in history.operations:
        if call.error not in (None, "Killed", "Cancelled", *REFUSALS.get(call.kind, ())):
            faults = [it for it in history.faults if it.kind == "frozen" or history.freezing_blocks]
            is_during_fault = any(
                it.begin < call.end and call.begin < it.end + WRITE_TIMEOUT for it in faults
            )
            if not (is_during_fault and (call.is_unavailable or call.error == "NotCaughtUp")):
                yield str(call)
