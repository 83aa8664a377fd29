"""Runs a catalog entry that has been bound, once for each entity, and reports what failed and what was
stored.
"""

import asyncio
import warnings
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from wowquery.catalog.entries import CatalogDirectory, CatalogEntry
from wowquery.catalog.queries import ExecutionResult, StoredQuery
from wowquery.catalog.updates import StoredUpdate
from wowquery.csv_files.cells import CsvColumn
from wowquery.errors import (
    EntryChanged,
    FailedEntity,
    InvalidEntry,
    OutcomeUnknown,
    PlaneClosed,
    QueryTimeout,
    RunFailed,
    WowError,
)
from wowquery.gateway.gateway import Gateway
from wowquery.gateway.targets import QueryTarget
from wowquery.planning.access import Access

Entity: TypeAlias = Mapping[str, Any]
"""The values for one execution, by placeholder name."""
Entities: TypeAlias = Iterable[Entity] | AsyncIterable[Entity]
OnError: TypeAlias = Literal["stop", "continue"]


NOTHING_STORED = "Nothing is stored: mend the cause, and run all of it again."


@dataclass(frozen=True)
class CatalogTask:
    """A stored query or stored update that `Catalog.bind` has bound to a reader.

    It may be kept, shared and run any number of times.
    """

    entry: CatalogEntry
    """The entry as it was when it was bound."""
    timeout: float
    """The bound on each execution, in milliseconds. 0 for none."""
    on_error: OnError
    _directory: CatalogDirectory
    _gateway: Gateway
    _access: Access

    def run(self, entities: Entities | None = None) -> "CatalogRun":
        """Reads the entry's file again, and runs it for each entity in turn, or once if it has no
        placeholders.

        Await the result for a list, or read it with `async for`. It ends in `RunFailed` if any entity fails.
        """
        return CatalogRun(self._items(entities), self._name if self.entry.kind == "update" else None)

    def columns(self) -> list[CsvColumn]:
        """Returns the columns of a CSV file of entities: one for each placeholder name, with its type."""
        action = self.reload()
        return action.columns(action.target(self._gateway))

    def reload(self) -> StoredQuery | StoredUpdate:
        """Reads the entry's file again, and returns what runs it.

        Raises `EntryChanged` if it is gone, or if its type or placeholders differ from those that were bound.
        """
        bound = self.entry
        stored = self._directory.by_id(bound.catalog, bound.id)
        if stored is None:
            raise EntryChanged(f"{self._name} has been removed since it was bound")
        action = stored.runnable()
        if stored.entry is not bound and (changes := _changes(bound, stored.entry)):
            raise EntryChanged(f"{self._name} has changed, so bind it again: {'; '.join(changes)}")
        return action

    async def executions(
        self,
        action: StoredQuery | StoredUpdate,
        entities: Entities | None,
        name_of: Callable[[int], str] = "entities[{}]".format,
    ) -> AsyncGenerator[ExecutionResult, None]:
        """Executes what `reload` returned for each entity, and yields the result of each that succeeds.

        `name_of` names the entity at an index, for messages.
        """
        target, writes = action.target(self._gateway), isinstance(action, StoredUpdate)
        if isinstance(action, StoredUpdate):
            entities = await self._checked_entities(action, target, entities)
        progress = RunProgress(name_of)
        try:
            async for entity in _each(entities if self.entry.placeholders else None):
                try:
                    progress.in_doubt = True
                    results = await self._execute(action, target, entity)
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
                error.add_note(progress.resume_advice())
            raise
        if failures := progress.failures:
            applied, advice = (progress.done, progress.resume_advice()) if writes else (0, "")
            raise RunFailed(self._name, failures, applied, advice) from failures[0].error

    async def _items(self, entities: Entities | None) -> AsyncGenerator[Any, None]:
        async with aclosing(self.executions(self.reload(), entities)) as executions:
            async for results in executions:
                for item in results.items:
                    yield item

    async def _checked_entities(
        self, update: StoredUpdate, target: QueryTarget, entities: Entities | None
    ) -> Entities:
        """Returns an update's entities.

        If it is to stop at a failure, it first tries them all, and stores none if one would fail.
        """
        given = entities if isinstance(entities, AsyncIterable) else copy_entities(entities)
        if not self.entry.placeholders and (not isinstance(given, list) or any(given)):
            raise InvalidEntry(
                f"{self._name} has no placeholders, so it would store none of its entities: "
                'write each as "{{name}}", or give no entities'
            )
        if isinstance(given, list) and len(given) > 1 and self.on_error == "stop":
            refused = await update.refusals(target, self._access, _each(given))
            if failures := [FailedEntity(index, given[index], refused[index]) for index in sorted(refused)]:
                raise RunFailed(self._name, failures, 0, NOTHING_STORED) from failures[0].error
        return given

    async def _execute(
        self, action: StoredQuery | StoredUpdate, target: QueryTarget, entity: Entity
    ) -> ExecutionResult:
        work = action.execute(self._gateway, target, self._access, entity)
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


