"""Run on the released wowquery. Each line of input is a call, and each line of output its outcome."""

import asyncio
import json
import logging
import sys

import application

import wowquery


class Calls:
    fill = staticmethod(application.fill)

    async def origin(self):
        return wowquery.__file__

    async def start(self, wow):
        async with application.plane_of([application.shop()], wow):
            pass

    async def begin_appending(self, wow):
        self.plane = await application.plane_of([application.shop()], wow).open()
        self.acknowledged = []
        await self.append()
        self.appending = asyncio.create_task(self._append_until_refused())

    async def append(self):
        receipt = await self.plane.append("shop.order", "busy", [application.Added(1)], tenant="acme")
        self.acknowledged.append(receipt.position)

    async def read(self):
        return len(await self.plane.api.trusted().stale().snapshots("shop.order").list())

    async def await_refusal(self):
        """Gives the positions that were acknowledged."""
        await asyncio.wait_for(self.appending, 60)
        return self.acknowledged

    async def close(self):
        await self.plane.close()

    async def _append_until_refused(self):
        while True:
            try:
                await self.append()
            except wowquery.WowError:
                return
            await asyncio.sleep(0.005)


async def main():
    logging.disable()
    calls = Calls()
    while line := await asyncio.to_thread(sys.stdin.readline):
        name, *arguments = json.loads(line)
        try:
            outcome = {"result": await getattr(calls, name)(*arguments)}
        except wowquery.WowError as error:
            outcome = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(outcome), flush=True)


asyncio.run(main())
