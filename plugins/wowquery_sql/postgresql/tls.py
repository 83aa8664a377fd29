"""Turns libpq's TLS parameters, such as `sslmode`, into the arguments that asyncpg connects with.

What a parameter demands is either met or refused with `BadParameter`. It is never ignored.
"""

import os
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from wowquery_sql.postgresql.urls import VARIABLES, BadParameter, choice

TLS_PARAMETERS = {
    *(name for name in VARIABLES if name.startswith("ssl")),
    *("sslpassword", "sslcompression", "sslaccept", "sslidentity"),
    *("channel_binding", "gssencmode", "require_auth", "requirepeer"),
}

_MODES = ("verify-full", "verify-ca", "require", "prefer", "allow", "disable")
_MODE_ALIASES = {
    "true": "require",
    "1": "require",
    "no-verify": "require",
    "false": "disable",
    "0": "disable",
}
_OPTIONAL = ("prefer", "allow")
_VERSIONS = ("TLSv1.3", "TLSv1.2", "TLSv1.1", "TLSv1")
_DEFAULT_FILES = {
    "sslrootcert": "root.crt",
    "sslcrl": "root.crl",
    "sslcert": "postgresql.crt",
    "sslkey": "postgresql.key",
}
# What asyncpg lacks, each with the values that do not ask for it.
_LACKING = {
    "gssencmode": ("disable", "prefer"),
    "require_auth": (),
    "requirepeer": (),
    "sslcertmode": ("allow",),
    "sslsni": ("1",),
}
_VERIFY_FULL = (("sslrootcert", "system"), ("channel_binding", "require"), ("sslaccept", "strict"))


class Tls:
    """The checked TLS parameters of one URL."""

    def __init__(self, given: Mapping[str, str]) -> None:
        self._given = given = _checked(given)
        stated = given.get("sslmode", "prefer")
        # asyncpg has no channel binding. The server's certificate proves who it is instead.
        demands = [f"{name}={value}" for name, value in _VERIFY_FULL if given.get(name) == value]
        self.mode = "verify-full" if demands else stated
        self.demand = demands[0] if demands else f"sslmode={stated}"
        """The parameter that sets `mode`."""
        if demands and stated == "disable":
            raise BadParameter(f"{self.demand} needs TLS, which sslmode turns off: write sslmode=verify-full")
        self._direct = given.get("sslnegotiation") == "direct"
        if self._direct and self.mode in (*_OPTIONAL, "disable"):
            raise BadParameter("sslnegotiation=direct needs TLS to be demanded: write sslmode=verify-full")

    def arguments(self, host: str | None) -> dict[str, Any]:
        """The arguments for `asyncpg.connect`. Files are read each time, so that renewed ones are used."""
        if host is None or host.startswith("/"):
            if self._given.get("channel_binding") == "require":
                raise BadParameter("channel_binding=require needs TLS, which a socket lacks: name a TCP host")
            if host is not None:
                return {"ssl": False, "direct_tls": False}
        if self.mode == "disable":
            return {"ssl": False, "direct_tls": False}
        context = self._context()
        if self.mode not in _OPTIONAL:
            return {"ssl": context, "direct_tls": self._direct}
        # asyncpg tries both with and without TLS only if it makes the context itself.
        passed = ("sslcert", "sslkey", "sslpassword", "ssl_min_protocol_version", "ssl_max_protocol_version")
        query = urlencode({name: self._given[name] for name in passed if name in self._given})
        return {"dsn": f"postgresql://?{query}", "ssl": self.mode, "direct_tls": False}

    def explained(self, error: OSError) -> str:
        """Say why a connection failed, naming the parameter that has to do with it."""
        if isinstance(error, ssl.SSLCertVerificationError):
            roots = self._file("sslrootcert") or "system"
            crl = self._file("sslcrl") or self._given.get("sslcrldir")
            return (
                f"its certificate fails the check of {self.demand} against sslrootcert={roots}"
                f"{f' and sslcrl={crl}' if crl else ''} ({error.verify_message.rstrip('.')}): give its "
                "authority's certificate as sslrootcert, and as host a name that it was issued for"
            )
        if "rejected SSL upgrade" in str(error):
            return f"it offers no SSL, which {self.demand} demands: turn on `ssl` in the server"
        reason = str(error) or type(error).__name__
        if self._direct and isinstance(error, ssl.SSLError | ConnectionResetError):
            return f"{reason}: sslnegotiation=direct needs PostgreSQL 17 or later, with `ssl` on"
        return reason

    def _context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.set_alpn_protocols(["postgresql"])
        context.check_hostname = self.mode == "verify-full"
        context.minimum_version = _version(self._given.get("ssl_min_protocol_version", "TLSv1.2"))
        if newest := self._given.get("ssl_max_protocol_version"):
            context.maximum_version = _version(newest)
        if self.mode not in _OPTIONAL and self._load_roots(context):
            self._load_revocations(context)
        elif "sslcrl" in self._given or "sslcrldir" in self._given:
            raise BadParameter(
                "sslcrl needs the server to be checked: add sslmode=verify-full and sslrootcert"
            )
        else:
            context.verify_mode = ssl.CERT_NONE
        self._load_identity(context)
        return context

    def _load_roots(self, context: ssl.SSLContext) -> bool:
        """Load the root certificates, and return whether there are any."""
        file = self._file("sslrootcert")
        implied = "sslrootcert" not in self._given and not self.demand.startswith("sslmode")
        if file == "system" or implied:
            context.load_default_certs()
        if file not in (None, "system"):
            with _reading(f"sslrootcert={file}", "a certificate in PEM form"):
                context.load_verify_locations(file)
        elif file is None and not implied and self.mode != "require":
            raise BadParameter(
                f"{self.demand} needs root certificates, and there is no ~/.postgresql/root.crt: give their "
                "file as sslrootcert, or write sslrootcert=system if a public authority signed the server's"
            )
        return file is not None or implied

    def _load_revocations(self, context: ssl.SSLContext) -> None:
        file, folder = self._file("sslcrl"), self._given.get("sslcrldir")
        if file or folder:
            with _reading(
                f"sslcrl={file}" if file else f"sslcrldir={folder}", "a revocation list in PEM form"
            ):
                context.load_verify_locations(file, folder)
            context.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN

    def _load_identity(self, context: ssl.SSLContext) -> None:
        certificate, key = self._file("sslcert"), self._file("sslkey")
        if certificate is None:
            if "sslkey" in self._given:
                raise BadParameter("sslkey needs its certificate: give that as sslcert")
            return
        for name, file in ("sslcert", certificate), ("sslkey", key or certificate):
            with _reading(f"{name}={file}", "a file"):
                Path(file).open("rb").close()
        expected = "a certificate and its key in PEM form, with sslpassword if the key is encrypted"
        with _reading(f"sslcert={certificate} with sslkey={key or certificate}", expected):
            context.load_cert_chain(certificate, key, lambda: self._given.get("sslpassword", ""))

    def _file(self, name: str) -> str | None:
        # Unlike Path's, these raise nothing where there is no home, or it cannot be entered.
        default = os.path.expanduser(f"~/.postgresql/{_DEFAULT_FILES[name]}")  # noqa: PTH111
        return self._given.get(name) or (default if os.path.exists(default) else None)  # noqa: PTH110


