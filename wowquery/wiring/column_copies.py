"""Gives each model whose settings ask for one its column copy, once its repository is open."""

from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import Any

from wowquery.admission import Permits
from wowquery.errors import SettingsError
from wowquery.projections.column_copy.changes import AggregateChanges, ChangeReader, ProjectionChanges
from wowquery.projections.column_copy.copy import ColumnCopy, ColumnStore
from wowquery.repository import ModelRepository, ProjectionRepository, Repository
from wowquery.stores.shared.column_tables import ColumnTables
from wowquery.stores.store import Store
from wowquery.wiring.layout import StoreLayout


def build_column_stores(
    layout: StoreLayout, stores: Mapping[str, Store], permits: Mapping[str, Permits]
) -> dict[str, ColumnStore]:
    """The store of each model's column copy, by the model's name. One that cannot keep it is refused."""
    found = {}
    for model, names in layout.aggregates.items():
        if (name := names.analytics) is None:
            continue
        if not isinstance(store := stores[name], ColumnTables):
            raise SettingsError.at(
                f'wow.aggregates."{model}".query.analytics.store',
                "invalid-value",
                f'wow.stores.{name} cannot keep a column copy: name a store whose url is "duckdb://"',
            )
        store.require_in_memory()
        found[model] = ColumnStore(name, store, permits[name])
    return found


def add_column_copy(
    repository: ModelRepository[Any],
    store: ColumnStore,
    interval: float,
    is_kept: bool,
    exits: AsyncExitStack,
) -> None:
    """Give an open repository its column copy. If that `is_kept`, it runs until `exits` closes."""
    changes: ChangeReader
    if isinstance(repository, ProjectionRepository):
        logs = repository.sources
        changes = ProjectionChanges(repository.snapshots_beside_log.applier, repository.store.logs)
    else:
        assert isinstance(repository, Repository)
        logs = [repository]
        changes = AggregateChanges(repository.model, repository.log, repository.snapshots_beside_log.view)
    copy = ColumnCopy(store, changes, repository.snapshots_beside_log, repository.snapshots, interval)
    repository.column_copy = copy
    if is_kept:
        for each in logs:
            each.erasure_steps.append(copy.finish_erasures)
        copy.start()
        exits.push_async_callback(copy.stop)
