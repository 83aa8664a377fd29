"""Text that the CSV reader has checked, as DuckDB's types."""

from wowquery.csv_files.cells import CsvColumn
from wowquery.spi.store import ValueType
from wowquery_sql.datasets.columns import Declared
from wowquery_sql.duckdb.dialect import DIGITS, HELD_AS


def csv_column(declared: Declared, *, required: bool = True) -> CsvColumn:
    return CsvColumn(declared.name, declared.shape.type, declared.shape.nullable, required)


def places_in(text: str) -> str:
    """How many digits follow the point."""
    return f"length(split_part({text}, '.', 2))"


def converted(text: str, type_: ValueType, places: int) -> str:
    """Null if the type cannot hold it. `places` is the most that any value of a decimal column has."""
    if type_ == "duration":
        seconds = f"CAST(translate({text}, 'PTS', '') AS DECIMAL(24, 6))"
        return f"try(to_microseconds(CAST({seconds} * 1000000 AS BIGINT)))"
    if type_ == "decimal" and places > DIGITS:
        return f"CASE WHEN {places_in(text)} <= {DIGITS} THEN {converted(text, type_, DIGITS)} END"
    return f"TRY_CAST({text} AS {f'DECIMAL({DIGITS}, {places})' if type_ == 'decimal' else HELD_AS[type_]})"


def unheld(declared: Declared) -> str:
    limit = f", {DIGITS} digits for the whole column" if declared.shape.type == "decimal" else ""
    return (
        f"the column {declared.name} has a value beyond the range of its type, {declared.shape.type}{limit}: "
        "declare it as text"
    )
