import gzip
import json
from pathlib import Path

import pytest

from tests.catalog.entries import appending, save, where

WRITE = "catalog", "run", "desk", "write", "--update"
FIND = "catalog", "run", "desk", "find"


@pytest.fixture(autouse=True)
def entries(folder):
    desk = {"catalog": "desk", "model": "desk.note"}
    save("write", appending("Written", {"text": "{{text}}", "amount": "{{amount}}"}), type="update", **desk)
    query = where("state.amount", "gte", value="{{least}}") | {"projection": {"include": ["state.text"]}}
    save("find", query, label="Large [notes]", **desk)
    save("bad", "{", **desk)


def texts(outcome):
    assert outcome.status == 0, outcome.err
    return [json.loads(line)["state"]["text"] for line in outcome.out.splitlines()]


def test_entries_are_listed_and_shown_without_a_database(run):
    assert run("catalog", "list").json == [{"name": "desk", "reads": 1, "writes": 1, "broken": 1}]
    assert [it["id"] for it in run("catalog", "list", "desk").json] == ["bad", "find", "write"]
    table = run("catalog", "list", "desk", "--format", "table")
    assert ["find", "Large", "[notes]", "select", "desk.note", "least"] in table.rows
    assert "bad: in its query, not JSON" in table.out
    assert run("catalog", "show", "desk", "Large [notes]", "--settings", "settings.toml").json["id"] == "find"
    assert '"{{least}}"' in run("catalog", "show", "desk", "find", "--format", "table").out
    assert "desk/bad.toml" in run("catalog", "show", "desk", "bad").refusal
    assert not Path("wowquery.db").exists()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("in.csv", 'id,text,amount\n1,007,1.50\n2,"a,b",20\n'),
        ("IN.CSV", '\ufeffid, text ,amount,\r\n\r\n1,007, 1.50,\r\n2,"a,b",20\r\n,,,\r\n'),
        ("in.csv", "ID;Text;AMOUNT\n1;007;1.50\n2;a,b;20\n"),
        ("in.tsv", "id\ttext\tamount\n1\t007\t1.50\n2\ta,b\t20\n"),
        ("in.csv", 'id, text, amount\n1, 007, 1.50\n2, "a,b", 20\n'),
        ("in.csv", "sep=;\r\nNotes\n \nid;text;amount\n1;007;1,50\r\n2;a,b;20\nTotal;;21,50\n"),
        ("in.csv.gz", 'id,text,amount\n1,007,1.50\n2,"a,b",20\n'),
        ("in.jsonl", '\ufeff{"id":1,"text":"007","amount":1.50}\r\n\r\n{"id":2,"text":"a,b","amount":"20"}'),
    ],
)
def test_entities_come_from_a_file(run, name, content):
    Path(name).write_bytes((gzip.compress if name.endswith(".gz") else bytes)(content.encode()))
    assert run(*WRITE, name, "--tenant", "acme").json == {"applied": 2}
    assert texts(run(*FIND, "--set", "least=1.5", "--tenant", "acme")) == ["007", "a,b"]
    assert texts(run(*FIND, "-", "--input", "csv", stdin="least\n9\n100\n10\n")) == ["a,b", "a,b"]
    assert run(*FIND, "--set", "least=9", "--format", "table").rows == [
        ["state.text"],
        ["a,b"],
        ["1", "result"],
    ]


def test_failures_are_given_by_line_with_the_writes_that_were_applied(run):
    Path("in.csv").write_text("id,amount\n1,x\n\n2,5\n3,\n")
    refusal = run(*WRITE, "in.csv", "--set", "text=hi", "--on-error", "continue").refusal
    assert [line.removeprefix("wowquery: ")[:17] for line in refusal.splitlines()] == [
        "line 2: the colum",
        "line 5: Written.a",
        "Writes applied: 1",
    ]
    assert texts(run(*FIND, "--set", "least=0")) == ["hi"]


def test_a_mended_file_doubles_nothing(run):
    Path("in.csv").write_text("id,amount\n1,5\n2,x\n3,n/a\n")
    lines = run(*WRITE, "in.csv", "--set", "text=hi").refusal.splitlines()
    assert [line.removeprefix("wowquery: ")[:7] for line in lines[:2]] == ["line 3:", "line 4:"]
    assert lines[2].startswith("Writes applied: 0. Nothing is stored")
    Path("in.csv").write_text("id,amount\n1,5\n2,6\n3,7\n")
    run(*WRITE, "in.csv", "--set", "text=hi")
    assert [row["version"] for row in run("query", "desk.note").json] == [1, 1, 1]


def test_an_id_that_a_data_frame_saved_as_a_float_makes_no_other_aggregate(run):
    write = *WRITE, "-", "--set", "text=hi", "--set", "amount=1"
    assert "line 2: the column id has an id" in run(*write, "--input", "csv", stdin="id\n1.0\n").refusal
    run(*write, "--input", "csv", stdin="id\n 1 \n")
    run(*write, stdin='{"id": 1.0}\n{"id": "1.0"}')
    rows = run("query", "desk.note").json
    assert [(row["aggregateId"], row["version"]) for row in rows] == [("1", 2), ("1.0", 1)]
    for query in (where("aggregateId"), {"filter": {"op": "id", "value": "{{v}}"}}):
        save("find", query, catalog="desk", model="desk.note")
        assert "the column v has an id" in run(*FIND, "-", "--input", "csv", stdin="v\n1.0\n").refusal
        assert json.loads(run(*FIND, "-", stdin='{"v": 1.0}').out)["aggregateId"] == "1"


@pytest.mark.parametrize(
    ("arguments", "stdin", "saying"),
    [
        (WRITE[:-1], "", "give --update"),
        ((*FIND, "--update"), "", "leave out --update"),
        ((*FIND, "--set", "lest=1"), "", "it has least"),
        ((*FIND, "--set", "least"), "", "NAME=VALUE"),
        ((*WRITE, "-"), '{"id": 1, "text": "a", "amount": 1}\n{', "line 2"),
        ((*WRITE, "-", "--input", "csv"), "id,text,amount\n1,a,1\n2,b,1,5\n", "line 3: it has 4 cells"),
        ((*WRITE, "-", "--input", "csv"), "id,id,text,amount\n", "twice"),
        ((*WRITE, "-", "--input", "csv"), "text,amount\na,1\n", "no column id"),
        ((*WRITE, "-", "--input", "csv"), "id;text;amount\n1;a;1.250\n", "line 2: the column amount has a"),
        ((*WRITE, "-", "--input", "csv"), "", "is empty"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(run, arguments, stdin, saying):
    assert saying in run(*arguments, stdin=stdin).refusal
    assert not Path("wowquery.db").exists() or run("query", "desk.note").json == []
