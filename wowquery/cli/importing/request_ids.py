"""The request ids that an import gives to lines that have none.

One is `import-<run>-<ordinal>-<form>-<defaults>`, and holds no value of its line. A *run* is one file's
import, with each later import that resumes it. The ordinal counts the file's lines, less blank ones. The form
says what the line left to be filled in, which its commit does not show. The last part is `Defaults.version`.
"""

import re
import secrets
from hashlib import blake2b
from typing import NamedTuple

_IMPORTED = re.compile(r"import-([0-9a-f]{16})-([0-9]{1,18})-([0-9a-f]+)-([0-9a-f]{6})")
_HASH = re.compile(r"[0-9a-f]{32}")


class LineRequestId(NamedTuple):
    run: str
    ordinal: int
    form: int
    defaults: str


def random_import_id() -> str:
    return secrets.token_hex(8)


def named_import_id(name: str) -> str:
    return blake2b(name.encode(errors="surrogateescape"), digest_size=8).hexdigest()


def line_request_id(run: str, ordinal: int, form: int, defaults: str) -> str:
    return f"import-{run}-{ordinal}-{form:x}-{defaults}"


def parse_line_request_id(request_id: str | None) -> LineRequestId | None:
    found = _IMPORTED.fullmatch(request_id or "")
    return None if found is None else LineRequestId(found[1], int(found[2]), int(found[3], 16), found[4])


def may_be_line_hash(request_id: str | None) -> bool:
    """Logs also hold imported commits whose id is a `line_hash`. Other ids may look the same."""
    return _HASH.fullmatch(request_id or "") is not None


def line_hash(previous: bytes, content: bytes) -> bytes:
    """Of a line's `content` and the hash of its aggregate's previous line. It is looked up, never stored."""
    return blake2b(previous + content, digest_size=16).digest()
