"""`Secret` and `Url`: the types of settings whose passwords must stay out of output, logs and errors."""

import re
from dataclasses import dataclass
from itertools import groupby
from urllib.parse import unquote

HIDDEN = "***"

# Up to the last @, because people paste passwords that hold @, / or ? without escaping them.
_USER_PASSWORD = re.compile(r"://[^:/]*:(.*)@", re.DOTALL)
# A `name=value` in a URL, or among libpq's keywords. An unescaped & ends the value only if a name follows.
_PARAMETER = re.compile(r"(?<![^?&;#\s'\"])(?=([^=?&;#\s]+)\s*=([^&]*(?:&[^&=]*(?![^&]))*))")
_SECRET_NAME = re.compile(
    r"pass|pwd|secret|token|key|credential|properties|sig|auth(orization)?$", re.IGNORECASE
)


@dataclass(frozen=True, repr=False)
class Secret:
    """Text that is shown as `***`. Only `reveal` gives it."""

    _text: str

    def reveal(self) -> str:
        """The text itself, password and all."""
        return self._text

    def __str__(self) -> str:
        return HIDDEN

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


class Url(Secret):
    """A URL that is shown without its password, or parameters that may hold one. `reveal` gives it whole."""

    def __str__(self) -> str:
        return without_passwords(self._text)


def without_passwords(text: str) -> str:
    """The text with `***` for whatever looks like a URL's password or a secret parameter.

    Use it on any setting's value that is shown, since a URL may have been put under the wrong key.
    """
    spans = [found.span(1) for found in _USER_PASSWORD.finditer(text)]
    spans += [found.span(2) for found in _PARAMETER.finditer(text) if _SECRET_NAME.search(unquote(found[1]))]
    secret = {index for span in spans for index in range(*span)}
    runs = groupby(range(len(text)), secret.__contains__)
    return "".join(HIDDEN if hidden else "".join(text[index] for index in run) for hidden, run in runs)
