"""What an import does with lines that an earlier one stored."""

import asyncio
import random
import time
from dataclasses import dataclass, field, make_dataclass
from datetime import date
from pathlib import Path
from typing import Annotated
from uuid import UUID, uuid4

import pytest

from tests.cli.lines import added, line, written
from wowquery import AggregateType, Sensitive
from wowquery.cli.importing import comparison
from wowquery.cli.importing.importer import FileImporter

SKIP, NEW = ("--skip-stored",), ("--new", "february")
JANUARY = [written("rent", amount=500), written("b"), added("b", 10), added("b", 100)]


@dataclass(frozen=True)
class Stamp:
    id: UUID = field(default_factory=uuid4)
    day: date = field(default_factory=date.today)


@dataclass(frozen=True)
class Bank:
    id: str


@dataclass(frozen=True)
class Card:
    pin: Annotated[str, Sensitive("confidential")]
    stamp: Stamp = field(default_factory=Stamp)
    notes: list[str] = field(default_factory=list)
    bank: Bank | None = None


cards = AggregateType("bank.card", state=Card, events=[Card], evolve=lambda _, card: card)


@pytest.fixture(params=["log", "aggregates"])
def _either_way_to_read(request, monkeypatch, small_chunks):
    monkeypatch.setattr(comparison, "_COMMITS_PER_QUERY", 10**6 * (request.param == "log"))
    monkeypatch.setattr(comparison, "_PAGE_SIZE", 2)


both_ways = pytest.mark.usefixtures("_either_way_to_read")


@pytest.fixture
def load_cards(run, monkeypatch):
    monkeypatch.setenv("WOW_MODELS", __name__)
    return lambda *bodies: run("import", "bank.card", stdin="\n".join(line("c", "Card", it) for it in bodies))


def amounts(run):
    return {row["aggregateId"]: row["state"]["amount"] for row in run("query", "desk.note").json}


def counts(outcome):
    return outcome.json["stored"], outcome.json["skipped"]


def at(day):
    return {"time": f"2025-01-{day:02}T00:00:00Z"}


@both_ways
@pytest.mark.parametrize(
    "other",
    [
        [JANUARY[0], written("b", amount=2)],
        [JANUARY[0], written("c")],
        [JANUARY[0]],
        [JANUARY[3]],
        [JANUARY[0], written("b", "corrected"), *JANUARY[2:]],
        [written("c"), *JANUARY],
        [*JANUARY[1:], JANUARY[0]],
        [*JANUARY[:2], JANUARY[3], added("b", 7)],
        [written("c"), "{oops", JANUARY[3]],
    ],
)
def test_a_file_that_partly_repeats_is_refused_before_anything_is_written(run, load, other):
    load(*JANUARY)
    message = load(*other).refusal
    assert ("--skip-stored" in message and "--new NAME" in message) or "line 2: " in message
    assert message.endswith("Nothing was written.\n")
    assert amounts(run) == {"rent": 500, "b": 111}


@both_ways
def test_files_that_share_no_line_are_stored_and_each_resumes(run, load):
    february = [added("b", 1000), added("rent", 500)]
    assert [counts(load(*it)) for it in (JANUARY, february) * 2] == [(4, 0), (2, 0), (0, 4), (0, 2)]
    assert counts(load(*february, added("b", 1000))) == (1, 2)
    assert "--skip-stored" in load(*JANUARY, *february).refusal
    assert amounts(run) == {"rent": 1000, "b": 2111}


@both_ways
@pytest.mark.parametrize("member", [at(1), {"owner": "ann"}, {"space": "s"}, {"operator": "till"}])
def test_a_line_that_leaves_out_a_member_is_another_line(run, load, member):
    load(written("a"))
    assert [counts(load(it)) for it in (added("a", **member), added("a")) * 2] == [(1, 0)] * 2 + [(0, 1)] * 2


@both_ways
def test_the_start_of_a_file_that_gives_times_is_stored_already(load):
    lines = [written("a", **at(1)), written("b", **at(2)), added("a", **at(3))]
    assert [counts(load(*lines[:size])) for size in (2, 3, 2, 1)] == [(2, 0), (1, 2), (0, 2), (0, 1)]


