"""The directory of catalogs. Names are users' text, and lead only to files directly within a catalog."""

import os
import re
from pathlib import Path
from unicodedata import normalize

from wowquery.catalog.entries import MAX_BYTES, Stored, broken, parse_entry
from wowquery.errors import MalformedRequest, NotFound
from wowquery.language.parsing.faults import quoted

# No hidden file, parent, separator, drive or control character.
_NAME = re.compile(r"(?!\.)[^/\\:\x00-\x1f\ud800-\udfff]{1,250}")
_SUFFIX = ".toml"
_BLOCK = 1 << 16


class Folder:
    def __init__(self, directory: Path) -> None:
        self._directory = directory.absolute()

    def catalogs(self) -> list[str]:
        found = self._directory.iterdir() if self._directory.is_dir() else ()
        return sorted(each.name for each in found if _NAME.fullmatch(each.name) and each.is_dir())

    def entries(self, catalog: str) -> list[Stored]:
        if _text(catalog, "catalog") not in self.catalogs():
            error = NotFound(f"there is no catalog {quoted(catalog)} in wow.catalog.directory")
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
            error = no_entry(catalog, label)
            for entry in (stored.entry for stored in entries if stored.entry.error):
                error.add_note(f"It may be {entry.id}{_SUFFIX}, which is broken: {entry.error}")
            raise error
        if len(found) > 1:
            ids = ", ".join(stored.entry.id for stored in found)
            raise MalformedRequest(f"{quoted(label)} is the label of several entries: give one of {ids}")
        return found[0]


def no_entry(catalog: str, name: str) -> NotFound:
    return NotFound(f"the catalog {quoted(catalog)} has no entry whose id or label is {quoted(name)}")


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
