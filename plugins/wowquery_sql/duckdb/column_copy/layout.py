"""The columns of a column copy's table, worked out from the schema of its snapshots.

Each scalar field has a column of its own, so a query reads only what it names. Within a list, that column
holds a list with one value for each element, and within a list of lists, a list of lists. A map is held as a
list of its values, beside a list of its names. A sensitive field has no column.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from wowquery.spi.store import ListOf, MapOf, Object, Scalar, Schema, Shape, ValueType
from wowquery_sql.duckdb.dialect import MAX_DIGITS, NARROW_DIGITS, SQL_TYPES

TABLE = "snapshots"
KEY_DIGEST = "key_digest"
"""The column with a digest of each row's key, which is far quicker to search than its compressed text."""

_MAX_PLACES = 28
"""One tiny value must leave room in its column for ordinary ones."""


@dataclass(eq=False)
class Column:
    """A column of keys of one type, nested in `depth` lists. That of a decimal widens as values need."""

    name: str
    type: ValueType
    depth: int
    whole_digits: int = 1
    """The most digits that one of its decimals has had before the point."""
    places: int = 0
    """The most that one has had after the point."""
    has_inexact: bool = False
    """Whether it has been given a decimal that it cannot hold, and has as a null."""

    @property
    def digits(self) -> int:
        """The width of its decimal type."""
        return NARROW_DIGITS if self.whole_digits + self.places <= NARROW_DIGITS else MAX_DIGITS

    @property
    def key_type(self) -> str:
        """The DuckDB type of one key."""
        if self.type == "decimal":
            return f"DECIMAL({self.digits},{self.places})"
        if self.type in ("text", "uuid"):
            return SQL_TYPES["text"]
        return SQL_TYPES[self.type if self.type in ("boolean", "float") else "integer"]

    @property
    def sql_type(self) -> str:
        """The DuckDB type of the column."""
        return self.key_type + "[]" * self.depth

    def widen(self, whole_digits: int, places: int) -> bool:
        """Make room for a decimal with so many digits before and after the point, if there can be any."""
        whole_digits, places = max(whole_digits, self.whole_digits), max(places, self.places)
        if fits := places <= _MAX_PLACES and whole_digits + places <= MAX_DIGITS:
            self.whole_digits, self.places = whole_digits, places
        return fits


@dataclass(eq=False)
class HeldField:
    """A field that the table holds, with the columns of all that is beneath it."""

    shape: Shape
    column: Column
    """Null where the field is. It has a scalar's key, a list's elements or a map's names, or else true."""
    members: Mapping[str, "HeldField | None"] = field(default_factory=dict)
    """An object's members, with `None` for a sensitive one. A union or a recursive type has none."""
    element: "HeldField | None" = None
    """A list's elements or a map's values."""
    exists: Column | None = None
    """For an optional member: true where it is there, even as a null."""


class ColumnLayout:
    """The columns for one schema."""

    def __init__(self, schema: Schema) -> None:
        self.columns: list[Column] = []
        root = self._held(schema.root, 0)
        assert root is not None
        self.root = root

    def _held(self, shape: Shape, depth: int) -> HeldField | None:
        if shape.sensitive is not None:
            return None
        match shape:
            case Scalar(type_):
                held = HeldField(shape, self._add(type_, depth))
            case ListOf(inner) | MapOf(inner):
                if (element := self._held(inner, depth + 1)) is None:
                    return None
                column = self._add("text", depth + 1) if isinstance(shape, MapOf) else element.column
                held = HeldField(shape, column, element=element)
            case Object(members, recursive=False):
                inside = {name: self._held(member, depth) for name, member in members.items()}
                held = HeldField(shape, self._add("boolean", depth), inside)
            case _:
                held = HeldField(shape, self._add("boolean", depth))
        held.exists = self._add("boolean", depth) if shape.optional else None
        return held

    def _add(self, type_: ValueType, depth: int) -> Column:
        self.columns.append(Column(f"c{len(self.columns)}", type_, depth))
        return self.columns[-1]