def test_a_line_with_a_stored_lines_place_id_and_time_may_be_its_correction(load):
    load(written("a", "tpyo", **at(1)))
    assert "line 1 repeats only the id and time" in load(written("a", "typo", **at(1))).refusal
    assert counts(load(written("a", "typo", **at(1)), flags=SKIP)) == (1, 0)


@both_ways
def test_skip_stored_stores_the_other_lines_once(run, load):
    load(*JANUARY)
    overlapping = [added("b", 100), added("b", 1000), added("b", 100), added("b", 10)]
    assert [counts(load(*overlapping, flags=SKIP)) for _ in range(2)] == [(2, 2), (0, 4)]
    assert amounts(run)["b"] == 1211


@both_ways
def test_new_stores_every_line_once_for_each_name(run, load):
    load(written("a"))
    load(added("a"), added("a"))
    assert "line 2: " in load(added("a"), "{oops", flags=NEW).refusal
    assert [counts(load(added("a"), added("a"), flags=NEW)) for _ in range(2)] == [(1, 1), (0, 2)]
    assert counts(load(added("a"), added("a"), flags=("--new", "march"))) == (2, 0)
    assert "another name" in load(added("a", **at(1)), flags=NEW).refusal
    assert "only one" in load(flags=NEW + SKIP).refusal
    assert amounts(run) == {"a": 7}


@both_ways
def test_lines_with_their_own_request_ids_are_told_by_those(run, load):
    lines = [written("a", requestId=1), added("a"), added("a", requestId="r"), added("a")]
    assert [counts(load(*lines[:size])) for size in (1, 3, 4, 4)] == [(1, 0), (2, 1), (1, 3), (0, 4)]
    assert counts(load(added("a", requestId="s"), lines[2])) == (1, 1)
    assert "line 2 repeats" in load(added("a", requestId="t"), added("a")).refusal
    assert "line 1: request 'r'" in load(added("a", 2, requestId="r")).refusal
    assert amounts(run) == {"a": 5}


@both_ways
def test_commits_whose_ids_are_line_hashes_are_not_stored_again(run, load):
    first = {"text": "é", "amount": 1.5, "time": "2025-01-01T10:00:00Z"}
    load(
        written("a", **first, requestId="81d212424695e7b357089a35060e6064"),
        added("a", requestId="297000724487ea4e813c9437107ef48d"),
    )
    lines = [written("a", **first), added("a")]
    assert "--skip-stored" in load(written("a", **first | {"text": "e"}), added("a")).refusal
    assert "--skip-stored" in load(lines[0], written("b")).refusal
    assert counts(load(*lines)) == (0, 2)
    assert [counts(load(*lines, added("a"))) for _ in range(2)] == [(1, 2), (0, 3)]
    assert amounts(run) == {"a": 3.5}


def test_an_applications_own_commit_is_never_taken_for_a_line(load):
    load(written("a", requestId=uuid4().hex))
    assert "--new" in load(written("a")).refusal


def test_a_request_id_holds_nothing_of_its_line(run, load_cards, monkeypatch):
    monkeypatch.setattr("wowquery.cli.importing.importer.random_import_id", lambda: "ab" * 8)
    ids = set()
    for pin in ("4821", "4822"):
        monkeypatch.setenv("WOW_STORES_MAIN_URL", f"sqlite:///{pin}.db")
        load_cards({"pin": pin})
        ids |= {row["requestId"] for row in run("query", "bank.card", "--events").json}
    assert len(ids) == 1


def test_generated_defaults_do_not_make_a_line_new(load_cards):
    bodies = [{"pin": "1"}, {"pin": "2", "stamp": {}}]
    assert [counts(load_cards(*bodies)) for _ in range(2)] == [(2, 0), (0, 2)]
    for _ in range(2):
        assert counts(load_cards({"pin": "3", "stamp": {"id": str(uuid4()), "day": "2025-01-06"}})) == (1, 0)
    assert [counts(load_cards(it)) for it in ({"pin": "4", "notes": ["x"]}, {"pin": "4"})] == [(1, 0)] * 2


