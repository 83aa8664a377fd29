"""Values that keep passwords out of output, logs and errors."""

import re
from dataclasses import dataclass
from itertools import groupby

HIDDEN = "***"

# Up to the last @, because people paste passwords that hold @, / or ? without escaping them.
_USER_PASSWORD = re.compile(r"^[^/]*//[^:/]*:(.*)@", re.DOTALL)
_PARAMETER = re.compile(r"(?<=[?&;])([^=?&;]*)=([^&]*)")
_SECRET_NAME = re.compile(r"pass|pwd|secret|token|key|credential|properties", re.IGNORECASE)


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
        text = self._text
        spans = [found.span(1) for found in _USER_PASSWORD.finditer(text)]
        spans += [found.span(2) for found in _PARAMETER.finditer(text) if _SECRET_NAME.search(found[1])]
        secret = {index for span in spans for index in range(*span)}
        runs = groupby(range(len(text)), secret.__contains__)
        return "".join(HIDDEN if hidden else "".join(text[index] for index in run) for hidden, run in runs)
