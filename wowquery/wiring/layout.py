"""Works out from the settings which store holds each model's log, snapshots, event records or table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from wowquery.errors import ModelError, SettingsError, Violation, nearest
from wowquery.model.aggregate import AggregateType
from wowquery.model.dataset import Dataset
from wowquery.model.projection import Projection
from wowquery.settings import AggregateProperties, StoreProperties, Url, WowProperties
from wowquery.settings.secrets import without_passwords

MAIN = "main"
DEFAULT_FILE = "wowquery.db"
DEFAULT_STORES = {MAIN: StoreProperties(url=Url(f"sqlite:///{DEFAULT_FILE}"))}
"""The stores of a project that declares none."""


@dataclass(frozen=True)
class StoreNames:
    """The stores of one aggregate type: that of its log, and those that answer its two kinds of query.

    For a projection, `log` and `events` are the store of its sources' logs.
    """

    log: str
    snapshots: str
    events: str
    tenant: str | None = None
    """The one tenant of all its aggregates, if the settings fix it."""
    analytics: str | None = None
    """The store of its column copy, if it has one."""


@dataclass(frozen=True)
class StoreLayout:
    """Every store's settings, and the names of the stores that each aggregate type and dataset uses."""

    stores: Mapping[str, StoreProperties]
    aggregates: Mapping[str, StoreNames]
    datasets: Mapping[str, str]

    @property
    def used_stores(self) -> list[str]:
        """The names of the stores that some model uses. Only these are built."""
        names = {
            name
            for it in self.aggregates.values()
            for name in (it.log, it.snapshots, it.events, it.analytics)
        }
        return [name for name in self.stores if name in names or name in self.datasets.values()]


def assign_stores(
    settings: WowProperties, models: Sequence[AggregateType[Any] | Dataset[Any]]
) -> StoreLayout:
    """Give each model its stores, or raise one `SettingsError` that lists every name that does not fit.

    With no store declared there is one, `main`: a SQLite file in the working directory.
    """
    stores = settings.stores or dict(DEFAULT_STORES)
    violations: list[Violation] = []

    def store_name(name: str | None, key: str) -> str:
        """The store that `key` names, or the default one if it is unset."""
        if name is None and len(stores) > 1 and MAIN not in stores:
            violations.append(
                Violation(key, "missing", f"name one of {', '.join(stores)}, as none is `{MAIN}`")
            )
        elif name is not None and name not in stores:
            reason = f"no store is {without_passwords(name)!r}; there are {', '.join(stores)}"
            violations.append(Violation(key, "unknown-value", reason))
        return name or (MAIN if MAIN in stores else next(iter(stores)))

    aggregates, datasets = dict[str, StoreNames](), {}
    for model in sorted(models, key=lambda it: isinstance(it, Projection)):
        if isinstance(model, Dataset):
            datasets[model.name] = store_name(model.store, f"the store of dataset {model.name}")
            continue
        own = settings.aggregates.get(model.name, AggregateProperties())
        key = f'wow.aggregates."{model.name}"'
        if isinstance(model, Projection):
            log, tenant = _place_of_sources(model, aggregates)
            violations += _not_for_projections(key, own, log, tenant)
        else:
            log, tenant = store_name(own.log.store, f"{key}.log.store"), own.tenant
        snapshots, events, analytics = (
            own.query.snapshot.store,
            own.query.events.store,
            own.query.analytics.store,
        )
        aggregates[model.name] = StoreNames(
            log,
            store_name(snapshots, f"{key}.query.snapshot.store") if snapshots else log,
            store_name(events, f"{key}.query.events.store") if events else log,
            tenant,
            store_name(analytics, f"{key}.query.analytics.store") if analytics else None,
        )
    violations += [
        _unknown_aggregate(name, list(aggregates)) for name in settings.aggregates if name not in aggregates
    ]
    if violations:
        raise SettingsError(violations=violations)
    return StoreLayout(stores, aggregates, datasets)


def _place_of_sources(model: Projection[Any], aggregates: Mapping[str, StoreNames]) -> tuple[str, str | None]:
    """The store of a projection's sources' logs, and their tenant if they are all fixed to the same."""
    first, *others = model.sources
    log = aggregates[first.name].log
    for other in others:
        if (its := aggregates[other.name].log) != log:
            raise ModelError(
                f"{model.name}: the log of its source {first.name} is in wow.stores.{log} and that of "
                f"{other.name} in wow.stores.{its}, and only one store has one order: put them in the same"
            )
    tenants = {aggregates[each.name].tenant for each in model.sources}
    return log, tenants.pop() if len(tenants) == 1 else None


def _not_for_projections(key: str, own: AggregateProperties, log: str, tenant: str | None) -> list[Violation]:
    """The settings of a projection that say otherwise than its sources do."""
    return [
        Violation(f"{key}.{setting}", "invalid-value", f"a projection {reason}: remove this")
        for setting, value, inherited, reason in (
            ("log.store", own.log.store, log, "has no log, and is folded in its sources' store"),
            ("query.events.store", own.query.events.store, None, "has no events"),
            ("tenant", own.tenant, tenant, "has its rows in its sources' tenants"),
        )
        if value not in (None, inherited)
    ]


def _unknown_aggregate(name: str, known: list[str]) -> Violation:
    hint = f"; the nearest is {nearest(name, known, 0)!r}" if known else ""
    return Violation(f'wow.aggregates."{name}"', "unknown-key", f"no aggregate type has this name{hint}")
