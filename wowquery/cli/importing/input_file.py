"""The input of `wowquery import`: a temporary copy that can be read many times, and a summary of it."""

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
    """The input, copied to a temporary file so that a pipe can be read again and a file cannot change."""

    def __init__(self) -> None:
        self._copy = tempfile.TemporaryFile()  # noqa: SIM115
        # Bytes that are not UTF-8 are let through, to be refused with their line's number.
        self._text = io.TextIOWrapper(self._copy, encoding="utf-8-sig", errors="surrogateescape")
        self.size = 0

    def copy_from(self, stream: BinaryIO) -> None:
        """Read the input to its end."""
        # `read` would go on waiting for a full buffer after a Ctrl-C that came between two pieces.
        while piece := cast(io.BufferedIOBase, stream).read1():
            self._copy.write(piece)
        self.size = self._copy.tell()

    def close(self) -> None:
        self._text.close()

    @property
    def offset(self) -> int:
        """How many of its `size` bytes `chunks` has read."""
        return self._copy.tell()

    def chunks(self) -> Iterator[list[NumberedLine]]:
        """Read the lines that are not blank, from the start, a chunk at a time. No chunk is empty."""
        self._text.seek(0)
        read = ordinal = 0
        while texts := self._text.readlines(_CHUNK):
            lines = [(number, text) for number, text in enumerate(texts, read + 1) if not text.isspace()]
            if lines:
                yield [(number, at, text) for at, (number, text) in enumerate(lines, ordinal + 1)]
            read, ordinal = read + len(texts), ordinal + len(lines)


class FileRefused(CommandError):
    """A file was refused as a whole, before any of it was written."""


@dataclass
class FileSummary:
    """What kinds of line a file has. It tells which stored commits are worth comparing with them."""

    has_own_ids: bool = False
    """Whether any line gives a request id."""
    forms: set[int] = field(default_factory=set)
    """The `basic_form` of each line that gives none: which of a time, an owner and a space it has."""


def summarize(input_file: InputFile, parser: LineParser) -> FileSummary:
    """Summarise a file, before any store is opened. Refuse it if only some of its lines name a tenant."""
    summary, with_tenant, without_tenant = FileSummary(), 0, 0
    for chunk in input_file.chunks():
        for number, line in parsable_lines(chunk, parser):
            if line.members.request_id is None:
                summary.forms.add(line.basic_form)
            else:
                summary.has_own_ids = True
            if line.members.tenant is UNSET:
                without_tenant = without_tenant or number
            elif line.key[0] != DEFAULT_TENANT:
                with_tenant = with_tenant or number
        if with_tenant and without_tenant and parser.fixed_tenant is None:
            raise FileRefused(
                f"line {without_tenant}: it has no tenant, but line {with_tenant} has one: "
                f'give each line its tenant, which is "{DEFAULT_TENANT}" for the default one'
            )
    return summary


def parsable_lines(chunk: Iterable[NumberedLine], parser: LineParser) -> Iterator[tuple[int, ImportLine]]:
    """Parse lines, each with its number. Bad ones are passed over: the importer reports them later."""
    for number, _, text in chunk:
        try:
            yield number, parser.parse(text)
        except InvalidCommit:
            continue
