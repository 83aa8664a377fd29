"""Which layers there are, and their order."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from wowquery.errors import SettingsError, Violation
from wowquery.settings import layers
from wowquery.settings.binding import bind
from wowquery.settings.layers import Given
from wowquery.settings.names import squashed
from wowquery.settings.sections.wow import WowProperties

_SETTINGS, _SECRETS, _DOTENV = Path("settings.toml"), Path(".secrets.toml"), Path(".env")


class DynaconfObject(Protocol):
    def get(self, key: str, default: Any, /) -> Any: ...


Source = str | os.PathLike[str] | DynaconfObject


def load_settings(
    files: Source | Sequence[Source] | None = None,
    *,
    profiles: str | Iterable[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    environ: Mapping[str, str] | None = None,
    models: Iterable[str] = (),
) -> WowProperties:
    """Bind the layers, or raise one `SettingsError` that lists every fault.

    Later layers win: `settings.toml`, its profiles' files, `.secrets.toml`, `.env`, `environ`, `overrides`.
    `files` takes the place of `settings.toml` and may hold `Dynaconf` objects; with `[]`, `.secrets.toml`
    and `.env` are not read either. `models` are the aggregates' names, for finding them in variables.
    """
    sources = _sources(files)
    local = files is None or bool(sources)
    reader = _Reader()
    variables = reader.read(layers.from_dotenv, _DOTENV) if local and _DOTENV.is_file() else []
    variables += layers.from_variables(os.environ if environ is None else environ, "the environment")
    sources += reader.profile_files(sources, _profile_names(profiles, variables))
    if local and _SECRETS.is_file():
        sources.append(_SECRETS)
    given = [
        *reader.tables(sources),
        *(variable for variable in variables if not _names_profiles(variable)),
        *reader.overrides(overrides or {}),
    ]
    return bind(given, models, reader.faults)


def _sources(files: Source | Sequence[Source] | None) -> list[Path | DynaconfObject]:
    if files is None:
        return [_SETTINGS] if _SETTINGS.is_file() else []
    listed = files if isinstance(files, Sequence) and not isinstance(files, str) else [files]
    return [Path(source) if isinstance(source, str | os.PathLike) else source for source in listed]


def _names_profiles(variable: Given) -> bool:
    return squashed(*variable.path) == "profiles"


def _profile_names(profiles: str | Iterable[str] | None, variables: Iterable[Given]) -> list[str]:
    if profiles is None:
        profiles = ["", *(str(variable.value) for variable in variables if _names_profiles(variable))][-1]
    names = profiles.split(",") if isinstance(profiles, str) else profiles
    return [name.strip() for name in names if name.strip()]


class _Reader:
    """Goes on past a layer that cannot be read, so that one error lists everything."""

    def __init__(self) -> None:
        self.faults: list[Violation] = []

    def read(self, parse: Callable[[Path], list[Given]], file: Path) -> list[Given]:
        try:
            return parse(file)
        except SettingsError as error:
            self.faults += error.violations
            return []

    def profile_files(self, sources: Sequence[Path | DynaconfObject], profiles: Iterable[str]) -> list[Path]:
        bases = [source for source in sources if isinstance(source, Path)] or [_SETTINGS]
        files = []
        for profile in profiles:
            beside = [base.parent / f"{base.stem}.{profile}{base.suffix}" for base in bases]
            found = [file for file in beside if os.path.isfile(file)]  # noqa: PTH113 (never raises)
            if not found:
                reason = f"is missing, and the profile {profile!r} asks for it"
                self.faults.append(Violation(str(beside[-1]), "unreadable-file", reason))
            files += found
        return files

    def tables(self, sources: Iterable[Path | DynaconfObject]) -> Iterator[Given]:
        for number, source in enumerate(sources, 1):
            if isinstance(source, Path):
                yield from self.read(layers.from_toml, source)
            else:
                yield from layers.from_dynaconf(source, f"the Dynaconf object in layer {number}")

    def overrides(self, tables: Mapping[str, Any]) -> list[Given]:
        reason = 'overrides are shaped like the file: put it under "wow"'
        self.faults += [
            Violation(str(name), "unknown-key", reason) for name in tables if not layers.is_ours(name)
        ]
        return layers.from_tables(tables, "overrides")
