"""The names of indexes and aliases.

A generation is an alias of one index. The index has a second alias of its own, for writers: a write to it
cannot land in the index that has taken its place, nor make the server create one that was dropped.
"""

import re
import secrets
from typing import Final

from wowquery.stores.shared.encoding import short_digest

FORMAT: Final = 2
LONGEST_PREFIX: Final = 100


def model_name(prefix: str, model: str) -> str:
    """It starts the names of a model's indexes in every format."""
    return f"{prefix}{re.sub('[^a-z0-9]', '_', model.lower())[:60]}_{short_digest(prefix, model)}".lstrip("_")


def stem(prefix: str, model: str) -> str:
    """With the format, so that a process of an earlier one does not take these indexes for its own."""
    return f"{model_name(prefix, model)}_{FORMAT}"


def generation_alias(stem: str, generation_id: str) -> str:
    return f"{stem}-{generation_id}"


def new_index(stem: str) -> str:
    return f"{stem}.{secrets.token_hex(6)}"


def stem_of(index: str) -> str | None:
    """`None` unless `new_index` gave the name, as for somebody's clone of an index."""
    match = re.fullmatch(r"(\w+)\.[0-9a-f]{12}", index)
    return match[1] if match else None


def first_epoch(index: str) -> int:
    """From its random name, so that an index has a checkpoint from the moment it exists."""
    return int(short_digest(index), 16)


def every_index(stem: str) -> str:
    return f"{stem}.*"


def own_alias(index: str) -> str:
    return f"{index}.own"


def retired_index(prefix: str) -> str:
    return f"{prefix}retired_{short_digest(prefix)}"
