"""Engines for PostgreSQL URLs as hosting services give them out."""

import ssl
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

import asyncpg
from sqlalchemy import NullPool
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from wowquery.spi import SettingsError

_CONNECT_TIMEOUT = 10.0
_STATEMENTS_KEPT = 512
_SSL_MODES = {"true": "require", "1": "require", "false": "disable", "0": "disable"}
# Those of libpq and of other clients that asyncpg lacks, and would send to the server as settings.
_PASSED_OVER = {
    "channel_binding",
    "connection_limit",
    "fallback_application_name",
    "gssencmode",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "load_balance_hosts",
    "pool_timeout",
    "sslcompression",
    "sslsni",
    "supa",
    "tcp_user_timeout",
}


def engine_for(url: str, password: str | None, key: str) -> AsyncEngine:
    """It keeps no connections itself. `key` is the setting that the URL came from."""

    def refusal(kind: str) -> SettingsError:
        # The parsers' own messages can quote the password.
        form = "postgresql://user:password@host:5432/database?sslmode=require"
        message = (
            f"it is not a usable PostgreSQL URL ({kind}): write {form}, with special characters %-encoded"
        )
        return SettingsError.at(key, "invalid-value", message)

    async def connect() -> "asyncpg.Connection[Any]":
        try:
            arguments = connect_arguments(url)
            connection: asyncpg.Connection[Any] = await asyncpg.connect(password=password, **arguments)
        except ValueError as error:
            if isinstance(error, OSError):
                raise
            raise refusal(type(error).__name__) from None
        return connection

    return create_async_engine("postgresql+asyncpg://", async_creator=connect, poolclass=NullPool)


def connect_arguments(url: str) -> dict[str, Any]:
    address, _, query = url.partition("://")[2].partition("?")
    options = {name: value for name, value in parse_qsl(query) if name not in _PASSED_OVER}
    options.setdefault("application_name", "wowquery")
    if (mode := options.pop("ssl", None)) is not None:
        options.setdefault("sslmode", _SSL_MODES.get(mode.lower(), mode))
    if (schema := options.pop("schema", None)) is not None:
        options["search_path"] = schema
    pooled = options.pop("pgbouncer", "").lower() == "true"
    kept = int(options.pop("prepared_statement_cache_size", 0 if pooled else _STATEMENTS_KEPT))
    arguments: dict[str, Any] = {
        "timeout": float(options.pop("connect_timeout", _CONNECT_TIMEOUT)) or None,
        "statement_cache_size": kept,
        "max_cacheable_statement_size": 1 << 17,
        "max_cached_statement_lifetime": 0,
    }
    if options.get("sslrootcert") == "system":
        del options["sslrootcert"]
        arguments["ssl"] = ssl.create_default_context()
    return {"dsn": f"postgresql://{address}?{urlencode(options, quote_via=quote)}", **arguments}
