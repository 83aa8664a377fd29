"""An entry that has been bound, and its runs."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from wowquery.catalog.entries import CatalogEntry
from wowquery.catalog.folder import Folder
from wowquery.catalog.reads import Results, StoredRead
from wowquery.catalog.runs import NOTHING_STORED, CatalogRun, Progress
from wowquery.catalog.updates import StoredUpdate
from wowquery.csv_files.cells import CsvColumn
from wowquery.errors import (
    EntryChanged,
    FailedEntity,
    InvalidEntry,
    PlaneClosed,
    QueryTimeout,
    RunFailed,
    WowError,
)
from wowquery.gateway.gateway import Gateway
from wowquery.gateway.targets import QueryTarget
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

    def run(self, entities: Entities | None = None) -> CatalogRun:
        """Read the entry again, and run it for each entity in turn, or once if it has no placeholders."""
        return CatalogRun(self._items(entities), self._name if self.entry.kind == "update" else None)

    def columns(self) -> list[CsvColumn]:
        """Those of a CSV file of its entities."""
        action = self.current()
        return action.columns(action.served(self._gateway))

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
        self,
        action: StoredRead | StoredUpdate,
        entities: Entities | None,
        place: Callable[[int], str] = "entities[{}]".format,
    ) -> AsyncGenerator[Results, None]:
        """`place` names the entity at an index, in messages."""
        served, writes = action.served(self._gateway), isinstance(action, StoredUpdate)
        if isinstance(action, StoredUpdate):
            entities = await self._checked(action, served, entities)
        progress = Progress(place)
        try:
            async for entity in _each(entities if self.entry.placeholders else None):
                try:
                    progress.in_doubt = True
                    results = await self._execute(action, served, entity)
                except WowError as error:
                    progress.fail(entity, error)
                    if self.on_error == "stop" or isinstance(error, PlaneClosed):
                        break
                else:
                    progress.succeed()
                    yield results
            else:
                progress.finished = True
        except (Exception, asyncio.CancelledError) as error:
            if writes:
                error.add_note(f"Writes applied by {self._name} before this: {progress.done}.")
                error.add_note(progress.stored())
            raise
        if failures := progress.failures:
            applied, sequel = (progress.done, progress.stored()) if writes else (0, "")
            raise RunFailed(self._name, failures, applied, sequel) from failures[0].error

    async def _items(self, entities: Entities | None) -> AsyncGenerator[Any, None]:
        async with aclosing(self.executions(self.current(), entities)) as executions:
            async for results in executions:
                for item in results.items:
                    yield item

    async def _checked(
        self, update: StoredUpdate, served: QueryTarget, entities: Entities | None
    ) -> Entities:
        """An update that is to stop at a failure does not begin if one can be foreseen."""
        given = entities if isinstance(entities, AsyncIterable) else drawn(entities)
        if not self.entry.placeholders and (not isinstance(given, list) or any(given)):
            raise InvalidEntry(
                f"{self._name} has no placeholders, so it would store none of its entities: "
                'write each as "{{name}}", or give no entities'
            )
        if isinstance(given, list) and len(given) > 1 and self.on_error == "stop":
            refused = await update.refusals(served, self._access, _each(given))
            if failures := [FailedEntity(index, given[index], refused[index]) for index in sorted(refused)]:
                raise RunFailed(self._name, failures, 0, NOTHING_STORED) from failures[0].error
        return given

    async def _execute(
        self, action: StoredRead | StoredUpdate, served: QueryTarget, entity: Entity
    ) -> Results:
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


def drawn(entities: Iterable[Entity] | None) -> list[Entity]:
    """All of them, as they were when they came: a generator may give one mapping again and again."""
    if entities is None or isinstance(entities, dict):
        return [entities or {}]
    return [dict(each) if isinstance(each, Mapping) else each for each in entities]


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
