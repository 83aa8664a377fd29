"""No import brings back an aggregate that was erased."""

import asyncio
from dataclasses import replace
from pathlib import Path

import pytest

from tests.cli.lines import added, written
from tests.cli.notes import Written, notes
from wowquery import QueryPlane
from wowquery.cli.importing import comparison

SKIP_STORED, SKIP_ERASED, NEW = ("--skip-stored",), ("--skip-erased",), ("--new", "january")
FILE = [written("ann", "private"), written("bob"), added("ann", 10), added("bob", 10), added("ann", 100)]
WITH_IDS = [f'{line[:-1]}, "requestId": {number}}}' for number, line in enumerate(FILE)]
MIXED = [WITH_IDS[0], FILE[1], FILE[2], FILE[3], WITH_IDS[4]]
FLAGS = [(), SKIP_STORED, NEW]

files = pytest.mark.parametrize("lines", [FILE, WITH_IDS, MIXED], ids=["no ids", "ids", "some ids"])
flags = pytest.mark.parametrize("flags", FLAGS, ids=" ".join)


@pytest.fixture(autouse=True)
def _small_pages(monkeypatch, small_chunks):
    monkeypatch.setattr(comparison, "_KEYS_PER_STATEMENT", 2)


def in_the_application(work):
    async def opened():
        async with QueryPlane() as plane:
            return await work(plane)

    return asyncio.run(opened())


def erase(*ids):
    for id in ids:
        assert in_the_application(lambda plane, id=id: plane.erase(notes, id))


def amounts(run):
    return {row["aggregateId"]: row["state"]["amount"] for row in run("query", "desk.note").json}


def counts(outcome):
    return outcome.json["stored"], outcome.json["skipped"]


@files
@flags
def test_the_same_file_and_one_that_goes_on_from_it_resume_without_it(run, load, lines, flags):
    load(*lines, flags=flags)
    erase("ann")
    assert counts(load(*lines, flags=flags)) == (0, 5)
    assert [counts(load(*lines, added("bob", 5), flags=flags)) for _ in range(2)] == [(1, 5), (0, 6)]
    assert amounts(run) == {"bob": 16}


@pytest.mark.parametrize(
    "other",
    [
        [*FILE, added("ann", 7)],
        [written("cy"), *FILE],
        [FILE[0]],
        [written("ann", "corrected"), written("cy")],
    ],
)
@flags
def test_a_line_that_cannot_be_placed_in_an_earlier_import_is_refused_with_any_flag(run, load, other, flags):
    load(*FILE)
    erase("ann")
    message = load(*other, flags=flags).refusal
    assert "--skip-erased" in message
    assert message.endswith("Nothing was written.\n")
    assert amounts(run) == {"bob": 11}


def test_a_new_name_for_the_same_file_does_not_bring_it_back(run, load):
    load(*FILE)
    erase("ann")
    assert "line 1: its aggregate was erased" in load(*FILE, flags=NEW).refusal
    assert [counts(load(*FILE, flags=NEW + SKIP_ERASED)) for _ in range(2)] == [(2, 3), (0, 5)]
    assert list(amounts(run)) == ["bob"]


def test_skip_erased_leaves_out_only_its_lines_and_says_how_many(run, load):
    load(*FILE)
    erase("ann")
    other = [written("cy"), *FILE, added("ann", 7)]
    assert "--skip-stored" in load(*other, flags=SKIP_ERASED).refusal
    said = load(*other, flags=(*SKIP_STORED, *SKIP_ERASED, "--format", "table")).out
    assert said == "Stored 1 commit of desk.note, and skipped 2 already stored and 4 of erased aggregates.\n"
    assert amounts(run) == {"bob": 11, "cy": 1}


@files
@flags
def test_a_file_of_which_nothing_is_left_stores_nothing(run, load, lines, flags):
    load(*lines, flags=flags)
    erase("ann", "bob")
    if lines is WITH_IDS or flags == NEW:
        assert counts(load(*lines, flags=flags)) == (0, 5)
    else:
        assert "--skip-erased" in load(*lines, flags=flags).refusal
    assert counts(load(*lines, flags=flags + SKIP_ERASED)) == (0, 5)
    assert amounts(run) == {}


def test_lines_that_lose_their_request_ids_are_not_new(run, load):
    load(*WITH_IDS)
    erase("ann")
    assert "--skip-erased" in load(*FILE).refusal


def test_other_defaults_do_not_make_a_named_import_new(run, load, monkeypatch):
    load(FILE[0], flags=NEW)
    erase("ann")
    monkeypatch.setattr("wowquery.cli.importing.lines._default", lambda member: 0)
    assert "--skip-erased" in load(FILE[0], flags=NEW).refusal


def test_the_rest_of_a_file_that_was_cut_short_does_not_bring_it_back(run, load):
    assert "line 3: " in load(*FILE[:2], "{oops", *FILE[3:]).refusal
    erase("ann")
    assert "line 3: its aggregate was erased" in load(*FILE).refusal
    assert counts(load(*FILE, flags=SKIP_ERASED)) == (1, 4)
    assert amounts(run) == {"bob": 11}


@files
def test_an_id_that_is_in_use_again_gets_none_of_its_old_lines(run, load, lines):
    load(*lines)
    erase("ann")
    in_the_application(lambda plane: plane.append(notes, "ann", [Written("another", 2)]))
    assert counts(load(*lines)) == (0, 5)
    assert amounts(run) == {"ann": 2, "bob": 11}


def test_a_line_with_a_new_request_id_uses_the_id_again(run, load):
    load(*FILE)
    erase("ann")
    again = written("ann", "corrected", 3, requestId="mended")
    assert [counts(load(*FILE, again)) for _ in range(2)] == [(1, 5), (0, 6)]
    assert amounts(run) == {"ann": 3, "bob": 11}
    assert b"private" not in b"".join(file.read_bytes() for file in Path().glob("wowquery.db*"))


def test_the_same_id_in_another_tenant_is_imported(load):
    load(written("ann", tenant="acme"))
    assert in_the_application(lambda plane: plane.erase(notes, "ann", tenant="acme"))
    assert counts(load(written("ann", tenant="other"))) == (1, 0)


@files
def test_no_import_brings_back_what_was_redacted(run, load, lines):
    def rewrite(event):
        return replace(event, text="gone") if isinstance(event, Written) else event

    load(*lines)
    in_the_application(lambda plane: plane.redact(notes, "ann", rewrite))
    assert counts(load(*lines, added("bob", 5))) == (1, 5)
    assert "erased or redacted" in load(FILE[0]).refusal
    assert "private" not in run("query", "desk.note").out
