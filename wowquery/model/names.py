"""Models' names, which become parts of routes, settings keys and table names."""

import re
from collections.abc import Iterable

from wowquery.errors import ModelError

_NAME = re.compile(r"[A-Za-z][\w-]*\.[A-Za-z][\w-]*", re.ASCII)


def model_name(name: object, kind: str) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ModelError(
            f'{name!r} is not a name of the form <context>.<{kind}>, such as "shop.order": each part starts '
            "with a letter, and holds only ASCII letters, digits, _ and -"
        )
    return name


def listed_names(given: object, keyword: str, example: str) -> tuple[str, ...]:
    """The value of a keyword that takes a list of names, or just one."""
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(name, str) and name for name in names):
        raise ModelError(f'{keyword} is {given!r}: give names as text, such as ["{example}"]')
    return tuple(map(str, names))
