"""Checks a store's URLs, where the driver would only warn, or would quote the password."""

import re
from importlib import import_module
from importlib.util import find_spec
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import unquote

from pymongo import AsyncMongoClient
from pymongo.errors import ConfigurationError
from pymongo.uri_parser import split_options

from wowquery import SettingsError
from wowquery.settings import Doc, Properties, Url
from wowquery.spi.store import StoreContext
from wowquery_mongo.drivers import Client, is_motor

UNUSABLE = ConfigurationError, ValueError, TypeError, OSError
"""What the driver raises for a URL."""

_DEFAULTS = {"serverSelectionTimeoutMS": 10_000, "connectTimeoutMS": 10_000, "appname": "wowquery"}
_NOT_IN_A_NAME = re.compile(r'[ .$/\\"\0]')
_SERVERS_OWN = "admin", "config", "local"


class MongoOptions(Properties):
    driver: Annotated[Literal["pymongo", "motor"], Doc("The client library.")] = "pymongo"
    shard: Annotated[bool, Doc("Behind `mongos`, shard the collections that the store creates.")] = True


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


class _Parts(NamedTuple):
    scheme: str
    authority: str
    database: str
    options: dict[str, str]
    """Each as it is written, by its name in small letters."""


def database_name(context: StoreContext) -> str:
    parts = _split(context, context.properties.url, "url")
    name = unquote(parts.database)
    if name in _SERVERS_OWN:
        fault = f"{name} is the server's own database"
    elif not name or _NOT_IN_A_NAME.search(name):
        fault = "it names no usable database"
    else:
        return name
    raise context.refusal("url", f"{fault}: {_with_database(parts)}")


def checked_options(context: StoreContext, url: Url, key: str) -> set[str]:
    """Their names, in small letters. The driver would drop a bad one: `tls=yes` would connect without TLS."""
    options = _split(context, url, key).options
    for option in options.values():
        try:
            split_options(option)
        except UNUSABLE as error:
            name = option.partition("=")[0]
            fault = (
                "the file cannot be read"
                if isinstance(error, OSError)
                else "it is unknown, or has a wrong value"
            )
            raise context.refusal(key, f"the driver cannot use its option {name!r}: {fault}") from None
    return set(options)


def malformed(context: StoreContext, key: str) -> SettingsError:
    return context.refusal(
        key,
        "it is not a usable MongoDB URL: write mongodb://user:password@host:27017/database?replicaSet=name "
        "or mongodb+srv://user:password@host/database. %-encode the password's special characters, "
        f"or give it as it is in wow.stores.{context.name}.password",
    )


def _split(context: StoreContext, url: Url, key: str) -> _Parts:
    scheme, _, rest = url.reveal().partition("://")
    place, _, query = rest.partition("?")
    authority, _, database = place.partition("/")
    options = {it.partition("=")[0].lower(): it for it in re.split("[&;]", query) if it}
    # An unescaped / or ? ends a password early, and the rest of it would be taken for a name.
    if "@" in database or not all(re.fullmatch(r"\w+=.*", it) for it in options.values()):
        raise malformed(context, key)
    return _Parts(scheme, authority, database, options)


def _with_database(parts: _Parts) -> str:
    """What to write instead, so that the user is still looked up where it was."""
    options, reason = list(parts.options.values()), ""
    mechanism = parts.options.get("authmechanism", "SCRAM")
    if "@" in parts.authority and "authsource" not in parts.options and "SCRAM" in mechanism:
        options.append("authSource=admin")
        reason = ". Without authSource, the user would be looked up in that database"
    url = f"{parts.scheme}://{parts.authority}/DATABASE?{'&'.join(options)}".removesuffix("?")
    return f"write {Url(url)}, with a name of your choice for DATABASE{reason}"
