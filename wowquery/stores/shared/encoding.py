"""Names that any server can hold."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from functools import cache, lru_cache
from hashlib import blake2b
from typing import Any, TypeAlias

from wowquery.ir.conditions import Step
from wowquery.model.schema.shapes import Either, ListOf, MapOf, Object, Scalar, Shape, ValueType

_PLAIN_NAME = re.compile("[A-Za-z0-9_]+")


def short_digest(*parts: object) -> str:
    return blake2b(repr(parts).encode(), digest_size=5).hexdigest()


def safe_name(name: str) -> str:
    """Servers' paths cannot spell every name, and users' text is never written into a statement."""
    return name if _PLAIN_NAME.fullmatch(name) else "-" + name.encode(errors="surrogatepass").hex()


_BIAS = 50_000
_PLAIN_ZEROS = 34
_COMPLEMENT = str.maketrans("0123456789", "9876543210")


def decimal_digits(value: Decimal | int) -> tuple[str, int]:
    """Its digits with no zero at either end, and the exponent of the first."""
    value = value if type(value) is Decimal else Decimal(value)
    return str(value).upper().partition("E")[0].replace(".", "").strip("-0"), value.adjusted()


def sortable_decimal(value: Decimal | int, parts: tuple[str, int] | None = None) -> str:
    """`parts` are its `decimal_digits`, for a caller who has them."""
    if not value:
        return "1"
    digits, exponent = parts or decimal_digits(value)
    body = f"{exponent + _BIAS:05d}{digits}"
    return f"2{body}!" if value > 0 else f"0{body.translate(_COMPLEMENT)}~"


def decimal_from_sortable(text: str) -> Decimal:
    if text == "1":
        return Decimal(0)
    sign, body = ("-", text[1:-1].translate(_COMPLEMENT)) if text[0] == "0" else ("", text[1:-1])
    digits = body[5:]
    power = int(body[:5]) - _BIAS - len(digits) + 1
    return Decimal(sign + digits + "0" * power if 0 <= power <= _PLAIN_ZEROS else f"{sign}{digits}E{power}")


_BREAK = "§"
_LONGEST_WORD = 100


def record_tokens(passages: Mapping[str, Sequence[str]]) -> str | None:
    """With a space on both sides of each token, and a break that keeps phrases inside one passage."""
    runs = [_tokens(path, passage.split(" ")) for path, each in passages.items() for passage in each]
    return f" {f' {_BREAK} '.join(runs)} " if runs else None


def search_tokens(paths: Sequence[str], words: Sequence[str], *, phrase: bool) -> list[list[str]]:
    """Runs of tokens. A record matches if, of each list, it holds one."""
    runs = [words] if phrase else [[word] for word in dict.fromkeys(words)]
    return [[_tokens(path, run) for path in paths] for run in runs]


def _tokens(path: str, words: Iterable[str]) -> str:
    tag = _tag(path)
    return " ".join([tag + (word if len(word) <= _LONGEST_WORD else _hashed(word)) for word in words])


@lru_cache(maxsize=1024)
def _tag(path: str) -> str:
    return short_digest(path)[:6]


def _hashed(word: str) -> str:
    return _BREAK + blake2b(word.encode(), digest_size=16).hexdigest()


Convert: TypeAlias = Callable[[Any], Any]
Steps: TypeAlias = tuple[Step, ...]


def unchanged(value: Any) -> Any:
    return value


def members_of(shape: Object | Either) -> Mapping[str, Shape]:
    return shape.members if isinstance(shape, Object) else shape.options


class DocumentMaker:
    """Makes the functions that turn a record's keys into its key document."""

    def __init__(self, forms: Mapping[ValueType, Convert], columns: Collection[Steps]) -> None:
        self._forms = forms
        self._columns = columns
        self._whole = cache(self._make_whole)

    def remainder(self, shape: Object | Either, steps: Steps = ()) -> Convert:
        """All that the columns do not tell of an object, which includes that it is there."""
        parts: list[tuple[str, str, Convert, bool]] = []
        for name, member in members_of(shape).items():
            convert = self._member(member, (*steps, name))
            if convert is not None:
                parts.append((name, safe_name(name), convert, member.optional))

        def remainder(keys: Mapping[str, Any]) -> dict[str, Any]:
            document = {}
            for name, stored, convert, optional in parts:
                if (key := keys.get(name)) is not None:
                    document[stored] = convert(key)
                elif optional and name in keys:
                    document[stored] = None
            return document

        return remainder

    def _member(self, shape: Shape, steps: Steps) -> Convert | None:
        if steps in self._columns:
            return _present if shape.optional else None
        if isinstance(shape, Either) or (isinstance(shape, Object) and not shape.recursive):
            return self.remainder(shape, steps)
        return self._whole(shape)

    def _make_whole(self, shape: Shape) -> Convert:
        match shape:
            case Scalar(type_):
                return self._forms.get(type_, unchanged)
            case Object(recursive=True):
                later = cache(lambda: self._object(shape))
                return lambda keys: later()(keys)
            case Object() | Either():
                return self._object(shape)
            case ListOf(element) if (each := self._whole(element)) is not unchanged:
                return lambda keys: [None if key is None else each(key) for key in keys]
            case MapOf(value):
                entry = self._whole(value)
                return lambda keys: {
                    safe_name(k): None if key is None else entry(key) for k, key in keys.items()
                }
            case _:
                return unchanged

    def _object(self, shape: Object | Either) -> Convert:
        members = {name: self._whole(member) for name, member in members_of(shape).items()}
        converted = [(name, member) for name, member in members.items() if member is not unchanged]
        renamed = [(name, safe_name(name)) for name in members if safe_name(name) != name]

        def convert(keys: Mapping[str, Any]) -> dict[str, Any]:
            document = {**keys}
            for name, member in converted:
                if (key := keys.get(name)) is not None:
                    document[name] = member(key)
            for name, stored in renamed:
                if name in keys:
                    document[stored] = document.pop(name)
            return document

        return convert if converted or renamed else unchanged


def _present(key: object) -> dict[str, Any]:
    return {}
