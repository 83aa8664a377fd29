"""Any Unicode text, in a form that SQL servers can hold, order, search and index."""

import re
from base64 import b64encode
from collections.abc import Iterable
from hashlib import blake2b

from sqlalchemy import Text

from wowquery_sql.fields import SqlCodec

# Servers refuse NUL or stop at it. These escapes keep the order, and no character's form starts inside
# another's, so a match in escaped text is a match in the text.
ESCAPES = {
    "\0": "\1\2\2",
    "\1": "\1\2\3",
    "\2": "\1\3\2",
    "\3": "\1\3\3",
    "\U0010ffff": "\U0010ffff\2",
}

BRIEF = 120
"""The most characters of escaped text that are their own abbreviation."""
BRIEF_BYTES = 4 * BRIEF + 24

_TRANSLATION = str.maketrans(ESCAPES)
_ESCAPED = re.compile("|".join(ESCAPES.values()))
_CHARACTERS = {escaped: character for character, escaped in ESCAPES.items()}


def escape(text: str) -> str:
    return text if text.isprintable() else text.translate(_TRANSLATION)


def unescape(stored: str) -> str:
    return stored if stored.isprintable() else _ESCAPED.sub(lambda found: _CHARACTERS[found[0]], stored)


def is_plain(texts: Iterable[str | None]) -> bool:
    """If so, neither escaping nor unescaping changes any of them."""
    return "".join(filter(None, texts)).isprintable()


def successor(prefix: str) -> str:
    """The least text above all that starts with the prefix. Empty if there is none."""
    stem = prefix.rstrip("\U0010ffff")
    return stem and stem[:-1] + ("\ue000" if stem[-1] == "\ud7ff" else chr(ord(stem[-1]) + 1))


def abbreviated(escaped: str) -> str:
    """Equal only for equal text, and in the right order unless both are long and start alike."""
    if len(escaped) <= BRIEF:
        return escaped
    return escaped[:BRIEF] + b64encode(blake2b(escaped.encode(), digest_size=18).digest()).decode()


TEXT = SqlCodec(Text(), escape, unescape)
