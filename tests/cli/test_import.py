import json
from decimal import Decimal
from pathlib import Path

import pytest

from tests.cli.lines import added, line, written

CLEAN = [written("a", "é", 1.5, time="2025-01-01T10:00:00Z"), added("a"), added("a"), written(7, amount=100)]


def amounts(run):
    return {row["aggregateId"]: row["state"]["amount"] for row in run("query", "desk.note").json}


@pytest.mark.usefixtures("small_chunks")
def test_real_repeats_are_kept_and_a_second_run_doubles_nothing(run, load):
    lines = [written("a"), *[added("a")] * 6]
    assert load(*lines).json == {"stored": 7, "skipped": 0}
    assert load(*lines, added("a")).json == {"stored": 1, "skipped": 7}
    assert amounts(run) == {"a": 8}


def test_a_file_is_the_same_however_it_was_saved(run, load):
    load(*CLEAN)
    text = "\n".join(CLEAN)
    documents = [json.loads(each) for each in CLEAN]
    for variant in [
        "\ufeff" + text,
        text.replace("\n", "\r\n"),
        text.replace("\n", "\r"),
        text.replace("\n", "\n\ufeff"),
        "\n \n" + text.replace("\n", " \n\t\n  ") + "\n\n",
        "\n".join(json.dumps(it, sort_keys=True, ensure_ascii=False, separators=",:") for it in documents),
        text.replace("1.5", "1.50").replace("100", "1e2"),
        text.replace('"Added"', '"desk.note.Added"').replace('"id": 7', '"id": "7", "tenant": "(0)"'),
        text.replace("10:00:00Z", "11:00:00+01:00"),
    ]:
        assert run("import", "desk.note", stdin=variant).json == {"stored": 0, "skipped": 4}, variant


def test_decimals_stay_exact(run, load):
    exact = "1234567890123456789012345678.000001"
    load(written("a", amount=0.5).replace("0.5", exact))
    assert amounts(run) == {"a": Decimal(exact)}
    assert load(written("a", amount=0.5).replace("0.5", exact[:-1] + "2")).json["stored"] == 1


def test_a_whole_number_with_a_point_fits_an_integer(run, monkeypatch):
    monkeypatch.setenv("WOW_MODELS", "wowquery.demo.orders")

    def placed(quantity):
        lines = [{"product": "mug", "quantity": quantity, "price": 1.5}]
        body = {"customer": "customer-1", "phone": "1", "lines": lines}
        return run("import", "shop.order", stdin=line("a", "Placed", body))

    assert "quantity" in placed(2.5).refusal
    assert placed(2.0).json["stored"] == 1
    assert run("query", "shop.order").json[0]["state"]["total"] == 3


def test_a_failure_in_evolve_gives_its_place_in_the_code(load):
    assert "notes.py, line " in load(added("never-written")).refusal


def test_every_member_of_a_line_is_stored(run, load):
    load(written(1, tenant="t", owner="o", space="s", time=10**12, requestId="r", operator="p"))
    [commit] = run("query", "desk.note", "--events").json
    wanted = {"tenantId": "t", "ownerId": "o", "spaceId": "s", "commitTime": 10**12, "requestId": "r"}
    assert commit.items() >= (wanted | {"aggregateId": "1", "operator": {"id": "p"}}).items()


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("{oops", "one JSON object"),
        (written("c", tennant="x"), "tennant"),
        (written("c", tenant=None), "tenant"),
        (written("c", time="01/02/2025"), "ISO 8601"),
        (written("c", amount=[]), "amount"),
        (line("c", "Writen"), "Writen"),
        (added("never-written"), "Added"),
        (added("b", requestId="once"), "once"),
        (written("c", amount=0.5).replace("0.5", "1e99999999999999999999"), "range"),
    ],
)
def test_a_bad_line_is_named_and_those_before_it_are_stored(run, load, bad, cause):
    good = [written("a"), "", added("a"), written("b", requestId="once")]
    message = load(*good, bad, added("a")).refusal
    assert message.startswith("wowquery: line 5: ")
    assert cause in message
    assert "append_all" not in message
    assert "Everything up to line 4 is stored, and nothing after it" in message
    assert load(*good, added("b"), added("a")).json == {"stored": 2, "skipped": 3}


def test_a_line_whose_unique_value_is_taken_is_named(run, monkeypatch):
    Path("unique_notes.py").write_text(
        "from tests.log.test_unique import model_with\n"
        "members, _ = model_with(str, unique=[['state.value']])\n"
    )
    monkeypatch.setenv("WOW_MODELS", "unique_notes")
    Path("lines.jsonl").write_text("".join(line(id, "Set", {"value": "x"}) + "\n" for id in "ab"))
    assert "line 2: another club.member has" in run("import", "club.member", "lines.jsonl").refusal


def test_another_encoding_is_refused_at_its_line(run):
    Path("latin.jsonl").write_bytes(
        "\n".join([written("a"), written("b", "?")]).encode().replace(b"?", b"\xe9")
    )
    assert "line 2: it is not UTF-8" in run("import", "desk.note", "latin.jsonl").refusal


def test_a_missing_file_makes_no_database(run):
    assert "absent.jsonl: No such file" in run("import", "desk.note", "absent.jsonl").refusal
    assert not Path("wowquery.db").exists()
