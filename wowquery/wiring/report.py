"""Explains which parts a container builds, which it does not, and why. `wowquery wiring` prints this."""

from collections.abc import Iterator
from dataclasses import dataclass

from wowquery.model.projection import Projection
from wowquery.wiring.container import COUNT_CACHE, FOLLOWERS, QUERIES, TOKENS, Container, WiringCondition

_OPTIONAL: dict[str, WiringCondition] = {
    "gateway": QUERIES,
    "count_cache": COUNT_CACHE,
    "routes": QUERIES,
    "token_resolver": TOKENS,
}


@dataclass(frozen=True)
class Wiring:
    """One line of the report: a part, whether it is built, and why or why not."""

    part: str
    wired: bool
    why: str


def wiring_of(container: Container) -> list[Wiring]:
    """The report on a container's stores, models, optional parts and overrides. Nothing is opened."""
    return [*_stores(container), *_models(container), *_optional(container), *_overridden(container)]


def _stores(container: Container) -> Iterator[Wiring]:
    stores, declared = container.stores(), container.settings().stores
    for name, properties in container.layout().stores.items():
        if name not in stores:
            yield Wiring(f"store {name}", False, "no model uses it")
            continue
        reason = f"wow.stores.{name}.url" if declared else "the default, as no store is declared,"
        yield Wiring(f"store {name}", True, f"{type(stores[name]).__name__}: {reason} is {properties.url}")
        unmet = QUERIES.unmet(container.settings())
        bound = unmet or _describe_bound(container.permits()[name].bound)
        yield Wiring(f"permits of {name}", unmet is None, bound)


def _describe_bound(permits: int) -> str:
    return (
        f"{permits} queries at once to start with" if permits else "max-concurrent is 0, so there is no bound"
    )


def _models(container: Container) -> Iterator[Wiring]:
    layout, unmet = container.layout(), FOLLOWERS.unmet(container.settings())
    projections = {each.name for each in container.models() if isinstance(each, Projection)}
    for name, stores in layout.aggregates.items():
        if name in projections:
            yield Wiring(f"projection {name}", True, f"folded in {stores.log}, queries in {stores.snapshots}")
        else:
            queries = f"snapshot queries in {stores.snapshots}, events queries in {stores.events}"
            yield Wiring(f"aggregate {name}", True, f"log in {stores.log}, {queries}")
        for store in dict.fromkeys((stores.log, stores.snapshots, stores.events)):
            yield Wiring(f"follower of {name} in {store}", unmet is None, unmet or f"{FOLLOWERS.key} is on")
        if column_store := container.column_stores().get(name):
            off = QUERIES.unmet(container.settings())
            kept = f"groupings and counts that scan in {column_store.name}, which each serving process fills"
            yield Wiring(f"column copy of {name}", off is None, off or kept)
    for name, store in layout.datasets.items():
        yield Wiring(f"dataset {name}", True, f"read from {store}")


def _optional(container: Container) -> Iterator[Wiring]:
    for name, condition in _OPTIONAL.items():
        if not container.providers[name].overridden:
            unmet = condition.unmet(container.settings())
            yield Wiring(name.replace("_", " "), unmet is None, unmet or f"{condition.key} is on")


def _overridden(container: Container) -> Iterator[Wiring]:
    for name, provider in container.providers.items():
        if provider.overridden and name not in ("given_models", "settings_loader", "serves_queries"):
            yield Wiring(name.replace("_", " "), True, "given by the application")
