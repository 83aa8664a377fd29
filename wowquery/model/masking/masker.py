"""Replaces the sensitive values in a record's JSON. Typed rows are decoded from the result.

Text becomes stars, and any other value null. An object or list that could hold a sensitive value becomes null
if its JSON is of another type than was declared, and loses any member that was not declared.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import msgspec
from msgspec import UNSET, Raw

from wowquery.errors import ModelError
from wowquery.model.markers import Sensitive, strictest
from wowquery.model.schema.declared_types import json_kind_of
from wowquery.model.schema.shapes import (
    Either,
    ListOf,
    MapOf,
    Object,
    Opaque,
    Path,
    Scalar,
    Shape,
    reachable,
    walk,
)

Mask: TypeAlias = Callable[[Any], Any]
"""Takes a value's JSON, and gives what to encode in its place."""


_WHY_SENSITIVE = "It is marked, is excluded by pydantic, or is computed by a class that has a sensitive field"
_MASKED_KEY = re.compile(r"\*+\d*")
_decode_text = msgspec.json.Decoder(str).decode
_decode_list = msgspec.json.Decoder(list[Raw]).decode
_decode_map = msgspec.json.Decoder(dict[str, Raw]).decode


def mask_text(text: str, sensitivity: Sensitive) -> str:
    """Replace text with stars, except the kept prefix and suffix. If those are all of it, hide it all."""
    hidden = len(text) - sensitivity.keep_prefix - sensitivity.keep_suffix
    if hidden <= 0:
        return "*" * len(text)
    return text[: sensitivity.keep_prefix] + "*" * hidden + text[sensitivity.keep_prefix + hidden :]


class Masker:
    """Compiles the functions that mask JSON for one kind of reader.

    That reader sees no sensitive value. If `revealed`, it sees those whose `Sensitive.level` is `display`.
    In the methods, `inherited` is the sensitivity of an enclosing field, which applies to all within it.
    """

    def __init__(self, revealed: bool) -> None:
        self._revealed = revealed
        self._objects: dict[tuple[int, Sensitive | None], Mask] = {}

    def sensitivity_of(self, shape: Shape, inherited: Sensitive | None = None) -> Sensitive | None:
        """The sensitivity that hides this shape's values from the reader, if any does."""
        return strictest(inherited, self._unless_revealed(shape.sensitive))

    def hides_anything(self, shape: Shape, inherited: Sensitive | None = None) -> bool:
        """Whether any part of a value of this shape is hidden from the reader."""
        return inherited is not None or any(map(self.sensitivity_of, reachable(shape)))

    def masks_as_none(self, shape: Shape, inherited: Sensitive | None = None) -> bool:
        """Whether this optional value is masked as `None`, whatever it is."""
        return bool(self.sensitivity_of(shape, inherited)) and shape.nullable and not keeps_its_type(shape)

    def mask(self, shape: Shape, inherited: Sensitive | None = None) -> Mask:
        """Compile the function that masks the JSON of a value of this shape."""
        sensitivity = self.sensitivity_of(shape, inherited)
        if not self.hides_anything(shape, sensitivity):
            return _unchanged
        if self.masks_as_none(shape, inherited):
            return _null
        match shape:
            case Scalar() if sensitivity and keeps_its_type(shape):
                return _decoding_mask(_decode_text, lambda text: mask_text(text, sensitivity))
            case Object():
                return self._object_mask(shape, sensitivity)
            case ListOf(element):
                mask = self.mask(element, sensitivity)
                return _decoding_mask(_decode_list, lambda elements: [mask(each) for each in elements])
            case MapOf(value):
                return _map_mask(self.mask(value, sensitivity), sensitivity)
            case Either(options):
                return self._either_mask(options, sensitivity)
        return _null

    def mask_by_key(
        self,
        value: Any,
        sensitive_names: Mapping[str, Sensitive],
        nulls: bool,
        inherited: Sensitive | None = None,
    ) -> Any:
        """Mask, in decoded JSON, each entry whose key is one of the `sensitive_names`.

        Only text is masked, unless `nulls` lets other values become null.
        """
        if isinstance(value, dict):
            return {
                name: self.mask_by_key(
                    each,
                    sensitive_names,
                    nulls,
                    strictest(inherited, self._unless_revealed(sensitive_names.get(name))),
                )
                for name, each in value.items()
            }
        if isinstance(value, list):
            return [self.mask_by_key(each, sensitive_names, nulls, inherited) for each in value]
        if inherited is None:
            return value
        return mask_text(value, inherited) if isinstance(value, str) else None if nulls else value

    def _unless_revealed(self, sensitivity: Sensitive | None) -> Sensitive | None:
        return None if sensitivity and self._revealed and sensitivity.level == "display" else sensitivity

    def _object_mask(self, shape: Object, sensitivity: Sensitive | None) -> Mask:
        key = id(shape.members), sensitivity
        if key in self._objects:
            return self._objects[key]
        decode = msgspec.json.Decoder(_raw_members_struct(shape.members)).decode
        masks: list[tuple[str, Mask]] = []

        def mask_object(json: Any) -> Any:
            try:
                members = decode(json)
            except msgspec.ValidationError:
                return None
            for attribute, mask in masks:
                if (member := getattr(members, attribute)) is not UNSET:
                    setattr(members, attribute, mask(member))
            return members

        self._objects[key] = mask_object
        for n, member in enumerate(shape.members.values()):
            if self.hides_anything(member, sensitivity):
                masks.append((f"f{n}", self.mask(member, sensitivity)))
        return mask_object

    def _either_mask(self, options: Mapping[str, Shape], sensitivity: Sensitive | None) -> Mask:
        masks = {name: self.mask(option, sensitivity) for name, option in options.items()}
        otherwise = _null if sensitivity else _unchanged
        objects = {masks[name] for name in ("object", "map") if name in masks}
        by_json_kind = {
            "string": masks.get("text", otherwise),
            "array": masks.get("list", _null),
            # JSON does not say whether it is the object or the map.
            "object": objects.pop() if len(objects) == 1 else _null,
        }
        return lambda json: by_json_kind.get(json_kind_of(json), otherwise)(json)


