"""Encodes the reply of a named query as JSON, masks it for the reader, and decodes it for the caller."""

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
    """Encodes, masks and decodes the replies of one type.

    A field is masked if it is `Sensitive`, or its name is in `inherited`, the model's sensitive names.
    """

    def __init__(self, annotation: Any, what: str, inherited: Mapping[str, Sensitive]) -> None:
        self.declared = AnnotationParser().parse(annotation, what)
        self.shape = ShapeBuilder(inherited).shape([self.declared])
        self._encode = EncoderCompiler(allows_masked_json=True).compile(self.declared, self.shape)
        maskers = [Masker(revealed) for revealed in (False, True)]
        self._maskers = [masker if masker.hides_anything(self.shape) else None for masker in maskers]
        self._masks = [masker and masker.mask(self.shape) for masker in self._maskers]
        kinds = set(map(type, reachable(self.shape)))
        self._sensitive_keys = inherited if kinds & {Opaque, MapOf} else {}
        self._has_any = Opaque in kinds

    def encode(self, reply: object, revealed: bool) -> bytes:
        """A reply's JSON, not yet masked. Raises `InvalidValue` if the reply does not fit its type.

        A `HiddenValue` fails the handler, unless it stands where this reader gets a mask anyway.
        """
        token = encoding_reply.set(True)
        try:
            data, _ = self._encode(reply, 0)
        finally:
            encoding_reply.reset(token)
        try:
            return encode_json(data)
        except TypeError:
            return self._encode_with_hidden_values(data, revealed)

    def masked(self, json: bytes, revealed: bool, by_key: bool) -> bytes:
        """Mask a reply's JSON. With `by_key`, also mask each dict entry named like a sensitive field."""
        if mask := self._masks[revealed]:
            json = encode_json(mask(json))
        if by_key and self._sensitive_keys:
            json = encode_json(
                Masker(revealed).mask_by_key(decode_json(json), self._sensitive_keys, self._has_any)
            )
        return json

    def _encode_with_hidden_values(self, data: Any, revealed: bool) -> bytes:
        """Encode a reply that holds `HiddenValue`s.

        It is right only if the reader's masks make it the same whatever they hide. So the hidden values of
        each field are altered in turn, and the masked reply must not change.
        """
        first_of_each: dict[type, MaskedJson] = {}

        def as_masked(hidden: MaskedJson) -> bytes:
            first_of_each.setdefault(type(hidden), hidden)
            return MaskedJson.json(hidden)

        json = _to_json(data, as_masked)
        shown = self.masked(json, revealed, by_key=True)
        for cls, hidden in first_of_each.items():
            if self.masked(_to_json(data, partial(_altered, cls)), revealed, by_key=True) != shown:
                refuse_use(hidden)
        return json

    def decode(self, json: bytes, revealed: bool, what: str) -> Any:
        """Decode a masked reply, or raise `DecodeFailed`, which calls the query `what`."""
        try:
            return self._decoders[revealed](json)
        except Exception as error:
            raise DecodeFailed(
                f"the reply of {what} does not fit {self.declared.label}: {from_decode_error(error)}"
            ) from None

    @cached_property
    def _decoders(self) -> list[Build]:
        return [
            DecoderCompiler("current", it).compile(self.declared, self.shape).decoder()
            for it in self._maskers
        ]


def _to_json(data: Any, json_of: Callable[[MaskedJson], bytes]) -> bytes:
    return msgspec.json.Encoder(decimal_format="number", enc_hook=lambda it: msgspec.Raw(json_of(it))).encode(
        data
    )


def _altered(cls: type, hidden: MaskedJson) -> bytes:
    """A hidden value's JSON. If it is of the class `cls`, its stars and nulls are replaced."""
    json = MaskedJson.json(hidden)
    return _NULL.sub(b"0", json.replace(b"*", b"#")) if type(hidden) is cls else json
