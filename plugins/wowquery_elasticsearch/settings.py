"""The search store's own settings, and the client that is made from them and from its URL."""

import re
import ssl
from base64 import b64encode
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import unquote, urlsplit

import msgspec
from elastic_transport import NodeConfig
from elasticsearch import AsyncElasticsearch
from elasticsearch.serializer import JsonSerializer

from wowquery.settings import Doc, Positive, Properties, Secret, Url
from wowquery.settings.properties import ByteSize
from wowquery.spi.store import StoreContext

_PORTS = {"http": 9200, "https": 443}
_URL_ADVICE = (
    "write it as elasticsearch[+https]://[user[:password]@]host[:port][,host[:port]][/path], "
    "with special characters %-encoded"
)


class SearchOptions(Properties):
    """The settings that a search store adds under `wow.stores.<name>`."""

    api_key: Annotated[Secret | None, Doc("An API key, in its encoded form.")] = None
    ca_certs: Annotated[Path | None, Doc("A PEM file of the authorities to trust.")] = None
    client_cert: Annotated[Path | None, Doc("A PEM file of the certificate to show the server.")] = None
    client_key: Annotated[Path | None, Doc("Its private key, unless that file holds it too.")] = None
    verify_certs: Annotated[bool, Doc("Whether the server's certificate is checked.")] = True
    shards: Annotated[int, Positive, Doc("Primary shards of each new index.")] = 1
    replicas: Annotated[int | None, Doc("Replicas of each new index. Unset, the server decides.")] = None
    request_timeout: Annotated[
        timedelta, Positive, Doc("How long to wait for a new index, or for a query's next page.")
    ] = timedelta(seconds=60)
    max_scanned: Annotated[
        int, Positive, Doc("The most records that one query may examine in this process.")
    ] = 1_000_000
    max_document_size: Annotated[
        ByteSize, Positive, Doc("A record whose document would be larger is left out of the copy.")
    ] = ByteSize(32 * 1024 * 1024)

    def conflicts(self) -> Iterator[tuple[str, str]]:
        if self.client_key and not self.client_cert:
            yield "client-key", "is of no use without client-cert"
        if self.api_key and not re.fullmatch("[!-~]+", self.api_key.reveal()):
            yield "api-key", "holds a space, a line break or the like: give only its encoded form"


def client_for(context: StoreContext, key: str, url: Url) -> AsyncElasticsearch:
    """Make a client, with its credentials and TLS. `key` is the setting that holds the URL, for errors."""
    options: SearchOptions = context.options
    try:
        nodes, user, password = _parse_url(url)
    except ValueError:
        raise context.refusal(key, f"{url} is no address of a search server: {_URL_ADVICE}") from None
    if context.properties.password is not None:
        password = context.properties.password.reveal()
    if user and options.api_key:
        raise context.refusal("api-key", f"{key} names a user too: give only one of them")
    if password and not user and key == "url":
        raise context.refusal(key, f"there is a password but no user: {_URL_ADVICE}")
    secure = nodes[0].scheme == "https"
    if not secure and (options.ca_certs or options.client_cert):
        raise context.refusal(key, "certificates are set, but it does not use TLS: add +https to the scheme")
    tls: dict[str, Any] = {"ssl_context": _tls_context(context, options)} if secure else {}
    return AsyncElasticsearch(
        nodes,
        api_key=options.api_key.reveal() if options.api_key else None,
        # Encoded here, since the client fails on a user or a password that is not ASCII.
        basic_auth=b64encode(f"{user}:{password}".encode()).decode() if user else None,
        connections_per_node=max(context.properties.pool_size // len(nodes), 1),
        meta_header=False,
        serializer=_MsgspecSerializer(),
        # One try for each node, or for a lone one a second, in case it had closed an idle connection.
        max_retries=max(len(nodes) - 1, 1),
        **tls,
    )


def _parse_url(url: Url) -> tuple[list[NodeConfig], str, str]:
    """The nodes, user and password of a URL. Raises `ValueError` if it is not of the store's form."""
    parts = urlsplit(url.reveal())
    kind, _, scheme = parts.scheme.partition("+")
    scheme = scheme or "http"
    hosts = [urlsplit(f"//{host}") for host in parts.netloc.rpartition("@")[2].split(",")]
    if (
        parts.query
        or parts.fragment
        or "@" in parts.path
        or kind in _PORTS
        or scheme not in _PORTS
        or not all(it.hostname for it in hosts)
    ):
        raise ValueError
    path = parts.path.rstrip("/")
    nodes = [NodeConfig(scheme, it.hostname or "", it.port or _PORTS[scheme], path) for it in hosts]
    return nodes, unquote(parts.username or ""), unquote(parts.password or "")


def _tls_context(context: StoreContext, options: SearchOptions) -> ssl.SSLContext:
    key = "ca-certs"
    try:
        tls = ssl.create_default_context(cafile=options.ca_certs)
        if options.client_cert:
            key = "client-cert"
            # With no password given, OpenSSL would wait for one on the terminal.
            tls.load_cert_chain(options.client_cert, options.client_key, password="")
    except OSError as error:
        reason = "give PEM, with no passphrase" if isinstance(error, ssl.SSLError) else "check the path"
        raise context.refusal(key, f"cannot be loaded ({error.strerror}): {reason}") from error
    if options.ca_certs:
        # Python 3.13 sets this, and so refuses the authority that Elasticsearch 8 makes, which has no
        # keyUsage. The chain, its dates and the host's name are checked without it.
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not options.verify_certs:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    return tls


class _MsgspecSerializer(JsonSerializer):
    """Decodes replies with msgspec, which is faster than the client's own JSON."""

    def json_loads(self, data: bytes) -> Any:
        try:
            return msgspec.json.decode(data)
        except msgspec.DecodeError as error:
            # The client expects a `ValueError`, which msgspec's error is only since 0.21.
            raise ValueError from error
