"""The CSV reader takes what people save, and refuses what is ambiguous or uneven with its line."""

import csv
import gzip
import io
import re
import traceback
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wowquery.csv_files.cells import _FORMATS, CsvColumn
from wowquery.csv_files.reader import read_csv
from wowquery.csv_files.text_file import TextFile, UnreadableFile

SALES = {"id": "integer", "name": "text", "total": "decimal"}
SECRET = "078-05-1120"
quickly = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def read(content, types=SALES, name="f.csv"):
    file, rows = TextFile(name, content.encode() if isinstance(content, str) else content), []
    for _, values, faults in read_csv(file, [CsvColumn(*each) for each in types.items()]):
        if faults:
            raise file.fault(*min(faults.items()))
        rows += zip(*values.values(), strict=True)
    return rows


def column(cells, type_="decimal", separator=";"):
    lines = [f'{number}{separator}"{cell}"' for number, cell in enumerate(cells)]
    return [value for (value,) in read("\n".join([f"n{separator}v", *lines]), {"v": type_})]


@pytest.mark.parametrize(
    "content",
    [
        "id,name,total\r\n1,Ann,1250.5\n2,Bo,3\r",
        "\ufeff\n  \nid,name,total\n1,Ann,1250.5\n \t\n\n,,\n2,Bo,3",
        "sep=:\nid:name:total\n1:Ann:1250.5\n2:Bo:3\n",
        "ID |Name |TOTAL \n1.0|Ann| 1'250.5 \n2,00|Bo|3\n",
        "total\tmore\tname\tid\n1\xa0250,5\t\tAnn\t1\n3\tx\tBo\t2\n",
        "Sales, by name;;;\nExported;today\n\nid;name;total;\n1;Ann;1.250,5;\n2;Bo;3\n",
        'id, name, total\n1, "Ann", "1,250.5"\n2, Bo, 3e0\n',
        "id,name,total\n1,Ann,1250.5,\n2,Bo,3,\n",
        'id,"long\nname",name,total\n1,,Ann,1250.5\n2,,Bo,3\n',
        "id,name,total\n1,Ann,1250.5\n2,Bo,3\nTotal,,1253.50\n\n",
        "id;name;total\n1;Ann;1250,5\n2;Bo;3\n;Summe 2025:;1.253,5\n",
    ],
)
def test_what_people_save_reads_like_a_clean_file(content):
    assert read(content) == [("1", "Ann", "1250.5"), ("2", "Bo", "3")]
    assert read(gzip.compress(content.encode()), name="f.CSV.GZ") == read(content)


@pytest.mark.parametrize(
    ("rows", "saying"),
    [
        ("2,S\n", "line 4: it has 2 cells, and the header has 3"),
        ("2,S,1,5\n", "line 4: it has 4 cells"),
        ("2,S,1,\n", "line 4: it has 4 cells"),
        ('2,"Al,1\n3,S,1\n', "line 4: a quote is not closed"),
        ('2,"Al,1\n3,"S",1\n', "line 4: a quote is not closed"),
        ('2,",1\n3,S,1\n4,",1\n', "line 4: a quoted cell holds lines that look like rows"),
        ("\n2,Al,S\n", "line 5: the column total is not of its declared type, decimal"),
        ("2,S\udce9,1\n", "line 4: it is not UTF-8"),
        ("2,S" + "x" * 2_000_000 + ",1\n", "line 4: it has more than 2,000,000 characters"),
        ("id,name,total\n2,S,1\n", "line 4: it repeats the header"),
        ("Total,,2\n", "line 4: it looks like a row of totals, but is not the sum"),
        ("Total,,1\n2,S,1\n", "line 4: it looks like a row of totals among the others"),
    ],
    ids=range(12),
)
def test_a_fault_is_refused_with_its_line_and_without_its_text(rows, saying):
    content = 'id,name,total\n1,"two\nlines",1\n' + rows.replace("S", SECRET)
    with pytest.raises(UnreadableFile, match=f"^f.csv, {saying}") as caught:
        read(content.encode(errors="surrogateescape"))
    assert SECRET not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("content", "saying"),
    [
        (" \n,,\n", "is empty"),
        ("1,S,5\n", "line 1: the header has no column id, name, total"),
        ("Sales\nid,name,S\n", "line 2: the header has no column total"),
        ("1,S,5\nid,name,total\n", "line 1: it looks like a row of the table"),
        ("1,,\nid,name,total\n", "line 1: it looks like a row of the table"),
        ("id,name,total\n1,S,1,\n2,S,1,5\n", "line 3: it has 4 cells"),
        ("id,name,total\n1,S,1,\n2,S,1\n", "line 3: it has 3 cells, and the rows above have 4"),
    ],
)
def test_no_row_is_taken_for_a_title_or_a_header(content, saying):
    with pytest.raises(UnreadableFile, match=saying) as caught:
        read(content.replace(",S", f",{SECRET}"))
    assert SECRET not in str(caught.value)


def test_a_cell_may_hold_lines_with_as_many_separators_as_a_row():
    assert read('id,name,total\n1,"Kai 1, Oslo\nNorway, Europe",5\n') == [
        ("1", "Kai 1, Oslo\nNorway, Europe", "5")
    ]


def test_a_packed_file_that_is_cut_short_is_refused():
    with pytest.raises(UnreadableFile, match="not a whole gzip file"):
        read(gzip.compress(b"id,name,total\n1,a,1\n")[:-9], name="f.csv.gz")


