"""The codec that a named query's reply crosses."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from wowquery.errors import DecodeFailed
from wowquery.model.annotations import Annotations
from wowquery.model.exact import encode_json
from wowquery.model.leaves import replying
from wowquery.model.markers import Sensitive
from wowquery.model.masks import Masking
from wowquery.model.reading import Build, Reading
from wowquery.model.refusal import unreadable
from wowquery.model.shaping import Shaping
from wowquery.model.writing import Writing


class ReplyType:
    """A field of it that is named like one of the model's sensitive fields has the `inherited` mark."""

    def __init__(self, annotation: Any, what: str, inherited: Mapping[str, Sensitive]) -> None:
        self.declared = Annotations().read(annotation, what)
        self.shape = Shaping(inherited).shape([self.declared])
        self._write = Writing().writer(self.declared, self.shape)
        maskings = [Masking(revealed) for revealed in (False, True)]
        self._maskings = [masking if masking.touches(self.shape) else None for masking in maskings]
        self._masks = [masking and masking.mask(self.shape) for masking in self._maskings]

    def encode(self, reply: object) -> bytes:
        """Raises `Refusal`."""
        token = replying.set(True)
        try:
            return encode_json(self._write(reply, 0)[0])
        finally:
            replying.reset(token)

    def masked(self, json: bytes, revealed: bool) -> bytes:
        mask = self._masks[revealed]
        return encode_json(mask(json)) if mask else json

    def decode(self, json: bytes, revealed: bool, what: str) -> Any:
        try:
            return self._decoders[revealed](json)
        except Exception as error:
            raise DecodeFailed(
                f"the reply of {what} does not fit {self.declared.label}: {unreadable(error)}"
            ) from None

    @cached_property
    def _decoders(self) -> list[Build]:
        return [Reading("current", it).reader(self.declared, self.shape).decoder() for it in self._maskings]
