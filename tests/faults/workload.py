"""Draws the random calls that each worker of a fault test makes, for as long as it lives."""

import asyncio
import itertools
import time
from collections import defaultdict, deque

from tests.faults.application import MODELS
from tests.faults.history import IN_DOUBT, Request
from wowquery.projections.log_reading import BATCH_SIZE

KEPT, ERASED = HOT = "hot-kept", "hot-erased"
RECENT = 6
LONGEST_REST = 8.0


class Workload:
    def __init__(self, chance):
        self._chance = chance
        self._entries = (f"secret{number:06}x" for number in itertools.count())
        self._newest = dict.fromkeys(MODELS, RECENT)
        self._requests = defaultdict(list)
        self._redeliveries = deque()

    async def fill(self, process):
        """Make the logs longer than one batch, so that generations are built in steps and under leases."""
        for model in MODELS * (BATCH_SIZE // 100 + 1):
            requests = [self._request(model, self._earlier_person()) for _ in range(100)]
            while (await process.call("append_all", model, requests=requests)).error:
                await asyncio.sleep(0.1)

    def callers(self, process):
        """Each makes one call at a time, and pauses for up to so many seconds after it."""
        steps = [
            *((self._append, model, 0.02) for model in MODELS * 2),
            *((self._read, model, 0.03) for model in MODELS),
            (self._redeliver, None, 0.02),
            (self._erase, None, 0.3),
            (self._rebuild, None, 2.0),
            (self._ask_health, None, 0.3),
        ]
        return [self._repeat(process, *each) for each in steps]

    async def _repeat(self, process, step, model, pause):
        """The slower the machine, the less it is asked to erase and rebuild."""
        rest = 0
        while True:
            await asyncio.sleep(self._chance.uniform(0, pause + rest))
            began = time.monotonic()
            await step(process, model or self._chance.choice(MODELS))
            if step in (self._erase, self._rebuild):
                rest = min(4 * (time.monotonic() - began), LONGEST_REST)

    async def _append(self, process, model):
        draw = self._chance.random()
        if draw < 0.05:
            requests = [self._request(model, self._id(model)) for _ in range(self._chance.randint(2, 8))]
            await self._deliver(process, "append_all", model, requests)
            return
        id, expected = self._id(model), None
        if draw < 0.4:
            rows = (await process.call("load", model, id)).rows
            expected = rows[id].version if rows else 0
        await self._deliver(process, "append", model, [self._request(model, id, expected)])

    async def _redeliver(self, process, model):
        if self._redeliveries:
            model, request = self._redeliveries.popleft()
            kind = "append" if self._chance.random() < 0.8 else "append_all"
            await self._deliver(process, kind, model, [request])

    async def _deliver(self, process, kind, model, requests):
        """As a queue does: again if there is doubt, and now and then for no reason, perhaps at once."""
        again = [(model, request) for request in requests]
        if self._chance.random() < 0.03:
            self._redeliveries.extendleft(again)
        call = None
        try:
            call = await process.call(kind, model, requests=requests, cancel_after=self._cancel_after(0.02))
        finally:
            if call is None or call.error in IN_DOUBT:
                self._redeliveries.extend(again)

    async def _erase(self, process, model):
        id = ERASED if self._chance.random() < 0.15 else self._person(model)
        earlier = self._requests[model, id]
        self._redeliveries.extendleft((model, it) for it in earlier[-1:])
        await process.call("erase", model, id, cancel_after=self._cancel_after(0.15))
        again = self._chance.sample(earlier, min(len(earlier), 3))
        self._redeliveries.extendleft((model, it) for it in again)

    async def _read(self, process, model):
        weights = {"load": 4, "get": 4, "count": 6, "events": 2, "past": 1, "list": 0.5}
        [kind] = self._chance.choices(list(weights), weights.values())
        id = "" if kind in ("count", "list") else self._id(model)
        version = self._chance.randint(1, len(self._requests[model, id]) // 2 + 1) if kind == "past" else None
        await process.call(kind, model, id, strong=self._chance.random() < 0.5, version=version)

    async def _rebuild(self, process, model):
        await process.call("rebuild", model, cancel_after=self._cancel_after(0.15, longest=0.5))

    async def _ask_health(self, process, model):
        await process.call("health")

    def _cancel_after(self, share, longest=0.03):
        """A short time after which to cancel a call, for this share of calls, and otherwise `None`."""
        return self._chance.uniform(0, longest) if self._chance.random() < share else None

    def _request(self, model, id, expected_version=None):
        request = Request(id, next(self._entries), expected_version)
        self._requests[model, id].append(request)
        return request

    def _id(self, model):
        if self._chance.random() < 0.4:
            return self._chance.choice(HOT)
        self._newest[model] += self._chance.random() < 0.07
        return self._person(model)

    def _earlier_person(self):
        return f"earlier-{self._chance.randrange(60)}"

    def _person(self, model):
        if self._chance.random() < 0.25:
            return self._earlier_person()
        return f"person-{self._newest[model] - self._chance.randrange(RECENT)}"
