"""The key document: the keys that have no column, as JSON."""

import re
from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any, TypeAlias

import msgspec
import sqlalchemy as sa

from wowquery.spi import Either, Entry, Field, ListOf, MapOf, Object, Scalar, Shape, ValueType
from wowquery_sql.bindings import Binding, Sql, Steps, unchanged
from wowquery_sql.stored.storage import Path, Storage
from wowquery_sql.text import ESCAPES

Convert: TypeAlias = Callable[[Any], Any]

_ENCODER = msgspec.json.Encoder(decimal_format="number")
_PLAIN_NAME = re.compile("[A-Za-z0-9_]+")
_IN_JSON = {
    _ENCODER.encode(raw).decode()[1:-1]: _ENCODER.encode(to).decode()[1:-1] for raw, to in ESCAPES.items()
}
# An escaped backslash is matched too, so that what follows it is not taken for an escape.
_TO_ESCAPE = re.compile("|".join(map(re.escape, ["\\\\", *_IN_JSON])))


def document_json(document: object) -> str:
    """With all its text escaped, which is cheaper to do here than value by value."""
    text = _ENCODER.encode(document).decode()
    if "\\u000" in text or "\U0010ffff" in text:
        return _TO_ESCAPE.sub(lambda found: _IN_JSON.get(found[0], found[0]), text)
    return text


def safe_name(name: str) -> str:
    """Servers' JSON paths cannot spell every name, and users' text is never written into SQL."""
    return name if _PLAIN_NAME.fullmatch(name) else "-" + name.encode(errors="surrogatepass").hex()


def document_path(steps: Steps) -> Path:
    return tuple(
        step if isinstance(step, int) else safe_name(step.name if isinstance(step, Entry) else step)
        for step in steps
    )


def members_of(shape: Object | Either) -> Mapping[str, Shape]:
    return shape.members if isinstance(shape, Object) else shape.options


class DocumentFields:
    """The fields of a key document, or of an element in one."""

    def __init__(self, storage: Storage, document: Sql) -> None:
        self._storage = storage
        self._document = document

    def bind(self, field: Field) -> Binding:
        assert field.type is not None
        return self._storage.scalar(self._document, document_path(field.steps), field.type)

    def is_null(self, field: Field) -> Sql:
        return self._storage.is_null(self._document, document_path(field.steps))

    def exists(self, field: Field) -> Sql:
        return self._storage.exists(self._document, document_path(field.steps))

    def elements(self, field: Field, *, distinct: bool = False) -> tuple[sa.FromClause, "DocumentFields"]:
        source = self._storage.elements(self._document, document_path(field.steps), distinct=distinct)
        return source, DocumentFields(self._storage, source.c.value)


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
        members = {name: (safe_name(name), self._whole(member)) for name, member in members_of(shape).items()}
        changed = [(name, *to) for name, to in members.items() if to != (name, unchanged)]

        def convert(keys: Mapping[str, Any]) -> dict[str, Any]:
            document = dict(keys)
            for name, stored, member in changed:
                if name in document:
                    key = document.pop(name)
                    document[stored] = None if key is None else member(key)
            return document

        return convert if changed else unchanged


def _present(key: object) -> dict[str, Any]:
    return {}
