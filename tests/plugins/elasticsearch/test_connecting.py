"""URLs, credentials and TLS. The tests' server has no security of its own, so a proxy stands in for it."""

import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from elasticsearch import AsyncElasticsearch

from tests.plugins.elasticsearch.inside import Copy, strong
from tests.plugins.elasticsearch.proxy import Proxy
from tests.plugins.sql.shop import ids, save
from tests.servers.processes import HOST, free_port
from wowquery import SettingsError, StorageFailed, StorageUnavailable


def self_signed(file):
    """A certificate for loopback, with its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string(f"CN={file.stem}")
    signed = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address(HOST))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(signed.public_bytes(pem) + private)
    return str(file)


async def served(copy, **keys):
    async with copy.plane(store=keys) as plane:
        await save(plane, "a")
        return ids(await strong(plane).list()) == ["a"]


async def test_an_api_key_goes_over_tls_to_a_server_that_is_trusted(copy, tmp_path):
    theirs, ours = self_signed(tmp_path / "server.pem"), self_signed(tmp_path / "client.pem")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=ours)
    tls.load_cert_chain(theirs)
    async with Proxy(copy.url, tls, "ApiKey c2VjcmV0") as proxy:
        keys = {"url": proxy.url, "api-key": "c2VjcmV0"}
        with pytest.raises(StorageUnavailable, match=r"no TLS connection.*ca-certs"):
            await served(copy, **keys)
        assert not proxy.targets
        with pytest.raises(StorageFailed, match=r"denied access.*api-key") as raised:
            await served(copy, **keys | {"api-key": "d3Jvbmc=", "ca-certs": theirs})
        assert "d3Jvbmc=" not in str(raised.value)
        assert await served(copy, **keys | {"ca-certs": theirs})
        assert await served(copy, **keys | {"verify-certs": False})
        tls.verify_mode = ssl.CERT_REQUIRED
        with pytest.raises(StorageUnavailable):
            await served(copy, **keys | {"ca-certs": theirs})
        assert await served(copy, **keys | {"ca-certs": theirs, "client-cert": ours})


async def test_a_password_comes_from_the_url_its_own_key_or_the_applications_client(copy):
    async with Proxy(copy.url, authorization="Basic YW5uOnBAc3M=") as proxy:
        assert await served(copy, url=f"elasticsearch://ann:p%40ss@{proxy.address}")
        assert await served(copy, url=f"elasticsearch://ann@{proxy.address}", password="p@ss")
        async with AsyncElasticsearch(f"http://{proxy.address}", basic_auth=("ann", "p@ss")) as client:
            plane = copy.plane(store={"url": proxy.url})
            plane.container.clients.override({"copy": client})
            async with plane:
                assert await strong(plane).count() == 1


async def test_a_node_that_is_down_is_passed_over_and_queries_may_have_their_own(copy, proxy):
    nodes = f"opensearch://{HOST}:{free_port()},{copy.url.partition('://')[2]}"
    async with copy.plane(store={"url": nodes, "query-url": proxy.url}) as plane:
        await save(plane, "a")
        assert ids(await strong(plane).list()) == ["a"]
        assert not any("_search" in target for target in proxy.targets)
        assert ids(await plane.api.trusted().snapshots("shop.order").list()) == ["a"]
        assert sum("_search" in target for target in proxy.targets) == 1


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"url": f"opensearch://{HOST}:port"}, "no address of a search server"),
        ({"url": f"opensearch+ftp://{HOST}"}, "no address of a search server"),
        ({"url": f"opensearch://ann:pass@{HOST}", "api-key": "key"}, "only one of them"),
        ({"password": "pass"}, "a password but no user"),
        ({"ca-certs": "ca.pem"}, "does not use TLS"),
        ({"url": f"opensearch+https://{HOST}", "ca-certs": "missing.pem"}, "ca-certs.*cannot be loaded"),
        ({"client-key": "key.pem"}, "without client-cert"),
        ({"replicas": -1}, "replicas"),
        ({"prefix": "p" * 101}, "at most 100"),
    ],
)
async def test_settings_that_cannot_work_are_refused_before_connecting(sqlite_url, keys, message):
    with pytest.raises(SettingsError, match=message):
        await served(Copy(f"opensearch://{HOST}:{free_port()}", sqlite_url), **keys)


async def test_it_holds_no_log(copy):
    with pytest.raises(SettingsError, match="cannot hold a log"):
        await served(Copy(copy.url, copy.url))


async def test_a_newer_format_and_an_altered_index_are_refused(copy):
    assert await served(copy)
    for meta, message in ({"wowquery": 1}, "was altered"), ({"wowquery": 2}, "upgrade wowquery"):
        copy.ask("PUT", f"/{copy.index}/_mapping", {"_meta": {"prefix": copy.prefix, **meta}})
        with pytest.raises(StorageFailed, match=message):
            await served(copy)
