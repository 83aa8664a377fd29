"""Finds and parses a catalog's entries. Each is the file `<wow.catalog.directory>/<catalog>/<id>.toml`."""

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


# A name holds no leading dot, separator, drive or control character.
_NAME = re.compile(r"(?!\.)[^/\\:\x00-\x1f\ud800-\udfff]{1,250}")
_SUFFIX = ".toml"
_BLOCK = 1 << 16


@dataclass(frozen=True)
class CatalogEntry:
    """Describes one stored query or stored update.

    If its file cannot be used, it has only its names and an `error`.
    """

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


class _EntryFile(msgspec.Struct, forbid_unknown_fields=True):
    """The keys of an entry's TOML file."""

    model: str
    query: str
    label: str = ""
    description: str = ""
    type: EntryType = "select"
    records: Literal["snapshot", "events"] = "snapshot"


@dataclass(frozen=True)
class LoadedEntry:
    """An entry together with the stored query or stored update that runs it, which a broken entry lacks."""

    entry: CatalogEntry
    action: StoredQuery | StoredUpdate | None = None

    def runnable(self) -> StoredQuery | StoredUpdate:
        """Returns what runs the entry, or raises `InvalidEntry` if it is broken."""
        if self.action is None:
            raise InvalidEntry(f"{self.entry.catalog}/{self.entry.id}.toml: {self.entry.error}")
        return self.action


class CatalogDirectory:
    """The directory that holds the catalogs. Every lookup reads the files again.

    Names come from callers, so each is checked to lead only to a file directly within a catalog.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory.absolute()

    def catalogs(self) -> list[str]:
        """Returns the names of the catalogs, in order."""
        found = self._directory.iterdir() if self._directory.is_dir() else ()
        return sorted(each.name for each in found if _NAME.fullmatch(each.name) and each.is_dir())

    def entries(self, catalog: str) -> list[LoadedEntry]:
        """Returns all of a catalog's entries, in order of id. Raises `NotFound` for an unknown catalog."""
        if _require_text(catalog, "catalog") not in self.catalogs():
            error = NotFound(f"there is no catalog {quote_name(catalog)} in wow.catalog.directory")
            # Details of the server's files go in notes, here and below, which are not sent over HTTP.
            error.add_note(f"That directory is {self._directory}.")
            raise error
        ids = sorted(each.stem for each in (self._directory / catalog).glob(f"*{_SUFFIX}") if each.is_file())
        return [loaded for id in ids if (loaded := self.by_id(catalog, id))]

    def by_id(self, catalog: str, id: str) -> LoadedEntry | None:
        """Returns the entry with this id, or `None` if there is none."""
        if not (
            _NAME.fullmatch(_require_text(catalog, "catalog")) and _NAME.fullmatch(_require_text(id, "id"))
        ):
            return None
        path = f"{self._directory}/{catalog}/{id}{_SUFFIX}"
        try:
            return _parse_entry(catalog, id, _read_file(path))
        except OSError as error:
            # For a name that is too long, this returns False where `Path.is_file` raises.
            exists = os.path.isfile(path)  # noqa: PTH113
            return _broken_entry(catalog, id, f"it cannot be read: {error.strerror}") if exists else None

    def by_label(self, catalog: str, label: str) -> LoadedEntry:
        """Returns the entry with this label. Raises if there is none, or more than one."""
        entries, wanted = self.entries(catalog), normalize("NFC", label)
        found = [loaded for loaded in entries if normalize("NFC", loaded.entry.label) == wanted]
        if not found:
            error = entry_not_found(catalog, label)
            for entry in (loaded.entry for loaded in entries if loaded.entry.error):
                error.add_note(f"It may be {entry.id}{_SUFFIX}, which is broken: {entry.error}")
            raise error
        if len(found) > 1:
            ids = ", ".join(loaded.entry.id for loaded in found)
            raise MalformedRequest(f"{quote_name(label)} is the label of several entries: give one of {ids}")
        return found[0]


def entry_not_found(catalog: str, name: str) -> NotFound:
    """Returns the error for an id or label that a catalog lacks."""
    return NotFound(f"the catalog {quote_name(catalog)} has no entry whose id or label is {quote_name(name)}")


@lru_cache(maxsize=1024)
def _parse_entry(catalog: str, id: str, content: bytes) -> LoadedEntry:
    """Parses an entry's file.

    It is cached by the file's bytes, since an edit need not change its time or size.
    """
    if len(content) > MAX_BYTES:
        return _broken_entry(
            catalog, id, f"it is above {MAX_BYTES} bytes: pass long lists through a placeholder"
        )
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
        file = msgspec.convert(tomllib.loads(text), _EntryFile)
    except UnicodeDecodeError:
        return _broken_entry(catalog, id, "it is not UTF-8: save it in that encoding")
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        return _broken_entry(catalog, id, str(error))
    names = catalog, id, file.label or id, file.description
    try:
        template = Template(file.query)
        action = _action(file, template)
    except WowError as error:
        return LoadedEntry(CatalogEntry(*names, error=f"in its query, {error}"))
    kind: EntryKind = "update" if file.type == "update" else "read"
    return LoadedEntry(CatalogEntry(*names, file.model, file.type, kind, file.query, template.names), action)


def _broken_entry(catalog: str, id: str, why: str) -> LoadedEntry:
    return LoadedEntry(CatalogEntry(catalog, id, id, error=why))


def _action(file: _EntryFile, template: Template) -> StoredQuery | StoredUpdate:
    if (file.type == "update") != ("append" in template.document):
        does = "does not append" if file.type == "update" else "appends"
        raise InvalidEntry(f"the type is {file.type}, but it {does}: correct one of them")
    if file.type == "update":
        return StoredUpdate(file.model, template)
    return StoredQuery(file.model, file.records, file.type, template)


def _require_text(name: object, what: str) -> str:
    if not isinstance(name, str):
        raise MalformedRequest.at(what, "invalid-value", f"is of type {type(name).__name__}: give text")
    return name


def _read_file(path: str) -> bytes:
    """Reads a file, stopping soon after `MAX_BYTES`.

    Every run does this, and a buffered read takes three times as long.
    """
    content = b""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        while len(content) <= MAX_BYTES and (block := file.read(_BLOCK)):
            content += block
    return content
