"""Values of one declared type to their stored form, and back."""

from collections.abc import Callable, Collection
from functools import cached_property, partial
from typing import Any, Generic, TypeVar

from msgspec import Struct

from wowquery.errors import DecodeFailed, InvalidCommit
from wowquery.model.codec.decoders import Build, DecoderCompiler, JsonOrigin
from wowquery.model.codec.encoders import EncoderCompiler, count_unkeyed
from wowquery.model.codec.exact import encode_json
from wowquery.model.codec.side_data import (
    Unset,
    Zones,
    take_unset,
    with_side_data,
    with_zones,
    zone_finder,
)
from wowquery.model.schema.declared_types import DeclaredType, classes_in, walk_types
from wowquery.model.schema.scalar_types import Encode
from wowquery.model.schema.shapes import ListOf, Object, Shape
from wowquery.model.value_errors import InvalidValue, from_decode_error

T = TypeVar("T")


class Encoded(Struct, Generic[T], gc=False):
    json: bytes
    keys: Any
    unkeyed: int
    """How many values are in the JSON but have a null key. Only a lenient encoding has any."""
    decode: Callable[[bytes], T]
    zones: Zones = None
    unset: Unset | None = None

    @property
    def copy(self) -> T:
        """The value as it comes back. Each access makes a new one, which nothing else refers to."""
        return self.decode(self.json)


class Codec(Generic[T]):
    """`path` is what errors call the value. A user's JSON may still hold the `dropped` fields."""

    def __init__(
        self, declared: DeclaredType, shape: Shape, path: str, dropped: Collection[str] = ()
    ) -> None:
        self._dropped = dropped
        self.declared = declared
        self.shape = shape
        self._path = path
        self._find_zones = zone_finder(shape)
        self._decoders: dict[tuple[JsonOrigin, bool], Build] = {}
        self._decode = self.decoder("current")
        # Without code of the classes' own in the way, whatever the writer passes comes back equal.
        self._runs_code = any(each.adapter.hook for each in classes_in(declared)) or any(
            each.constraints for each in walk_types(declared)
        )

    def decoder(self, origin: JsonOrigin, annotated: bool = False) -> Build:
        """The function from JSON to a value, as `DecoderCompiler` makes it."""
        if (origin, annotated) not in self._decoders:
            reading = DecoderCompiler(origin, annotated=annotated, dropped=self._dropped)
            reader = reading.reader(self.declared, self.shape)
            self._decoders[origin, annotated] = reader.decoder()
        return self._decoders[origin, annotated]

    def from_json(self, json: bytes) -> Any:
        """Read a user's JSON, strictly."""
        return self.decoder("outside")(json)

    def encode(self, value: T, lenient: bool = False) -> Encoded[T]:
        """If `lenient`, what a field may not hold is kept with a null key instead of being refused."""
        unkeyed = 0
        try:
            try:
                plain, keys = self._write(value, 0)
            except InvalidValue:
                if not lenient:
                    raise
                plain, keys = self._write_anyway(value, 0)
                unkeyed = count_unkeyed(keys)
            json, zones = encode_json(plain), self._find_zones and self._find_zones(plain, not lenient)
            if self._runs_code and not lenient:
                self._verify(json, zones, plain)
        except InvalidValue as refusal:
            raise InvalidCommit.at(
                refusal.prefixed(self._path).path, "invalid-value", refusal.reason
            ) from None
        return Encoded(
            json, keys, unkeyed, partial(self.decode, zones=zones) if zones else self.decode, zones
        )

    def sparse(self, value: T, whole: Encoded[T]) -> Encoded[T]:
        """The encoding that also tells which fields were never given, if the value is sound and can tell."""
        if self._write_sparsely is None:
            return whole
        try:
            plain, _ = self._write_sparsely(value, 0)
        except InvalidValue:
            return whole
        unset, json, zones = take_unset(plain), encode_json(plain), whole.zones
        if json == whole.json and not unset:
            return whole
        return Encoded(json, whole.keys, 0, partial(self.decode, zones=zones, unset=unset), zones, unset)

    def decode(self, json: bytes, zones: Zones = None, unset: Unset | None = None) -> T:
        value: T
        annotated = bool(zones or unset)
        try:
            json = with_side_data(json, zones, unset)
            value = (self.decoder("current", True) if annotated else self._decode)(json)
        except Exception:
            try:
                value = self.decoder("lenient", annotated)(json)
            except Exception as error:
                raise DecodeFailed(str(from_decode_error(error).prefixed(self._path))) from None
        return value

    def _verify(self, json: bytes, zones: Zones, plain: Any) -> None:
        try:
            value = self.decoder("current", True)(with_zones(json, zones)) if zones else self._decode(json)
            again, _ = self._write(value, 0)
        except Exception as error:
            raise from_decode_error(error) from None
        if encode_json(again) != json and again != plain:
            raise _difference(self.shape, plain, again)

    @cached_property
    def _write(self) -> Encode:
        """Compiled at first use, as a process may never write most kinds of event."""
        return EncoderCompiler().writer(self.declared, self.shape)

    @cached_property
    def _write_sparsely(self) -> Encode | None:
        tells = any(
            it.adapter.default_none_fields or it.adapter.other_default_fields
            for it in classes_in(self.declared)
        )
        return EncoderCompiler(sparse=True).writer(self.declared, self.shape) if tells else None

    @cached_property
    def _write_anyway(self) -> Encode:
        return EncoderCompiler(lenient=True).writer(self.declared, self.shape)


def _difference(shape: Shape, before: Any, after: Any) -> InvalidValue:
    """Where two written values differ. It stops at a map, whose keys are users' data."""
    if isinstance(shape, Object) and before and after and before.keys() == after.keys():
        name = next(name for name in before if before[name] != after[name])
        return _difference(shape.members[name], before[name], after[name]).prefixed(name)
    if isinstance(shape, ListOf) and before and after and len(before) == len(after):
        n = next(n for n in range(len(before)) if before[n] != after[n])
        return _difference(shape.element, before[n], after[n]).prefixed(n)
    return InvalidValue(
        "does not come back equal, as its class changes it whenever it is made: do that in evolve"
    )
