"""The catalog, method for method."""

from collections.abc import Iterable, Iterator
from typing import Any

from wowquery.api.blocking.shell import Shell
from wowquery.catalog.catalog import Catalog
from wowquery.catalog.entries import Kind
from wowquery.catalog.tasks import CatalogTask, Entity, OnError


class BlockingCatalogTask:
    def __init__(self, shell: Shell[CatalogTask]) -> None:
        self.entry = shell.reach()[1].entry
        self._run = shell.iterating(lambda it: it.run)

    def run(self, entities: Iterable[Entity] | None = None) -> Iterator[Any]:
        # The iterable may use a connection that belongs to this thread, or this very plane.
        return self._run(entities if entities is None or isinstance(entities, dict) else list(entities))


class BlockingCatalog:
    def __init__(self, shell: Shell[Catalog]) -> None:
        self._shell = shell
        self.catalogs = shell.calling(lambda it: it.catalogs)
        self.list = shell.calling(lambda it: it.list)
        self.get = shell.calling(lambda it: it.get)

    def bind(
        self, catalog: str, id: str, *, kind: Kind = "read", timeout: float = 0, on_error: OnError = "stop"
    ) -> BlockingCatalogTask:
        task = self._shell.calling(lambda it: it.bind)(
            catalog, id, kind=kind, timeout=timeout, on_error=on_error
        )
        # A forked process runs it through its own plane.
        return BlockingCatalogTask(self._shell.then(lambda it: it.adopt(task)))
