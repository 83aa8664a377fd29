"""A record's words as tokens that no server splits or changes: each is a word behind its field's tag."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from hashlib import blake2b

from wowquery.stores.shared.names import digest

_BREAK = "§"
_LONGEST_WORD = 100


def record_words(passages: Mapping[str, Sequence[str]]) -> str | None:
    """With a space on both sides of each token, and a break that keeps phrases inside one passage."""
    runs = [tokens(path, passage.split(" ")) for path, each in passages.items() for passage in each]
    return f" {f' {_BREAK} '.join(runs)} " if runs else None


def alternatives(paths: Sequence[str], words: Sequence[str], *, phrase: bool) -> list[list[str]]:
    """Runs of tokens. A record matches if, of each list, it holds one."""
    runs = [words] if phrase else [[word] for word in dict.fromkeys(words)]
    return [[tokens(path, run) for path in paths] for run in runs]


def tokens(path: str, words: Iterable[str]) -> str:
    tag = _tag(path)
    return " ".join([tag + (word if len(word) <= _LONGEST_WORD else _hashed(word)) for word in words])


@lru_cache(maxsize=1024)
def _tag(path: str) -> str:
    return digest(path)[:6]


def _hashed(word: str) -> str:
    return _BREAK + blake2b(word.encode(), digest_size=16).hexdigest()
