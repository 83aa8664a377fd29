"""The checker passes a small, true history, and fails each doctored copy of it by the right rule."""

import pytest
from msgspec.structs import replace

from tests.faults.application import ACCOUNT, CARD, OldLedger
from tests.faults.checker import RULES, violations
from tests.faults.history import Dump, Fault, History, Logged, Operation, Projection, Request, Seen


class Story:
    """Ann books twice and a card is booked between. Bob books, is erased, and his request comes again."""

    def __init__(self):
        self.history = History(freezing_blocks=False)
        self.first = self.append(1, "ann", "a1", result=(1, 1))
        self.card = self.append(2, "cy", "c1", CARD, result=(1, 1))
        self.second = self.append(3, "ann", "a2", expected=1, result=(2, 2))
        self.refused = self.append(4, "ann", "a3", expected=1, error="VersionConflict")
        self.bob = self.append(5, "bob", "b1", result=(1, 3))
        self.erasure = self.call(6, "erase", id="bob", result=True)
        self.repeat = self.append(7, "bob", "b1", result=(1, 3))
        self.doubtful = self.append(8, "di", "d1", error="OutcomeUnknown")
        self.load = self.call(9, "load", id="ann", rows={"ann": Seen(2, ["a1", "a2"])})
        self.count = self.call(10, "count", result=1)
        self.log = [
            Logged(1, 1, "ann", 1, "a1"),
            Logged(2, 3, "ann", 2, "a2"),
            Logged(4, 5, "bob", 0, None),
        ]
        self.history.logs = {ACCOUNT: self.log, CARD: [Logged(1, 2, "cy", 1, "c1")]}
        snapshots = {"ann": (2, repr(OldLedger(("a1", "a2"), "a2")))}
        self.projection = Projection(ACCOUNT, 0, "main", snapshots, [("ann", 1, "a1"), ("ann", 2, "a2")])
        self.history.projections = [self.projection]
        self.tables = {"main/log": ["a1", "a2", "c1"], "copy/cards": ["c1"]}
        self.history.dumps = [Dump(100, self.tables)]

    def call(self, second, kind, model=ACCOUNT, *, seconds=0.5, process="one", **members):
        call = Operation(kind, model, begin=second, end=second + seconds, process=process, **members)
        self.history.operations.append(call)
        return call

    def append(self, second, id, entry, model=ACCOUNT, *, expected=None, **members):
        return self.call(second, "append", model, requests=[Request(id, entry, expected)], **members)

    def store(self, id, version, entry):
        """Put a commit at the end of the log, and in its table."""
        self.log.append(Logged(self.log[-1].position + 1, self.log[-1].sequence + 1, id, version, entry))
        self.tables["main/log"].append(entry)
        self.history.projections.clear()

    def dump(self, second, tables, files=None):
        self.history.dumps.insert(0, Dump(second, tables, files or {}))

    def outage(self, kind, *, is_up, victim="two"):
        self.history.faults.append(Fault(kind, victim, 20, 30))
        self.append(21, "ed", "e1", error="StorageUnavailable", seconds=2, waited=2)
        self.call(22, "health", result=is_up)

    def rival_appends(self):
        """Another process gets a receipt while the append of the outage waits."""
        self.append(22, "ann", "a2", expected=1, result=(2, 2), process="three")

    def broken(self):
        return {it.rule for it in violations(self.history)}


def change(target, **members):
    for name, value in members.items():
        setattr(target, name, value)


def swap_positions(story):
    change(story.second, result=(2, 3))
    change(story.log[1], position=3)
    for call in story.bob, story.repeat:
        change(call, result=(1, 2))


def interrupt_erasure(story, left_in_copy):
    change(story.erasure, error="Killed", result=None)
    story.tables["copy/accounts"] = left_in_copy


