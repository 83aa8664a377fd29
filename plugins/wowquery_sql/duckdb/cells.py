"""Text from a CSV file or a folder's name, as the declared types.

DuckDB's own conversions round 1.5 to an integer, drop zones and guess whether the day or the month is first.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from wowquery.spi import ModelError, ValueType
from wowquery_sql.datasets.columns import Declared
from wowquery_sql.duckdb.database import DuckdbDatabase
from wowquery_sql.duckdb.dialect import DIGITS, HELD_AS

_NULLS = r"('', 'NA', 'N/A', '#N/A', 'NULL', 'NONE', 'NAN', '\N')"
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_DAY = r"\d{4}[-/]\d\d?[-/]\d\d?"
_CLOCK = r"\d\d?:\d\d(:\d\d(\.\d+)?)?"
_PERIOD = r"(-?)P(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:([\d.]+)S)?)?"


@dataclass(frozen=True)
class _Form:
    pattern: str
    example: str


_FORMS: Mapping[ValueType, _Form] = {
    "uuid": _Form(".*", "123e4567-e89b-12d3-a456-426614174000"),
    "boolean": _Form(".*", "true"),
    "integer": _Form(r"[-+]?\d+(\.00?)?", "1234"),
    "float": _Form(f"{_NUMBER}|(?i)[-+]?inf(inity)?", "1234.5"),
    "decimal": _Form(_NUMBER, f"1234.50, within {DIGITS} digits for the whole column"),
    "instant": _Form(rf"{_DAY}([T ]{_CLOCK}(Z| ?UTC| ?[-+][\d:]+)?)?", "2025-01-31T09:30:00Z"),
    "date": _Form(rf"{_DAY}([T ]00:00(:00(\.0+)?)?)?", "2025-01-31"),
    "time": _Form(r"([01]?\d|2[0-3]):\d\d(:\d\d(\.\d+)?)?", "09:30:00"),
    "duration": _Form(rf"{_PERIOD}|-?\d+:\d\d:\d\d(\.\d+)?", "PT90S"),
}


def cleaned(text: str, declared: Declared) -> str:
    if declared.shape.type == "text":
        return text if declared.shape.nullable else f"coalesce({text}, '')"
    return f"CASE WHEN upper(trim({text})) NOT IN {_NULLS} THEN trim({text}) END"


async def converted(database: DuckdbDatabase, cells: str, cell: str, declared: Declared, unit: str) -> str:
    """The conversion of a column, once every cell has been found to take it. A `unit` holds one cell."""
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
        value = rf"TRY_CAST(regexp_replace({spelt}, ' ([-+])', '\1') AS {HELD_AS[type_]})"
    else:
        value = _duration(text) if type_ == "duration" else f"TRY_CAST({text} AS {HELD_AS[type_]})"
    fits = f"regexp_full_match({text}, '{form.pattern}') AND {value} IS NOT NULL"
    if type_ == "decimal":
        fits += f" AND {_places_of(text)} <= {DIGITS}"
    wrong = f"{cell} IS NOT NULL AND NOT ({fits})" if declared.shape.nullable else f"({fits}) IS NOT TRUE"
    numbered = f"SELECT row_number() OVER () AS number, {wrong} AS wrong, {cell} AS cell FROM {cells}"
    for number, found in await database.run(f"SELECT number, cell FROM ({numbered}) WHERE wrong LIMIT 1"):
        raise _refusal(declared, f"{unit} {number}", found)
    return value


def _refusal(declared: Declared, where: str, cell: str | None) -> ModelError:
    place, shape = f"{declared.dataset}: the column {declared.name}", declared.shape
    if cell is None:
        return ModelError(f"{place} has no value in {where}: declare it as optional")
    shown = "a value" if shape.sensitive else repr(cell[:60])
    return ModelError(
        f"{place} holds {shown} in {where}, which is not of its declared type, {shape.type}: "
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
