"""An entry that has been bound, and its runs."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from wowquery.catalog.entries import CatalogEntry
from wowquery.catalog.folder import Folder
from wowquery.catalog.reads import Results, StoredRead
from wowquery.catalog.updates import StoredUpdate
from wowquery.errors import EntryChanged, FailedEntity, PlaneClosed, QueryTimeout, RunFailed, WowError
from wowquery.gateway.gateway import Gateway
from wowquery.gateway.served import Served
from wowquery.planning.access import Access

Entity: TypeAlias = Mapping[str, Any]
Entities: TypeAlias = Iterable[Entity] | AsyncIterable[Entity]
OnError: TypeAlias = Literal["stop", "continue"]


@dataclass(frozen=True)
class CatalogTask:
    """It may be kept, shared and run any number of times."""

    entry: CatalogEntry
    """As it was when it was bound."""
    timeout: float
    on_error: OnError
    _folder: Folder
    _gateway: Gateway
    _access: Access

    async def run(self, entities: Entities | None = None) -> AsyncGenerator[Any, None]:
        """Read the entry again, and run it for each entity in turn, or once if it has no placeholders."""
        async with aclosing(self.executions(self.current(), entities)) as executions:
            async for results in executions:
                for item in results.items:
                    yield item

    def current(self) -> StoredRead | StoredUpdate:
        """What its file says now, unless that is no longer what was bound."""
        bound = self.entry
        stored = self._folder.by_id(bound.catalog, bound.id)
        if stored is None:
            raise EntryChanged(f"{self._name} has been removed since it was bound")
        action = stored.runnable()
        if stored.entry is not bound and (changes := _changes(bound, stored.entry)):
            raise EntryChanged(f"{self._name} has changed, so bind it again: {'; '.join(changes)}")
        return action

    async def executions(
        self, action: StoredRead | StoredUpdate, entities: Entities | None
    ) -> AsyncGenerator[Results, None]:
        served, done = action.served(self._gateway), 0
        failures: list[FailedEntity] = []
        writes = self.entry.kind == "update"
        try:
            async for entity in _each(entities if self.entry.placeholders else None):
                try:
                    results = await self._execute(action, served, entity)
                except WowError as error:
                    failures.append(FailedEntity(done + len(failures), entity, error))
                    if self.on_error == "stop" or isinstance(error, PlaneClosed):
                        break
                else:
                    done += 1
                    yield results
        except (Exception, asyncio.CancelledError) as error:
            if writes:
                error.add_note(f"Writes applied by {self._name} before this: {done}.")
            raise
        if failures:
            raise RunFailed(self._name, failures, done if writes else 0) from failures[0].error

    async def _execute(self, action: StoredRead | StoredUpdate, served: Served, entity: Entity) -> Results:
        work = action.execute(self._gateway, served, self._access, entity)
        if not self.timeout:
            return await work
        try:
            async with asyncio.timeout(self.timeout / 1000):
                return await work
        except TimeoutError:
            doubt = ", and its write may or may not be stored" if self.entry.kind == "update" else ""
            raise QueryTimeout(f"it took more than {self.timeout:g} ms{doubt}: raise the timeout") from None

    @property
    def _name(self) -> str:
        return f"{self.entry.catalog}/{self.entry.id}"


async def _each(entities: Entities | None) -> AsyncGenerator[Entity, None]:
    if entities is None or isinstance(entities, dict):
        yield entities or {}
    elif hasattr(entities, "__aiter__"):
        async for entity in entities:
            yield entity
    else:
        for index, entity in enumerate(entities):
            if index:
                # A store in memory never waits, and a long run would hold the loop.
                await asyncio.sleep(0)
            yield entity


def _changes(before: CatalogEntry, now: CatalogEntry) -> list[str]:
    changes = [] if before.type == now.type else [f"its type was {before.type}, and is {now.type}"]
    changes += [f"{{{{{name}}}}} is new" for name in now.placeholders if name not in before.placeholders]
    return changes + [
        f"{{{{{name}}}}} is gone" for name in before.placeholders if name not in now.placeholders
    ]
