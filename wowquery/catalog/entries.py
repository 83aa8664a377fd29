"""An entry's file, and what it says."""

import io
import tomllib
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, TypeAlias

import msgspec

from wowquery.catalog.reads import ReadType, StoredRead
from wowquery.catalog.templates import Template
from wowquery.catalog.updates import StoredUpdate
from wowquery.errors import InvalidEntry, WowError

EntryType: TypeAlias = Literal[ReadType, "update"]
Kind: TypeAlias = Literal["read", "update"]

MAX_BYTES = 1 << 20


@dataclass(frozen=True)
class CatalogEntry:
    """One whose file cannot be used has just its names and an `error`."""

    catalog: str
    id: str
    label: str
    description: str = ""
    model: str | None = None
    type: EntryType | None = None
    kind: Kind | None = None
    query: str | None = None
    placeholders: tuple[str, ...] = ()
    error: str | None = None


class _File(msgspec.Struct, forbid_unknown_fields=True):
    model: str
    query: str
    label: str = ""
    description: str = ""
    type: EntryType = "select"
    records: Literal["snapshot", "events"] = "snapshot"


@dataclass(frozen=True)
class Stored:
    entry: CatalogEntry
    action: StoredRead | StoredUpdate | None = None

    def runnable(self) -> StoredRead | StoredUpdate:
        if self.action is None:
            raise InvalidEntry(f"{self.entry.catalog}/{self.entry.id}.toml: {self.entry.error}")
        return self.action


@lru_cache(maxsize=1024)
def parse_entry(catalog: str, id: str, content: bytes) -> Stored:
    """Kept by the file's bytes, since a change need not move its time or its size."""
    if len(content) > MAX_BYTES:
        return broken(catalog, id, f"it is above {MAX_BYTES} bytes: pass long lists through a placeholder")
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
        file = msgspec.convert(tomllib.loads(text), _File)
    except UnicodeDecodeError:
        return broken(catalog, id, "it is not UTF-8: save it in that encoding")
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        return broken(catalog, id, str(error))
    named = catalog, id, file.label or id, file.description
    try:
        template = Template(file.query)
        action = _action(file, template)
    except WowError as error:
        return Stored(CatalogEntry(*named, error=f"in its query, {error}"))
    kind: Kind = "update" if file.type == "update" else "read"
    return Stored(CatalogEntry(*named, file.model, file.type, kind, file.query, template.names), action)


def broken(catalog: str, id: str, why: str) -> Stored:
    return Stored(CatalogEntry(catalog, id, id, error=why))


def _action(file: _File, template: Template) -> StoredRead | StoredUpdate:
    if (file.type == "update") != ("append" in template.document):
        does = "does not append" if file.type == "update" else "appends"
        raise InvalidEntry(f"the type is {file.type}, but it {does}: correct one of them")
    if file.type == "update":
        return StoredUpdate(file.model, template)
    return StoredRead(file.model, file.records, file.type, template)