class CatalogRun:
    """One run of a task. Await it for a list of its results, or iterate over them as they come."""

    def __init__(self, items: AsyncGenerator[Any, None], update: str | None) -> None:
        """`update` is the entry's name if it is an update, for the warning that it was never run."""
        self._items = items
        self._unstarted_update = update

    def __await__(self) -> Generator[Any, None, list[Any]]:
        return self._all().__await__()

    def __aiter__(self) -> AsyncGenerator[Any, None]:
        self._unstarted_update = None
        return self._items

    async def __anext__(self) -> Any:
        return await anext(aiter(self))

    async def aclose(self) -> None:
        """Ends the run early."""
        await self.__aiter__().aclose()

    def __del__(self) -> None:
        """Warns of an update that was never awaited, as Python does for a coroutine."""
        if self._unstarted_update is not None:
            warnings.warn(
                f"the run of {self._unstarted_update} was never awaited, so it wrote nothing",
                RuntimeWarning,
                2,
            )

    async def _all(self) -> list[Any]:
        return [item async for item in self]


class RunProgress:
    """Tracks which entities of a run have succeeded or failed. `name_of` names the entity at an index."""

    def __init__(self, name_of: Callable[[int], str]) -> None:
        self._name_of = name_of
        self.done = 0
        self.failures: list[FailedEntity] = []
        self.in_doubt = False
        """An entity has begun, and has neither succeeded nor failed."""
        self.finished = False
        """No entity is left."""

    def succeed(self) -> None:
        self.done += 1
        self.in_doubt = False

    def fail(self, entity: Mapping[str, Any], error: WowError) -> None:
        self.failures.append(FailedEntity(self.done + len(self.failures), entity, error))
        self.in_doubt = False

    def resume_advice(self) -> str:
        """Says which of an update's entities are stored, and how to go on without storing one twice."""
        tried, failed = self.done + len(self.failures), [each.index for each in self.failures]
        doubtful = [
            each.index for each in self.failures if isinstance(each.error, OutcomeUnknown | QueryTimeout)
        ]
        doubtful += [tried] * self.in_doubt
        if not self.done and not doubtful:
            return NOTHING_STORED
        if self.finished:
            sentence = "All that did not fail are stored: to store none twice, run only those that failed."
        else:
            while failed and failed[-1] == tried - 1:
                tried = failed.pop()
            but = f" but {self._names_of(failed)}" if failed else ""
            sentence = (
                f"All before {self._name_of(tried)}{but} are stored: to store none twice, "
                f"run only {'those, and the rest' if failed else 'the rest,'} from {self._name_of(tried)} on."
            )
        return (
            f"{sentence} First see whether {self._names_of(doubtful)} was stored." if doubtful else sentence
        )

    def _names_of(self, indexes: list[int]) -> str:
        return ", ".join(map(self._name_of, indexes))


def copy_entities(entities: Iterable[Entity] | None) -> list[Entity]:
    """Returns a list of copies of the entities, because a generator may yield one mapping again and again."""
    if entities is None or isinstance(entities, dict):
        return [entities or {}]
    return [dict(each) if isinstance(each, Mapping) else each for each in entities]


async def _each(entities: Entities | None) -> AsyncGenerator[Entity, None]:
    """Yields the entities, however they were given. `None` is one empty entity."""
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
    """Lists the changes to an entry that make a bound task unsafe to run."""
    changes = [] if before.type == now.type else [f"its type was {before.type}, and is {now.type}"]
    changes += [f"{{{{{name}}}}} is new" for name in now.placeholders if name not in before.placeholders]
    return changes + [
        f"{{{{{name}}}}} is gone" for name in before.placeholders if name not in now.placeholders
    ]
