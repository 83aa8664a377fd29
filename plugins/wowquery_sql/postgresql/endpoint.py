"""`Endpoint`, which opens connections to the hosts that a PostgreSQL URL names, choosing as libpq does."""

import asyncio
import random
import re
from collections.abc import Mapping
from typing import Any

import asyncpg

from wowquery_sql.postgresql.connection import CONNECT_TIMEOUT, Driver, PostgresConnection
from wowquery_sql.postgresql.tls import TLS_PARAMETERS, Tls
from wowquery_sql.postgresql.urls import BadParameter, choice, parameters

_CACHED_STATEMENTS = 512
_TARGETS = ("any", "read-write", "read-only", "primary", "standby", "prefer-standby")
_FOR_ASYNCPG = {
    "dbname": "database",
    **{it: it for it in ("user", "password", "passfile", "krbsrvname", "gsslib")},
}
_READ_HERE = {
    *("host", "hostaddr", "port", "target_session_attrs", "load_balance_hosts", "connect_timeout"),
    *("search_path", "pgbouncer", "prepared_statement_cache_size", "statement_cache_size"),
}
# These tune other clients, and ask for nothing that an answer or its safety depends on.
_IGNORED = {
    *("keepalives", "keepalives_count", "keepalives_idle", "keepalives_interval", "tcp_user_timeout"),
    *("connection_limit", "pool_timeout", "socket_timeout"),
    *("max_connection_lifetime", "max_idle_connection_lifetime"),
    *("client_encoding", "fallback_application_name", "supa", "uselibpqcompat", "workaround"),
}
_NOT_SETTINGS = {*_FOR_ASYNCPG, *_READ_HERE, *_IGNORED, *TLS_PARAMETERS}


class Endpoint:
    """The hosts and connection options of one URL.

    Building one, and connecting, raise `BadParameter` for a URL that cannot be used.
    """

    def __init__(
        self, url: str, password: str | None = None, *, primary: bool, command_timeout: float | None = None
    ) -> None:
        """For `primary`, a host that takes writes is preferred, unless the URL says what to look for."""
        given = parameters(url) | ({} if password is None else {"password": password})
        self._tls = Tls(given)
        self._hosts = _hosts(given, self._tls)
        self._shuffles = choice(given, "load_balance_hosts", ("random", "disable")) == "random"
        self._targets = _targets(given, primary and len(self._hosts) > 1)
        self._timeout = _number(given, "connect_timeout", CONNECT_TIMEOUT) or None
        self._behind_pooler = {"true": True, "false": False}.get(given.get("pgbouncer", "").lower())
        self._search_path = given.get("search_path")
        cache_size = _number(given, "statement_cache_size", _CACHED_STATEMENTS)
        settings = {name: value for name, value in given.items() if name not in _NOT_SETTINGS}
        self._arguments: dict[str, Any] = {
            **{theirs: given[name] for name, theirs in _FOR_ASYNCPG.items() if name in given},
            "server_settings": {"application_name": "wowquery", **settings},
            "timeout": self._timeout,
            "command_timeout": command_timeout,
            "statement_cache_size": int(_number(given, "prepared_statement_cache_size", cache_size)),
            "max_cacheable_statement_size": 1 << 17,
            "max_cached_statement_lifetime": 0,
        }

    async def connect(self) -> PostgresConnection:
        """Open a connection to the first host that answers and suits."""
        connection = PostgresConnection(await self._first_host(), self._search_path)
        await connection.open(behind_pooler=self._behind_pooler, timeout=self._timeout)
        return connection

    async def _first_host(self) -> Driver:
        """Try the hosts in turn. As in libpq, each has the whole of `connect_timeout`."""
        hosts = random.sample(self._hosts, len(self._hosts)) if self._shuffles else self._hosts
        failures: dict[tuple[str | None, int], str] = {}
        for target in self._targets:
            for address in [each for each in hosts if each not in failures]:
                try:
                    return await self._connect(*address, target)
                except asyncpg.TargetServerAttributeNotMatched:
                    continue
                except TimeoutError:
                    failures[address] = "it did not answer within connect_timeout"
                except OSError as error:
                    failures[address] = self._tls.explained(error)
                except asyncpg.CannotConnectNowError as error:
                    failures[address] = error.args[0]
        unsuited = f"it is not what target_session_attrs={self._targets[0]} asks for"
        raise ConnectionError(
            "; ".join(
                f"{host or 'localhost'}:{port}: {failures.get((host, port), unsuited)}"
                for host, port in hosts
            )
        )

    async def _connect(self, host: str | None, port: int, target: Any) -> Driver:
        # Loading the system's certificates would hold up the loop.
        slow = self._tls.mode.startswith("verify")
        tls = await asyncio.to_thread(self._tls.arguments, host) if slow else self._tls.arguments(host)
        try:
            driver: Driver = await asyncpg.connect(
                host=host, port=port, target_session_attrs=target, **tls, **self._arguments
            )
        except (asyncpg.UndefinedObjectError, asyncpg.InvalidParameterValueError) as error:
            raise BadParameter(f"PostgreSQL refuses one of its parameters: {error.args[0]}") from None
        except ValueError as error:
            if isinstance(error, OSError):
                raise
            # Its message can quote the password.
            raise BadParameter(f"asyncpg cannot use it ({type(error).__name__}): check each part") from None
        return driver


def _hosts(given: Mapping[str, str], tls: Tls) -> list[tuple[str | None, int]]:
    if "hostaddr" in given and "host" in given and tls.mode == "verify-full":
        raise BadParameter("asyncpg cannot connect to hostaddr and check the name in host: remove hostaddr")
    hosts = given.get("hostaddr", given.get("host", "")).split(",")
    ports = given.get("port", "").split(",")
    if len(ports) not in (1, len(hosts)):
        raise BadParameter(f"port has {len(ports)} values for {len(hosts)} hosts: give one, or one for each")
    found: list[tuple[str | None, int]] = []
    for host, port in zip(hosts, ports * len(hosts), strict=False):
        if with_port := re.fullmatch(r"(\[.*\]|[^/:]+):([0-9]+)", host):
            host, port = with_port.groups()
        if not re.fullmatch("[0-9]{0,5}", port) or not 0 < int(port or 5432) < 1 << 16:
            raise BadParameter("port must be a number from 1 to 65535")
        found.append((host.strip("[]") or None, int(port or 5432)))
    return found


def _targets(given: Mapping[str, str], prefers_primary: bool) -> tuple[str, ...]:
    """The kinds of server to look for among all the hosts, best first."""
    match choice(given, "target_session_attrs", _TARGETS):
        case None:
            return ("read-write", "any") if prefers_primary else ("any",)
        case "prefer-standby":
            return "standby", "any"
        case target:
            return (target,)


def _number(given: Mapping[str, str], name: str, default: float) -> float:
    if name in given and not re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", given[name]):
        raise BadParameter(f"{name} must be a number, 0 or more")
    return float(given.get(name, default))
