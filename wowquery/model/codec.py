"""Values of one declared type to their stored form, and back."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Generic, TypeVar

from msgspec import Struct

from wowquery.errors import DecodeFailed, InvalidCommit
from wowquery.model.exact import encode_json
from wowquery.model.forms import Declared, composites, within
from wowquery.model.leaves import Write
from wowquery.model.reading import Build, Reading
from wowquery.model.refusal import Refusal, unreadable
from wowquery.model.shapes import ListOf, Object, Shape
from wowquery.model.writing import Writing, count_unkeyed

T = TypeVar("T")


class Encoded(Struct, Generic[T], gc=False):
    json: bytes
    keys: Any
    unkeyed: int
    """How many values are in the JSON but have a null key. Only a lenient encoding has any."""
    decode: Callable[[bytes], T]

    @property
    def copy(self) -> T:
        """The value as it comes back. Each access makes a new one, which nothing else refers to."""
        return self.decode(self.json)


class Codec(Generic[T]):
    """`path` is what errors call the value."""

    def __init__(self, declared: Declared, shape: Shape, path: str) -> None:
        self.declared = declared
        self.shape = shape
        self._path = path
        self._write = Writing().writer(declared, shape)
        self._decode = Reading().reader(declared, shape).decoder()
        # Without code of the classes' own in the way, whatever the writer passes comes back equal.
        self._runs_code = any(each.library.hook for each in composites(declared)) or any(
            each.constraints for each in within(declared)
        )

    @cached_property
    def from_json(self) -> Build:
        """Reads a user's JSON, strictly."""
        return Reading("outside").reader(self.declared, self.shape).decoder()

    def encode(self, value: T, lenient: bool = False) -> Encoded[T]:
        """If `lenient`, what a field may not hold is kept with a null key instead of being refused."""
        try:
            try:
                plain, keys = self._write(value, 0)
            except Refusal:
                if not lenient:
                    raise
                plain, keys = self._write_anyway(value, 0)
                return Encoded(encode_json(plain), keys, count_unkeyed(keys), self.decode)
            json = encode_json(plain)
            if self._runs_code and not lenient:
                self._verify(json, plain)
        except Refusal as refusal:
            raise InvalidCommit.at(
                refusal.beneath(self._path).path, "invalid-value", refusal.reason
            ) from None
        return Encoded(json, keys, 0, self.decode)

    def sparse(self, value: T) -> bytes | None:
        """The JSON less each `None` that was never given, if the value is sound and its type can tell."""
        write = self._write_sparsely
        try:
            return None if write is None else encode_json(write(value, 0)[0])
        except Refusal:
            return None

    def decode(self, json: bytes) -> T:
        value: T
        try:
            value = self._decode(json)
        except Exception:
            try:
                value = self._decode_anyway(json)
            except Exception as error:
                raise DecodeFailed(str(unreadable(error).beneath(self._path))) from None
        return value

    def _verify(self, json: bytes, plain: Any) -> None:
        try:
            again, _ = self._write(self._decode(json), 0)
        except Exception as error:
            raise unreadable(error) from None
        if encode_json(again) != json and again != plain:
            raise _difference(self.shape, plain, again)

    @cached_property
    def _write_sparsely(self) -> Write | None:
        tells = any(each.library.omissible for each in composites(self.declared))
        return Writing(sparse=True).writer(self.declared, self.shape) if tells else None

    @cached_property
    def _write_anyway(self) -> Write:
        return Writing(lenient=True).writer(self.declared, self.shape)

    @cached_property
    def _decode_anyway(self) -> Build:
        return Reading("lenient").reader(self.declared, self.shape).decoder()


def _difference(shape: Shape, before: Any, after: Any) -> Refusal:
    """Where two written values differ. It stops at a map, whose keys are users' data."""
    if isinstance(shape, Object) and before and after and before.keys() == after.keys():
        name = next(name for name in before if before[name] != after[name])
        return _difference(shape.members[name], before[name], after[name]).beneath(name)
    if isinstance(shape, ListOf) and before and after and len(before) == len(after):
        n = next(n for n in range(len(before)) if before[n] != after[n])
        return _difference(shape.element, before[n], after[n]).beneath(n)
    return Refusal("does not come back equal, as its class changes it whenever it is made: do that in evolve")
