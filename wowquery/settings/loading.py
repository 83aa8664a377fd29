"""`load_settings`: finds the layers of settings, reads them in order, and has them bound.

dynaconf is not left to find or merge the files. Its search also reads `*.local.toml`, includes and hook
files, and its `*_FOR_DYNACONF` variables overrule its arguments. Its merge joins lists, and takes `max-wait`
and `maxWait` for two keys but the stores `EU` and `eu` for one. So layers are merged as they are bound.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from wowquery.errors import SettingsError, Violation
from wowquery.settings import layers
from wowquery.settings.binding import bind_settings
from wowquery.settings.layers import RawSetting
from wowquery.settings.names import normalized
from wowquery.settings.sections.wow import WowProperties

_SETTINGS, _SECRETS, _DOTENV = Path("settings.toml"), Path(".secrets.toml"), Path(".env")


class DynaconfObject(Protocol):
    """An application's own `Dynaconf`, as far as it is used here."""

    def get(self, key: str, default: Any, /) -> Any: ...


SettingsSource = str | os.PathLike[str] | DynaconfObject


def load_settings(
    files: SettingsSource | Sequence[SettingsSource] | None = None,
    *,
    profiles: str | Iterable[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    environ: Mapping[str, str] | None = None,
    models: Iterable[str] = (),
) -> WowProperties:
    """Read the settings from files and variables, or raise one `SettingsError` that lists every mistake.

    Later layers win: `settings.toml`, its profiles' files, `.secrets.toml`, `.env`, `environ`, `overrides`.
    `files` takes the place of `settings.toml` and may hold `Dynaconf` objects; with `[]`, `.secrets.toml` and
    `.env` are not read either. `models` are the aggregate types' names, for finding them in variables.
    """
    sources = _sources(files)
    read_usual_files = files is None or bool(sources)
    reader = _LayerReader()
    variables = []
    if read_usual_files and _DOTENV.is_file():
        variables += reader.read_file(layers.from_dotenv, _DOTENV)
    variables += layers.from_variables(os.environ if environ is None else environ, "the environment")
    sources += reader.profile_files(sources, _profile_names(profiles, variables))
    if read_usual_files and _SECRETS.is_file():
        sources.append(_SECRETS)
    settings = [
        *reader.read_sources(sources),
        *(variable for variable in variables if not _is_profiles_variable(variable)),
        *reader.read_overrides(overrides or {}),
    ]
    return bind_settings(settings, models, reader.violations)


def _sources(files: SettingsSource | Sequence[SettingsSource] | None) -> list[Path | DynaconfObject]:
    """The `files` argument as a list. With none it is `settings.toml`, if that exists."""
    if files is None:
        return [_SETTINGS] if _SETTINGS.is_file() else []
    listed = files if isinstance(files, Sequence) and not isinstance(files, str) else [files]
    return [Path(source) if isinstance(source, str | os.PathLike) else source for source in listed]


def _is_profiles_variable(variable: RawSetting) -> bool:
    return normalized(*variable.path) == "profiles"


def _profile_names(profiles: str | Iterable[str] | None, variables: Iterable[RawSetting]) -> list[str]:
    """The profiles that the argument names, or else those of the last `WOW_PROFILES`."""
    if profiles is None:
        values = [str(variable.value) for variable in variables if _is_profiles_variable(variable)]
        profiles = values[-1] if values else ""
    names = profiles.split(",") if isinstance(profiles, str) else profiles
    return [name.strip() for name in names if name.strip()]


class _LayerReader:
    """Reads layers, and notes those that cannot be read and goes on, so that one error lists everything."""

    def __init__(self) -> None:
        self.violations: list[Violation] = []

    def read_file(self, parse: Callable[[Path], list[RawSetting]], file: Path) -> list[RawSetting]:
        try:
            return parse(file)
        except SettingsError as error:
            self.violations += error.violations
            return []

    def profile_files(self, sources: Sequence[Path | DynaconfObject], profiles: Iterable[str]) -> list[Path]:
        """The files `<name>.<profile>.toml` beside the sources. Each profile must have at least one."""
        bases = [source for source in sources if isinstance(source, Path)] or [_SETTINGS]
        files = []
        for profile in profiles:
            beside = [base.parent / f"{base.stem}.{profile}{base.suffix}" for base in bases]
            found = [file for file in beside if os.path.isfile(file)]  # noqa: PTH113 (never raises)
            if not found:
                reason = f"is missing, and the profile {profile!r} asks for it"
                self.violations.append(Violation(str(beside[-1]), "unreadable-file", reason))
            files += found
        return files

    def read_sources(self, sources: Iterable[Path | DynaconfObject]) -> Iterator[RawSetting]:
        for number, source in enumerate(sources, 1):
            if isinstance(source, Path):
                yield from self.read_file(layers.from_toml, source)
            else:
                yield from layers.from_dynaconf(source, f"the Dynaconf object in layer {number}")

    def read_overrides(self, tables: Mapping[str, Any]) -> list[RawSetting]:
        reason = 'overrides are shaped like the file: put it under "wow"'
        self.violations += [
            Violation(str(name), "unknown-key", reason) for name in tables if not layers.is_wow_table(name)
        ]
        return layers.from_tables(tables, "overrides")
