"""A value as a layer gave it, before it is bound to a key."""

from dataclasses import dataclass, field

from wowquery.errors import Violation


@dataclass(frozen=True)
class Given:
    path: tuple[str, ...]
    """The parts of its key after `wow`, as they were written. A variable's are parted at `__` only."""
    value: object = field(repr=False)
    layer: str
    variable: str | None = None

    @property
    def origin(self) -> str:
        return f"{self.variable} in {self.layer}" if self.variable else self.layer

    def fault(self, key: str, code: str, reason: str) -> Violation:
        return Violation(key, code, f"{reason} (from {self.origin})")
