"""Models' names, which become parts of routes, settings keys and table names."""

import re

from wowquery.errors import ModelError

_NAME = re.compile(r"[A-Za-z][\w-]*\.[A-Za-z][\w-]*", re.ASCII)


def model_name(name: object, kind: str) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ModelError(
            f'{name!r} is not a name of the form <context>.<{kind}>, such as "shop.order": each part starts '
            "with a letter, and holds only ASCII letters, digits, _ and -"
        )
    return name
