"""Every public name says what it is. Ruff checks modules, classes and functions, and this the methods."""

import importlib
import inspect
from functools import cached_property
from types import FunctionType

import pytest

METHOD = FunctionType | classmethod | staticmethod | property | cached_property
PUBLIC_MODULES = [
    "wowquery",
    "wowquery.settings",
    "wowquery.spi.engine",
    "wowquery.spi.plan",
    "wowquery.spi.source",
    "wowquery.spi.store",
    "wowquery.testing",
    "wowquery_elasticsearch",
    "wowquery_eventsourcing",
    "wowquery_mongo",
    "wowquery_sql",
    "wowquery_temporal",
]


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("wowquery")


def undocumented(name, thing):
    """A method may leave its docstring to the one that it overrides."""
    if inspect.isfunction(thing) and not thing.__doc__:
        yield name
    if not (inspect.isclass(thing) and is_ours(thing)):
        return
    # A dataclass with no docstring is given its signature as one.
    if not thing.__doc__ or thing.__doc__.startswith(f"{thing.__name__}("):
        yield name
    bases = list(filter(is_ours, thing.__mro__))
    for member in {
        member for base in bases for member in vars(base) if not member.startswith(("_", "test_"))
    }:
        versions = [vars(base)[member] for base in bases if member in vars(base)]
        is_method = isinstance(versions[0], METHOD) and member not in getattr(
            thing, "__dataclass_fields__", ()
        )
        if is_method and not any(version.__doc__ for version in versions):
            yield f"{name}.{member}"


@pytest.mark.parametrize("name", PUBLIC_MODULES)
def test_every_exported_name_and_its_methods_have_docstrings(name):
    module = importlib.import_module(name)
    exported = {name: getattr(module, name) for name in module.__all__}
    exported |= {name: type(it) for name, it in exported.items() if is_ours(type(it))}
    assert sorted(missing for name, it in exported.items() for missing in undocumented(name, it)) == []


def test_a_method_without_a_docstring_is_found():
    class Example:
        __module__ = "wowquery.example"

        def method(self): ...

    assert list(undocumented("Example", Example)) == ["Example", "Example.method"]
