"""Names that any server can hold."""

import re
from hashlib import blake2b

_PLAIN_NAME = re.compile("[A-Za-z0-9_]+")


def digest(*parts: object) -> str:
    return blake2b(repr(parts).encode(), digest_size=5).hexdigest()


def safe_name(name: str) -> str:
    """Servers' paths cannot spell every name, and users' text is never written into a statement."""
    return name if _PLAIN_NAME.fullmatch(name) else "-" + name.encode(errors="surrogatepass").hex()
