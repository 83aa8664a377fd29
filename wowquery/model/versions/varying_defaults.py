"""Tells a default that differs each time it is made, which a stored event must not be read with."""

import re
from typing import Any

from wowquery.model.schema.declared_types import ClassMember
from wowquery.model.versions.code_digest import library_names

_VARYING = re.compile(
    r"\w+\.(now|utcnow|today)|time\.(time|monotonic|perf_counter|localtime|gmtime)(_ns)?|uuid\.uuid[1467]"
    r"|(random|Random|secrets|ulid)\..+|\w+\.(urandom|getpid|gethostname)"
)


def looks_varying(factory: Any) -> bool:
    """Whether it reaches a clock or a source of chance. It is not called."""
    return factory not in (None, list, dict, set) and any(map(_VARYING.fullmatch, library_names(factory)))


def varies(member: ClassMember, fields: dict[str, Any]) -> bool:
    """Today's date is the same twice in a row, so what the factory reaches counts too."""
    if member.default is None or member.factory is None:
        return False
    first, second = member.default(fields), member.default(fields)
    return looks_varying(member.factory) or (first != second and repr(first) != repr(second))
