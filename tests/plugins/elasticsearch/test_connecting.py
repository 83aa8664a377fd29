"""URLs, credentials and TLS. The tests' server has no security of its own, so a proxy stands in for it."""

import ssl

import pytest
from elasticsearch import AsyncElasticsearch

from tests.plugins.elasticsearch.copies import Copy, strong
from tests.plugins.elasticsearch.proxy import Proxy
from tests.plugins.sql.shop import ids, save
from tests.servers.certificates import certificate
from tests.servers.processes import HOST, free_port
from wowquery import SettingsError, StorageFailed, StorageUnavailable
from wowquery.settings import StoreProperties, Url
from wowquery.spi.store import StoreContext
from wowquery.testing.kit.stored import LIVE
from wowquery_elasticsearch.settings import SearchOptions, client_for


async def served(copy, **keys):
    async with copy.plane(store=keys) as plane:
        await save(plane, "a")
        return ids(await strong(plane).list()) == ["a"]


async def test_an_api_key_goes_over_tls_to_a_server_that_is_trusted(copy, tmp_path):
    theirs, ours = certificate(tmp_path / "server.pem"), certificate(tmp_path / "client.pem")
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


@pytest.fixture
def strict(monkeypatch):
    """The checks that Python 3.13 makes by default."""

    def create(*arguments, create=ssl.create_default_context, **keywords):
        tls = create(*arguments, **keywords)
        tls.verify_flags |= ssl.VERIFY_X509_STRICT
        return tls

    monkeypatch.setattr(ssl, "create_default_context", create)


def showing(certificate):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    return tls


async def test_the_authority_that_elasticsearch_makes_for_itself_is_trusted(copy, tmp_path, strict):
    authority = certificate(tmp_path / "ca.pem")
    async with Proxy(copy.url, showing(certificate(tmp_path / "node.pem", authority))) as proxy:
        assert await served(copy, **{"url": proxy.url, "ca-certs": authority})


@pytest.mark.parametrize(
    ("flaw", "cause"),
    [
        ({"host": "127.0.0.2"}, "IP address mismatch"),
        ({"days": -1}, "certificate has expired"),
        ({"authority": None}, "self.signed certificate"),
    ],
)
async def test_a_flawed_certificate_is_refused_with_its_cause(sqlite_url, tmp_path, strict, flaw, cause):
    authority = certificate(tmp_path / "ca.pem")
    tls = showing(certificate(tmp_path / "node.pem", **{"authority": authority, **flaw}))
    async with Proxy(f"opensearch://{HOST}:{free_port()}", tls) as proxy:
        with pytest.raises(StorageUnavailable, match=f"no TLS connection.*{cause}"):
            await served(Copy(proxy.url, sqlite_url), **{"ca-certs": authority})
        with pytest.raises(StorageUnavailable, match=r"whether it needs \+https"):
            await served(Copy(f"opensearch://{proxy.address}", sqlite_url))


@pytest.mark.parametrize(
    ("url", "address"),
    [
        (f"elasticsearch+https://{HOST}", (443, "")),
        (f"opensearch+https://{HOST}:9243/", (9243, "")),
        (f"elasticsearch://{HOST}/search/", (9200, "/search")),
    ],
)
async def test_an_address_means_what_it_does_to_a_browser_but_for_the_plain_port(url, address):
    context = StoreContext("copy", StoreProperties(url=Url(url)), options=SearchOptions())
    [node] = client_for(context, "url", Url(url)).transport.node_pool.all()
    assert (node.config.port, node.config.path_prefix) == address


async def test_a_password_need_not_be_ascii(copy):
    async with Proxy(copy.url, authorization="Basic YW5uOnDDpOKCrA==") as proxy:
        assert await served(copy, url=f"elasticsearch://ann@{proxy.address}/", password="pä€")


async def test_a_query_url_that_reaches_other_records_is_refused(copy, proxy):
    with Copy(copy.url, copy.log_url) as other:
        async with other.views() as views:
            await views.view(LIVE)
        async with copy.views(**{"query-url": proxy.url}) as views:
            await views.view(LIVE)
            # As another cluster would, it gives the same alias to another index.
            proxy.renamed = {copy.index.partition(".")[0]: other.index.partition(".")[0]}
            with pytest.raises(SettingsError, match=r"query-url.*the same cluster"):
                await views.view(LIVE)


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
        ({"url": f"opensearch://{HOST}:1/rest@{HOST}"}, "%-encoded"),
        ({"url": f"https://{HOST}"}, r"write elasticsearch\+https:// in place of"),
        ({"query-url": f"https://ann:pass@{HOST}"}, "query-url.*no address of a search server"),
        ({"api-key": "key\n"}, "api-key.*line break"),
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
    for meta, message in ({"wowquery": 2}, "was altered"), ({"wowquery": 3}, "upgrade wowquery"):
        copy.ask("PUT", f"/{copy.index}/_mapping", {"_meta": {"prefix": copy.prefix, **meta}})
        with pytest.raises(StorageFailed, match=message):
            await served(copy)
