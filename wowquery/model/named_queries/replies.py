"""The codec that a named query's reply crosses."""

import re
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import msgspec

from wowquery.errors import DecodeFailed
from wowquery.model.codec.decoders import Build, DecoderCompiler
from wowquery.model.codec.encoders import EncoderCompiler
from wowquery.model.codec.exact import decode_json, encode_json
from wowquery.model.markers import Sensitive
from wowquery.model.masking.masker import Masker
from wowquery.model.named_queries.hidden_values import refuse_use
from wowquery.model.schema.annotations import AnnotationParser
from wowquery.model.schema.scalar_types import MaskedJson, encoding_reply
from wowquery.model.schema.shape_builder import ShapeBuilder
from wowquery.model.schema.shapes import MapOf, Opaque, reachable
from wowquery.model.value_errors import from_decode_error

_NULL = re.compile(rb"(?:^|(?<=[:,\[]))null(?=[,\]}]|$)")


class ReplyCodec:
    """A field of it that is named like one of the model's sensitive fields has the `inherited` mark."""

    def __init__(self, annotation: Any, what: str, inherited: Mapping[str, Sensitive]) -> None:
        self.declared = AnnotationParser().read(annotation, what)
        self.shape = ShapeBuilder(inherited).shape([self.declared])
        self._write = EncoderCompiler(copies=True).writer(self.declared, self.shape)
        maskings = [Masker(revealed) for revealed in (False, True)]
        self._maskings = [masking if masking.hides_anything(self.shape) else None for masking in maskings]
        self._masks = [masking and masking.mask(self.shape) for masking in self._maskings]
        kinds = set(map(type, reachable(self.shape)))
        self._by_key = inherited if kinds & {Opaque, MapOf} else {}
        self._has_any = Opaque in kinds

    def encode(self, reply: object, revealed: bool) -> bytes:
        """Unmasked. Raises `Refusal`, and refuses a stand-in where this reader would take it for a value."""
        token = encoding_reply.set(True)
        try:
            plain, _ = self._write(reply, 0)
        finally:
            encoding_reply.reset(token)
        try:
            return encode_json(plain)
        except TypeError:
            return self._with_stand_ins(plain, revealed)

    def masked(self, json: bytes, revealed: bool, by_key: bool) -> bytes:
        """With `by_key`, a dict's entry that is named like a sensitive field is masked too."""
        if mask := self._masks[revealed]:
            json = encode_json(mask(json))
        if by_key and self._by_key:
            json = encode_json(Masker(revealed).by_key(decode_json(json), self._by_key, self._has_any))
        return json

    def _with_stand_ins(self, plain: Any, revealed: bool) -> bytes:
        """The reply is right only if the reader's masks make it the same whatever the stand-ins hide."""
        first_of_each: dict[type, MaskedJson] = {}

        def as_masked(stand_in: MaskedJson) -> bytes:
            first_of_each.setdefault(type(stand_in), stand_in)
            return MaskedJson.json(stand_in)

        json = _encoded(plain, as_masked)
        shown = self.masked(json, revealed, by_key=True)
        for cls, stand_in in first_of_each.items():
            if self.masked(_encoded(plain, partial(_altered, cls)), revealed, by_key=True) != shown:
                refuse_use(stand_in)
        return json

    def decode(self, json: bytes, revealed: bool, what: str) -> Any:
        try:
            return self._decoders[revealed](json)
        except Exception as error:
            raise DecodeFailed(
                f"the reply of {what} does not fit {self.declared.label}: {from_decode_error(error)}"
            ) from None

    @cached_property
    def _decoders(self) -> list[Build]:
        return [
            DecoderCompiler("current", it).reader(self.declared, self.shape).decoder()
            for it in self._maskings
        ]


def _encoded(plain: Any, spell: Callable[[MaskedJson], bytes]) -> bytes:
    return msgspec.json.Encoder(decimal_format="number", enc_hook=lambda it: msgspec.Raw(spell(it))).encode(
        plain
    )


def _altered(cls: type, stand_in: MaskedJson) -> bytes:
    """Its JSON, with something else in place of all that a mask hid if it is of this class."""
    json = MaskedJson.json(stand_in)
    return _NULL.sub(b"0", json.replace(b"*", b"#")) if type(stand_in) is cls else json
