"""Reads and changes a subscription in its store, from any process, whether or not that has its handler."""

import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from heapq import nsmallest
from typing import Self, TypeAlias

from msgspec.structs import replace

from wowquery.errors import MalformedRequest, NotFound, StorageUnavailable
from wowquery.projections.generations import retry_while_in_use
from wowquery.projections.polling import IN_USE_FOR
from wowquery.repository.subscription_status import ParkedAggregate, SubscriptionStatus
from wowquery.stores.roles import Log, View
from wowquery.stores.store import Store
from wowquery.stores.values import GenerationInfo
from wowquery.subscriptions.parking import ParkedList, ParkingChanges, commit_at
from wowquery.subscriptions.reimports import last_commits, round_of
from wowquery.subscriptions.state import (
    SUBSCRIPTIONS,
    LogProgress,
    SubscriptionState,
    generation_of,
    store_state,
)

Change: TypeAlias = Callable[
    [SubscriptionState, ParkedList], Awaitable[tuple[SubscriptionState, ParkingChanges]]
]

_MOST_LISTED = 100


class StoredSubscription:
    """One subscription in its store. `logs` are those of the store's logs that are open already, by name."""

    def __init__(self, store: Store, name: str, logs: Mapping[str, Log]) -> None:
        self.store = store
        self.name = name
        self._logs = dict(logs)
        self._view: View | None = None

    @classmethod
    async def all_in(cls, store: Store, logs: Mapping[str, Log]) -> list[tuple[Self, GenerationInfo]]:
        """Every subscription that has ever started in a store, with its generation as it is now."""
        named = [
            (SubscriptionState.of(it.checkpoint).name, it)
            for it in await store.views.generations(SUBSCRIPTIONS)
        ]
        return [(cls(store, name, logs), info) for name, info in named if name]

    async def view(self) -> View:
        """Open its generation, which is created if there is none."""
        if self._view is None:
            self._view = await self.store.views.view(generation_of(self.name))
        return self._view

    async def register(self, models: dict[str, str], start: Callable[[str], Awaitable[int]]) -> None:
        """Store its models' names, by their logs'. In a log that is new to it, it begins at `start`."""

        async def change(state: SubscriptionState, _: ParkedList) -> tuple[SubscriptionState, ParkingChanges]:
            new = {
                log: await self._progress_at(log, await start(log)) for log in models if log not in state.logs
            }
            failure = state.failure if state.failure and state.failure.log in models else None
            return replace(state.with_logs(new), name=self.name, models=models, failure=failure), {}

        await self._change(change)

    async def retry(self) -> None:
        """Have the commit that is failing tried at once, and each parked aggregate once more."""

        async def change(state: SubscriptionState, _: ParkedList) -> tuple[SubscriptionState, ParkingChanges]:
            failure = state.failure and replace(state.failure, tries=0)
            return replace(state, failure=failure, retries_asked=state.retries_asked + bool(state.parked)), {}

        await self._change(change)

    async def rewind(self, positions: Mapping[str, int]) -> None:
        """Have delivery go on after these positions, by the logs' names."""
        logs = {log: await self._progress_at(log, position) for log, position in positions.items()}

        async def change(
            state: SubscriptionState, parked: ParkedList
        ) -> tuple[SubscriptionState, ParkingChanges]:
            # An aggregate whose failed commit will come again starts afresh.
            freed: ParkingChanges = {
                key: None
                for key, it in parked.entries.items()
                if it.position > positions.get(it.log, it.position)
            }
            state = replace(state, failure=None, parked=parked.count_after(freed), rewinds=state.rewinds + 1)
            return state.with_logs(logs), freed

        await self._change(change)

    async def remove(self, info: GenerationInfo) -> None:
        """Delete all that the store has of it, unless a process that declares it is running."""
        if info.idle < IN_USE_FOR:
            raise MalformedRequest.at(
                "name",
                "in-use",
                f"a process has declared subscription {self.name} in the last two minutes, and would start "
                "it anew: take it out of the code, and wait for that long",
            )
        drop = partial(self.store.views.drop, SUBSCRIPTIONS, info.id)
        await retry_while_in_use(self.store, f"drop the tables of subscription {self.name}", drop)

    async def status(self, info: GenerationInfo) -> SubscriptionStatus:
        """Its status at the checkpoint that its generation had."""
        state = SubscriptionState.of(info.checkpoint)
        positions = {log: state.logs[log].position for log in state.models}
        heads = await self.store.logs.heads(list(positions))
        parked, erased = await self._parked(info, state) if state.parked else ((), 0)
        return SubscriptionStatus(
            self.name,
            self.store.context.name,
            {state.models[log]: position for log, position in positions.items()},
            sum([max(head.position - at, 0) for head, at in zip(heads, positions.values(), strict=True)]),
            info.checkpoint.error or await self._describe_failure(state),
            parked,
            state.parked - erased,
        )

    async def log(self, name: str) -> Log:
        """Open one of its logs."""
        if name not in self._logs:
            if not await self.store.logs.has_log(name):
                raise NotFound(f"wow.stores.{self.store.context.name} no longer has the log of {name}")
            self._logs[name] = await self.store.logs.log(name)
        return self._logs[name]

    async def _parked(
        self, info: GenerationInfo, state: SubscriptionState
    ) -> tuple[tuple[ParkedAggregate, ...], int]:
        """The first aggregates that are parked, and how many were left out as they have been erased."""
        parked = ParkedList(await self.view())
        await parked.read(info.checkpoint)
        first = nsmallest(_MOST_LISTED, parked.entries.values(), key=lambda it: (it.log, it.position))
        listed = [
            ParkedAggregate(state.models.get(it.log, it.log), commit.tenant, commit.id, it.version, it.reason)
            for it in first
            if (commit := await it.first_commit(await self.log(it.log)))
        ]
        return tuple(listed), len(first) - len(listed)

    async def _describe_failure(self, state: SubscriptionState) -> str | None:
        if (failure := state.failure) is None:
            return None
        model = state.models.get(failure.log, failure.log)
        if not failure.position:
            return f"{model}: {failure.reason}"
        if (commit := await commit_at(await self.log(failure.log), failure.position)) is None:
            return None
        return (
            f"{model} {commit.id!r} in tenant {commit.tenant!r}, version {commit.version}, at position "
            f"{commit.position}: {failure.reason}"
        )

    async def _progress_at(self, name: str, position: int) -> LogProgress:
        """The progress of a subscription that has passed a log up to a position."""
        log = await self.log(name)
        head = await log.head()
        progress = LogProgress(round=round_of(head)).moved_past(await last_commits(log, position))
        return replace(progress, position=position)

    async def _change(self, change: Change) -> None:
        """Store a change of the state, which is worked out again if another process stores one first."""
        view, seconds = await self.view(), self.store.context.write_timeout
        parked, deadline = ParkedList(view), time.monotonic() + seconds
        while time.monotonic() < deadline:
            before = await view.checkpoint()
            await parked.read(before)
            state, changes = await change(earlier := SubscriptionState.of(before), parked)
            if state == earlier or await store_state(view, before, state, parked.records_for(changes)):
                return
        raise StorageUnavailable(f"subscription {self.name} kept moving for {seconds:g}s: try again")
