"""Works out from the settings which store holds each model's log, snapshots, event records or table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from wowquery.errors import SettingsError, Violation, nearest
from wowquery.model.aggregate import AggregateType
from wowquery.model.dataset import Dataset
from wowquery.settings import AggregateProperties, StoreProperties, Url, WowProperties
from wowquery.settings.secrets import without_passwords

MAIN = "main"
DEFAULT_FILE = "wowquery.db"


@dataclass(frozen=True)
class StoreNames:
    """The stores of one aggregate type: that of its log, and those that answer its two kinds of query."""

    log: str
    snapshots: str
    events: str


@dataclass(frozen=True)
class StoreLayout:
    """Every store's settings, and the names of the stores that each aggregate type and dataset uses."""

    stores: Mapping[str, StoreProperties]
    aggregates: Mapping[str, StoreNames]
    datasets: Mapping[str, str]

    @property
    def used_stores(self) -> list[str]:
        """The names of the stores that some model uses. Only these are built."""
        names = {name for it in self.aggregates.values() for name in (it.log, it.snapshots, it.events)}
        return [name for name in self.stores if name in names or name in self.datasets.values()]


def assign_stores(
    settings: WowProperties, models: Sequence[AggregateType[Any] | Dataset[Any]]
) -> StoreLayout:
    """Give each model its stores, or raise one `SettingsError` that lists every name that does not fit.

    With no store declared there is one, `main`: a SQLite file in the working directory.
    """
    stores = settings.stores or {MAIN: StoreProperties(url=Url(f"sqlite:///{DEFAULT_FILE}"))}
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

    aggregates, datasets = {}, {}
    for model in models:
        if isinstance(model, Dataset):
            datasets[model.name] = store_name(model.store, f"the store of dataset {model.name}")
            continue
        own = settings.aggregates.get(model.name, AggregateProperties())
        key = f'wow.aggregates."{model.name}"'
        log = store_name(own.log.store, f"{key}.log.store")
        snapshots, events = own.query.snapshot.store, own.query.events.store
        aggregates[model.name] = StoreNames(
            log,
            store_name(snapshots, f"{key}.query.snapshot.store") if snapshots else log,
            store_name(events, f"{key}.query.events.store") if events else log,
        )
    violations += [
        _unknown_aggregate(name, list(aggregates)) for name in settings.aggregates if name not in aggregates
    ]
    if violations:
        raise SettingsError(violations=violations)
    return StoreLayout(stores, aggregates, datasets)


def _unknown_aggregate(name: str, known: list[str]) -> Violation:
    hint = f"; the nearest is {nearest(name, known, 0)!r}" if known else ""
    return Violation(f'wow.aggregates."{name}"', "unknown-key", f"no aggregate type has this name{hint}")