def _raw_members_struct(names: Iterable[str]) -> Any:
    """A Struct that holds these members of an object undecoded, as `f0`, `f1` and so on, and no others."""
    rename = {f"f{n}": name for n, name in enumerate(names)}
    return msgspec.defstruct("Members", [(field, Raw, UNSET) for field in rename], rename=rename, gc=False)


def _unchanged(json: Any) -> Any:
    return json


def _null(json: Any) -> None:
    return None


def _decoding_mask(decode: Callable[[Any], Any], change: Mask) -> Mask:
    """A mask that decodes the JSON and changes the result. JSON of another type becomes null."""

    def mask(json: Any) -> Any:
        try:
            value = decode(json)
        except msgspec.ValidationError:
            return None
        return change(value)

    return mask


def _map_mask(mask: Mask, sensitivity: Sensitive | None) -> Mask:
    def mask_entries(entries: dict[str, Raw]) -> dict[str, Any]:
        masked, seen = {}, Counter[str]()
        for name, value in entries.items():
            if sensitivity:
                # A key is masked whole, with no prefix or suffix. Equal results are numbered, to stay unique.
                name = "*" * len(name)
                seen[name] += 1
                name += str(seen[name]) if seen[name] > 1 else ""
            masked[name] = mask(value)
        return masked

    return _decoding_mask(_decode_map, mask_entries)


def keeps_its_type(shape: Shape) -> bool:
    """Whether a value is still of its declared type when all in it is masked."""
    # An enum becomes null, since the number of stars would say which of its values it is.
    return all(
        each.type == "text" and each.enum is None
        if isinstance(each, Scalar)
        else not isinstance(each, Opaque)
        for each in reachable(shape, lambda part: not part.nullable)
    )


def check_maskable(root: Shape, path: str, why: str = _WHY_SENSITIVE) -> None:
    """Refuse a field that would be masked as a `None` that its type lacks. `why` says why it is masked."""
    for steps, shape in walk(root, (path,)):
        if shape.sensitive and not shape.nullable and not keeps_its_type(shape):
            raise ModelError.at(
                ".".join(steps),
                "invalid-type",
                f"is not all text, so readers get None for it: make its type optional. {why}",
            )


def find_masked_texts(
    shape: Shape, keys: Any, inherited: Sensitive | None = None
) -> Iterator[tuple[Path, str]]:
    """Find each sensitive text that looks masked already, so that an append can refuse to store it.

    That is text with stars which masking would leave as it is. `keys` has the value's comparison keys, nested
    as the value is. Each text is given with the path of its field.
    """
    sensitivity = strictest(inherited, shape.sensitive)
    match shape, keys:
        case Scalar(), str() if sensitivity and "*" in keys and keys == mask_text(keys, sensitivity):
            yield (), keys
        case Object(members), dict():
            for name, key in keys.items():
                yield from (
                    ((name, *path), text) for path, text in find_masked_texts(members[name], key, sensitivity)
                )
        case Either(options), dict():
            for name, key in keys.items():
                yield from find_masked_texts(options[name], key, sensitivity)
        case ListOf(element), list():
            for key in keys:
                yield from find_masked_texts(element, key, sensitivity)
        case MapOf(value), dict():
            for name, key in keys.items():
                if sensitivity and _MASKED_KEY.fullmatch(name):
                    yield (), name
                yield from find_masked_texts(value, key, sensitivity)
