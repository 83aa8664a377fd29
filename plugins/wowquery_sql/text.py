"""Encodes any Unicode text so that SQL servers can store, order, search and index it.

NUL and a few other characters are escaped, and long text is indexed by a short *prefix key*.
"""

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

PREFIX_LENGTH = 120
"""The most characters of escaped text that are their own prefix key."""
PREFIX_KEY_BYTES = 4 * PREFIX_LENGTH + 24
"""The most bytes in a prefix key."""

_TRANSLATION = str.maketrans(ESCAPES)
_ESCAPED = re.compile("|".join(ESCAPES.values()))
_CHARACTERS = {escaped: character for character, escaped in ESCAPES.items()}


def escape(text: str) -> str:
    """The form in which text is stored and compared. Printable text stays as it is."""
    return text if text.isprintable() else text.translate(_TRANSLATION)


def unescape(stored: str) -> str:
    """The text that `escape` was given."""
    return stored if stored.isprintable() else _ESCAPED.sub(lambda found: _CHARACTERS[found[0]], stored)


def is_plain(texts: Iterable[str | None]) -> bool:
    """Whether all the texts are printable, so that neither `escape` nor `unescape` would change one."""
    return "".join(filter(None, texts)).isprintable()


def successor(prefix: str) -> str:
    """The least text that is above every text with this prefix, or an empty one if there is none."""
    stem = prefix.rstrip("\U0010ffff")
    return stem and stem[:-1] + ("\ue000" if stem[-1] == "\ud7ff" else chr(ord(stem[-1]) + 1))


def to_prefix_key(escaped: str) -> str:
    """The form of escaped text that fits an index: itself if it is short, or else its start and a digest.

    Prefix keys are equal only for equal text. They sort as the texts do, unless both are long and start
    alike.
    """
    if len(escaped) <= PREFIX_LENGTH:
        return escaped
    return escaped[:PREFIX_LENGTH] + b64encode(blake2b(escaped.encode(), digest_size=18).digest()).decode()


TEXT = SqlCodec(Text(), escape, unescape)
