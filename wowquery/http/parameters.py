"""The parameters in a URL's query string."""

import re
from collections.abc import Collection
from urllib.parse import parse_qsl

from wowquery.errors import MalformedQuery, nearest

_INTEGER = re.compile(r"-?[0-9]{1,30}")
_CACHE_BUSTER = "_"


class Parameters:
    """Those that a route takes. Any other is refused, unless the resolver has asked for it."""

    def __init__(self, query: bytes, known: Collection[str], for_resolver: Collection[str]) -> None:
        self._values: dict[str, str] = {}
        if not query:
            return
        # None of them holds a space, and people do not escape the + of a time's offset.
        for name, value in parse_qsl(query.decode("latin-1").replace("+", "%2B"), keep_blank_values=True):
            if name in self._values:
                raise MalformedQuery.at(name, "duplicate-property", "is given more than once: give one")
            if name in known:
                self._values[name] = value
            elif name not in for_resolver and name != _CACHE_BUSTER:
                near = nearest(name, known, 0.8)
                way = f"write {near}" if near else f"it takes {', '.join(known) or 'none'}"
                raise MalformedQuery.at(
                    name[:40], "unknown-property", f"is no parameter of this route: {way}"
                )

    def text(self, name: str) -> str | None:
        return self._values.get(name)

    def number(self, name: str, least: int) -> int | None:
        text = self._values.get(name)
        if text is None:
            return None
        if not _INTEGER.fullmatch(text) or int(text) < least:
            raise MalformedQuery.at(
                name, "invalid-value", f"is {text[:40]!r}: give a whole number, {least} or more"
            )
        return int(text)

    def instant(self, name: str) -> str | int | None:
        """RFC 3339 text, or epoch milliseconds."""
        text = self._values.get(name)
        return int(text) if text is not None and _INTEGER.fullmatch(text) else text
