import csv
import io
import json
import re
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.cli.lines import written
from wowquery.cli import tabular
from wowquery.cli.tabular import OutputColumn
from wowquery.model.codec.exact import encode_json

TEXTS = st.text('=+-@;,\t\r\n "\\a1\uff1d', max_size=6)
VALUES = TEXTS | st.lists(TEXTS, max_size=2) | st.sampled_from([-5, 5, Decimal("-0.5"), None, True])


def exported(header, rows):
    written = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tabular, "write", written.append)
        records = [encode_json(dict(zip(header, row, strict=False))) for row in rows]
        tabular.write_csv(records, [OutputColumn((name,)) for name in header], header=True)
    return written[0].decode()


def split(text, separator=","):
    return list(csv.reader(io.StringIO(text, newline=""), delimiter=separator))


@settings(max_examples=400)
@given(
    st.lists(TEXTS, min_size=1, max_size=3, unique=True), st.lists(st.lists(VALUES, max_size=3), max_size=3)
)
def test_no_cell_is_a_formula_at_any_separator(header, rows):
    text = exported(header, rows)
    for cell in (cell for separator in ",;\t" for row in split(text, separator) for cell in row):
        is_negative = re.match(r"\s*-[05]", cell) and (cell[0].isspace() or not cell.strip("-0.5,\r\n"))
        assert is_negative or not cell.lstrip().startswith(tuple("=+-@\uff1d")), text


@given(VALUES)
def test_only_text_changes_and_only_by_apostrophes(value):
    cell = split(exported(["a", "b"], [[value, "text"]]))[1][0]
    if isinstance(value, str):
        assert cell.replace("'", "") == value
    elif value is not None:
        assert json.loads(cell, parse_float=Decimal) == value


def test_an_export_marks_only_what_could_start_a_formula(run, load):
    marked = ["'=1+1", "'-5", "' =1", "'\t'=1", "see;'=1+1;ok", "a\n'- b", "a;' \"@b"]
    harmless = ['say "a, b"\nand c', "a=b", "a; b", "a,=1", ""]
    load(*(written(f"{at:02}", it.replace("'", ""), -5.5) for at, it in enumerate(marked + harmless)))
    query = json.dumps({"projection": {"include": ["state.text", "state.amount"]}})
    rows = split(run("query", "desk.note", query, "--format", "csv").out)
    assert rows == [["state.text", "state.amount"], *([text, "-5.5"] for text in marked + harmless)]
