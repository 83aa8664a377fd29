"""Reaches a test's MongoDB server directly, to look at collections and to set fail points."""

import asyncio
from contextlib import contextmanager

from pymongo import MongoClient


@contextmanager
def database(url):
    with MongoClient(url) as client:
        yield client.get_default_database()


def collections(url, role):
    with database(url) as own:
        return [name for name in own.list_collection_names() if f"_{role}" in name]


@contextmanager
def failing(url, commands, mode="alwaysOn", **how):
    """The server's own fail point, for wowquery's connections."""
    with MongoClient(url) as client:
        data = {"failCommands": commands, "appName": "wowquery", **how}
        client.admin.command("configureFailPoint", "failCommand", mode=mode, data=data)
        try:
            yield
        finally:
            client.admin.command("configureFailPoint", "failCommand", mode="off")


@contextmanager
def pausing(url, fail_point):
    """Gives a function that waits until a command has stopped at one of the server's fail points."""
    with MongoClient(url) as client:
        before = client.admin.command("configureFailPoint", fail_point, mode="alwaysOn")["count"]
        reached = {"timesEntered": before + 1, "maxTimeMS": 30_000}
        try:
            yield lambda: asyncio.to_thread(client.admin.command, "waitForFailPoint", fail_point, **reached)
        finally:
            client.admin.command("configureFailPoint", fail_point, mode="off")


async def examined(url, read):
    with database(url) as own:
        before = own.command("serverStatus")["metrics"]["queryExecutor"]
        assert await read
        after = own.command("serverStatus")["metrics"]["queryExecutor"]
    return max(after[name] - before[name] for name in ("scanned", "scannedObjects"))