@pytest.mark.parametrize("rows", ["Total,1\nShell,2\nTotal,3\n", "Shell,2\nBP,1\nTotal Energies,4\n"])
def test_a_record_may_be_called_total(rows):
    assert len(read(f"name,n\n{rows}", {"name": "text", "n": "integer"})) == 3


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("name,n\nAcme,2\nBolt,3\nTotal Wine,5\n", 4),
        ("name,unit,n\nAcme,EUR,2\nBolt,EUR,3\nTotal,EUR,5\n", 4),
        ("name,n\nAcme,0.33\nBolt,0.33\nTotal (EUR),0.67\n", 4),
        ("name,n\nAcme,2\nBolt,3\nTotal,5\nSource: ledger,\n", 4),
        ("area,name,n\nN,Acme,2\n,Subtotal,2\nS,Cy,1\n", 3),
        ("name,n,\nAcme,5\nBolt,1,250\n", 3),
        ('\ufeffname,n\nAcme,2\n\ufeff"name",n\nBolt,3\n', 3),
    ],
)
def test_a_row_that_may_be_no_record_is_neither_dropped_nor_counted(content, line):
    with pytest.raises(UnreadableFile, match=f"line {line}"):
        read(content, {"name": "text", "n": "decimal"})


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("name,n\nAcme,0\nBolt,0\nSum Ting Ltd,0\n", ["Acme", "Bolt", "Sum Ting Ltd"]),
        ("name,n\nTOTAL-1,0\n", ["TOTAL-1"]),
        ("name,n,share\nAcme,2,40%\nBolt,3,60%\nTotal,5,100%\n", ["Acme", "Bolt"]),
        ('n,name\n1,"Steps:\n2, then stir"\n', ["Steps:\n2, then stir"]),
    ],
)
def test_just_the_records_are_read(content, names):
    assert [name for name, _ in read(content, {"name": "text", "n": "decimal"})] == names


@pytest.mark.parametrize("cell", ["NULL", "NaN", "\\N", "1E+11"])
def test_a_missing_or_rounded_id_is_no_id(cell):
    with pytest.raises(UnreadableFile, match="respelt"):
        column(["NA", cell], "identifier")


@pytest.mark.parametrize(
    ("separator", "cell", "other", "expected"),
    [
        (",", "1.250", "980", "1.250"),
        (",", "1.250", "0,5", None),
        (",", "1,250", "980", None),
        (",", "1,250", "0.5", None),
        (",", "1,250", "0,5", "1.250"),
        (",", "1,250", "1,000.5", "1250"),
        (";", "1.250", "12.500", None),
        ("\t", "1.250", "980", None),
        (";", "1.250", "0,5", None),
        (";", "1.250", "0.125", "1.250"),
        (";", "1.250", "1.000,5", "1250"),
        (";", "1.250", "1.000.000", "1250"),
        (";", "1,250", "1.000.000", "1.250"),
    ],
)
def test_a_mark_before_three_digits_is_read_only_as_the_file_shows(separator, cell, other, expected):
    if expected is None:
        with pytest.raises(UnreadableFile, match=r"line 2: .* may mark thousands"):
            column([cell, other], separator=separator)
    else:
        assert column([cell, other], separator=separator)[0] == expected


def test_the_number_that_shows_the_marks_may_come_much_later():
    assert column(["1.250", *["7"] * 100_000, "1.000,5"])[0] == "1250"


@pytest.mark.parametrize(
    ("type_", "cell"),
    [
        *(("integer", cell) for cell in ("1.5", "1e3", "1.0e3", "1_000", "１２", f"{2**53}.0")),
        *(("decimal", cell) for cell in ("1,23,456", "1.234.5", "-", ".", "(5)", "5-", "inf", "1e9999")),
        *(("date", cell) for cell in ("2025-02-29", "2025-04-31", "0000-01-01", "2025-01-01 00:00+01:00")),
        *(("instant", cell) for cell in ("1736157600", "45678", "2025-01-01 25:00")),
        *(("identifier", cell) for cell in ("1.0", "7,00", "1,200", "1.23457E+11", "#N/A", "#REF!")),
        ("float", "1e999"),
        ("time", "24:00"),
        ("boolean", "2"),
    ],
)
def test_a_cell_that_would_be_guessed_is_refused(type_, cell):
    with pytest.raises(UnreadableFile, match="line 2: the column v "):
        column([cell], type_)


@quickly
@given(st.data(), st.sampled_from(list(_FORMATS)))
def test_a_cell_that_is_passed_unread_would_be_read(data, type_):
    cell = data.draw(st.from_regex(re.compile(_FORMATS[type_].canonical, re.ASCII), fullmatch=True))
    assert CsvColumn("v", type_).read(cell) is not None


@quickly
@given(
    st.lists(st.tuples(st.text(' ,;\t"\r\né.'), st.integers(-(10**9), 10**9), st.integers(0, 4))),
    st.sampled_from([",.", ";,", ";.", "\t,", "\t."]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["f", ",f"]),
)
def test_a_written_file_is_read_exactly_or_refused_as_ambiguous(rows, dialect, end, grouping):
    (separator, mark), text = dialect, io.StringIO(newline="")
    expected = [
        (str(id), name or None, Decimal(n).scaleb(-places)) for id, (name, n, places) in enumerate(rows)
    ]
    marks = str.maketrans(".,", ",." if mark == "," else ".,")
    csv.writer(text, delimiter=separator, lineterminator=end, quoting=csv.QUOTE_ALL).writerows(
        [SALES, *((id, name, format(total, grouping).translate(marks)) for id, name, total in expected)]
    )
    try:
        found = [(id, name, Decimal(total)) for id, name, total in read(text.getvalue())]
    except UnreadableFile as error:
        may_hold_rows = any(name.count(separator) > 1 and {*name} & {*"\r\n"} for name, *_ in rows)
        is_ambiguous = "may mark thousands" in str(error) or (may_hold_rows and "like rows" in str(error))
        found = expected if is_ambiguous else error
    assert found == expected
