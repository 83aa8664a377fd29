"""Errors that say why a value cannot be stored or read, without quoting the value, which may be sensitive.

`InvalidValue` is internal: the codecs turn it into `InvalidCommit`, `DecodeFailed` or `ModelError`.
"""

import re
from typing import Final, Self

import msgspec

MAX_DEPTH: Final = 64
"""How deep objects, lists and maps may nest. MongoDB stops at 100, and a record adds a few levels."""
LONE_SURROGATE: Final = "holds a lone surrogate, which is not Unicode text"

# msgspec's other messages quote the value, or pass on what a class's own code raised.
_HARMLESS = re.compile(
    r"Expected `[\w |]+`(, got `\w+`| of length [\d to]+(, got \d+)?| [<>]=? [-\d.e]+)"
    r"|Object (missing required|contains unknown) field `\w+`"
    r"|Invalid (RFC3339 encoded \w+|ISO8601 duration|UUID|decimal string|base64 encoded string)"
    r"|JSON is malformed: [\w ',\]}:]+ \(byte \d+\)|Input data was truncated"
)
_LOCATED = re.compile(r"(.*?)(?: - at (?:`key` in )?`\$([^`]*)`)?", re.DOTALL)


class InvalidValue(Exception):
    """Raised when a value, or an annotation, cannot be stored or read. `path` leads to the field at fault.

    Each level adds its step as the exception passes outwards, so that a valid value pays nothing for a path.
    """

    def __init__(self, reason: str, path: str = "") -> None:
        self.reason = reason
        self.path = path

    def prefixed(self, step: object) -> Self:
        """Put a field's name or an element's position in front of the path, and return this same error."""
        self.path = f"{step}.{self.path}" if self.path else str(step)
        return self

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}" if self.path else self.reason


class TooDeep(InvalidValue):
    """Raised when a value is nested more than `MAX_DEPTH` deep, or holds itself."""

    def __init__(self) -> None:
        super().__init__(f"is nested more than {MAX_DEPTH} deep, or holds itself: flatten it, or refer by id")


def wrong_type(value: object, wanted: str) -> InvalidValue:
    """The error for a value that is not of its declared type."""
    given = "None" if value is None else f"of type {type(value).__name__}"
    return InvalidValue(f"is {given}, but is declared as {wanted}")


def from_decode_error(error: Exception) -> InvalidValue:
    """Translate what decoding raised, in msgspec or in a class's own code, leaving out any value."""
    if isinstance(error, InvalidValue):
        return error
    if not isinstance(error, msgspec.DecodeError) or not (found := _LOCATED.fullmatch(str(error))):
        return InvalidValue(f"its class raised {type(error).__name__} when it was made again")
    path = re.sub(r"\[(\d+)]", r".\1", (found[2] or "").replace("[...]", ".*")).lstrip(".")
    return InvalidValue(
        found[1] if _HARMLESS.fullmatch(found[1]) else "holds a value that its type refuses", path
    )


def safe_cause(error: BaseException, has_secrets: bool) -> BaseException:
    """An application's exception, fit to raise from. Logs print causes, so with secrets it is redacted."""
    return redacted(error) if has_secrets else error


def redacted(error: BaseException) -> Exception:
    """A copy of an exception that has its class's name and its traceback, but not its message."""
    namesake: type[Exception] = type(type(error).__name__, (Exception,), {})
    return namesake("withheld, as it may quote a sensitive value").with_traceback(error.__traceback__)
