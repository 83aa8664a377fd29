"""Reads one layer of settings, such as a file or the environment, into a flat list of `RawSetting`s.

dynaconf parses TOML and `.env` files here. Nothing is merged, converted or evaluated. dynaconf is imported
only when there is something for it to read, since that takes longer than all the rest of loading.
"""

import io
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wowquery.errors import SettingsError, Violation

# Far above any real key. The bounds keep it quick to match a name to a key.
_MAX_VARIABLE_LENGTH = 200
_MAX_DEPTH = 16
_WOW_ASSIGNMENT = re.compile(r"^\s*(export\s+|set\s+|\$env:)?WOW_", re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True)
class RawSetting:
    """One value as a layer gave it, before it is matched to a key and converted."""

    path: tuple[str, ...]
    """The parts of its key after `wow`, as they were written. A variable's name is split at `__` only."""
    value: object = field(repr=False)
    layer: str
    """The layer as messages name it: a file's path, `the environment` or `overrides`."""
    variable: str | None = None
    """The variable's full name, if it came from one."""

    @property
    def origin(self) -> str:
        """Where the value came from, for messages and `wowquery config`."""
        return f"{self.variable} in {self.layer}" if self.variable else self.layer

    def violation(self, key: str, code: str, reason: str) -> Violation:
        """A violation whose message ends with this value's origin."""
        return Violation(key, code, f"{reason} (from {self.origin})")


def from_tables(tables: Mapping[Any, object], layer: str) -> list[RawSetting]:
    """The values under `wow` in a mapping shaped like the file. Other tables belong to the application."""
    return [
        RawSetting(path[1:], value, layer)
        for name, table in tables.items()
        if is_wow_table(name)
        for path, value in _leaves(_split_dotted(name), table)
    ]


def is_wow_table(name: object) -> bool:
    """Whether a top-level name is `wow`, or a dotted key that starts with it."""
    return _split_dotted(name)[0].lower() == "wow"


def from_variables(variables: Mapping[str, str], layer: str) -> list[RawSetting]:
    """The `WOW_*` variables, in the order of their names."""
    return [
        RawSetting(
            tuple(filter(None, name[4:_MAX_VARIABLE_LENGTH].strip("_").split("__"))), value, layer, name
        )
        for name, value in sorted(variables.items())
        if name[:4].upper() == "WOW_"
    ]


def from_dynaconf(dynaconf_object: Any, layer: str) -> list[RawSetting]:
    """The `wow` table of an application's own `Dynaconf`, merged and evaluated as that is set up to."""
    # dynaconf exports both, but has no types for mypy to see that.
    from dynaconf import DynaconfFormatError, DynaconfParseError  # type: ignore[attr-defined]

    try:
        settings = from_tables({"wow": dynaconf_object.get("wow", {})}, layer)
    except (DynaconfFormatError, DynaconfParseError) as error:
        # The error's own message may quote a secret value.
        reason = f"{layer} raised {type(error).__name__}: check its @ values"
        raise SettingsError.at("wow", "wrong-type", reason) from None
    # Names that dynaconf took from its own variables are in capitals.
    return [
        RawSetting(tuple(part.lower() if part.isupper() else part for part in raw.path), raw.value, layer)
        for raw in settings
    ]


def from_toml(file: Path) -> list[RawSetting]:
    """The values under `wow` in a TOML file."""
    # Neither is exported by dynaconf: tests/settings/test_dynaconf.py holds what is needed of them.
    from dynaconf.base import Settings
    from dynaconf.loaders import toml_loader

    tables: dict[str, object] = {}

    def intercept(parsed: Mapping[str, object]) -> dict[str, object]:
        tables.update(parsed)
        return {}

    # Only the TOML loader runs, and `intercept` takes its result before dynaconf stores it, which would
    # evaluate `@format` and `@read_file`.
    settings = Settings(
        dynaconf_skip_loaders=True, ENVIRONMENTS_FOR_DYNACONF=False, filter_strategy=intercept
    )
    try:
        # The loader takes a file's name or its text. The newline keeps text from ending like a name.
        toml_loader.load(settings, env="main", filename=[_read_text(file) + "\n"])
    except (ValueError, RecursionError) as error:
        raise SettingsError.at(str(file), "unreadable-file", f"is not valid TOML: {error}") from None
    return from_tables(tables, str(file))


def from_dotenv(file: Path) -> list[RawSetting]:
    """The `WOW_*` variables in a `.env` file. They are not put into the process's environment."""
    # dynaconf's `load_dotenv` option would change `os.environ`, expand `${NAME}` and pass over broken lines.
    from dynaconf.vendor.dotenv.parser import parse_stream

    variables = {}
    for line in parse_stream(io.StringIO(_read_text(file))):  # type: ignore[no-untyped-call]
        if line.value is not None and line.key[:4].upper() == "WOW_":
            variables[line.key] = line.value
        elif _WOW_ASSIGNMENT.search(line.original.string):
            # Another shell's syntax, or a line that an open quote above it swallowed.
            blanks = line.original.string.removesuffix(line.original.string.lstrip()).count("\n")
            reason = f"line {line.original.line + blanks} is not NAME=value, or leaves a quote open"
            raise SettingsError.at(str(file), "unreadable-file", reason)
    return from_variables(variables, str(file))


def _split_dotted(name: object) -> tuple[str, ...]:
    return tuple(str(name).split("."))


def _leaves(path: tuple[str, ...], value: object) -> Iterator[tuple[tuple[str, ...], object]]:
    """Each value in nested tables, with its path. An empty table counts as a value."""
    if isinstance(value, Mapping) and value and len(path) < _MAX_DEPTH:
        # By name, because a Dynaconf table's `items` leaves its `@format` values unevaluated.
        for name in value:
            yield from _leaves(path + _split_dotted(name), value[name])
    else:
        yield path, value


def _read_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise SettingsError.at(str(file), "unreadable-file", "is not UTF-8: save it as that") from None
    except OSError as error:
        reason = f"cannot be read at {file.absolute()}: {error.strerror}"
        raise SettingsError.at(str(file), "unreadable-file", reason) from None