def _checked(parameters: Mapping[str, str]) -> dict[str, str]:
    """Refuse the parameters that cannot be met, and put other clients' spellings into libpq's."""
    given = dict(parameters)
    for name in given:
        if name.startswith("ssl") and name not in TLS_PARAMETERS:
            raise BadParameter(f"{name} is not a parameter: correct its spelling")
        if name in _LACKING and given[name] not in _LACKING[name]:
            raise BadParameter(
                f"{name} demands what asyncpg cannot do: remove it (or {VARIABLES[name]}), and have "
                "sslmode=verify-full encrypt the connection and authenticate the server"
            )
    if "sslidentity" in given:
        raise BadParameter("sslidentity cannot be read: give sslcert and sslkey, in PEM form")
    if "sslmode" in given:
        given["sslmode"] = _MODE_ALIASES.get(given["sslmode"].lower(), given["sslmode"])
    choice(given, "sslmode", _MODES)
    choice(given, "sslnegotiation", ("postgres", "direct"))
    choice(given, "channel_binding", ("require", "prefer", "disable"))
    choice(given, "ssl_min_protocol_version", _VERSIONS)
    choice(given, "ssl_max_protocol_version", _VERSIONS)
    is_prismas = choice(given, "sslaccept", ("strict", "accept_invalid_certs"))
    if is_prismas and "sslcert" in given and "sslkey" not in given:
        # Prisma's sslcert is the server's authority.
        given.setdefault("sslrootcert", given.pop("sslcert"))
    return given


def _version(name: str) -> ssl.TLSVersion:
    return ssl.TLSVersion[name.replace(".", "_")]


@contextmanager
def _reading(parameter: str, expected: str) -> Iterator[None]:
    """Turn a failure to read a parameter's file into `BadParameter`."""
    try:
        yield
    except ssl.SSLError as error:
        raise BadParameter(f"{parameter} cannot be used: it must be {expected}") from error
    except OSError as error:
        raise BadParameter(f"{parameter} cannot be read: {error.strerror}") from error
