"""`Codec`, which encodes the values of one declared type as JSON and keys, and decodes them again."""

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
    """One value in its stored form: its JSON, its keys, and the side data that the JSON cannot hold."""

    json: bytes
    keys: Any
    unkeyed: int
    """How many values are in the JSON but have a null key. Only a lenient encoding has any."""
    decode: Callable[[bytes], T]
    zones: Zones = None
    unset: Unset | None = None

    @property
    def copy(self) -> T:
        """The value, decoded again. Each access makes a new one, which nothing else refers to."""
        return self.decode(self.json)


class Codec(Generic[T]):
    """Encodes and decodes the values of one declared type, such as a state, an event or an argument.

    `path` is what errors call the value. A user's JSON may still hold the `dropped` fields.
    """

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
        # Without code of the classes' own in the way, whatever the encoder accepts comes back equal.
        self._runs_user_code = any(each.adapter.post_init for each in classes_in(declared)) or any(
            each.constraints for each in walk_types(declared)
        )

    def decoder(self, origin: JsonOrigin, has_side_data: bool = False) -> Build:
        """The function from JSON to a value. `DecoderCompiler` explains the arguments."""
        if (origin, has_side_data) not in self._decoders:
            compiler = DecoderCompiler(origin, has_side_data=has_side_data, dropped=self._dropped)
            self._decoders[origin, has_side_data] = compiler.compile(self.declared, self.shape).decoder()
        return self._decoders[origin, has_side_data]

    def from_json(self, json: bytes) -> Any:
        """Decode a user's JSON, refusing unknown fields and running the classes' validators."""
        return self.decoder("outside")(json)

    def encode(self, value: T, lenient: bool = False) -> Encoded[T]:
        """Check and encode a value, or raise `InvalidCommit`, which names the field at fault.

        If `lenient`, what a field may not hold is kept with a null key instead of being refused.
        """
        unkeyed = 0
        try:
            try:
                data, keys = self._encode(value, 0)
            except InvalidValue:
                if not lenient:
                    raise
                data, keys = self._encode_leniently(value, 0)
                unkeyed = count_unkeyed(keys)
            json, zones = encode_json(data), self._find_zones and self._find_zones(data, not lenient)
            if self._runs_user_code and not lenient:
                self._verify_round_trip(json, zones, data)
        except InvalidValue as invalid:
            raise InvalidCommit.at(
                invalid.prefixed(self._path).path, "invalid-value", invalid.reason
            ) from None
        return Encoded(
            json, keys, unkeyed, partial(self.decode, zones=zones) if zones else self.decode, zones
        )

    def sparse(self, value: T, whole: Encoded[T]) -> Encoded[T]:
        """Encode a value again, so that the result tells which of its pydantic fields were never given.

        `whole` is its ordinary encoding, which is returned if there are no such fields or the value is not
        valid.
        """
        if self._encode_sparsely is None:
            return whole
        try:
            data, _ = self._encode_sparsely(value, 0)
        except InvalidValue:
            return whole
        unset, json, zones = take_unset(data), encode_json(data), whole.zones
        if json == whole.json and not unset:
            return whole
        return Encoded(json, whole.keys, 0, partial(self.decode, zones=zones, unset=unset), zones, unset)

    def decode(self, json: bytes, zones: Zones = None, unset: Unset | None = None) -> T:
        """Decode what `encode` gave, leniently if it must. Raises `DecodeFailed`."""
        value: T
        has_side_data = bool(zones or unset)
        try:
            json = with_side_data(json, zones, unset)
            value = (self.decoder("current", True) if has_side_data else self._decode)(json)
        except Exception:
            try:
                value = self.decoder("lenient", has_side_data)(json)
            except Exception as error:
                raise DecodeFailed(str(from_decode_error(error).prefixed(self._path))) from None
        return value

    def _verify_round_trip(self, json: bytes, zones: Zones, data: Any) -> None:
        """Raise `InvalidValue` unless decoding the JSON and encoding it again gives the same."""
        try:
            value = self.decoder("current", True)(with_zones(json, zones)) if zones else self._decode(json)
            again, _ = self._encode(value, 0)
        except Exception as error:
            raise from_decode_error(error) from None
        if encode_json(again) != json and again != data:
            raise _first_difference(self.shape, data, again)

    @cached_property
    def _encode(self) -> Encode:
        """The strict encoder. It is compiled at first use, as a process may never write most events."""
        return EncoderCompiler().compile(self.declared, self.shape)

    @cached_property
    def _encode_sparsely(self) -> Encode | None:
        tracks_unset = any(
            it.adapter.default_none_fields or it.adapter.other_default_fields
            for it in classes_in(self.declared)
        )
        return EncoderCompiler(sparse=True).compile(self.declared, self.shape) if tracks_unset else None

    @cached_property
    def _encode_leniently(self) -> Encode:
        return EncoderCompiler(lenient=True).compile(self.declared, self.shape)


def _first_difference(shape: Shape, before: Any, after: Any) -> InvalidValue:
    """The error for where two encodings differ. Its path stops at a map, whose keys are users' data."""
    if isinstance(shape, Object) and before and after and before.keys() == after.keys():
        name = next(name for name in before if before[name] != after[name])
        return _first_difference(shape.members[name], before[name], after[name]).prefixed(name)
    if isinstance(shape, ListOf) and before and after and len(before) == len(after):
        n = next(n for n in range(len(before)) if before[n] != after[n])
        return _first_difference(shape.element, before[n], after[n]).prefixed(n)
    return InvalidValue(
        "does not come back equal, as its class changes it whenever it is made: do that in evolve"
    )
