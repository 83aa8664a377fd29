"""The request ids that an import gives to lines that have none, by which a later import finds their commits.

An id is `import-<import id>-<ordinal>-<form>-<defaults>`, and holds no value of its line.
"""

import re
import secrets
from hashlib import blake2b
from typing import NamedTuple

_LINE_REQUEST_ID = re.compile(r"import-([0-9a-f]{16})-([0-9]{1,18})-([0-9a-f]+)-([0-9a-f]{6})")
_HASH = re.compile(r"[0-9a-f]{32}")


class LineRequestId(NamedTuple):
    """The parts of a request id that an import gave to a line."""

    import_id: str
    """Shared by a file's first import and every later one that resumes it."""
    ordinal: int
    """The line's place in the file, from 1, not counting blank lines."""
    form: int
    """Bits that say what the line left to be filled in, which its commit does not show. See `lines`."""
    defaults: str
    """The `EventDefaults.version` of the code that imported it."""


def random_import_id() -> str:
    """Make the id of an import that has no name."""
    return secrets.token_hex(8)


def named_import_id(name: str) -> str:
    """The id of the import that `--new NAME` names."""
    return blake2b(name.encode(errors="surrogateescape"), digest_size=8).hexdigest()


def line_request_id(import_id: str, ordinal: int, form: int, defaults: str) -> str:
    """Spell a request id from the parts that `LineRequestId` describes."""
    return f"import-{import_id}-{ordinal}-{form:x}-{defaults}"


def parse_line_request_id(request_id: str | None) -> LineRequestId | None:
    """Take a request id apart, or return `None` if no import gave it."""
    found = _LINE_REQUEST_ID.fullmatch(request_id or "")
    return None if found is None else LineRequestId(found[1], int(found[2]), int(found[3], 16), found[4])


def may_be_line_hash(request_id: str | None) -> bool:
    """Whether a request id looks like a `line_hash`. An application's own ids may look the same."""
    return _HASH.fullmatch(request_id or "") is not None


def line_hash(previous: bytes, content: bytes) -> bytes:
    """Hash a line's content together with the hash of its aggregate's previous line.

    Logs may hold imported commits that have this for a request id. It is only looked up, and never stored.
    """
    return blake2b(previous + content, digest_size=16).digest()
