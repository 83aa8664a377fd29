"""How stores spell names, decimals and searchable words, so that any server compares them rightly."""

import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from hashlib import blake2b

_PLAIN_NAME = re.compile("[A-Za-z0-9_]+")


def short_digest(*parts: object) -> str:
    """Ten hex digits that stand for these values in the name of a table, an index or a token."""
    return blake2b(repr(parts).encode(), digest_size=5).hexdigest()


def safe_name(name: str) -> str:
    """A field's name as a server's path can spell it: as it is if it is plain, and else in hex.

    So users' text is never written into a statement.
    """
    return name if _PLAIN_NAME.fullmatch(name) else "-" + name.encode(errors="surrogatepass").hex()


_BIAS = 50_000
_PLAIN_ZEROS = 34
_COMPLEMENT = str.maketrans("0123456789", "9876543210")


def decimal_digits(value: Decimal | int) -> tuple[str, int]:
    """A number's digits with no zero at either end, and the exponent of the first."""
    value = value if type(value) is Decimal else Decimal(value)
    return str(value).upper().partition("E")[0].replace(".", "").strip("-0"), value.adjusted()


def sortable_decimal(value: Decimal | int, parts: tuple[str, int] | None = None) -> str:
    """A number as text that sorts as the number does. `parts` are its `decimal_digits`, if the caller has
    them.
    """
    if not value:
        return "1"
    digits, exponent = parts or decimal_digits(value)
    body = f"{exponent + _BIAS:05d}{digits}"
    return f"2{body}!" if value > 0 else f"0{body.translate(_COMPLEMENT)}~"


def decimal_from_sortable(text: str) -> Decimal:
    """The number that `sortable_decimal` was given."""
    if text == "1":
        return Decimal(0)
    sign, body = ("-", text[1:-1].translate(_COMPLEMENT)) if text[0] == "0" else ("", text[1:-1])
    digits = body[5:]
    power = int(body[:5]) - _BIAS - len(digits) + 1
    return Decimal(sign + digits + "0" * power if 0 <= power <= _PLAIN_ZEROS else f"{sign}{digits}E{power}")


_BREAK = "§"
_LONGEST_WORD = 100


def record_tokens(passages: Mapping[str, Sequence[str]]) -> str | None:
    """A record's searchable words as one text for a full-text index, each tagged with its field.

    There is a space on both sides of each token, and a break that keeps a phrase inside one passage.
    """
    runs = [_tokens(path, passage.split(" ")) for path, each in passages.items() for passage in each]
    return f" {f' {_BREAK} '.join(runs)} " if runs else None


def search_tokens(paths: Sequence[str], words: Sequence[str], *, phrase: bool) -> list[list[str]]:
    """What a `Search` looks for in `record_tokens`. A record matches if it holds one text of each list."""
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
