"""The forms in which stores keep a record's keys: a document that a server can query, or plain bytes."""

from collections.abc import Callable, Collection, Mapping
from decimal import Decimal
from functools import cache
from typing import Any, TypeAlias

import msgspec

from wowquery.ir.conditions import Step
from wowquery.model.schema.shapes import Either, ListOf, MapOf, Object, Scalar, Schema, Shape, ValueType
from wowquery.stores.shared.encoding import safe_name

Convert: TypeAlias = Callable[[Any], Any]
Steps: TypeAlias = tuple[Step, ...]


def unchanged(value: Any) -> Any:
    """The `Convert` that does nothing. Callers test for it, to skip the call."""
    return value


def members_of(shape: Object | Either) -> Mapping[str, Shape]:
    """The shapes that an object or a union holds, by the name under which the keys have them."""
    return shape.members if isinstance(shape, Object) else shape.options


class DocumentMaker:
    """Makes the functions that turn a record's keys into the JSON or BSON document that a server queries.

    `forms` converts each type of scalar. `columns` are the fields that the store keeps apart from the
    document.
    """

    def __init__(self, forms: Mapping[ValueType, Convert], columns: Collection[Steps]) -> None:
        self._forms = forms
        self._columns = columns
        self._whole = cache(self._make_whole)

    def remainder(self, shape: Object | Either, steps: Steps = ()) -> Convert:
        """A function from an object's keys to a document of all that the columns do not tell of it.

        That includes whether an optional member is there.
        """
        parts: list[tuple[str, str, Convert, bool]] = []
        for name, member in members_of(shape).items():
            convert = self._member(member, (*steps, name))
            if convert is not None:
                parts.append((name, safe_name(name), convert, member.optional))

        def remainder(keys: Mapping[str, Any]) -> dict[str, Any]:
            document = {}
            for name, stored, convert, optional in parts:
                if (key := keys.get(name)) is not None:
                    document[stored] = convert(key)
                elif optional and name in keys:
                    document[stored] = None
            return document

        return remainder

    def _member(self, shape: Shape, steps: Steps) -> Convert | None:
        if steps in self._columns:
            return _present if shape.optional else None
        if isinstance(shape, Either) or (isinstance(shape, Object) and not shape.recursive):
            return self.remainder(shape, steps)
        return self._whole(shape)

    def _make_whole(self, shape: Shape) -> Convert:
        match shape:
            case Scalar(type_):
                return self._forms.get(type_, unchanged)
            case Object(recursive=True):
                later = cache(lambda: self._object(shape))
                return lambda keys: later()(keys)
            case Object() | Either():
                return self._object(shape)
            case ListOf(element) if (each := self._whole(element)) is not unchanged:
                return lambda keys: [None if key is None else each(key) for key in keys]
            case MapOf(value):
                entry = self._whole(value)
                return lambda keys: {
                    safe_name(k): None if key is None else entry(key) for k, key in keys.items()
                }
            case _:
                return unchanged

    def _object(self, shape: Object | Either) -> Convert:
        members = {name: self._whole(member) for name, member in members_of(shape).items()}
        converted = [(name, member) for name, member in members.items() if member is not unchanged]
        renamed = [(name, safe_name(name)) for name in members if safe_name(name) != name]

        def convert(keys: Mapping[str, Any]) -> dict[str, Any]:
            document = {**keys}
            for name, member in converted:
                if (key := keys.get(name)) is not None:
                    document[name] = member(key)
            for name, stored in renamed:
                if name in keys:
                    document[stored] = document.pop(name)
            return document

        return convert if converted or renamed else unchanged


def _present(key: object) -> dict[str, Any]:
    return {}


class KeyCodec:
    """Turns a row's keys into bytes and back, for a store that does not compare them itself."""

    def __init__(self, schema: Schema) -> None:
        self._encode = msgspec.msgpack.Encoder().encode
        self._decode = msgspec.msgpack.Decoder().decode
        self._restore = _decimal_restorer(schema.root) or unchanged

    def encode(self, keys: dict[str, Any]) -> bytes:
        """A `StoredRow`'s keys as MessagePack, with decimals as text."""
        return self._encode(keys)

    def decode(self, packed: bytes) -> dict[str, Any]:
        """The keys that `encode` was given."""
        keys: dict[str, Any] = self._restore(self._decode(packed))
        return keys


def _decimal_restorer(shape: Shape) -> Convert | None:
    """A function that turns the text of each decimal in a value back, or `None` if the shape has none."""
    match shape:
        case Scalar("decimal"):
            return Decimal
        case Object(recursive=True):
            later = cache(lambda: _members_restorer(shape) or unchanged)
            return lambda keys: later()(keys)
        case Object() | Either():
            return _members_restorer(shape)
        case ListOf(inner) if each := _decimal_restorer(inner):
            return lambda keys: [None if key is None else each(key) for key in keys]
        case MapOf(inner) if entry := _decimal_restorer(inner):
            return lambda keys: {name: None if key is None else entry(key) for name, key in keys.items()}
    return None


def _members_restorer(shape: Object | Either) -> Convert | None:
    members = members_of(shape).items()
    restorers = [(name, restore) for name, member in members if (restore := _decimal_restorer(member))]

    def restore_members(keys: dict[str, Any]) -> dict[str, Any]:
        for name, restore in restorers:
            if (key := keys.get(name)) is not None:
                keys[name] = restore(key)
        return keys

    return restore_members if restorers else None
