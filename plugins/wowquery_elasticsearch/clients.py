"""Makes a client from a store's settings."""

import ssl
from typing import Any
from urllib.parse import unquote, urlsplit

import msgspec
from elastic_transport import NodeConfig
from elasticsearch import AsyncElasticsearch
from elasticsearch.serializer import JsonSerializer

from wowquery.spi import StoreContext, Url
from wowquery_elasticsearch.options import SearchOptions

_PORT = 9200
_FORM = "write it as elasticsearch[+https]://[user[:password]@]host[:port][,host[:port]][/path]"


class _QuickJson(JsonSerializer):
    def json_loads(self, data: bytes) -> Any:
        return msgspec.json.decode(data)


def client_for(context: StoreContext, key: str, url: Url) -> AsyncElasticsearch:
    """`key` is the setting that holds the URL."""
    options: SearchOptions = context.options
    try:
        nodes, user, password = _parsed(url)
    except ValueError:
        raise context.refusal(key, f"{url} is no address of a search server: {_FORM}") from None
    if context.properties.password is not None:
        password = context.properties.password.reveal()
    if user and options.api_key:
        raise context.refusal("api-key", f"{key} names a user too: give only one of them")
    if password and not user and key == "url":
        raise context.refusal(key, f"there is a password but no user: {_FORM}")
    secure = nodes[0].scheme == "https"
    if not secure and (options.ca_certs or options.client_cert):
        raise context.refusal(key, "certificates are set, but it does not use TLS: add +https to the scheme")
    tls: dict[str, Any] = {"ssl_context": _tls(context, options)} if secure else {}
    return AsyncElasticsearch(
        nodes,
        api_key=options.api_key.reveal() if options.api_key else None,
        basic_auth=(user, password) if user else None,
        connections_per_node=max(context.properties.pool_size // len(nodes), 1),
        serializer=_QuickJson(),
        # One try for each node, or for a lone one a second, in case it had closed an idle connection.
        max_retries=max(len(nodes) - 1, 1),
        **tls,
    )


def _parsed(url: Url) -> tuple[list[NodeConfig], str, str]:
    parts = urlsplit(url.reveal())
    scheme = parts.scheme.partition("+")[2] or "http"
    hosts = [urlsplit(f"//{host}") for host in parts.netloc.rpartition("@")[2].split(",")]
    if (
        parts.query
        or parts.fragment
        or scheme not in ("http", "https")
        or not all(it.hostname for it in hosts)
    ):
        raise ValueError
    nodes = [NodeConfig(scheme, it.hostname or "", it.port or _PORT, parts.path) for it in hosts]
    return nodes, unquote(parts.username or ""), unquote(parts.password or "")


def _tls(context: StoreContext, options: SearchOptions) -> ssl.SSLContext:
    key = "ca-certs"
    try:
        tls = ssl.create_default_context(cafile=options.ca_certs)
        if options.client_cert:
            key = "client-cert"
            tls.load_cert_chain(options.client_cert, options.client_key)
    except OSError as error:
        raise context.refusal(key, f"cannot be loaded: {error.strerror}") from error
    if not options.verify_certs:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    return tls
