"""Commands and unique values, raced by processes of two versions of the code, which are killed and frozen.

`WOWQUERY_TEST_SEEDS=100-120` runs it for those seeds, for longer, and on MongoDB too.
"""

import asyncio
import random
import time
from collections import deque
from contextlib import ExitStack
from itertools import count, product

import pytest

from tests.faults import bank
from tests.faults.application import TENANT
from tests.faults.bank import ACCOUNTS, MEMBER, Moved, Named
from tests.faults.bank_checker import OPENING, violations
from tests.faults.history import IN_DOUBT, Fault, History
from tests.faults.inspection import WAIT_LIMIT
from tests.faults.processes import Process
from tests.faults.test_faults import FIRST, SEEDS
from tests.servers import mongo, postgres
from wowquery import Commit, NotUnique

SECONDS = 30 if FIRST else 0
SERVERS = ["postgres", *(["mongo"] if FIRST else [])]
HOT_ACCOUNTS = list(product(ACCOUNTS, "ab"))
OPENING_BALANCE = 100
MEMBERS = [f"m{number}" for number in range(6)]
EMAILS = [f"{number}@example.com" for number in range(5)]
RACED = {"pay", "move", "audit", "name", "swap"}

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("seed", SEEDS)]


@pytest.fixture(params=["sqlite", *(pytest.param(it, marks=pytest.mark.server) for it in SERVERS)])
def url(request, tmp_path):
    with ExitStack() as stack:
        if request.param == "postgres":
            yield stack.enter_context(postgres.fresh_database(request.getfixturevalue("postgres_server_url")))
        elif request.param == "mongo":
            # A server of its own: to drop a database is to wait a minute for a killed process's transaction.
            yield f"mongodb://{stack.enter_context(mongo.ReplicaSet(*mongo.UNSYNCED)).address}/bank"
        else:
            yield f"sqlite:///{tmp_path}/bank.db"


class Race:
    """The workers of one run, the calls that they are sent, and the faults."""

    def __init__(self, url, seed, folder):
        self.history = History(freezing_blocks=not url.startswith("postgresql"))
        self.running = {}
        self._urls, self._folder, self._chance = {"main": url}, folder, random.Random(seed)
        self._started, self._transfers, self._redeliveries = [], count(), deque()

    async def add(self, code):
        process = Process(f"process-{len(self._started)}", code, self.history.operations, bank.main)
        self._started.append(process)
        await process.start(self._urls, self._folder, follow=len(self._started) % 4 != 0)
        self.running[process] = asyncio.create_task(self._drive(process))

    async def stop(self):
        for process in list(self.running):
            await self._kill(process)
        for process in self._started:
            if process.forwarder:
                await process.forwarder.close()

    async def progress(self, but=None):
        """Wait until every process has stored a call of each kind, so that none is starved or deadlocked."""
        calls, since, deadline = (
            self.history.operations,
            len(self.history.operations),
            time.monotonic() + WAIT_LIMIT,
        )
        wanted = set(product([it.name for it in self.running if it is not but], RACED))
        while missing := wanted - {(it.process, it.kind) for it in calls[since:] if it.result}:
            assert time.monotonic() < deadline, f"waited in vain for {sorted(missing)}, in {self._folder}"
            await asyncio.sleep(0.05)

    async def kill(self):
        victim = self._chance.choice(list(self.running))
        await self._kill(victim)
        self.history.faults.append(Fault("killed", victim.name, time.monotonic(), time.monotonic()))
        await self.add(self._chance.choice([0, 0, 1]))

    async def freeze(self, seconds):
        victim = self._chance.choice(list(self.running))
        self.history.faults.append(fault := Fault("frozen", victim.name, time.monotonic()))
        victim.freeze()
        await asyncio.sleep(seconds)
        if not self.history.freezing_blocks:
            await self.progress(but=victim)
        victim.resume()
        fault.end = time.monotonic()

    async def _kill(self, process):
        self.running.pop(process).cancel()
        await process.kill()

    async def _drive(self, process):
        while (await process.call("open")).error:
            await asyncio.sleep(0.1)
        steps = [
            *[(self._transfer, 0.02)] * 3,
            (self._audit, 0.05),
            *[(self._rename, 0.02)] * 2,
            (self._upset, 0.5),
        ]
        await asyncio.gather(*(self._repeat(process, *each) for each in steps))

    async def _repeat(self, process, step, pause):
        while not process.has_ended:
            await asyncio.sleep(self._chance.uniform(0, pause))
            await step(process)

    async def _transfer(self, process):
        """As a queue delivers it: again if there is doubt, and now and then to two processes at once."""
        chance, call = self._chance, None
        if self._redeliveries:
            kind, source, arguments = delivery = self._redeliveries.popleft()
        else:
            source, (model, id) = chance.sample(HOT_ACCOUNTS, 2)
            arguments = {"transfer": f"t{next(self._transfers)}", "amount": chance.randint(1, 80)}
            kind, source, arguments = delivery = (
                chance.choice(["pay", "move"]),
                source,
                {**arguments, "model": model, "id": id},
            )
        if chance.random() < 0.15:
            self._redeliveries.append(delivery)
        try:
            cancel_after = chance.uniform(0, 0.02) if chance.random() < 0.03 else None
            call = await process.call(kind, *source, arguments=arguments, cancel_after=cancel_after)
        finally:
            if call is None or call.error in IN_DOUBT:
                self._redeliveries.append(delivery)

    async def _audit(self, process):
        audited, (model, id) = self._chance.sample(HOT_ACCOUNTS, 2)
        await process.call("audit", *audited, arguments={"model": model, "id": id})

    async def _rename(self, process):
        id, other = self._chance.sample(MEMBERS, 2)
        if self._chance.random() < 0.3:
            await process.call("swap", MEMBER, id, arguments={"id": other})
        else:
            email = self._chance.choice([None, "", *EMAILS])
            await process.call("name", MEMBER, id, arguments={"email": email})

    async def _upset(self, process):
        """Erase, redact or rebuild, each of which replaces rows and claims under the other calls."""
        began, draw = time.monotonic(), self._chance.random()
        if draw < 0.5:
            await process.call("erase", MEMBER, self._chance.choice(MEMBERS[:3]))
        elif draw < 0.9:
            await process.call("redact", *self._chance.choice([*HOT_ACCOUNTS, *product([MEMBER], MEMBERS)]))
        else:
            await process.call("rebuild", MEMBER)
        await asyncio.sleep(4 * (time.monotonic() - began))


