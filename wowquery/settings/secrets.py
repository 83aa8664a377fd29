"""Values that keep passwords out of output, logs and errors."""

import re
from dataclasses import dataclass
from itertools import groupby
from urllib.parse import unquote

HIDDEN = "***"

# Up to the last @, because people paste passwords that hold @, / or ? without escaping them.
_USER_PASSWORD = re.compile(r"://[^:/]*:(.*)@", re.DOTALL)
# In a URL, or among libpq's keywords. What follows an unescaped & is part of it, unless that has a name too.
_PARAMETER = re.compile(r"(?<![^?&;#\s'\"])(?=([^=?&;#\s]+)\s*=([^&]*(?:&[^&=]*(?![^&]))*))")
_SECRET_NAME = re.compile(
    r"pass|pwd|secret|token|key|credential|properties|sig|auth(orization)?$", re.IGNORECASE
)


@dataclass(frozen=True, repr=False)
class Secret:
    """Text that only `reveal` shows."""

    _text: str

    def reveal(self) -> str:
        return self._text

    def __str__(self) -> str:
        return HIDDEN

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


class Url(Secret):
    """An address that is shown without its password, and without the parameters that may hold one."""

    def __str__(self) -> str:
        return without_passwords(self._text)


def without_passwords(text: str) -> str:
    """For any setting's value, since a URL may have been put under the wrong key."""
    spans = [found.span(1) for found in _USER_PASSWORD.finditer(text)]
    spans += [found.span(2) for found in _PARAMETER.finditer(text) if _SECRET_NAME.search(unquote(found[1]))]
    secret = {index for span in spans for index in range(*span)}
    runs = groupby(range(len(text)), secret.__contains__)
    return "".join(HIDDEN if hidden else "".join(text[index] for index in run) for hidden, run in runs)
