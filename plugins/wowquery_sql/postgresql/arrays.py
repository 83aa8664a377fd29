"""The forms in which a column's values are sent.

asyncpg asks of each element of an array whether it is an array itself, which takes longer than the server
takes to store it. So text and integers go as one string, which the server splits.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import JSONB

from wowquery_sql.postgresql.dialect import PostgresDialect
from wowquery_sql.postgresql.scripts import literal
from wowquery_sql.stored.database import Insert

# In escaped text, \1 is always followed by \2 or \3. JSON has none of the three.
_SEPARATOR, _NULL = "\1\1", "\2"


class ColumnForm(NamedTuple):
    one: str
    """The SQL of a single value, with `{}` for its parameter."""
    many: str
    """The SQL that gives a row for each of two values or more. It gives nulls for a null."""
    pack: Callable[[Sequence[Any]], object]
    """Makes the parameter of `many`."""


@lru_cache(maxsize=4096)
def forms_of(insert: Insert) -> list[ColumnForm]:
    return [_form(insert.table.c[name].type) for name in insert.columns]


def _form(type_: sa.types.TypeEngine[Any]) -> ColumnForm:
    texts = f"unnest(string_to_array({{}}::text, {literal(_SEPARATOR)}, {literal(_NULL)}))"
    if isinstance(type_, sa.Text):
        return ColumnForm("{}::text", texts, _joined)
    if isinstance(type_, JSONB):
        # As text, whatever codec the engine's owner has set for jsonb.
        return ColumnForm("{}::text::jsonb", f"{texts}::jsonb", _joined)
    if (name := type_.compile(PostgresDialect.sql)) == "BIGINT":
        return ColumnForm("{}::int8", "unnest({}::text::int8[])", _integers)
    return ColumnForm(f"{{}}::{name}", f"unnest({{}}::{name}[])", lambda values: values)


def _joined(texts: Sequence[Any]) -> str | None:
    if (nulls := texts.count(None)) == len(texts):
        return None
    return _SEPARATOR.join([_NULL if text is None else text for text in texts] if nulls else texts)


def _integers(values: Sequence[int | None]) -> str:
    return f"{{{msgspec.json.encode(values)[1:-1].decode()}}}"
