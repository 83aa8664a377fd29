"""The MongoDB store's own settings, the checks of its URLs, and the clients that are made from them.

URLs are checked here because the driver would only warn of some mistakes, and would quote the password in its
errors for others.
"""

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

_URL_ERRORS = ConfigurationError, ValueError, TypeError, OSError
"""What the driver raises for a URL that it cannot use."""

_DEFAULT_OPTIONS = {"serverSelectionTimeoutMS": 10_000, "connectTimeoutMS": 10_000, "appname": "wowquery"}
_NOT_IN_A_NAME = re.compile(r'[ .$/\\"\0]')
_SYSTEM_DATABASES = "admin", "config", "local"


class MongoOptions(Properties):
    """The settings that a MongoDB store adds under `wow.stores.<name>`."""

    driver: Annotated[Literal["pymongo", "motor"], Doc("The client library.")] = "pymongo"
    shard: Annotated[bool, Doc("Behind `mongos`, shard the collections that the store creates.")] = True


def new_client(context: StoreContext, url: Url, key: str) -> Client:
    """Make a client of the configured driver. `key` is the setting that holds the URL, for error messages."""
    properties, given = context.properties, _checked_option_names(context, url, key)
    options: dict[str, Any] = {
        name: value for name, value in _DEFAULT_OPTIONS.items() if name.lower() not in given
    }
    if properties.password is not None:
        options["password"] = properties.password.reveal()
    client_type = _client_type(context.options.driver)
    try:
        client: Client = client_type(url.reveal(), maxPoolSize=properties.pool_size, **options)
    except _URL_ERRORS:
        raise _malformed_url(context, key) from None
    return client


def external_client(client: Any, setting: str) -> Client:
    """Return a client that the application handed in, after checking that it is of a supported driver."""
    if not isinstance(client, AsyncMongoClient) and not is_motor(client):
        raise SettingsError(
            f"the client for {setting} is a {type(client).__name__}: hand in PyMongo's AsyncMongoClient or "
            "Motor's AsyncIOMotorClient"
        )
    external: Client = client
    return external


def require_motor(store: str) -> None:
    """Raise `SettingsError` unless Motor is installed."""
    if find_spec("motor") is None:
        remedy = "Motor is not installed: install `wowquery[motor]`, or leave the driver unset"
        raise SettingsError.at(f"wow.stores.{store}.driver", "missing-driver", remedy)


def _client_type(driver: str) -> Any:
    return import_module("motor.motor_asyncio").AsyncIOMotorClient if driver == "motor" else AsyncMongoClient


class _UrlParts(NamedTuple):
    scheme: str
    authority: str
    database: str
    options: dict[str, str]
    """Each `name=value` as it is written, by its name in lower case."""


def database_name(context: StoreContext) -> str:
    """The database that the store's `url` names. Raises `SettingsError` if it names none that can be used."""
    parts = _split(context, context.properties.url, "url")
    name = unquote(parts.database)
    if name in _SYSTEM_DATABASES:
        problem = f"{name} is the server's own database"
    elif not name or _NOT_IN_A_NAME.search(name):
        problem = "it names no usable database"
    else:
        return name
    raise context.refusal("url", f"{problem}: {_advice_to_add_database(parts)}")


def _checked_option_names(context: StoreContext, url: Url, key: str) -> set[str]:
    """Check a URL's options, and return their names in lower case.

    The driver would drop a bad one: `tls=yes` would connect without TLS.
    """
    options = _split(context, url, key).options
    for option in options.values():
        try:
            split_options(option)
        except _URL_ERRORS as error:
            name = option.partition("=")[0]
            problem = (
                "the file cannot be read"
                if isinstance(error, OSError)
                else "it is unknown, or has a wrong value"
            )
            raise context.refusal(key, f"the driver cannot use its option {name!r}: {problem}") from None
    return set(options)


def _malformed_url(context: StoreContext, key: str) -> SettingsError:
    return context.refusal(
        key,
        "it is not a usable MongoDB URL: write mongodb://user:password@host:27017/database?replicaSet=name "
        "or mongodb+srv://user:password@host/database. %-encode the password's special characters, "
        f"or give it as it is in wow.stores.{context.name}.password",
    )


def _split(context: StoreContext, url: Url, key: str) -> _UrlParts:
    scheme, _, rest = url.reveal().partition("://")
    address, _, query = rest.partition("?")
    authority, _, database = address.partition("/")
    options = {it.partition("=")[0].lower(): it for it in re.split("[&;]", query) if it}
    # An unescaped / or ? ends a password early, and the rest of it would be taken for a name.
    if "@" in database or not all(re.fullmatch(r"\w+=.*", it) for it in options.values()):
        raise _malformed_url(context, key)
    return _UrlParts(scheme, authority, database, options)


def _advice_to_add_database(parts: _UrlParts) -> str:
    """Say which URL to write instead, such that the user is still looked up in the same database."""
    options, reason = list(parts.options.values()), ""
    mechanism = parts.options.get("authmechanism", "SCRAM")
    if "@" in parts.authority and "authsource" not in parts.options and "SCRAM" in mechanism:
        options.append("authSource=admin")
        reason = ". Without authSource, the user would be looked up in that database"
    url = f"{parts.scheme}://{parts.authority}/DATABASE?{'&'.join(options)}".removesuffix("?")
    return f"write {Url(url)}, with a name of your choice for DATABASE{reason}"