async def read_logs(plane):
    logs, found = plane.container.stores()["main"].logs, {}
    for model in bank.models_of(0):
        commits = await (await logs.log(model.name)).read(0, 10**9)
        decode = model.event_codec.events
        found[model.name] = [(it, None if it.is_tombstone else decode(it.events)[0]) for it in commits]
    return found


async def assert_generations_follow_their_logs(plane):
    rows = [await plane.load(model, id, tenant=TENANT) for model, id in HOT_ACCOUNTS]
    assert sum(row.state.balance for row in rows) == OPENING_BALANCE * len(rows)
    assert [list(await plane.verify(model)) for model in (*ACCOUNTS, MEMBER)] == [[]] * 3
    members = [await plane.load(MEMBER, id, tenant=TENANT) for id in MEMBERS]
    refused = set()
    for email in EMAILS:
        try:
            await plane.append(MEMBER, "newcomer", [Named(email)], tenant=TENANT)
        except NotUnique:
            refused.add(email)
    await plane.append(MEMBER, "newcomer", [Named(None)], tenant=TENANT)
    assert refused == {row.state.email for row in members if row and not row.deleted} - {None}


async def test_money_adds_up_and_no_value_is_held_twice_while_processes_die_and_freeze(url, seed, tmp_path):
    race, urls = Race(url, seed, tmp_path), {"main": url}
    async with bank.plane_on(urls, 0) as plane:
        opening = [Moved(OPENING, OPENING_BALANCE)]
        await plane.append_together(
            [(model, Commit(id, opening, tenant=TENANT)) for model, id in HOT_ACCOUNTS]
        )
    try:
        for code in (0, 0, 1):
            await race.add(code)
        await race.progress()
        deadline = time.monotonic() + SECONDS
        for number in count():
            await race.freeze(5 if number % 5 == 4 else 0.1)
            await race.kill()
            await race.progress()
            if time.monotonic() > deadline:
                break
    finally:
        await race.stop()
    async with bank.plane_on(urls, 0) as old, bank.plane_on(urls, 1) as new:
        await old.container.stores()["main"].logs.probe()
        found = violations(race.history, await read_logs(old))
        assert not found, "\n".join([f"{len(found)} violations in {tmp_path}:", *found[:20]])
        for plane in (old, new):
            await assert_generations_follow_their_logs(plane)
