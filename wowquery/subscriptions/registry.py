"""All the subscriptions of one open plane: it starts and stops those that are declared, and manages any."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from wowquery.errors import MalformedRequest, NotFound, WowError
from wowquery.model.aggregate import AggregateRef, Model, name_of
from wowquery.projections.merged_log import MergedLog
from wowquery.projections.polling import Poll, run_concurrently
from wowquery.projections.store_poll import StorePoll
from wowquery.repository import Repository
from wowquery.repository.in_flight import InFlightCalls
from wowquery.repository.subscription_status import SubscriptionStatus
from wowquery.stores.roles import Log
from wowquery.stores.store import Store
from wowquery.stores.values import GenerationInfo
from wowquery.subscriptions.declaration import Handler, RewindTarget, Subscription
from wowquery.subscriptions.deliverer import Deliverer
from wowquery.subscriptions.follower import SubscriptionFollower
from wowquery.subscriptions.handler import HandlerRunner
from wowquery.subscriptions.state import SubscriptionState
from wowquery.subscriptions.stored import StoredSubscription

_START_RETRY_PAUSE = 1.0


class Subscriptions:
    """Runs the subscriptions of one plane, from `open` to `close`.

    Unless it `delivers`, it only stores where new ones begin, and watches what other processes deliver.
    """

    def __init__(
        self,
        models: Sequence[Model],
        repositories: Sequence[Repository[Any]],
        polls: Mapping[str, StorePoll],
        delivers: bool,
    ) -> None:
        self.followers: list[SubscriptionFollower] = []
        self._models = {model.name for model in models}
        self._repositories = {each.model.name: each for each in repositories}
        self._polls = polls
        self._delivers = delivers
        self._pending: list[tuple[Subscription, Handler, Mapping[str, int]]] = []
        """What is declared and not started, with the positions that "now" stands for, if they are settled."""
        self._start_errors: dict[str, SubscriptionStatus] = {}
        self._starting = asyncio.Lock()
        self._starter = Poll("start of a subscription", self._start_or_try_later)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._in_flight = InFlightCalls()

    def add(self, declared: Subscription, handler: Handler) -> None:
        """Check a declaration against the plane's models, and have it started. Any thread may call this."""
        repositories = self._repositories_of(declared)
        if self._loop is None:
            self._pending.append((declared, handler, {}))
            return
        # The store cannot be asked here, and by the time that it can, there may be appends.
        seen = {
            it.model.stored_name: max(it.snapshots_beside_log.head, it.snapshots_beside_log.position)
            for it in repositories
            if it.source_follower is None or it.source_follower.ready
        }
        self._pending.append((declared, handler, seen))
        self._loop.call_soon_threadsafe(self._wake_starter)

    async def open(self) -> None:
        """Store where each new subscription begins, and start the tasks, which run once this returns."""
        await self._start_pending()
        self._loop = asyncio.get_running_loop()
        for follower in self.followers:
            follower.poll.start()
            follower.poll.wake()

    async def close(self) -> None:
        """Stop delivering. The plane must still be open, for the handlers' calls that are under way.

        With no subscription it returns without yielding, so such a plane lets no further call in.
        """
        for follower in self.followers:
            follower.applier.runner.is_stopping = True
        self._delivers = False
        if self._loop is not None:
            # So that one which begins "now" does not begin at the next start instead.
            await self._try_pending()
        await self._starter.stop()
        await run_concurrently(follower.close() for follower in self.followers)
        await self._in_flight.close()

    async def statuses(self) -> dict[str, SubscriptionStatus]:
        """The status of every subscription in the stores of the plane's logs, by name."""
        async with self._in_flight.call():
            found = {it.name: await it.status(info) for it, info in await self._stored()}
        for follower in self.followers:
            if follower.failure and (status := found.get(follower.applier.declared.name)):
                found[status.name] = replace(status, error=status.error or str(follower.failure))
        return dict(sorted((found | self._start_errors).items()))

    async def retry(self, name: str) -> None:
        """Have a subscription's failing commit tried at once, and its parked aggregates once more."""
        async with self._in_flight.call():
            stored, _ = await self._find(name)
            await stored.retry()
        self._wake(name)

    async def rewind(self, name: str, to: RewindTarget) -> None:
        """Have a subscription go on from another place."""
        async with self._in_flight.call():
            stored, info = await self._find(name)
            models = SubscriptionState.of(info.checkpoint).models
            if isinstance(to, Mapping) and to:
                positions = dict([await _checked_position(stored, models, *each) for each in to.items()])
            elif to in ("beginning", "now"):
                positions = {
                    log: await self._position_of_now(stored, log) if to == "now" else 0 for log in models
                }
            else:
                fault = f'is {to!r}: give "beginning", "now", or the models with their positions'
                raise MalformedRequest.at("to", "invalid-value", fault)
            await stored.rewind(positions)
        self._wake(name)

    async def remove(self, name: str) -> None:
        """Delete a subscription that no code declares any more."""
        async with self._in_flight.call():
            stored, info = await self._find(name)
            is_declared = any(each.applier.declared.name == name for each in self.followers)
            await stored.remove(replace(info, idle=0) if is_declared else info)

    def _repositories_of(self, declared: Subscription) -> list[Repository[Any]]:
        for name in declared.models:
            if name in self._models and name not in self._repositories:
                raise declared.error(f"{name} has no log of commits: subscribe to aggregate types")
            if name not in self._repositories:
                known = ", ".join(self._repositories) or "none"
                raise declared.error(f"{name} is not one of this plane's aggregate types: {known}")
        found = [self._repositories[name] for name in declared.models]
        if other := next((it for it in found if it.store is not found[0].store), None):
            places = (f"{it.model.name} is in wow.stores.{it.store.context.name}" for it in (found[0], other))
            raise declared.error(
                f"the log of {' and that of '.join(places)}, and only one store has one order: declare a "
                "subscription for each store"
            )
        return found

    def _wake_starter(self) -> None:
        self._starter.start()
        self._starter.wake()

    async def _start_or_try_later(self) -> None:
        try:
            await self._start_pending()
        except Exception:
            self._starter.wake_after(_START_RETRY_PAUSE)
            raise

    async def _try_pending(self) -> None:
        with suppress(WowError):
            await self._start_pending()

    async def _start_pending(self) -> None:
        """Start what has been declared. If one fails, the others start before its error is raised."""
        async with self._starting:
            failure, index = None, 0
            while index < len(self._pending):
                declared = self._pending[index][0]
                try:
                    await self._start(*self._pending[index])
                except WowError as error:
                    store = self._repositories_of(declared)[0].store.context.name
                    positions = dict.fromkeys(declared.models, 0)
                    status = SubscriptionStatus(
                        declared.name, store, positions, 0, f"it cannot start: {error}"
                    )
                    self._start_errors[declared.name], failure, index = status, failure or error, index + 1
                else:
                    del self._pending[index]
                    self._start_errors.pop(declared.name, None)
            if failure is not None:
                raise failure

    async def _start(self, declared: Subscription, handler: Handler, seen: Mapping[str, int]) -> None:
        repositories = {it.model.stored_name: it for it in self._repositories_of(declared)}
        store = next(iter(repositories.values())).store
        stored = StoredSubscription(store, declared.name, self._logs_in(store))

        async def start_in(log: str) -> int:
            if declared.start == "beginning":
                return 0
            if log in seen:
                return min(seen[log], (await repositories[log].log.head()).position)
            return await self._position_of_now(stored, log)

        models = {log: it.model for log, it in repositories.items()}
        deliverer = Deliverer(
            declared,
            await stored.view(),
            MergedLog(
                f"subscription {declared.name}", store.logs, {log: it.log for log, it in repositories.items()}
            ),
            HandlerRunner(declared.name, handler, models),
            # A handler may load any model's aggregates.
            any(it.model.sensitive_fields for it in self._repositories.values()),
        )
        register = partial(stored.register, {log: it.name for log, it in models.items()}, start_in)
        follower = SubscriptionFollower(store, deliverer, register, follows=self._delivers)
        await follower.open()
        poll = self._polls[store.context.name]
        poll.add_follower(follower)
        poll.add_merged_log(models, follower)
        follower.polls.append(poll.poll)
        for repository in repositories.values():
            repository.writer.listeners.append(follower.on_local_write)
        self.followers.append(follower)
        if self._loop is not None:
            follower.poll.start()
            follower.poll.wake()

    async def _position_of_now(self, stored: StoredSubscription, log: str) -> int:
        """A log's head, once it has all that its source holds now."""
        for each in self._repositories.values():
            if each.source_follower and (each.store, each.model.stored_name) == (stored.store, log):
                await each.source_follower.catch_up()
        return (await (await stored.log(log)).head()).position

    def _logs_in(self, store: Store) -> dict[str, Log]:
        return {it.model.stored_name: it.log for it in self._repositories.values() if it.store is store}

    async def _stored(self) -> list[tuple[StoredSubscription, GenerationInfo]]:
        """Every subscription in the stores of the plane's logs. The one that was used last comes last."""
        await self._try_pending()
        stores = dict.fromkeys(each.store for each in self._repositories.values())
        found = [
            it for store in stores for it in await StoredSubscription.all_in(store, self._logs_in(store))
        ]
        return sorted(found, key=lambda each: -each[1].idle)

    async def _find(self, name: str) -> tuple[StoredSubscription, GenerationInfo]:
        found = {each[0].name: each for each in await self._stored()}
        if not isinstance(name, str) or name not in found:
            known = f"there are {', '.join(sorted(found))}" if found else "none has started yet"
            raise NotFound(f"no subscription is named {name!r}: {known}")
        return found[name]

    def _wake(self, name: str) -> None:
        for follower in self.followers:
            if follower.applier.declared.name == name:
                follower.poll.wake()


async def _checked_position(
    stored: StoredSubscription, models: Mapping[str, str], model: AggregateRef, position: int
) -> tuple[str, int]:
    """The name of a model's log, with a position in it that a subscription can be rewound to."""
    if (log := next((log for log, name in models.items() if name == name_of(model)), None)) is None:
        known = ", ".join(models.values())
        fault = f"{name_of(model)} is not a model of subscription {stored.name}: it has {known}"
        raise MalformedRequest.at("to", "unknown-value", fault)
    head = (await (await stored.log(log)).head()).position
    if type(position) is not int or not 0 <= position <= head:
        fault = f"{position!r} is not a position in the log of {models[log]}: give one from 0 to {head}"
        raise MalformedRequest.at("to", "out-of-range", fault)
    return log, position
