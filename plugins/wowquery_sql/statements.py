"""Compiles SQLAlchemy statements to text that runs directly on a driver's connection.

A statement is built once with `operand` placeholders. `Prepared` then fills them from each call's values, so
that no user's value is ever written into SQL.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, TypeAlias

from sqlalchemy import BindParameter, ClauseElement, Dialect, bindparam, cast, literal_column
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.types import TypeEngine, UserDefinedType

from wowquery.stores.shared.keys import unchanged
from wowquery_sql.fields import Sql

Values: TypeAlias = Sequence[Any]
"""The values of a call's slots, or a statement's parameters."""


@dataclass(frozen=True)
class _SlotReader:
    """What a placeholder holds until its statement runs: how to take and encode its value."""

    read: Callable[[Values], Any]
    encode: Callable[[Any], Any] | None = None


def operand(
    slot: int | tuple[int, ...], type_: TypeEngine[Any], encode: Callable[[Any], Any] = unchanged
) -> Sql:
    """A parameter that takes its value from a slot, or from several, each time that the statement runs."""
    read = itemgetter(*slot) if isinstance(slot, tuple) else itemgetter(slot)
    return bindparam(None, _SlotReader(read, None if encode is unchanged else encode), type_=type_)


def computed_operand(type_: TypeEngine[Any], read: Callable[[Values], Any]) -> Sql:
    """A parameter whose value is worked out from all the slots, each time that the statement runs."""
    return bindparam(None, _SlotReader(read), type_=type_)


def inline(value: int | float | str) -> Sql:
    """A constant, written into the SQL text. Use it only for this package's own, never for a user's value."""
    return literal_column("'" + value.replace("'", "''") + "'" if isinstance(value, str) else repr(value))


class NamedType(UserDefinedType[Any]):
    """An SQL type, given by the name that its server has for it."""

    cache_ok = True

    def __init__(self, name: str) -> None:
        self.name = name

    def get_col_spec(self, **options: Any) -> str:
        return self.name


class TextCast(NamedType):
    """An SQL type whose parameters are sent as text, and cast by the server.

    No driver can then round or refuse them.
    """

    @property
    def array(self) -> "TextCast":
        return TextCast(f"{self.name}[]")

    def bind_expression(self, bindvalue: BindParameter[Any]) -> Sql:
        text = NamedType("TEXT[]" if self.name.endswith("[]") else "TEXT")
        return cast(cast(bindvalue, text), NamedType(self.name))


class Prepared:
    """A statement's SQL text, and the functions that make its parameters from a call's values.

    `hint` is put before the SQL, and `schema` qualifies its tables.
    """

    __slots__ = ("_readers", "sql")

    def __init__(
        self, statement: ClauseElement, dialect: Dialect, hint: str = "", schema: str | None = None
    ) -> None:
        qualified: dict[str, Any] = {"schema_translate_map": {None: schema}, "render_schema_translate": True}
        compiled = statement.compile(dialect=dialect, **(qualified if schema else {}))
        self.sql = hint + compiled.string
        self._readers = _readers(compiled) if isinstance(compiled, SQLCompiler) else []

    def parameters(self, values: Values) -> list[Any]:
        """The driver's positional parameters for one call."""
        return [read(values) if encode is None else encode(read(values)) for read, encode in self._readers]


def _readers(compiled: SQLCompiler) -> list[tuple[Callable[[Values], Any], Callable[[Any], Any] | None]]:
    bound = compiled.params
    return [
        (each.read, each.encode) for each in (_reader(bound[name]) for name in compiled.positiontup or ())
    ]


def _reader(value: object) -> _SlotReader:
    return value if isinstance(value, _SlotReader) else _SlotReader(lambda _: value)
