"""Turns snapshot records into the values of a column copy's columns, as a JSON array for each column.

The keys are read off the records' JSON, a column at a time, and none of the application's code is run.
Sensitive fields are not even decoded.
"""

from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal, localcontext
from itertools import accumulate, chain, pairwise, starmap
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

import msgspec
from msgspec import UNSET

from wowquery.model.codec.exact import EXACT
from wowquery.model.schema.keys import CLASS_OF, KEY_OF
from wowquery.spi.store import MapOf, Scalar
from wowquery_sql.duckdb.column_copy.layout import Column, ColumnLayout, HeldField

_Nesting: TypeAlias = tuple[Sequence[slice | None], ...]
"""For each list around some values, innermost first: which of them each such list holds, or `None`."""

_DECODED_AS = {**CLASS_OF, "uuid": str}
_encode = msgspec.json.Encoder().encode


class EncodedPage(NamedTuple):
    """Some records by column."""

    columns: Mapping[str, bytes]
    """For each column, by its name, a JSON array with a value for each record."""
    inexact: Sequence[bool]
    """For each record, whether it has a decimal that its column cannot hold."""


class ColumnEncoder:
    """Encodes records for one layout, whose decimal columns it widens to fit them."""

    def __init__(self, layout: ColumnLayout) -> None:
        self._root = layout.root
        self._blanks: dict[HeldField, Any] = {}
        self._decode = msgspec.json.Decoder(list[self._decoded_as(layout.root)]).decode  # type: ignore[misc]

    def encode(self, records: Sequence[bytes]) -> EncodedPage:
        """The columns of some records."""
        page = _Page(self._blanks, len(records))
        page.add(self._root, self._decode(b"[%b]" % b",".join(records)), ())
        return EncodedPage(page.columns, page.inexact)

    def _decoded_as(self, held: HeldField) -> Any:
        """The type that msgspec reads a field as. It passes over the members that are not held."""
        if isinstance(held.shape, Scalar):
            return int if held.shape.millis else _DECODED_AS[held.shape.type]
        if held.element is not None:
            element = self._type_within(held.element)
            return dict[str, element] if isinstance(held.shape, MapOf) else list[element]  # type: ignore[valid-type]
        if not held.members:
            return msgspec.Raw
        fields = [
            (
                f"m{number}",
                self._type_within(it),
                msgspec.field(name=name, default=UNSET if it.exists else None),
            )
            for number, (name, it) in enumerate(held.members.items())
            if it is not None
        ]
        struct = msgspec.defstruct("Members", fields, gc=False)
        self._blanks[held] = struct()
        return struct

    def _type_within(self, held: HeldField) -> Any:
        """The type of a member or an element, which may be null. `Raw` takes that too, but not in a union."""
        decoded_as = self._decoded_as(held)
        return decoded_as if decoded_as is msgspec.Raw else decoded_as | None


class _Page:
    """Collects the columns of some records."""

    def __init__(self, blanks: Mapping[HeldField, Any], size: int) -> None:
        self.columns: dict[str, bytes] = {}
        self.inexact = [False] * size
        self._blanks = blanks

    def add(self, held: HeldField, values: list[Any], nesting: _Nesting) -> None:
        """Add the columns of a field, given its values in all the records or elements that have it."""
        if held.exists is not None:
            self._put(held.exists, [it is not UNSET for it in values], nesting)
            values = [None if it is UNSET else it for it in values]
        if isinstance(held.shape, Scalar):
            self._add_scalars(held.shape, held.column, values, nesting)
        elif held.element is not None:
            self._add_elements(held, held.element, values, nesting)
        elif held.members:
            self._put(held.column, [None if it is None else True for it in values], nesting)
            blank = self._blanks[held]
            objects = [blank if it is None else it for it in values]
            for number, member in enumerate(held.members.values()):
                if member is not None:
                    self.add(member, list(map(attrgetter(f"m{number}"), objects)), nesting)
        else:
            self._put(held.column, [None if it is None or it == _NULL else True for it in values], nesting)

    def _add_elements(
        self, held: HeldField, element: HeldField, values: list[Any], nesting: _Nesting
    ) -> None:
        ends = accumulate([len(it) if it else 0 for it in values], initial=0)
        spans = zip(values, starmap(slice, pairwise(ends)), strict=True)
        nesting = ([None if it is None else span for it, span in spans], *nesting)
        filled = list(filter(None, values))
        if isinstance(held.shape, MapOf):
            self._put(held.column, list(chain.from_iterable(filled)), nesting)
            filled = list(map(dict.values, filled))
        self.add(element, list(chain.from_iterable(filled)), nesting)

    def _add_scalars(self, shape: Scalar, column: Column, values: list[Any], nesting: _Nesting) -> None:
        if shape.type == "decimal":
            self._add_decimals(column, values, nesting)
            return
        if (key_of := _key_function(shape)) is not None:
            values = [None if it is None else key_of(it) for it in values]
        self._put(column, values, nesting)

    def _add_decimals(self, column: Column, values: list[Any], nesting: _Nesting) -> None:
        numbers = [it for it in values if it is not None]
        with localcontext(EXACT):
            # An exact sum has as many places as the longest of its terms.
            places, largest = _places(sum(numbers, Decimal())), max(map(abs, numbers), default=Decimal())
        if column.widen(largest.adjusted() + 1, places):
            self._put(column, values, nesting)
            if b"E" not in self.columns[column.name]:
                return
        texts = [None if it is None else _fitted(column, it) for it in values]
        self._put(column, texts, nesting)
        lost = [text is None and it is not None for it, text in zip(values, texts, strict=True)]
        column.has_inexact |= any(lost)
        for spans in nesting:
            lost = [span is not None and any(lost[span]) for span in spans]
        self.inexact = [before or now for before, now in zip(self.inexact, lost, strict=True)]

    def _put(self, column: Column, keys: list[Any], nesting: _Nesting) -> None:
        for spans in nesting:
            keys = [span and keys[span] for span in spans]
        self.columns[column.name] = _encode(keys)


_NULL = msgspec.Raw(b"null")


def _key_function(shape: Scalar) -> Callable[[Any], Any] | None:
    """The function from what was decoded to its key, unless it is its own."""
    if shape.millis:
        return (1000).__mul__
    if shape.type == "float":
        # Adding zero turns -0.0 into 0.0.
        return (0.0).__add__
    return None if shape.type == "uuid" else KEY_OF.get(shape.type)


def _places(number: Decimal) -> int:
    return max(-int(number.as_tuple().exponent), 0)


def _fitted(column: Column, number: Decimal) -> str | None:
    """A decimal written out in full, or `None` if the column cannot be made to hold it."""
    number = number.normalize(EXACT)
    return f"{number:f}" if column.widen(number.adjusted() + 1, _places(number)) else None