def test_only_what_a_line_left_to_be_generated_is_passed_over(load_cards):
    lines = [{"pin": "1", "stamp": {"id": str(uuid4())}} for _ in range(2)]
    lines += [{"pin": "1", "bank": {"id": name}, "stamp": {}} for name in ("north", "south")]
    assert [counts(load_cards(it)) for it in lines] == [(1, 0)] * 4


def test_a_file_is_not_doubled_once_its_events_have_other_defaults(run, monkeypatch):
    fields = [("fee", int, 2)]

    def load(fields, amounts, *flags):
        paid = make_dataclass("Paid", [("amount", int), *fields])
        model = AggregateType("bank.card", state=Bank, events=[paid], evolve=lambda *_: Bank("b"))
        monkeypatch.setitem(globals(), "cards", model)
        lines = "\n".join(line("c", "Paid", {"amount": it}) for it in amounts)
        return run("import", "bank.card", *flags, stdin=lines)

    monkeypatch.setenv("WOW_MODELS", __name__)
    assert counts(load([("fee", int, 1)], [1, 2])) == (2, 0)
    assert "2 lines, from line 1, repeat" in load(fields, [1, 2, 3]).err
    assert counts(load(fields, [1, 2, 3], *SKIP)) == (1, 2)


@pytest.mark.usefixtures("small_chunks")
def test_a_file_that_mixes_lines_with_and_without_a_tenant_is_refused(load):
    message = load(written("a", tenant="t"), written("b", tenant="(0)"), "", written("c")).refusal
    assert "line 4: it has no tenant, but line 1 has one" in message
    assert not Path("wowquery.db").exists()


@pytest.mark.usefixtures("small_chunks")
def test_however_a_file_grows_each_line_is_stored_once(run, load):
    choose = random.Random(1)
    lines, size = [written(id, amount=0) for id in "abc"], 0
    for number in range(60):
        members = choose.choice([{}, {}, at(1), {"requestId": number}, {"owner": "ann"}])
        lines.append(added(choose.choice("abc"), **members))
    while size < len(lines):
        before, size = size, min(size + choose.randrange(12), len(lines))
        assert counts(load(*lines[:size])) == (size - before, before)
    assert sum(amounts(run).values()) == 60


@pytest.mark.parametrize(
    "store", ["sqlite", *(pytest.param(it, marks=pytest.mark.server) for it in ("postgres", "mongo"))]
)
@pytest.mark.usefixtures("small_chunks")
def test_an_import_that_is_overtaken_joins_the_other(run, load, start, monkeypatch, request, store):
    monkeypatch.setenv("WOW_STORES_MAIN_URL", request.getfixturevalue(f"{store}_url"))
    version = FileImporter._current_version

    async def overtaken(importer, first, seen):
        found = await version(importer, first, seen)
        monkeypatch.setattr(FileImporter, "_current_version", version)
        Path("start.jsonl").write_text("\n".join(JANUARY[:3]))
        assert await asyncio.to_thread(start("import", "desk.note", "start.jsonl").wait) == 0
        return found

    monkeypatch.setattr(FileImporter, "_current_version", overtaken)
    assert counts(load(*JANUARY)) == (1, 3)
    assert "--skip-stored" in load(JANUARY[0], written("c")).refusal
    assert amounts(run) == {"rent": 500, "b": 111}


def test_an_import_that_was_killed_resumes(run, load, start):
    lines = [written(id, amount=0) for id in range(50)] + [added(number % 50) for number in range(5000)]
    load(written("other", amount=0))
    Path("lines.jsonl").write_text("\n".join(lines))
    killed = start("import", "desk.note", "lines.jsonl")
    while run("status").json[0]["commits"] == 1:
        assert killed.poll() in (None, 0)
        time.sleep(0.02)
    killed.kill()
    killed.wait()
    stored = run("status").json[0]["commits"] - 1
    assert counts(load(*lines)) == (5050 - stored, stored)
    assert sum(amounts(run).values()) == 5000
