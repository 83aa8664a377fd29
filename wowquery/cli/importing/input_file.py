"""An import's input, which is read more than once.

What is known of a file as a whole, before any store is opened.
"""

import io
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import BinaryIO, TypeAlias, cast

from msgspec import UNSET

from wowquery.cli.failures import CommandError
from wowquery.cli.importing.lines import ImportLine, LineParser
from wowquery.errors import InvalidCommit
from wowquery.model.identifiers import DEFAULT_TENANT

_CHUNK = 1 << 18
"""Characters that are read, and then stored, at a time."""

NumberedLine: TypeAlias = tuple[int, int, str]
"""A line's number, its ordinal among those that are not blank, and its text."""


class InputFile:
    """A private copy in a temporary file, so that a pipe can be read again and a file cannot change."""

    def __init__(self) -> None:
        self._copy = tempfile.TemporaryFile()  # noqa: SIM115
        # Bytes that are not UTF-8 are let through, to be refused with their line's number.
        self._text = io.TextIOWrapper(self._copy, encoding="utf-8-sig", errors="surrogateescape")
        self.size = 0

    def fill(self, given: BinaryIO) -> None:
        # `read` would go on waiting for a full buffer after a Ctrl-C that came between two pieces.
        while piece := cast(io.BufferedIOBase, given).read1():
            self._copy.write(piece)
        self.size = self._copy.tell()

    def close(self) -> None:
        self._text.close()

    @property
    def offset(self) -> int:
        return self._copy.tell()

    def chunks(self) -> Iterator[list[NumberedLine]]:
        """Its lines from the start. No chunk is empty."""
        self._text.seek(0)
        read = ordinal = 0
        while texts := self._text.readlines(_CHUNK):
            lines = [(number, text) for number, text in enumerate(texts, read + 1) if not text.isspace()]
            if lines:
                yield [(number, at, text) for at, (number, text) in enumerate(lines, ordinal + 1)]
            read, ordinal = read + len(texts), ordinal + len(lines)


class FileRefused(CommandError):
    """Before any of it was written."""


@dataclass
class FileSummary:
    has_own_ids: bool = False
    forms: set[int] = field(default_factory=set)
    """The plain forms of the lines that have no request id."""


def survey(source: InputFile, reader: LineParser) -> FileSummary:
    """Refuses a file in which some lines name a tenant and some do not."""
    found, with_tenant, without = FileSummary(), 0, 0
    for chunk in source.chunks():
        for number, line in parsable_lines(chunk, reader):
            if line.given.request_id is None:
                found.forms.add(line.plain_form)
            else:
                found.has_own_ids = True
            if line.given.tenant is UNSET:
                without = without or number
            elif line.key[0] != DEFAULT_TENANT:
                with_tenant = with_tenant or number
        if with_tenant and without and reader.fixed_tenant is None:
            raise FileRefused(
                f"line {without}: it has no tenant, but line {with_tenant} has one: "
                f'give each line its tenant, which is "{DEFAULT_TENANT}" for the default one'
            )
    return found


def parsable_lines(chunk: Iterable[NumberedLine], reader: LineParser) -> Iterator[tuple[int, ImportLine]]:
    """Lines by number. A bad one is passed over here, and reported when its turn comes to be stored."""
    for number, _, text in chunk:
        try:
            yield number, reader.line(text)
        except InvalidCommit:
            continue
