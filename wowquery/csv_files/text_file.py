"""Reads a UTF-8 file, which may be gzipped, in blocks of whole lines."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

_BLOCK = 1 << 19


class UnreadableFile(Exception):
    """A file cannot be read as it is. The message says which file, on which line, and why."""


@dataclass(frozen=True)
class TextFile:
    """A text file, on disk or in memory, that can be read many times. A `.gz` file is unpacked."""

    name: str
    content: bytes | None = None
    """The file's bytes. If `None`, they are read from the path `name`."""

    def fault(self, line: int, reason: str) -> UnreadableFile:
        """Make the error for something wrong on a line."""
        return UnreadableFile(f"{self.name}, line {line}: {reason}")

    def blocks(self, longest: int) -> Iterator[list[str]]:
        """Read the lines, each with its line end, a block at a time. One longer than `longest` is refused."""
        lines_before = 0
        try:
            with ExitStack() as exits:
                text = exits.enter_context(self._open(exits))
                while block := text.read(_BLOCK) + text.readline(longest + 1):
                    lines = io.StringIO(block, newline="").readlines()
                    if not _is_utf8(block) or max(map(len, lines)) > longest:
                        self._refuse_bad_line(lines, lines_before, longest)
                    lines_before += len(lines)
                    yield lines
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise UnreadableFile(f"{self.name} is not a whole gzip file: pack it again") from None

    def _open(self, exits: ExitStack) -> IO[str]:
        binary: Any = Path(self.name).open("rb") if self.content is None else io.BytesIO(self.content)  # noqa: SIM115
        exits.enter_context(binary)
        if self.name.lower().endswith(".gz"):
            binary = gzip.GzipFile(fileobj=binary)
        # A strict decoder reads ahead, and so could not name the line.
        return io.TextIOWrapper(binary, encoding="utf-8-sig", errors="surrogateescape", newline="")

    def _refuse_bad_line(self, lines: list[str], lines_before: int, longest: int) -> None:
        for number, line in enumerate(lines, lines_before + 1):
            if not _is_utf8(line):
                raise self.fault(number, "it is not UTF-8: save the file in that encoding")
            if len(line) > longest:
                raise self.fault(number, f"it has more than {longest:,} characters: shorten it")


def _is_utf8(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True
