"""Looking at a store from the server's side."""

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
