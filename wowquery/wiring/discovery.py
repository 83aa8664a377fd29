"""Finds a plane's settings and its models, each of which depends on the other.

The settings name the modules that define the models, and a variable's name may hold an aggregate type's.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib import import_module

from wowquery.errors import ModelError, SettingsError
from wowquery.model.aggregate import AggregateType, Model, check_references, model_of
from wowquery.model.dataset import Dataset
from wowquery.model.dataset_file import datasets_in
from wowquery.model.projection import check_sources
from wowquery.settings import WowProperties
from wowquery.settings.secrets import without_passwords


def discover_settings(load: Callable[..., WowProperties], given: Sequence[Model] | None) -> WowProperties:
    """Load the settings, knowing the aggregate types' names, so that variables can be matched to them.

    If no models are given, a first load finds the modules that define them.
    """
    if given is None:
        given = list(_models_in_modules(load().models))
    return load(models=[model.name for model in given if isinstance(model, AggregateType)])


def discover_models(settings: WowProperties, given: Sequence[Model] | None) -> list[Model]:
    """The given models, or else those of `wow.models`, and the datasets that JSON files declare.

    Raises if there are none, if two would have one name, or if a `Ref` or a projection names another.
    """
    declared = _models_in_modules(settings.models) if given is None else given
    models: dict[str, Model] = {}
    for model in (*declared, *datasets_in(settings.query.dataset.config_directory)):
        if not isinstance(model, AggregateType | Dataset):
            raise ModelError(
                f"{model!r} is not a model: give an AggregateType, Projection, Dataset or @workflow class"
            )
        if models.setdefault(model.name, model) is not model:
            raise ModelError(f"two models are named {model.name}: rename one")
    for model in models.values():
        for name in model.former_names if isinstance(model, AggregateType) else ():
            if name in models:
                raise ModelError(
                    f"{name} is a former name of {model.name}, whose log it names: give that model another"
                )
    if not models:
        raise SettingsError(
            "there are no models: pass them to QueryPlane, or name their modules in wow.models"
        )
    check_references(models.values())
    check_sources(models.values())
    return list(models.values())


def _models_in_modules(modules: Iterable[str]) -> Iterator[Model]:
    """Import the modules, and yield the models among their top-level names."""
    for name in modules:
        # A URL under the wrong key: an import error would show its password.
        if without_passwords(name) != name:
            raise SettingsError.at(
                "wow.models", "invalid-value", f"{without_passwords(name)} is no module's name"
            )
        try:
            module = import_module(name)
        except ModuleNotFoundError as error:
            raise SettingsError.at(
                "wow.models", "unknown-value", f"{name} cannot be imported: {error}"
            ) from error
        values = map(model_of, vars(module).values())
        found = [value for value in values if isinstance(value, AggregateType | Dataset)]
        if not found:
            raise SettingsError.at("wow.models", "invalid-value", f"{name} defines no model")
        yield from found
