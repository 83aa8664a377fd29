"""`memory_plane`: a plane on the in-memory store, for an application's tests."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any

from wowquery.model.aggregate import Model
from wowquery.plane import QueryPlane
from wowquery.settings import load_settings


def memory_plane(
    models: Iterable[Model | type],
    *,
    clock: Callable[[], datetime] | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> QueryPlane:
    """A fresh plane whose `main` store is in memory. It reads no file or variable.

    `clock` gives the time of commits and of relative filters. `overrides` is shaped like the TOML file.
    """
    settings = load_settings([], environ={"WOW_STORES__MAIN__URL": "memory://"}, overrides=overrides)
    return QueryPlane(models, settings=settings, clock=clock)
