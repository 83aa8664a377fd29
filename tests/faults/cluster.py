"""Runs a fault test: starts worker processes of old and new code on two stores, and injects the faults."""

import asyncio
import random
import time
from contextlib import asynccontextmanager, suppress

import msgspec

from tests.faults.application import MODELS, WRITE_TIMEOUT
from tests.faults.checker import HEALTH_LAG, violations
from tests.faults.history import Fault, History
from tests.faults.inspection import WAIT_LIMIT, dump, inspect
from tests.faults.processes import Process
from tests.faults.workload import Workload

CODES = 3


@asynccontextmanager
async def checked_cluster(urls, seed, folder):
    """On leaving, the processes are killed and the history is judged. It and their logs stay in `folder`."""
    cluster = Cluster(urls, seed, folder)
    try:
        try:
            await cluster.start()
            yield cluster
            await cluster.finish()
        finally:
            await cluster.stop()
        await inspect(urls, {it.code for it in cluster.started}, cluster.history)
    finally:
        (folder / "history.msgpack").write_bytes(msgspec.msgpack.encode(cluster.history))
    found = violations(cluster.history)
    assert not found, "\n".join([f"{len(found)} violations in {folder}:", *map(str, found[:20])])


class Cluster:
    """The workers of one run, with a method for each fault.

    The seed fixes the faults and their victims. Which call they interrupt is up to the scheduler.
    """

    def __init__(self, urls, seed, folder):
        self.chance = random.Random(seed)
        self.history = History(freezing_blocks=not urls["main"].startswith("postgresql"))
        self.started = []
        self._urls, self._folder = urls, folder
        self._workload = Workload(random.Random(seed))
        self._running = {}
        self._filled = asyncio.Event()

    async def start(self):
        await self._add(0, fills=True)
        await self._until(self._filled.is_set, "the logs to be filled")
        await self._add(0)
        await self._add(1)
        await self.progress()

    async def finish(self):
        """Wait until each important kind of call has happened, without which a run proves little."""
        wanted = {("append", "VersionConflict"), ("erase", None), ("rebuild", None), ("count", None)}
        calls = self.history.operations
        await self._until(lambda: wanted <= {(it.kind, it.error) for it in calls}, "each kind of call")
        await self.progress()

    async def stop(self):
        for process in list(self._running):
            await self._kill(process)
        for process in self.started:
            if process.forwarder:
                await process.forwarder.close()

    async def progress(self):
        """Wait until every process has stored more of each type, and then dump the stores."""
        since = self._call_count()
        await self._until(
            lambda: all(self._can_append(it, since) for it in self._running), "appends to be stored"
        )
        self.history.dumps.append(await asyncio.to_thread(dump, self._urls))

    async def kill(self):
        victim = await self._victim()
        self.history.faults.append(Fault("killed", victim.name, time.monotonic()))
        await self._replace(victim)

    async def restart(self):
        await self._close(await self._victim())

    async def freeze(self, seconds, *, then_kill):
        """Stop a process for at least so many seconds, and then kill or resume it."""
        victim = await self._victim()
        victim.freeze()
        await self._hold_fault(
            "frozen", victim.name, [it for it in self._running if it is not victim], seconds
        )
        if then_kill:
            await self._replace(victim)
        else:
            victim.resume()

    async def silence(self, *, only_replies):
        """The connections that a process has never answer again, and their server is not told."""
        victim = await self._victim()
        victim.forwarder.silence(only_replies=only_replies)
        await self._hold_fault("silent", victim.name, list(self._running))

    async def cut_off(self, *, only_replies, then_close):
        """A process cannot reach its server for a while. What it sent arrives late, unless it is closed."""
        victim = await self._victim()
        victim.forwarder.cut(only_replies=only_replies)
        await self._hold_fault("cut off", victim.name, list(self._running))
        if then_close:
            await self._close(victim)
        else:
            victim.forwarder.restore()

    async def crash(self, server):
        await self._victim()
        await asyncio.to_thread(server.kill)
        await self._hold_fault("server down", "", list(self._running))
        await asyncio.to_thread(server.start)

    async def _victim(self):
        await asyncio.sleep(self.chance.uniform(0, 0.2))
        return self.chance.choice(list(self._running))

    async def _hold_fault(self, kind, victim, witnesses, seconds=0):
        """Wait until it is known of each witness whether it can append, and its earlier calls have ended."""
        since, fault = self._call_count(), Fault(kind, victim, time.monotonic())
        self.history.faults.append(fault)

        def is_known(process):
            earlier = (self.history.operations[number] for number in process.pending if number < since)
            has_ended = all(it.kind in ("open", "rebuild") for it in earlier)
            return has_ended and (self._can_append(process, since) or self._is_blocked(process, since, fault))

        await self._until(lambda: all(map(is_known, witnesses)), f"calls to end while {victim} is {kind}")
        await asyncio.sleep(fault.begin + seconds - time.monotonic())
        fault.end = time.monotonic()

    def _can_append(self, process, since):
        stored = [it.model for it in self._ended(process, since, "append") if not it.error]
        return all(stored.count(model) >= 4 for model in MODELS)

    def _is_blocked(self, process, since, fault):
        """Whether its appends were still failing after it had been asked about its health."""
        asked = [
            it.end for it in self._ended(process, since, "health") if it.begin > fault.begin + HEALTH_LAG
        ]
        failed = [it.end for it in self._ended(process, since, "append") if it.is_unavailable]
        return bool(asked and failed) and max(failed) > min(asked)

    def _ended(self, process, since, kind):
        calls = self.history.operations[since:]
        return [it for it in calls if (it.process, it.kind) == (process.name, kind) and it.error != "Killed"]

    def _call_count(self):
        return len(self.history.operations)

    async def _until(self, condition, what):
        deadline = time.monotonic() + WAIT_LIMIT
        while not condition():
            assert not any(it.has_ended for it in self._running), f"a process ended: see {self._folder}"
            assert time.monotonic() < deadline, self._describe_stall(what)
            await asyncio.sleep(0.05)

    def _describe_stall(self, what):
        calls = self.history.operations
        pending = [calls[number] for process in self._running for number in process.pending]
        failed = [it for it in calls if it.error and it.error != "Killed"][-10:]
        lines = [f"waited in vain for {what}, in {self._folder}. Under way:", *pending, "Failed:", *failed]
        return "\n".join(map(str, lines))

    async def _close(self, victim):
        """Close a process's plane, wait for its calls to end, and replace it."""
        await self._until(lambda: self._ended(victim, 0, "health"), "a process to open")
        self._running[victim].cancel()
        closing = asyncio.create_task(victim.call("close"))
        await self._until(lambda: closing.done() and not victim.pending, f"{victim.name} to close")
        await self._replace(victim)

    async def _replace(self, victim):
        """Kill a process and start one of the next code, as in a rolling deploy with the odd step back."""
        await self._kill(victim)
        await self._add((victim.code + 1) % CODES)

    async def _add(self, code, *, fills=False):
        process = Process(f"process-{len(self.started)}", code, self.history.operations)
        await process.start(self._urls, self._folder, follow=len(self.started) % 4 != 3)
        self.started.append(process)
        self._running[process] = asyncio.create_task(self._drive(process, fills))

    async def _drive(self, process, fills):
        while (await process.call("open")).error:
            await asyncio.sleep(WRITE_TIMEOUT / 10)
        if fills:
            await self._workload.fill(process)
            self._filled.set()
        await asyncio.gather(*self._workload.callers(process))

    async def _kill(self, process):
        driving = self._running.pop(process)
        driving.cancel()
        await process.kill()
        with suppress(asyncio.CancelledError):
            await driving
