"""Clients of either driver. They have the same methods, though not the same ones are awaited."""

import inspect
import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Annotated, Any, Literal, TypeAlias

from pymongo import AsyncMongoClient

from wowquery import SettingsError
from wowquery.settings import Doc, Properties, Url
from wowquery.spi.store import StoreContext
from wowquery_mongo.urls import UNUSABLE, checked_options, malformed

Client: TypeAlias = AsyncMongoClient[dict[str, Any]]

_DEFAULTS = {"serverSelectionTimeoutMS": 10_000, "connectTimeoutMS": 10_000, "appname": "wowquery"}
_UNBOUNDED_POOL = 100


class MongoOptions(Properties):
    driver: Annotated[Literal["pymongo", "motor"], Doc("The client library.")] = "pymongo"
    shard: Annotated[bool, Doc("Behind `mongos`, shard the collections that the store creates.")] = True


async def settled(result: object) -> Any:
    return await result if inspect.isawaitable(result) else result


def pool_size(client: Client) -> int:
    """How many calls it runs at once."""
    connections = int(client.options.pool_options.max_pool_size or _UNBOUNDED_POOL)
    return min(connections, motor_threads()) if is_motor(client) else connections


def is_motor(client: object) -> bool:
    motor = sys.modules.get("motor.motor_asyncio")
    return motor is not None and isinstance(client, motor.AsyncIOMotorClient)


def motor_threads() -> int:
    """Each call holds one until it is answered, and all of a process's clients share them."""
    return int(import_module("motor.frameworks.asyncio").max_workers)


async def drop_connections(client: Any, *, busy: bool = False) -> None:
    """Close the idle ones, and with `busy` fail the calls on the others. Neither driver has a public way."""
    topology = (client.delegate if is_motor(client) else client)._topology
    for server in [] if topology is None else list(topology._servers.values()):
        await settled(server.pool._reset(close=False, pause=False, interrupt_connections=busy))


async def forget_transaction(session: Any) -> None:
    """For one that the server has undone. The driver's `abort_transaction` would wait for a majority."""
    await settled(getattr(session, "delegate", session)._transaction.reset())


def new_client(context: StoreContext, url: Url, key: str) -> Client:
    """`key` is the setting that holds the URL."""
    properties, given = context.properties, checked_options(context, url, key)
    options: dict[str, Any] = {name: value for name, value in _DEFAULTS.items() if name.lower() not in given}
    if properties.password is not None:
        options["password"] = properties.password.reveal()
    client_type = _client_type(context.options.driver)
    try:
        client: Client = client_type(url.reveal(), maxPoolSize=properties.pool_size, **options)
    except UNUSABLE:
        raise malformed(context, key) from None
    return client


def lent_client(client: Any, setting: str) -> Client:
    if not isinstance(client, AsyncMongoClient) and not is_motor(client):
        raise SettingsError(
            f"the client for {setting} is a {type(client).__name__}: hand in PyMongo's AsyncMongoClient or "
            "Motor's AsyncIOMotorClient"
        )
    lent: Client = client
    return lent


def require_motor(store: str) -> None:
    if find_spec("motor") is None:
        remedy = "Motor is not installed: install `wowquery[motor]`, or leave the driver unset"
        raise SettingsError.at(f"wow.stores.{store}.driver", "missing-driver", remedy)


def _client_type(driver: str) -> Any:
    return import_module("motor.motor_asyncio").AsyncIOMotorClient if driver == "motor" else AsyncMongoClient
