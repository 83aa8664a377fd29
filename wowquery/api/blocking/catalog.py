"""The catalog, method for method."""

from collections.abc import Iterable, Iterator
from typing import Any

from wowquery.api.blocking.shell import Shell
from wowquery.catalog.catalog import Catalog
from wowquery.catalog.entries import Kind
from wowquery.catalog.tasks import CatalogTask, Entity, OnError, drawn


class BlockingCatalogTask:
    def __init__(self, shell: Shell[CatalogTask]) -> None:
        self.entry = shell.reach()[1].entry
        self._iterate = shell.iterating(lambda it: it.run)
        self._finish = shell.calling(lambda it: it.run)

    def run(self, entities: Iterable[Entity] | None = None) -> Iterator[Any]:
        """An update runs at once. A read runs as its results are taken."""
        # The iterable may use a connection that belongs to this thread, or this very plane.
        given = drawn(entities)
        return iter(self._finish(given)) if self.entry.kind == "update" else self._iterate(given)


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
