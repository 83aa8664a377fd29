"""A value as a layer gave it, before it is bound to a key.

Reads one layer at a time into `Given` values, with nothing merged, converted or run.
"""

import io
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wowquery.errors import SettingsError, Violation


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


# Far above any real key. The bounds keep the search for a key's meaning quick.
_LONGEST_VARIABLE = 200
_DEEPEST = 16
_MEANT_FOR_US = re.compile(r"^\s*(export\s+|set\s+|\$env:)?WOW_", re.IGNORECASE | re.MULTILINE)


def from_tables(tables: Mapping[Any, object], layer: str) -> list[Given]:
    """Tables outside `wow` belong to the application."""
    return [
        Given(path[1:], value, layer)
        for name, table in tables.items()
        if is_ours(name)
        for path, value in _leaves(_parts(name), table)
    ]


def is_ours(name: object) -> bool:
    return _parts(name)[0].lower() == "wow"


def _parts(name: object) -> tuple[str, ...]:
    return tuple(str(name).split("."))


def _leaves(path: tuple[str, ...], value: object) -> Iterator[tuple[tuple[str, ...], object]]:
    if isinstance(value, Mapping) and value and len(path) < _DEEPEST:
        # By name, because a Dynaconf table's `items` leaves its `@format` values unevaluated.
        for name in value:
            yield from _leaves(path + _parts(name), value[name])
    else:
        yield path, value


def from_variables(variables: Mapping[str, str], layer: str) -> list[Given]:
    return [
        Given(tuple(filter(None, name[4:_LONGEST_VARIABLE].strip("_").split("__"))), value, layer, name)
        for name, value in sorted(variables.items())
        if name[:4].upper() == "WOW_"
    ]


def from_dynaconf(settings: Any, layer: str) -> list[Given]:
    """An application's own object, which has merged and converted as the application set it up to."""
    from dynaconf.utils.parse_conf import DynaconfFormatError, DynaconfParseError

    try:
        given = from_tables({"wow": settings.get("wow", {})}, layer)
    except (DynaconfFormatError, DynaconfParseError) as error:
        # Its message may quote the value.
        reason = f"{layer} raised {type(error).__name__}: check its @ values"
        raise SettingsError.at("wow", "wrong-type", reason) from None
    # Names that it took from its own variables are in capitals.
    paths = (tuple(part.lower() if part.isupper() else part for part in each.path) for each in given)
    return [Given(path, each.value, layer) for path, each in zip(paths, given, strict=True)]


def from_toml(file: Path) -> list[Given]:
    from dynaconf.base import Settings
    from dynaconf.loaders import toml_loader

    tables: dict[str, object] = {}

    def intercept(parsed: Mapping[str, object]) -> dict[str, object]:
        tables.update(parsed)
        return {}

    # Its own start-up would search parent folders, run hook files and obey *_FOR_DYNACONF variables, and
    # storing a value would run `@format` and `@read_file`. So only its loader runs, and stores nothing.
    settings = Settings(dynaconf_skip_loaders=True, filter_strategy=intercept)
    try:
        # Text that ends like a file's name would be taken for one.
        toml_loader.load(settings, env="_envless", filename=[_text(file) + "\n"])
    except (ValueError, RecursionError) as error:
        raise SettingsError.at(str(file), "unreadable-file", f"is not valid TOML: {error}") from None
    return from_tables(tables, str(file))


def from_dotenv(file: Path) -> list[Given]:
    from dynaconf.vendor.dotenv.parser import parse_stream

    variables = {}
    for line in parse_stream(io.StringIO(_text(file))):  # type: ignore[no-untyped-call]
        if line.value is not None and line.key[:4].upper() == "WOW_":
            variables[line.key] = line.value
        elif _MEANT_FOR_US.search(line.original.string):
            # Another shell's syntax, or a line that an open quote above it swallowed.
            blanks = line.original.string.removesuffix(line.original.string.lstrip()).count("\n")
            reason = f"line {line.original.line + blanks} is not NAME=value, or leaves a quote open"
            raise SettingsError.at(str(file), "unreadable-file", reason)
    return from_variables(variables, str(file))


def _text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise SettingsError.at(str(file), "unreadable-file", "is not UTF-8: save it as that") from None
    except OSError as error:
        reason = f"cannot be read at {file.absolute()}: {error.strerror}"
        raise SettingsError.at(str(file), "unreadable-file", reason) from None
