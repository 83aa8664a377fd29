"""An entry's file, and what it says.

The directory of catalogs. Names are users' text, and lead only to files directly within a catalog.
"""

import io
import os
import re
import tomllib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal, TypeAlias
from unicodedata import normalize

import msgspec

from wowquery.catalog.queries import ResultType, StoredQuery
from wowquery.catalog.templates import Template
from wowquery.catalog.updates import StoredUpdate
from wowquery.errors import InvalidEntry, MalformedRequest, NotFound, WowError
from wowquery.language.parsing.faults import quote_name

EntryType: TypeAlias = Literal[ResultType, "update"]
EntryKind: TypeAlias = Literal["read", "update"]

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
    kind: EntryKind | None = None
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
    action: StoredQuery | StoredUpdate | None = None

    def runnable(self) -> StoredQuery | StoredUpdate:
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
    kind: EntryKind = "update" if file.type == "update" else "read"
    return Stored(CatalogEntry(*named, file.model, file.type, kind, file.query, template.names), action)


def broken(catalog: str, id: str, why: str) -> Stored:
    return Stored(CatalogEntry(catalog, id, id, error=why))


def _action(file: _File, template: Template) -> StoredQuery | StoredUpdate:
    if (file.type == "update") != ("append" in template.document):
        does = "does not append" if file.type == "update" else "appends"
        raise InvalidEntry(f"the type is {file.type}, but it {does}: correct one of them")
    if file.type == "update":
        return StoredUpdate(file.model, template)
    return StoredQuery(file.model, file.records, file.type, template)


# No hidden file, parent, separator, drive or control character.
_NAME = re.compile(r"(?!\.)[^/\\:\x00-\x1f\ud800-\udfff]{1,250}")
_SUFFIX = ".toml"
_BLOCK = 1 << 16


class CatalogDirectory:
    def __init__(self, directory: Path) -> None:
        self._directory = directory.absolute()

    def catalogs(self) -> list[str]:
        found = self._directory.iterdir() if self._directory.is_dir() else ()
        return sorted(each.name for each in found if _NAME.fullmatch(each.name) and each.is_dir())

    def entries(self, catalog: str) -> list[Stored]:
        if _text(catalog, "catalog") not in self.catalogs():
            error = NotFound(f"there is no catalog {quote_name(catalog)} in wow.catalog.directory")
            # As notes, here and below, which a caller over HTTP does not get.
            error.add_note(f"That directory is {self._directory}.")
            raise error
        ids = sorted(each.stem for each in (self._directory / catalog).glob(f"*{_SUFFIX}") if each.is_file())
        return [stored for id in ids if (stored := self.by_id(catalog, id))]

    def by_id(self, catalog: str, id: str) -> Stored | None:
        if not (_NAME.fullmatch(_text(catalog, "catalog")) and _NAME.fullmatch(_text(id, "id"))):
            return None
        path = f"{self._directory}/{catalog}/{id}{_SUFFIX}"
        try:
            return parse_entry(catalog, id, _content(path))
        except OSError as error:
            # Unlike pathlib's, this one takes a name that is too long for a missing file.
            exists = os.path.isfile(path)  # noqa: PTH113
            return broken(catalog, id, f"it cannot be read: {error.strerror}") if exists else None

    def by_label(self, catalog: str, label: str) -> Stored:
        entries, wanted = self.entries(catalog), normalize("NFC", label)
        found = [stored for stored in entries if normalize("NFC", stored.entry.label) == wanted]
        if not found:
            error = entry_not_found(catalog, label)
            for entry in (stored.entry for stored in entries if stored.entry.error):
                error.add_note(f"It may be {entry.id}{_SUFFIX}, which is broken: {entry.error}")
            raise error
        if len(found) > 1:
            ids = ", ".join(stored.entry.id for stored in found)
            raise MalformedRequest(f"{quote_name(label)} is the label of several entries: give one of {ids}")
        return found[0]


def entry_not_found(catalog: str, name: str) -> NotFound:
    return NotFound(f"the catalog {quote_name(catalog)} has no entry whose id or label is {quote_name(name)}")


def _text(name: object, what: str) -> str:
    if not isinstance(name, str):
        raise MalformedRequest.at(what, "invalid-value", f"is of type {type(name).__name__}: give text")
    return name


def _content(path: str) -> bytes:
    """Every run pays for this, and a buffered file takes three times as long."""
    content = b""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        while len(content) <= MAX_BYTES and (block := file.read(_BLOCK)):
            content += block
    return content