ONLY_FIRST = {"ann": Seen(1, ["a1"])}
OTHER_CODE = {"process": "two", "code": 1}
DOCTORINGS = {
    "nothing_is_lost": {
        "an acknowledged append": lambda it: it.append(11, "ed", "e1", result=(1, 5)),
        "an append after the erasure": lambda it: it.append(11, "bob", "b2", result=(1, 5)),
        "an append that was read": lambda it: it.call(11, "load", id="di", rows={"di": Seen(1, ["d1"])}),
        "the start of a batch": lambda it: it.call(
            11, "append_all", requests=[Request("ed", "e1")], error="OutcomeUnknown", result=1
        ),
    },
    "nothing_is_doubled": {"a commit": lambda it: it.store("ann", 3, "a1")},
    "refused_appends_leave_nothing": {
        "a conflict": lambda it: it.store("ann", 3, "a3"),
        "an error that left no doubt": lambda it: (
            change(it.doubtful, error="StorageUnavailable"),
            it.store("di", 1, "d1"),
        ),
        "a commit from nowhere": lambda it: it.store("ed", 1, "e1"),
    },
    "versions_have_no_gaps": {
        "in the log": lambda it: it.store("di", 2, "d1"),
        "in a read": lambda it: change(it.load, rows={"ann": Seen(3, ["a1", "a2"])}),
        "before a tombstone": lambda it: it.log.insert(2, Logged(3, 4, "bob", 1, "b1")),
    },
    "receipts_are_true": {
        "another version": lambda it: change(it.first, result=(2, 1)),
        "another position for a repeat": lambda it: change(it.repeat, result=(1, 5)),
        "a position given twice": lambda it: it.append(1, "bob", "b0", result=(1, 2)),
        "an unexpected version": lambda it: change(it.second, requests=[Request("ann", "a2", 0)]),
        "a conflict for a repeat": lambda it: change(it.repeat, error="VersionConflict", result=None),
    },
    "a_log_is_in_the_order_of_its_appends": {"two swapped": swap_positions},
    "a_store_is_in_the_order_of_its_appends": {
        "a lower sequence in another log": lambda it: change(it.history.logs[CARD][0], sequence=0),
        "an equal one": lambda it: change(it.history.logs[CARD][0], sequence=1),
        "a tombstone's": lambda it: change(it.log[2], sequence=2),
    },
    "reads_are_not_stale": {
        "a load of an earlier version": lambda it: change(it.load, rows=ONLY_FIRST),
        "a load of nothing": lambda it: change(it.load, rows={}),
        "a strong read of a copy": lambda it: it.call(11, "list", CARD, strong=True),
        "a strong read by other code": lambda it: it.call(11, "events", id="ann", strong=True, **OTHER_CODE),
        "a plain read by the same code": lambda it: it.call(
            11, "get", id="ann", rows=ONLY_FIRST, process="two"
        ),
        "a plain read by a process that left rows behind": lambda it: (
            change(it.second, left_behind=True),
            it.call(11, "get", id="ann", rows=ONLY_FIRST),
        ),
        "a plain read after a repeat by other code": lambda it: (
            it.append(11, "ann", "a2", expected=1, result=(2, 2), **OTHER_CODE),
            it.call(12, "events", id="ann", rows=ONLY_FIRST, **OTHER_CODE),
        ),
        "an erasure that found nothing": lambda it: it.call(11, "erase", id="ann", result=False),
    },
    "counts_are_not_stale": {
        "too low": lambda it: change(it.count, result=0),
        "with one that was erased": lambda it: it.call(7, "count", result=2),
    },
    "projections_equal_a_fold_of_the_log": {
        "a missing snapshot": lambda it: it.projection.snapshots.clear(),
        "a snapshot too many": lambda it: it.projection.snapshots.update(bob=(1, "")),
        "another code's state": lambda it: change(it.projection, code=1),
        "a missing event": lambda it: it.projection.events.pop(),
        "a doubled event": lambda it: it.projection.events.append(("ann", 2, "a2")),
    },
    "what_was_erased_is_never_seen_again": {
        "a redelivery": lambda it: it.store("bob", 1, "b1"),
        "a read": lambda it: it.call(11, "past", id="bob", rows={"bob": Seen(1, ["b1"])}),
        "a table that is mended later": lambda it: it.dump(7, {"copy/accounts": ["b1"]}),
        "a file": lambda it: it.dump(7, {}, {"main.db-wal": ["b1"]}),
    },
    "an_erasure_ends_everywhere_or_nowhere": {
        "a copy that keeps it": lambda it: interrupt_erasure(it, ["b1"]),
        "a dump that finds nothing": lambda it: it.tables.clear(),
        "no tombstone": lambda it: it.log.pop(),
        "a tombstone from nowhere": lambda it: it.store("ed", 0, None),
    },
    "calls_fail_only_as_documented": {"a crash": lambda it: it.call(11, "rebuild", error="KeyError")},
    "calls_end_near_the_write_timeout": {"a long wait": lambda it: change(it.first, waited=10)},
    "a_frozen_process_blocks_nobody": {"a failed append": lambda it: it.outage("frozen", is_up=False)},
    "health_is_down_while_appends_fail": {
        "up": lambda it: it.outage("cut off", is_up=True),
        "up behind a frozen process's lock": lambda it: it.outage("frozen", is_up=True),
        "up in a process that is cut off while others append": lambda it: (
            it.outage("cut off", is_up=True, victim="one"),
            it.rival_appends(),
        ),
    },
}
HARMLESS = {
    "nothing": lambda it: None,
    "an append in doubt that was stored": lambda it: (it.store("di", 1, "d1"), change(it.count, result=2)),
    "an id that is used again": lambda it: (
        it.append(11, "bob", "b2", result=(1, 5)),
        it.store("bob", 1, "b2"),
    ),
    "an interrupted erasure that was finished": lambda it: interrupt_erasure(it, []),
    "an interrupted erasure that did nothing": lambda it: it.call(8, "erase", id="ann", error="Killed"),
    "a read during an append": lambda it: it.call(3.2, "load", id="ann", rows=ONLY_FIRST),
    "a read during an erasure": lambda it: it.call(6.2, "load", id="bob"),
    "a dump during an erasure": lambda it: it.dump(6.2, {"main/log": ["b1"]}),
    "a plain read of a copy that lags": lambda it: it.call(11, "list", CARD),
    "a plain read by other code that lags": lambda it: it.call(11, "get", id="ann", **OTHER_CODE),
    "a plain read of rows that another process left behind": lambda it: (
        change(it.second, left_behind=True),
        it.call(11, "get", id="ann", rows=ONLY_FIRST, process="two"),
    ),
    "a long call of a frozen process": lambda it: it.history.operations.append(replace(it.load, end=60)),
    "a failed append beside a stored one": lambda it: (it.outage("frozen", is_up=True), it.rival_appends()),
    "an outage with health down": lambda it: it.outage("cut off", is_up=False),
}


@pytest.mark.parametrize("variation", HARMLESS)
def test_a_history_that_keeps_every_promise_passes(variation):
    HARMLESS[variation](story := Story())
    assert violations(story.history) == []


@pytest.mark.parametrize(("rule", "fault"), [(rule, it) for rule in DOCTORINGS for it in DOCTORINGS[rule]])
def test_a_doctored_history_breaks_its_rule(rule, fault):
    DOCTORINGS[rule][fault](story := Story())
    assert rule in story.broken()


def test_every_rule_is_seen_to_fail():
    assert [rule.__name__ for rule in RULES] == list(DOCTORINGS)
