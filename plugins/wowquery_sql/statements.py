"""SQLAlchemy statements as text that runs on a driver's connection, with every value bound."""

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


@dataclass(frozen=True)
class _Source:
    read: Callable[[Values], Any]


def operand(
    slot: int | tuple[int, ...], type_: TypeEngine[Any], encode: Callable[[Any], Any] = unchanged
) -> Sql:
    """A parameter that takes its value from a slot, or from several, each time that the statement runs."""
    read = itemgetter(*slot) if isinstance(slot, tuple) else itemgetter(slot)
    source = _Source(read if encode is unchanged else lambda values: encode(read(values)))
    return bindparam(None, source, type_=type_)


def inline(value: int | float | str) -> Sql:
    """A constant of this package's own, never a user's value."""
    return literal_column("'" + value.replace("'", "''") + "'" if isinstance(value, str) else repr(value))


class NamedType(UserDefinedType[Any]):
    """A type, by the name that its server gives it."""

    cache_ok = True

    def __init__(self, name: str) -> None:
        self.name = name

    def get_col_spec(self, **options: Any) -> str:
        return self.name


class TextCast(NamedType):
    """Its operands are sent as text, which the server reads, so that no driver rounds or refuses them."""

    @property
    def array(self) -> "TextCast":
        return TextCast(f"{self.name}[]")

    def bind_expression(self, bindvalue: BindParameter[Any]) -> Sql:
        text = NamedType("TEXT[]" if self.name.endswith("[]") else "TEXT")
        return cast(cast(bindvalue, text), NamedType(self.name))


class Prepared:
    """A compiled statement, and the way from a call's values to its parameters."""

    __slots__ = ("_readers", "sql")

    def __init__(
        self, statement: ClauseElement, dialect: Dialect, hint: str = "", schema: str | None = None
    ) -> None:
        qualified: dict[str, Any] = {"schema_translate_map": {None: schema}, "render_schema_translate": True}
        compiled = statement.compile(dialect=dialect, **(qualified if schema else {}))
        self.sql = hint + compiled.string
        self._readers = _readers(compiled) if isinstance(compiled, SQLCompiler) else []

    def parameters(self, values: Values) -> list[Any]:
        return [read(values) for read in self._readers]


def _readers(compiled: SQLCompiler) -> list[Callable[[Values], Any]]:
    bound = compiled.params
    return [_reader(bound[name]) for name in compiled.positiontup or ()]


def _reader(value: object) -> Callable[[Values], Any]:
    return value.read if isinstance(value, _Source) else lambda _: value
