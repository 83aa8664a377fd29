"""A process with one plane. It makes the calls that it is sent, and sends each back with its outcome."""

import asyncio
import logging
import time
import traceback

import httpx
import msgspec

from tests.faults.application import TENANT, Booked, plane_on
from tests.faults.history import Operation, Seen
from wowquery import Caller, Commit, F, WowError

TICK = 0.05


class Calls:
    def __init__(self, plane):
        self.plane = plane
        app = self.plane.asgi(caller=lambda request: Caller(tenant=TENANT))
        self.http = httpx.ASGITransport(app)

    async def open(self, call):
        await self.plane.open()

    async def close(self, call):
        await self.plane.close()

    async def append(self, call):
        [request] = call.requests
        receipt = await self.plane.append(call.model, request.id, [Booked(request.entry)], **options(request))
        return receipt.version, receipt.position

    async def append_all(self, call):
        """Its result counts the commits that are known to be stored, whether it fails or not."""
        commits = [Commit(it.id, [Booked(it.entry)], **options(it)) for it in call.requests]
        try:
            return sum(await self.plane.append_all(call.model, commits))
        except WowError as error:
            call.result = error.stored
            raise

    async def erase(self, call):
        return await self.plane.erase(call.model, call.id, tenant=TENANT)

    async def rebuild(self, call):
        await self.plane.rebuild(call.model)

    async def load(self, call):
        call.rows = seen([await self.plane.load(call.model, call.id, tenant=TENANT)])

    async def get(self, call):
        call.rows = seen([await self.reader(call).snapshots(call.model).first(F.aggregate_id == call.id)])

    async def past(self, call):
        call.rows = seen([await self.reader(call).snapshots(call.model).get(call.id, version=call.version)])

    async def list(self, call):
        call.rows = seen(await self.reader(call).snapshots(call.model).list())

    async def events(self, call):
        if records := await self.reader(call).events(call.model).list(F.aggregate_id == call.id):
            call.rows = {call.id: Seen(records[-1].version, [it.events[0].body.entry for it in records])}

    async def count(self, call):
        return await self.reader(call).snapshots(call.model).count()

    async def health(self, call):
        response = await self.http.handle_async_request(httpx.Request("GET", "http://plane/wow/health"))
        return response.status_code == 200

    def is_behind(self, model):
        [repository] = (it for it in self.plane.container.repositories() if it.model.name == model)
        return not all(it.ready for it in repository.followers if it.store is repository.store)

    def reader(self, call):
        reader = self.plane.api.trusted(tenant=TENANT)
        return reader.strong() if call.strong else reader


def options(request):
    request_id = request.entry.replace("secret", "request")
    return {"tenant": TENANT, "request_id": request_id, "expected_version": request.expected_version}


def seen(rows):
    return {row.aggregate_id: Seen(row.version, list(row.state.entries)) for row in rows if row}


class Recorder:
    def __init__(self, calls, writer):
        self.calls, self.writer = calls, writer
        self.awake = 0.0

    async def tick(self):
        while True:
            await asyncio.sleep(TICK)
            self.awake += TICK

    async def perform(self, call):
        call.begin, awake = time.monotonic(), self.awake
        try:
            async with asyncio.timeout(call.cancel_after) as patience:
                call.result = await getattr(self.calls, call.kind)(call)
        except (Exception, asyncio.CancelledError) as error:
            call.error = "Cancelled" if patience.expired() else type(error).__name__
            is_plain = patience.expired() or (isinstance(error, WowError) and error.status != 500)
            call.message = str(error) if is_plain else traceback.format_exc()
        call.end, call.waited = time.monotonic(), self.awake - awake
        call.left_behind = bool(call.requests and call.result) and self.calls.is_behind(call.model)
        self.writer.write(msgspec.json.encode(call) + b"\n")


async def serve(socket, calls):
    reader, writer = await asyncio.open_connection(sock=socket)
    recorder = Recorder(calls, writer)
    async with asyncio.TaskGroup() as tasks:
        ticking = tasks.create_task(recorder.tick())
        async for line in reader:
            tasks.create_task(recorder.perform(msgspec.json.decode(line, type=Operation)))
        ticking.cancel()


def main(socket, log, *arguments):
    run(socket, log, Calls(plane_on(*arguments)))


def run(socket, log, calls):
    logging.basicConfig(filename=log, format="%(uptime).3f %(name)s %(message)s")
    logging.root.handlers[0].addFilter(lambda record: setattr(record, "uptime", time.monotonic()) or True)
    asyncio.run(serve(socket, calls))
