"""A dataset that a JSON file declares, from the command line and over HTTP."""

import json
import subprocess
import sys

import pytest

from tests.http.shop import by_header, client_of, signed
from wowquery import ModelError, QueryPlane, load_settings

DECLARED = {
    "table": "visits.csv",
    "identity": "Visit No",
    "tenant": "shop",
    "columns": {
        "Visit No": "integer",
        "shop": "integer",
        "e-mail": {"type": "text", "sensitive": "display", "keepPrefix": 1},
        "Amount (net)": "decimal",
        "seen": "instant",
    },
}
ROUTE = "/wow/dataset/shop/visit/query"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config/wow/dataset").mkdir(parents=True)
    (tmp_path / "config/wow/dataset/shop.visit.json").write_text(json.dumps(DECLARED))
    (tmp_path / "settings.toml").write_text('[wow.stores.main]\nurl = "duckdb://"\n')
    (tmp_path / "visits.csv").write_text(
        "Visit No;shop;e-mail;Amount (net);seen\n1;7;ann@b;0,10;2025-01-01\n2;7;;0,20;\n3;8;bob@b;5;\n"
    )


def test_the_command_line_exports_it():
    command = [sys.executable, "-m", "wowquery", "query", "shop.visit", "--tenant", "7", "--format", "csv"]
    done = subprocess.run(command, capture_output=True, encoding="utf-8-sig", check=False)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines() == [
        "Visit No,shop,e-mail,Amount (net),seen",
        "1,7,a****,0.10,2025-01-01T00:00:00Z",
        "2,7,,0.20,",
    ]


@pytest.mark.parametrize(
    ("column", "words"),
    [
        ('"e-mail": "text"', "e-mail is given 2 times"),
        ('"seen": {"type": "text", "sensitiv": "display"}', "the column seen: .*sensitiv"),
    ],
)
async def test_a_column_that_is_declared_wrongly_is_named(tmp_path, column, words):
    wrong = json.dumps(DECLARED).replace('"seen": "instant"', column)
    (tmp_path / "config/wow/dataset/shop.visit.json").write_text(wrong)
    with pytest.raises(ModelError, match=words):
        async with QueryPlane(settings=load_settings(environ={})):
            pass


async def test_a_caller_pages_and_sums_its_own_rows_over_http():
    plane = QueryPlane(settings=load_settings(environ={}))
    async with plane, client_of(plane.asgi(caller=by_header), signed(tenant="7")) as client:
        query = {"kind": "cursor", "size": 1, "sort": [{"field": "Amount (net)", "direction": "desc"}]}
        first = (await client.post(ROUTE, json=query)).json()
        second = (await client.post(ROUTE, json={**query, "cursor": first["nextCursor"]})).json()
        assert [row["e-mail"] for row in first["list"] + second["list"]] == [None, "a****"]
        amount = {"type": "field", "field": "Amount (net)"}
        total = {"type": "numeric", "function": "sum", "alias": "sum", "expression": amount}
        summed = await client.post(ROUTE, json={"kind": "aggregate", "metrics": [total]})
        assert summed.json() == [{"sum": 0.3}]
        assert "Amount (net)" in (await client.get(ROUTE)).text
