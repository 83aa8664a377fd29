"""A value as a layer gave it, before it is bound to a key."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Given:
    path: tuple[str, ...]
    """The parts of its key as they were written, after `wow`."""
    value: object = field(repr=False)
    origin: str
    """The file or variable that it came from."""
    variable: bool = False
    """Whether it came from a variable, whose underscores may part words or tables."""
