"""The key document: the keys that have no column, as JSON."""

import re

import msgspec
import sqlalchemy as sa

from wowquery.spi.plan import Entry, Field
from wowquery.stores.shared.encoding import Steps, safe_name
from wowquery_sql.bindings import Binding, Sql
from wowquery_sql.stored.storage import Path, Storage
from wowquery_sql.text import ESCAPES

_ENCODER = msgspec.json.Encoder(decimal_format="number")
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


def document_path(steps: Steps) -> Path:
    return tuple(
        step if isinstance(step, int) else safe_name(step.name if isinstance(step, Entry) else step)
        for step in steps
    )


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
