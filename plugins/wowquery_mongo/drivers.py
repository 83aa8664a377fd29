"""Clients of either driver. They have the same methods, though not the same ones are awaited."""

import inspect
import sys
from typing import Annotated, Any, Literal, TypeAlias
from urllib.parse import parse_qsl, unquote

from pymongo import AsyncMongoClient
from pymongo.errors import ConfigurationError

from wowquery.spi import Doc, Properties, SettingsError, StoreContext, Url

Client: TypeAlias = AsyncMongoClient[dict[str, Any]]

_DEFAULTS = {"serverSelectionTimeoutMS": 10_000, "connectTimeoutMS": 10_000, "appname": "wowquery"}
_UNBOUNDED_POOL = 100
_FORM = "mongodb://user:password@host:27017/database?replicaSet=name"


class MongoOptions(Properties):
    driver: Annotated[Literal["pymongo", "motor"], Doc("The client library.")] = "pymongo"
    shard: Annotated[bool, Doc("Behind `mongos`, shard the collections that the store creates.")] = True


async def settled(result: object) -> Any:
    return await result if inspect.isawaitable(result) else result


def pool_size(client: Client) -> int:
    return int(client.options.pool_options.max_pool_size or _UNBOUNDED_POOL)


def database_name(url: Url) -> str:
    return unquote(url.reveal().partition("://")[2].partition("?")[0].partition("/")[2])


def new_client(context: StoreContext, url: Url, setting: str) -> Client:
    properties, address = context.properties, url.reveal()
    given = {name.lower() for name, _ in parse_qsl(address.partition("?")[2])}
    options: dict[str, Any] = {name: value for name, value in _DEFAULTS.items() if name.lower() not in given}
    if properties.password is not None:
        options["password"] = properties.password.reveal()
    client_type = _motor(context.name) if context.options.driver == "motor" else AsyncMongoClient
    try:
        client: Client = client_type(address, maxPoolSize=properties.pool_size, **options)
    except (ConfigurationError, ValueError, TypeError, OSError) as error:
        # The parser's own messages can quote the password.
        message = f"it is not a usable MongoDB URL ({type(error).__name__}): write {_FORM}"
        raise SettingsError.at(
            setting, "invalid-value", f"{message}, with special characters %-encoded"
        ) from None
    return client


def lent_client(client: Any, setting: str) -> Client:
    motor = sys.modules.get("motor.motor_asyncio")
    if not isinstance(client, (AsyncMongoClient, motor.AsyncIOMotorClient) if motor else AsyncMongoClient):
        raise SettingsError(
            f"the client for {setting} is a {type(client).__name__}: hand in PyMongo's AsyncMongoClient or "
            "Motor's AsyncIOMotorClient"
        )
    lent: Client = client
    return lent


def _motor(store: str) -> Any:
    try:
        from motor.motor_asyncio import AsyncIOMotorClient
    except ModuleNotFoundError as error:
        remedy = "Motor is not installed: install `wowquery[motor]`, or leave the driver unset"
        raise SettingsError.at(f"wow.stores.{store}.driver", "missing-driver", remedy) from error
    return AsyncIOMotorClient
