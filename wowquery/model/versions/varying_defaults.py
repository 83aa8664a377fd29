"""Detects a default that differs each time it is made, such as `uuid4` or `date.today`.

A stored event that lacks such a field would read differently at each replay, so it is refused.
"""

import re
from typing import Any

from wowquery.model.schema.declared_types import ClassMember
from wowquery.model.versions.code_digest import library_names

_VARYING = re.compile(
    r"\w+\.(now|utcnow|today)|time\.(time|monotonic|perf_counter|localtime|gmtime)(_ns)?|uuid\.uuid[1467]"
    r"|(random|Random|secrets|ulid)\..+|\w+\.(urandom|getpid|gethostname)"
)


def looks_varying(factory: Any) -> bool:
    """Whether a default factory's code reaches a clock or a source of chance. The factory is not called."""
    return factory not in (None, list, dict, set) and any(map(_VARYING.fullmatch, library_names(factory)))


def varies(member: ClassMember, fields: dict[str, Any]) -> bool:
    """Whether a member's default differs between two calls, or its factory `looks_varying`.

    Two calls are not enough, since today's date is the same twice in a row.
    """
    if member.default is None or member.factory is None:
        return False
    first, second = member.default(fields), member.default(fields)
    return looks_varying(member.factory) or (first != second and repr(first) != repr(second))
