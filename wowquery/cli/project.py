"""Loads the application that a command works on: its settings, its plane and its models."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import typer

from wowquery.cli.failures import CommandError
from wowquery.model.aggregate import AggregateType, Model
from wowquery.model.projection import Projection
from wowquery.plane import BlockingPlane, QueryPlane
from wowquery.settings import StoreProperties, WowProperties, load_settings
from wowquery.subscriptions.declaration import DELIVERS

if TYPE_CHECKING:
    from wowquery.wiring.container import Container


@dataclass
class Project:
    """The settings files and profiles that `--settings` and `--profile` name, from which a plane is made."""

    files: list[Path] = field(default_factory=list)
    profiles: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, context: typer.Context) -> Self:
        """The one instance that the options and the command of an invocation share."""
        return context.ensure_object(cls)

    def load_settings(self, **options: Any) -> WowProperties:
        """Load the settings, and import no module. The keywords are those of `load_settings`."""
        return load_settings(self.files or None, profiles=",".join(self.profiles) or None, **options)

    def make_plane(
        self, *, follow: bool | None = None, serves: bool = False, delivers: bool = False
    ) -> QueryPlane:
        """Make a plane that is not open yet, load its settings, and import the modules that they name.

        `follow` overrides `wow.follow`. Unless it is true or the command `serves`, the plane is a one-off,
        whose code does not decide how a source is read, and which has no subscriptions. Unless the command
        `delivers` or `serves`, no plane calls a subscription's handler.
        """
        if not serves:
            DELIVERS.set(delivers)
        sys.path.insert(0, str(Path.cwd()))
        plane = QueryPlane()
        plane.container.one_off.override(not (follow or serves))
        plane.container.serves_queries.override(serves)
        overrides = None if follow is None else {"wow": {"follow": follow}}
        plane.container.settings_loader.override(partial(self.load_settings, overrides=overrides))
        # What a module prints as it is imported would spoil the answer.
        with redirect_stdout(sys.stderr):
            plane.container.settings()
        if (follow or serves) and (own := _plane_with_subscriptions(plane.settings.models)):
            # Its handlers use that plane, so that is the one to open, with the command's settings and models.
            own.container = plane.container
            return own
        return plane


def _plane_with_subscriptions(modules: Sequence[str]) -> QueryPlane | None:
    """The plane that has subscriptions, of those among some modules' top-level names that are not open."""
    values = [value for name in modules for value in vars(sys.modules[name]).values()]
    planes = [it.async_plane if isinstance(it, BlockingPlane) else it for it in values]
    found = {it for it in planes if isinstance(it, QueryPlane) and it.has_subscriptions and not it.opening}
    if len(found) > 1:
        raise CommandError(f"{len(found)} planes in wow.models have subscriptions: declare them all on one")
    return next(iter(found), None)


def models_of(plane: QueryPlane) -> list[Model]:
    """Load the plane's models. If that fails and no settings were found, the error says so."""
    try:
        return plane.container.models()
    except Exception as error:
        if set(plane.settings.origins.values()) <= {"overrides"}:
            error.add_note(f"No settings were found in {Path.cwd()}: change folder, or give --settings FILE.")
        raise


def override_ddl(plane: QueryPlane, ddl: Literal["auto", "none"]) -> None:
    """Set `ddl`, which decides whether tables are created, for every store, whatever the settings say."""
    stores = {name: replace(store, ddl=ddl) for name, store in plane.settings.stores.items()}
    plane.container.settings.override(replace(plane.settings, ddl=ddl, stores=stores))


def model_named(plane: QueryPlane, name: str) -> Model:
    """Find a model by name, or fail with the names that there are."""
    models = {model.name: model for model in models_of(plane)}
    if name not in models:
        raise CommandError(f"no model is named {name!r}; there are {', '.join(models)}")
    return models[name]


def aggregate_named(plane: QueryPlane, name: str) -> AggregateType[Any]:
    """Find an aggregate type or a workflow by name. A dataset is refused."""
    model = model_named(plane, name)
    if not isinstance(model, AggregateType):
        raise CommandError(f"{name} is a dataset, and this command takes an aggregate type")
    return model


def aggregates_named(plane: QueryPlane, names: Sequence[str] | None) -> list[AggregateType[Any]]:
    """Find the aggregate types and projections with these names, or with no name, all: projections last."""
    if names:
        return [aggregate_named(plane, name) for name in dict.fromkeys(names)]
    found = [model for model in models_of(plane) if isinstance(model, AggregateType)]
    return sorted(found, key=lambda it: isinstance(it, Projection))


def require_database(plane: QueryPlane, models: Sequence[Model]) -> None:
    """Fail if the SQLite file of every one of the models is missing: opening would make an empty one."""
    missing = [_missing_file(plane.container, model) for model in models]
    if missing and all(missing):
        raise CommandError(
            f"there is no database at {missing[0]}: nothing has been stored yet, or this is the wrong folder"
        )


def _missing_file(container: "Container", model: Model) -> Path | None:
    """The SQLite file of a model's log, if it does not exist and no source would fill it."""
    if isinstance(model, Projection):
        files = [_missing_file(container, each) for each in model.sources]
        return files[0] if all(files) else None
    if not isinstance(model, AggregateType) or model.source is not None:
        return None
    # Building the stores checks their URLs.
    store = container.stores()[container.layout().aggregates[model.name].log]
    file = sqlite_file(store.context.properties)
    return None if file is None or file.exists() else file


def sqlite_file(store: StoreProperties) -> Path | None:
    """The absolute path of a SQLite store's file, or `None` for any other store."""
    if store.scheme.partition("+")[0] != "sqlite":
        return None
    from sqlalchemy import make_url

    return Path(str(make_url(store.url.reveal()).database)).expanduser().absolute()
