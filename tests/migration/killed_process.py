"""Given settings. For each number on its input, opens the stores in a child that is killed at that step.

A step is a call or a resumption of a function in a store's `migration` module. It prints the child's status.
"""

import asyncio
import json
import os
import signal
import sys
import traceback

from tests.migration.application import plane_of, shop


def kill_at(step):
    def count(frame, event, argument):
        nonlocal step
        if event == "call" and frame.f_globals.get("__name__", "").endswith(".migration"):
            step -= 1
            if step == 0:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.setprofile(count)


async def open_plane(plane, step):
    kill_at(step)
    async with plane:
        await plane.api.trusted().strong().snapshots("shop.order").count()


def main():
    wow = json.loads(sys.argv[1])
    # Imports the plugins, once for all the children.
    plane_of([shop()], wow).container.stores()
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            try:
                asyncio.run(open_plane(plane_of([shop()], wow), int(line)))
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


main()
