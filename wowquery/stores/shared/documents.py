"""A record's keys as a document with safe names, and with values in a server's forms."""

from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any, TypeAlias

from wowquery.ir.conditions import Step
from wowquery.model.shapes import Either, ListOf, MapOf, Object, Scalar, Shape, ValueType
from wowquery.stores.shared.names import safe_name

Convert: TypeAlias = Callable[[Any], Any]
Steps: TypeAlias = tuple[Step, ...]


def unchanged(value: Any) -> Any:
    return value


def members_of(shape: Object | Either) -> Mapping[str, Shape]:
    return shape.members if isinstance(shape, Object) else shape.options


class DocumentMaker:
    """Makes the functions that turn a record's keys into its key document."""

    def __init__(self, forms: Mapping[ValueType, Convert], columns: Collection[Steps]) -> None:
        self._forms = forms
        self._columns = columns
        self._whole = cache(self._make_whole)

    def remainder(self, shape: Object | Either, steps: Steps = ()) -> Convert:
        """All that the columns do not tell of an object, which includes that it is there."""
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
