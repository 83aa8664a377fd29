"""Which store does what for each model, as the settings have it."""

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
    log: str
    snapshots: str
    events: str


@dataclass(frozen=True)
class Layout:
    stores: Mapping[str, StoreProperties]
    aggregates: Mapping[str, StoreNames]
    datasets: Mapping[str, str]

    @property
    def used(self) -> list[str]:
        names = {name for it in self.aggregates.values() for name in (it.log, it.snapshots, it.events)}
        return [name for name in self.stores if name in names or name in self.datasets.values()]


def lay_out(settings: WowProperties, models: Sequence[AggregateType[Any] | Dataset[Any]]) -> Layout:
    stores = settings.stores or {MAIN: StoreProperties(url=Url(f"sqlite:///{DEFAULT_FILE}"))}
    faults: list[Violation] = []

    def store(name: str | None, key: str) -> str:
        if name is None and len(stores) > 1 and MAIN not in stores:
            faults.append(Violation(key, "missing", f"name one of {', '.join(stores)}, as none is `{MAIN}`"))
        elif name is not None and name not in stores:
            reason = f"no store is {without_passwords(name)!r}; there are {', '.join(stores)}"
            faults.append(Violation(key, "unknown-value", reason))
        return name or (MAIN if MAIN in stores else next(iter(stores)))

    aggregates, datasets = {}, {}
    for model in models:
        if isinstance(model, Dataset):
            datasets[model.name] = store(model.store, f"the store of dataset {model.name}")
            continue
        own, key = (
            settings.aggregates.get(model.name, AggregateProperties()),
            f'wow.aggregates."{model.name}"',
        )
        log = store(own.log.store, f"{key}.log.store")
        snapshots, events = own.query.snapshot.store, own.query.events.store
        aggregates[model.name] = StoreNames(
            log,
            store(snapshots, f"{key}.query.snapshot.store") if snapshots else log,
            store(events, f"{key}.query.events.store") if events else log,
        )
    faults += [_unknown(name, list(aggregates)) for name in settings.aggregates if name not in aggregates]
    if faults:
        raise SettingsError(violations=faults)
    return Layout(stores, aggregates, datasets)


def _unknown(name: str, known: list[str]) -> Violation:
    hint = f"; the nearest is {nearest(name, known, 0)!r}" if known else ""
    return Violation(f'wow.aggregates."{name}"', "unknown-key", f"no aggregate type has this name{hint}")
