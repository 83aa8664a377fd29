"""An import's input, which is read more than once."""

import io
import tempfile
from collections.abc import Iterator
from typing import BinaryIO, TypeAlias, cast

_CHUNK = 1 << 18
"""Characters that are read, and then stored, at a time."""

Numbered: TypeAlias = tuple[int, int, str]
"""A line's number, its ordinal among those that are not blank, and its text."""


class Source:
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

    def chunks(self) -> Iterator[list[Numbered]]:
        """Its lines from the start. No chunk is empty."""
        self._text.seek(0)
        read = ordinal = 0
        while texts := self._text.readlines(_CHUNK):
            lines = [(number, text) for number, text in enumerate(texts, read + 1) if not text.isspace()]
            if lines:
                yield [(number, at, text) for at, (number, text) in enumerate(lines, ordinal + 1)]
            read, ordinal = read + len(texts), ordinal + len(lines)
