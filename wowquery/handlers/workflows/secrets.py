"""Masks, in a run's replies, the sensitive text that it was sent.

The run itself cannot be masked as a state is: on other values it would take another course.
"""

import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

import msgspec

from wowquery.model.masks import Masking
from wowquery.model.shapes import Shape
from wowquery.model.writing import encode_json

_decode = msgspec.json.Decoder(float_hook=Decimal).decode
_TELLING = 4
"""Shorter text is masked only where it stands alone, as it would be found by chance inside other text."""


class SecretFinder:
    """`body` is the shape of a workflow's arguments."""

    def __init__(self, body: Shape) -> None:
        self._masks = [Masking(revealed).mask(body) for revealed in (False, True)]

    def find(self, json: bytes, revealed: bool) -> Iterator[tuple[str, str]]:
        """Each text that a mask would hide, with what is shown for it."""
        return _differences(_decode(json), _decode(encode_json(self._masks[revealed](json))))


class Secrets:
    def __init__(self) -> None:
        self._sent = False
        self._shown: tuple[dict[str, str], ...] = {}, {}
        self._patterns: dict[bool, re.Pattern[str]] = {}

    def __bool__(self) -> bool:
        return self._sent

    def note(self, finder: SecretFinder, json: bytes) -> None:
        self._sent = True
        self._patterns.clear()
        for revealed in (False, True):
            for text, shown in finder.find(json, revealed):
                # Sent under two marks that keep different ends, it shows neither.
                if self._shown[revealed].setdefault(text, shown) != shown:
                    self._shown[revealed][text] = "*" * len(text)

    def masked(self, reply: bytes, revealed: bool) -> bytes:
        shown = self._shown[revealed]
        if not shown:
            return reply
        if revealed not in self._patterns:
            telling = sorted((text for text in shown if len(text) >= _TELLING), key=len, reverse=True)
            self._patterns[revealed] = re.compile("|".join(map(re.escape, telling)) or "(?!)")
        sub = self._patterns[revealed].sub
        return encode_json(
            _each_text(_decode(reply), lambda text: shown.get(text) or sub(lambda it: shown[it[0]], text))
        )


def _differences(plain: Any, masked: Any) -> Iterator[tuple[str, str]]:
    if isinstance(plain, str) and plain != masked:
        yield plain, masked if isinstance(masked, str) else "*" * len(plain)
    elif isinstance(plain, list):
        for number, each in enumerate(plain):
            yield from _differences(each, masked[number] if isinstance(masked, list) else None)
    elif isinstance(plain, dict):
        for name, each in plain.items():
            if isinstance(masked, dict) and name not in masked:
                yield name, "*" * len(name)
            yield from _differences(each, masked.get(name) if isinstance(masked, dict) else None)


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, list):
        return [_each_text(each, change) for each in value]
    if isinstance(value, dict):
        changed: dict[str, Any] = {}
        for name, each in value.items():
            # Names that are masked alike are numbered, to stay apart.
            name = change(name)
            changed[f"{name}{len(changed) + 1}" if name in changed else name] = _each_text(each, change)
        return changed
    return change(value) if isinstance(value, str) else value
