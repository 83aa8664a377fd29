"""The names of indexes and aliases.

A generation is an alias of one index. The index has a second alias of its own, for writers: a write to it
cannot land in the index that has taken its place, nor make the server create one that was dropped.
"""

import re
import secrets

from wowquery.spi import digest

LONGEST_PREFIX = 100


def stem(prefix: str, model: str) -> str:
    return f"{prefix}{re.sub('[^a-z0-9]', '_', model.lower())[:60]}_{digest(prefix, model)}".lstrip("_")


def generation_alias(stem: str, generation_id: str) -> str:
    return f"{stem}-{generation_id}"


def new_index(stem: str) -> str:
    return f"{stem}.{secrets.token_hex(6)}"


def is_index(stem: str, name: str) -> bool:
    """Whether `new_index` gave it, and it is not somebody's clone of one."""
    return re.fullmatch(rf"{stem}\.[0-9a-f]{{12}}", name) is not None


def every_index(stem: str) -> str:
    return f"{stem}.*"


def own_alias(index: str) -> str:
    return f"{index}.own"
