"""Parses a PostgreSQL URL into libpq's connection parameters.

No error quotes the URL, since any part of it may belong to a password.
"""

import configparser
import os
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote, unquote_plus


class BadParameter(Exception):
    """A URL, or a file that it names, cannot be used."""


VARIABLES = {
    "host": "PGHOST",
    "port": "PGPORT",
    "sslmode": "PGSSLMODE",
    "sslrootcert": "PGSSLROOTCERT",
    "sslcert": "PGSSLCERT",
    "sslkey": "PGSSLKEY",
    "sslcrl": "PGSSLCRL",
    "sslcrldir": "PGSSLCRLDIR",
    "sslcertmode": "PGSSLCERTMODE",
    "sslnegotiation": "PGSSLNEGOTIATION",
    "sslsni": "PGSSLSNI",
    "ssl_min_protocol_version": "PGSSLMINPROTOCOLVERSION",
    "ssl_max_protocol_version": "PGSSLMAXPROTOCOLVERSION",
    "channel_binding": "PGCHANNELBINDING",
    "gssencmode": "PGGSSENCMODE",
    "require_auth": "PGREQUIREAUTH",
    "requirepeer": "PGREQUIREPEER",
    "target_session_attrs": "PGTARGETSESSIONATTRS",
    "load_balance_hosts": "PGLOADBALANCEHOSTS",
}
"""Where libpq looks for a parameter that is not given. asyncpg finds the user, password and database."""

_ALIASES = {"database": "dbname", "schema": "search_path", "ssl": "sslmode", "unix_sock": "host"}
# In these a + is itself, as in libpq. In the others it is a space, as SQLAlchemy writes one.
_VERBATIM = {*VARIABLES, "user", "password", "dbname", "passfile", "sslpassword"}
_MAY_HOLD_AT = {*_VERBATIM, "options", "application_name"}
_HOST = r"(\[[^\]/@]+\]|[^\[\]:,/?@]*)(?::([0-9]*))?"
_AFTER_USER = re.compile(rf"(?P<hosts>{_HOST}(?:,{_HOST})*)(?:/(?P<dbname>[^?]*))?(?:\?(?P<query>.*))?")
_UNREADABLE = (
    "it is not a usable PostgreSQL URL: write postgresql://user:password@host:5432/database?name=value, "
    "with special characters %-encoded, as in %40 for @ and %26 for &"
)


def parameters(url: str) -> dict[str, str]:
    """Each parameter, from the URL's query, else its address, else its service, else the environment."""
    _, separator, rest = url.strip().partition("://")
    if not separator:
        raise BadParameter(_UNREADABLE)
    user, address, query = _split(rest)
    name, _, password = user.partition(":")
    hosts = [re.fullmatch(_HOST, each) for each in address["hosts"].split(",")]
    in_address = {
        "user": name,
        "password": password,
        "dbname": address["dbname"] or "",
        "host": ",".join(each[1] for each in hosts if each),
        "port": ",".join(each[2] or "" for each in hosts if each),
    }
    given = {name: unquote(value) for name, value in in_address.items() if value.strip(",")} | query
    if password:
        given["password"] = query.get("password", unquote(password))
    service = _service(given.pop("service", os.environ.get("PGSERVICE")))
    inherited = {name: os.environ.get(variable, "") for name, variable in VARIABLES.items()}
    return {name: value for name, value in (inherited | service | given).items() if value}


def choice(given: Mapping[str, str], name: str, allowed: tuple[str, ...]) -> str | None:
    """A parameter's value, if it is given. `BadParameter` unless it is one of those allowed."""
    if (value := given.get(name)) not in (None, *allowed):
        raise BadParameter(f"{name} must be one of {', '.join(allowed)}")
    return value


def _split(text: str) -> tuple[str, re.Match[str], dict[str, str]]:
    """Split what follows the scheme into the user, the address and the query.

    People paste passwords unescaped, so the user ends at the first @ that a well-formed rest follows.
    """
    for start in (0, *(at.end() for at in re.finditer("@", text))):
        address = _AFTER_USER.fullmatch(text, start)
        if address is None or "@" in (address["dbname"] or ""):
            continue
        pairs = [each.partition("=") for each in (address["query"] or "").split("&") if each]
        if not all(equals for _, equals, _ in pairs):
            continue
        if any("@" in name + value and name not in _MAY_HOLD_AT for name, _, value in pairs):
            if start and address["dbname"]:
                # That @ could as well be in a value as end the password.
                break
            continue
        user = text[: max(start - 1, 0)]
        if re.search("/|@.*[?]", user) and address["dbname"] is None:
            # This @ could as well be in a database's name, or in a value.
            break
        return user, address, _query([(unquote(name), value) for name, _, value in pairs])
    raise BadParameter(_UNREADABLE)


def _query(pairs: list[tuple[str, str]]) -> dict[str, str]:
    query: dict[str, str] = {}
    for name, text in pairs:
        value = unquote(text) if name in _VERBATIM else unquote_plus(text)
        if name == "host" and ":" in query.get(name, ""):
            # SQLAlchemy's form for several: host=a:5432&host=b:5432.
            query[name] += f",{value}"
        elif name in _ALIASES:
            query.setdefault(_ALIASES[name], value)
        else:
            query[name] = value
    return query


def _service(name: str | None) -> dict[str, str]:
    """The parameters of a service in libpq's service file."""
    if not name:
        return {}
    file = os.environ.get("PGSERVICEFILE") or Path("~/.pg_service.conf").expanduser()
    services = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        services.read(file)
        return dict(services[name])
    except (configparser.Error, KeyError, UnicodeError):
        raise BadParameter(f"service: {file} is malformed, or does not define it") from None
