"""Erases a tenant from every log of a plane's stores, and finishes what a process that died had begun.

Before anything is erased, each store is told what is to go: the tenant's aggregates up to the position that
each of its logs has then. That *pending erasure* is removed once nothing is left.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from datetime import datetime
from functools import cached_property, partial
from typing import Any

from wowquery.errors import InvalidCommit, NotCaughtUp, PlaneClosed, SettingsError
from wowquery.log.tenant_tombstones import TenantTombstones, write_without_rows
from wowquery.model.identifiers import identifier
from wowquery.model.schema.keys import epoch_millis
from wowquery.projections.erasure import CopyEraser, take_every_step
from wowquery.projections.log_reading import BATCH_SIZE, all_heads
from wowquery.projections.multi_stream.erasure import finish_in_log_store
from wowquery.projections.pending_erasures import PendingErasures, Positions, change_pending, read_pending
from wowquery.projections.polling import HEARTBEAT, Poll
from wowquery.projections.store_poll import StorePoll
from wowquery.repository.in_flight import InFlightCalls
from wowquery.repository.repository import Repository
from wowquery.stores.roles import Log
from wowquery.stores.store import Store
from wowquery.stores.values import Head

TAKE_OVER_AFTER = 2.0
"""Seconds without a new tombstone after which other processes go on with a pending erasure."""


class TenantEraser:
    """Serves `plane.erase_tenant`. With `follow` on, it also finishes the erasures that others have left."""

    def __init__(
        self,
        repositories: Sequence[Repository[Any]],
        stores: Mapping[str, Store],
        polls: Mapping[str, StorePoll],
        clock: Callable[[], datetime],
        follow: bool,
    ) -> None:
        self._repositories = repositories
        self._polls = polls
        self._follow = follow
        self._in_flight = InFlightCalls()
        self._erasers = [
            _StoreEraser(store, repositories, stores.values(), clock)
            for store in dict.fromkeys(each.store for each in repositories)
        ]

    def start(self, exits: AsyncExitStack) -> None:
        """Begin to watch the stores, once the repositories are open. Closing `exits` ends all its work."""
        exits.push_async_callback(self._in_flight.close)
        for eraser in self._erasers if self._follow else ():
            eraser.watch(self._polls[eraser.store.context.name])
            exits.push_async_callback(eraser.poll.stop)

    async def erase(self, given: object) -> int:
        """Erase the aggregates that a tenant has now, and return their number."""
        if given is None or (isinstance(given, str) and not given):
            raise InvalidCommit.at("tenant", "invalid-value", f"is {given!r}: name the tenant to erase")
        tenant = identifier(given, "tenant")
        async with self._in_flight.call():
            behind = [(each.model.name, await each.import_before_erasure()) for each in self._repositories]
            begun = [(each, *it) for each in self._erasers for it in (await each.begin(tenant)).items()]
            await take_every_step([partial(each.finish, name, positions) for each, name, positions in begun])
            for name, error in behind:
                if error is not None:
                    raise NotCaughtUp(
                        f"tenant {tenant!r} is erased, but for what {name} has yet to import: call "
                        f"erase_tenant again once the import has caught up ({error})"
                    ) from error
            return sum([await each.count(name, positions) for each, name, positions in begun])


class _StoreEraser:
    """Erases tenants from the logs of one store. `repositories` and `stores` are all those of the plane."""

    def __init__(
        self,
        store: Store,
        repositories: Sequence[Repository[Any]],
        stores: Iterable[Store],
        clock: Callable[[], datetime],
    ) -> None:
        self.store = store
        self.poll = Poll(f"erasure of tenants in wow.stores.{store.context.name}", self._finish_abandoned)
        self._repositories = repositories
        self._other_stores = [each for each in stores if each is not store]
        self._now = lambda: epoch_millis(clock())
        self._heads: dict[str, Head] = {}
        self._looked_at = time.monotonic()
        self._at_work = 0

    @cached_property
    def _declared(self) -> dict[str, Repository[Any]]:
        return {each.model.stored_name: each for each in self._repositories if each.store is self.store}

    def watch(self, store_poll: StorePoll) -> None:
        """Look for pending erasures now, after each tombstone, and at times while the logs grow."""
        for name in self._declared:
            store_poll.add_log(name, partial(self._on_polled_head, name))
        self.poll.start()
        self.poll.wake()

    async def begin(self, tenant: str) -> PendingErasures:
        """Store a pending erasure of all that the tenant has now, in the place of any earlier one.

        Each other spelling of a UUID gets one too, in those logs alone whose sources spell tenants so.
        """
        positions = {name: head.position for name, head in (await all_heads(self.store.logs)).items()}
        begun = {tenant: positions}
        earlier = await read_pending(self.store.logs)
        for name, each in self._declared.items():
            for other in (
                each.spellings.of("tenant", [tenant]) if each.spellings and name in positions else ()
            ):
                begun.setdefault(other, dict(earlier.get(other, {})))[name] = positions[name]
        await change_pending(self.store.logs, lambda pending: {**pending, **begun})
        return begun

    async def finish(self, tenant: str, positions: Positions) -> None:
        """Carry out a pending erasure, and remove it. A log that fails holds up no other."""
        # The logs that this process polls come first, as its peers learn of the erasure by those.
        names = sorted(positions, key=self._declared.__contains__, reverse=True)
        steps: list[Callable[[], Awaitable[None]]] = [
            *(partial(self._write_tombstones, name, tenant, positions[name]) for name in names),
            *(partial(self._remove_elsewhere, name) for name in names),
        ]
        self._at_work += 1
        try:
            await take_every_step(steps)
            done = tenant, positions
            await change_pending(
                self.store.logs, lambda pending: dict(it for it in pending.items() if it != done)
            )
        except BaseException:
            self.poll.wake()
            raise
        finally:
            self._at_work -= 1

    async def count(self, tenant: str, positions: Positions) -> int:
        """How many aggregates an erasure has removed, whichever processes did the work."""
        return sum(
            [await (await self._tombstones(name, tenant, at)).count() for name, at in positions.items()]
        )

    async def _log(self, name: str) -> Log:
        return it.log if (it := self._declared.get(name)) else await self.store.logs.log(name)

    async def _tombstones(self, name: str, tenant: str, up_to: int) -> TenantTombstones:
        follows_source = it.model.source is not None if (it := self._declared.get(name)) else None
        return TenantTombstones(await self._log(name), tenant, up_to, follows_source, self._now)

    async def _write_tombstones(self, name: str, tenant: str, up_to: int) -> None:
        tombstones = await self._tombstones(name, tenant, up_to)
        if repository := self._declared.get(name):
            await tombstones.write_all(repository.writer.write)
        else:
            await tombstones.write_all(partial(write_without_rows, self.store, name, await self._log(name)))

    async def _remove_elsewhere(self, name: str) -> None:
        """Take a log's tombstones to its copies and projections, and scrub the stores."""
        if repository := self._declared.get(name):
            await repository.finish_erasures()
            return
        log = await self._log(name)
        if erased := (await log.head()).erased:
            copies = [each for each in self._other_stores if await self._may_hold_copy(each, name)]
            eraser = CopyEraser(name, log, self.store, copies, may_be_of_other_logs=True)
            projections = partial(finish_in_log_store, self.store, name, log, copies)
            await take_every_step([partial(eraser.finish, erased), projections])

    async def _may_hold_copy(self, store: Store, name: str) -> bool:
        """Whether a store keeps generations, and those of this name are not known to be another log's."""
        if any(each.model.stored_name == name for each in self._repositories):
            return False
        with suppress(SettingsError):
            if await store.logs.has_log(name):
                return False
        try:
            return bool(store.views)
        except SettingsError:
            return False

    def _on_polled_head(self, name: str, head: Head) -> None:
        # A process may die before its first tombstone, or have erased only from logs that are not polled.
        known, is_due = self._heads.get(name, Head()), time.monotonic() - self._looked_at > HEARTBEAT
        if head.erased != known.erased or (is_due and head.position != known.position):
            self._heads[name] = head
            self.poll.wake()

    async def _is_under_way(self, pending: PendingErasures) -> bool:
        """Wait a while, and return whether any of these tenants has had a tombstone meanwhile."""
        names = [*{name: None for positions in pending.values() for name in positions}]
        before = await self.store.logs.heads(names)
        await asyncio.sleep(TAKE_OVER_AFTER)
        for name, earlier, head in zip(names, before, await self.store.logs.heads(names), strict=True):
            if head.erased != earlier.erased:
                tombstones = await (await self._log(name)).tombstones(earlier.erased, BATCH_SIZE)
                if any(it.tenant in pending for it in tombstones):
                    return True
        return False

    async def _finish_abandoned(self) -> None:
        """Finish the pending erasures, unless this process or another is at work on them."""
        self._looked_at = time.monotonic()
        try:
            while pending := await read_pending(self.store.logs):
                if await self._is_under_way(pending) or self._at_work:
                    continue
                left = [it for it in (await read_pending(self.store.logs)).items() if it in pending.items()]
                await take_every_step([partial(self.finish, *each) for each in left])
        except PlaneClosed:
            pass
        except Exception:
            await asyncio.sleep(TAKE_OVER_AFTER)
            self.poll.wake()
            raise
