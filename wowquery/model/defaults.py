"""Tells a default that differs each time it is made, which a stored event must not be read with."""

import re
from functools import partial
from typing import Any

from wowquery.model.forms import Member

_VARYING = re.compile(
    r"now|utcnow|today|time_ns|monotonic\w*|uuid[1467]|ulid|random|rand\w+|token_\w+|(__)?next(__)?|getenv|environ",
    re.IGNORECASE,
)


def looks_varying(factory: Any) -> bool:
    """Whether it names a clock, a counter or a source of chance. It is not called."""
    while isinstance(factory, partial):
        factory = factory.func
    names = getattr(factory, "__name__", ""), *getattr(getattr(factory, "__code__", None), "co_names", ())
    return any(map(_VARYING.fullmatch, names))


def varies(member: Member, fields: dict[str, Any]) -> bool:
    """Today's date is the same twice in a row, so the factory's names count too."""
    if member.default is None or member.factory is None:
        return False
    first, second = member.default(fields), member.default(fields)
    return looks_varying(member.factory) or (first != second and repr(first) != repr(second))
