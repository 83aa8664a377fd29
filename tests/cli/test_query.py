import csv
import io
import json
from pathlib import Path

import pytest

from tests.cli.lines import line, written

SUM = {
    "type": "numeric",
    "alias": "sum",
    "function": "sum",
    "expression": {"type": "field", "field": "state.amount"},
}
BY_TEXT = {"type": "terms", "alias": "text", "field": "state.text"}


@pytest.fixture
def query(run):
    return lambda document, *options: run("query", "desk.note", json.dumps(document), *options)


def grouped(group):
    return {"kind": "aggregate", "groupBy": [group], "metrics": [SUM]}


def cells(outcome):
    assert outcome.status == 0, outcome.err
    return list(csv.reader(io.StringIO(outcome.out, newline="")))


def test_a_query_comes_as_text_a_file_or_standard_input(run, load):
    load(written("a"), written("b"))
    Path("count.json").write_bytes(b'\xef\xbb\xbf{\r\n"kind": "count"}\r\n')
    count = {"count": 2, "exact": True}
    assert run("query", "desk.note", '{"kind": "count"}').json == count
    assert run("query", "desk.note", "@count.json").json == count
    assert run("query", "desk.note", "-", stdin='{"kind": "count"}').json == count
    assert "@count.json" in run("query", "desk.note", "count.json").refusal
    assert "limit" in run("query", "desk.note", '{"limit": 1, "limit": 2}').refusal


def test_every_format_is_masked_and_keeps_to_the_tenant(query, load):
    load(written("ours", tenant="x"), written("theirs", tenant="y"))
    for format in ("table", "json", "jsonl", "csv"):
        out = query({}, "--tenant", "x", "--strong", "--format", format).out
        assert ("ours" in out, "******1234" in out) == (True, True)
        assert ("theirs" in out, "555000" in out) == (False, False)


def test_past_the_budget_json_is_refused_a_table_previews_and_exports_stream(query, load):
    load(*(written(number) for number in range(1201)))
    assert "--format jsonl" in query({}).refusal
    assert len(query({}, "--unbounded").json) == 1201
    assert "The first 50 rows" in query({}, "--format", "table").out
    exported = [json.loads(row)["aggregateId"] for row in query({}, "--format", "jsonl").out.splitlines()]
    assert sorted(map(int, exported)) == list(range(1201))
    assert len(cells(query({}, "--format", "csv"))) == 1202


def test_csv_columns_come_from_the_model_even_with_no_rows(query, load):
    load(written("a", time="2025-01-02T03:04:05Z"), line("a", "Tagged", {"tag": "x"}))
    header, row = cells(query({"projection": {"exclude": ["state.phone"]}}, "--format", "csv"))
    named = dict(zip(header, row, strict=True))
    assert "state.phone" not in named
    assert (named["state.tags"], named["deleted"], named["ownerId"]) == ('["x"]', "false", "")
    assert named["firstEventTime"] == "2025-01-02T03:04:05.000+00:00"
    nothing = {"filter": {"op": "match-none"}, "projection": {"exclude": ["state.phone"]}}
    assert cells(query(nothing, "--format", "csv")) == [header]


def test_stored_text_is_shown_as_text(run, query, load):
    load(written("a", "[red]:smile:[/x]\x1b[2J\x9b\u202e"))
    for outcome in (
        query({}, "--format", "table"),
        query({"kind": "single"}, "--format", "table"),
        query(grouped(BY_TEXT), "--format", "table"),
        run("state", "desk.note", "a", "--format", "table"),
    ):
        assert r"[red]:smile:[/x]\u001b[2J\u009b\u202e" in outcome.out


def test_bars_are_to_scale_and_negative_ones_go_left(query, load):
    load(written(1, "a", 20), written(2, "b", 10), written(3, "c", -10))
    a, b, c = query(grouped(BY_TEXT), "--format", "table").out.splitlines()[2:]
    assert [bar.count("█") for bar in (a, b, c)] == [20, 10, 10]
    assert c.rindex("█") + 1 == a.index("█") == b.index("█")


def test_numbers_line_up_and_rounded_ones_say_so(query, load):
    load(written(1, "a", 2), written(2, "b", 0.25), written(3, "c", 1 / 3))
    assert [row[1] for row in query(grouped(BY_TEXT), "--format", "table").rows[1:]] == [
        "2.000",
        "0.250",
        "~0.333",
    ]


def test_a_table_of_commits_names_their_events(query, load):
    load(written("a"), line("a", "Removed"))
    rows = query({}, "--events", "--format", "table").rows
    assert [row[rows[0].index("events") + 1] for row in rows[1:3]] == ["Written", "Removed"]


def test_periods_are_named_in_their_zone(query, load):
    load(written(1, time="2025-02-28T20:00:00Z"))
    month = {"type": "date-histogram", "alias": "month", "field": "lastEventTime", "unit": "month"}
    in_tokyo = grouped(month | {"timeZone": "Asia/Tokyo"})
    assert query(in_tokyo, "--format", "table").rows[1][:2] == ["2025-03", "1.00"]
    assert cells(query(in_tokyo, "--format", "csv"))[1] == ["2025-03-01T00:00:00.000+09:00", "1.00"]


def test_a_table_says_where_a_page_stands(query, load):
    load(*(written(number) for number in range(3)))
    page = {"kind": "paged", "pagination": {"index": 2, "size": 2}}
    assert "Page 2: 1 row of 3" in query(page, "--format", "table").out
    assert query({"kind": "count", "limit": 2}, "--format", "table").out == "more than 2\n"
    cursor = query({"kind": "cursor", "size": 2}).json["nextCursor"]
    assert cursor in query({"kind": "cursor", "size": 2}, "--format", "table").out


def test_explain_names_the_index_that_is_missing(run, load):
    load(written("a"))

    def explain(field, value, *options):
        document = json.dumps({"filter": {"op": "eq", "field": field, "value": value}})
        return run("explain", "desk.note", document, "--tenant", "(0)", *options)

    assert explain("state.text", "a").json["scans"] is False
    assert explain("state.amount", 1).json["index"] == ["state.amount"]
    assert 'indexes=[["state.amount"]]' in explain("state.amount", 1, "--format", "table").out


def test_an_export_of_a_page_says_where_it_stands(query, load):
    load(*(written(number) for number in range(3)))
    page = {"kind": "paged", "pagination": {"index": 1, "size": 2}}
    assert query(page, "--format", "csv").err == "Page 1: 2 rows of 3\n"
    cursor = query({"kind": "cursor", "size": 2}).json["nextCursor"]
    assert cursor in query({"kind": "cursor", "size": 2}, "--format", "jsonl").err


def test_a_grouping_names_the_metrics_that_it_has_no_room_for(query, load):
    load(written(1, "x" * 50 + "y", 123.5))
    names = [f"metric{number:02}" for number in range(40)]
    out = query(
        grouped(BY_TEXT) | {"metrics": [SUM | {"alias": it} for it in names]}, "--format", "table"
    ).out
    assert all(name in out for name in names)
    assert f"No room for {40 - out.count('123.5')} columns" in out
    assert "xy" in out


def test_a_time_in_a_table_leads_back_to_its_commit(run, load):
    load(written("a", time="2025-01-06T10:00:00.250Z"))
    shown = " ".join(run("state", "desk.note", "a", "--format", "table").rows[1][1:3])
    for time in (shown, "1736157600250"):
        assert run("state", "desk.note", "a", "--at", time).json["version"] == 1
    assert "not seconds" in run("state", "desk.note", "a", "--at", "1736157601").refusal
