"""Loads CSV files into a table, so that a query does not parse them again.

DuckDB finds how the cells are set apart. They are read as text and checked against the declared types, since
its own conversions round 1.5 to an integer, drop zones and guess whether the day or the month comes first.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import duckdb

from wowquery.spi import Dataset, ModelError, ValueType
from wowquery_sql.datasets.columns import Declared, declared_columns
from wowquery_sql.datasets.relation import quoted
from wowquery_sql.duckdb.database import DuckdbDatabase, listed
from wowquery_sql.duckdb.dialect import DIGITS

_OPTIONS = """all_varchar = true, union_by_name = true, comment = '', quote = '"', escape = '"'"""
_NULLS = r"('', 'NA', 'N/A', '#N/A', 'NULL', 'NONE', 'NAN', '\N')"
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_DAY = r"\d{4}[-/]\d\d?[-/]\d\d?"
_CLOCK = r"\d\d?:\d\d(:\d\d(\.\d+)?)?"
_PERIOD = r"(-?)P(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:([\d.]+)S)?)?"


@dataclass(frozen=True)
class _Form:
    pattern: str
    type: str
    example: str


_FORMS: Mapping[ValueType, _Form] = {
    "uuid": _Form(".*", "UUID", "123e4567-e89b-12d3-a456-426614174000"),
    "boolean": _Form(".*", "BOOLEAN", "true"),
    "integer": _Form(r"[-+]?\d+(\.00?)?", "BIGINT", "1234"),
    "float": _Form(f"{_NUMBER}|(?i)[-+]?inf(inity)?", "DOUBLE", "1234.5"),
    "decimal": _Form(_NUMBER, "DECIMAL", f"1234.50, within {DIGITS} digits for the whole column"),
    "instant": _Form(rf"{_DAY}([T ]{_CLOCK}(Z| ?UTC| ?[-+][\d:]+)?)?", "TIMESTAMPTZ", "2025-01-31T09:30:00Z"),
    "date": _Form(rf"{_DAY}([T ]00:00(:00(\.0+)?)?)?", "DATE", "2025-01-31"),
    "time": _Form(r"([01]?\d|2[0-3]):\d\d(:\d\d(\.\d+)?)?", "TIME", "09:30:00"),
    "duration": _Form(rf"{_PERIOD}|-?\d+:\d\d:\d\d(\.\d+)?", "INTERVAL", "PT90S"),
}


async def load_csv(
    database: DuckdbDatabase, dataset: Dataset[Any], files: Sequence[str], into: Sequence[str]
) -> None:
    table, cells = quoted(*into), quoted(*into[:-1], f"{into[-1]}_cells")
    for file in files if len(files) > 1 else ():
        declared_columns(dataset, await _header(database, [file]), file)
    source, header = _source(files), await _header(database, files)
    declared = declared_columns(dataset, header, dataset.table)
    typed = await _header_as_typed(database, files[0])
    for name, each in declared.items():
        if [cell.strip().lower() for cell in typed].count(name.lower()) > 1:
            raise ModelError(f"{dataset.name}: the column {each.name} is twice in {files[0]}: rename one")
    spaced = len(typed) > 1 and all(cell.startswith(" ") for cell in typed[1:])
    texts = ", ".join(f"{_cell(name, each, spaced)} AS {quoted(name)}" for name, each in declared.items())
    filled = f"trim(concat({', '.join(map(quoted, header))})) <> ''"
    await database.run(
        f"CREATE OR REPLACE TABLE {cells} AS SELECT {texts} FROM (FROM {source} WHERE {filled})"
    )
    try:
        values = [
            f"{await _value(database, cells, quoted(name), each)} AS {quoted(name)}"
            for name, each in declared.items()
        ]
        await database.run(f"CREATE OR REPLACE TABLE {table} AS SELECT {', '.join(values)} FROM {cells}")
    finally:
        await database.run(f"DROP TABLE {cells}")


def _source(files: Sequence[str], *, header: bool = True) -> str:
    return f"read_csv({listed(files)}, header = {header}, {_OPTIONS})"


async def _header(database: DuckdbDatabase, files: Sequence[str]) -> list[str]:
    """DuckDB answers uneven rows with an error about its options, or by taking each line as one cell."""
    try:
        names = [name for name, *_ in await database.run(f"DESCRIBE FROM {_source(files)}")]
    except duckdb.InvalidInputException as error:
        if "sniffing" not in str(error):
            raise
        names = []
    if not names or (len(names) == 1 and not set(",;\t").isdisjoint(names[0])):
        raise ModelError(
            f"{files[0]} is not an even table: give each row as many cells as the header, close every "
            "quote, and end all lines alike"
        )
    return names


async def _header_as_typed(database: DuckdbDatabase, file: str) -> list[str]:
    """DuckDB trims names, and renames those that repeat."""
    rows = await database.run(f"FROM {_source([file], header=False)} LIMIT 1")
    return [str(cell) for row in rows for cell in row]


def _cell(name: str, declared: Declared, spaced: bool) -> str:
    text = f"CAST({quoted(name)} AS VARCHAR)"
    if spaced:
        text = f"nullif(ltrim({text}), '')"
    if declared.shape.type == "text":
        return text if declared.shape.nullable else f"coalesce({text}, '')"
    return f"CASE WHEN upper(trim({text})) NOT IN {_NULLS} THEN trim({text}) END"


async def _value(database: DuckdbDatabase, cells: str, cell: str, declared: Declared) -> str:
    """The conversion of a column, once every cell has been found to take it."""
    type_ = declared.shape.type
    if type_ == "text":
        return cell
    form, text = _FORMS[type_], cell
    if type_ in ("float", "decimal") and await _has_decimal_commas(database, cells, cell):
        text = f"replace({cell}, ',', '.')"
    if type_ == "decimal":
        value = f"TRY_CAST({text} AS DECIMAL({DIGITS}, {await _places(database, cells, text)}))"
    elif type_ == "instant":
        # DuckDB takes a zone only straight after the seconds.
        spelt = rf"regexp_replace({text}, '([T ]\d\d?:\d\d)(Z| ?UTC| ?[-+].*)$', '\1:00\2')"
        value = rf"TRY_CAST(regexp_replace({spelt}, ' ([-+])', '\1') AS {form.type})"
    else:
        value = _duration(text) if type_ == "duration" else f"TRY_CAST({text} AS {form.type})"
    fits = f"regexp_full_match({text}, '{form.pattern}') AND {value} IS NOT NULL"
    if type_ == "decimal":
        fits += f" AND {_places_of(text)} <= {DIGITS}"
    wrong = f"{cell} IS NOT NULL AND NOT ({fits})" if declared.shape.nullable else f"({fits}) IS NOT TRUE"
    numbered = f"SELECT row_number() OVER () AS number, {wrong} AS wrong, {cell} AS cell FROM {cells}"
    for number, found in await database.run(f"SELECT number, cell FROM ({numbered}) WHERE wrong LIMIT 1"):
        raise _refusal(declared, number, found)
    return value


def _refusal(declared: Declared, row: int, cell: str | None) -> ModelError:
    place, shape = f"{declared.dataset}: the column {declared.name}", declared.shape
    if cell is None:
        return ModelError(f"{place} has no value in data row {row}: declare it as optional")
    shown = "a value" if shape.sensitive else repr(cell[:60])
    return ModelError(
        f"{place} holds {shown} in data row {row}, which is not of its declared type, {shape.type}: "
        f"write it like {_FORMS[shape.type].example}, or declare the column as what it holds"
    )


async def _has_decimal_commas(database: DuckdbDatabase, cells: str, cell: str) -> bool:
    """Only if no cell has a point, and in some cell the comma cannot be setting off thousands."""
    grouped = rf"regexp_full_match({cell}, '[-+]?[1-9]\d?\d?(,\d\d\d?)*,\d\d\d')"
    [(found,)] = await database.run(
        f"SELECT bool_or(contains({cell}, ',') AND NOT {grouped}) AND NOT bool_or(contains({cell}, '.')) "
        f"FROM {cells}"
    )
    return bool(found)


async def _places(database: DuckdbDatabase, cells: str, text: str) -> int:
    [(places,)] = await database.run(f"SELECT max({_places_of(text)}) FROM {cells}")
    return max(0, min(int(places or 0), DIGITS))


def _places_of(text: str) -> str:
    exponent = rf"coalesce(TRY_CAST(regexp_extract({text}, '[eE]([-+]?\d+)', 1) AS DOUBLE), 0)"
    return rf"(length(regexp_extract({text}, '\.(\d*)', 1)) - {exponent})"


def _duration(text: str) -> str:
    """DuckDB reads hours, minutes and seconds, but not ISO 8601."""
    units = r"0\2 days 0\3 hours 0\4 minutes 0\5 seconds"
    length = f"TRY_CAST(regexp_replace(ltrim({text}, '-'), '^{_PERIOD}$', '{units}') AS INTERVAL)"
    return f"CASE WHEN starts_with({text}, '-') THEN -{length} ELSE {length} END"
