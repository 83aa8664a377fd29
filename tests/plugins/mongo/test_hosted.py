"""URLs as Atlas hands them out. DNS is answered in this process."""

import re
from urllib.parse import quote

import dns.asyncresolver
import dns.rdata
import dns.resolver
import pytest
from motor.motor_asyncio import AsyncIOMotorClient
from pymongo import AsyncMongoClient

from tests.plugins.logged import logged
from tests.plugins.sql.shop import ids, order_type, plane_on, save, snapshots
from tests.servers.mongo import Hosted
from tests.servers.processes import HOST
from wowquery import SettingsError, StorageFailed, StorageUnavailable
from wowquery.testing.kit.harness import unique

# The driver wants a cluster's hosts in its domain. 127.0.0.1 is in this one, and needs no lookup.
CLUSTER = "cluster0.0.0.1"
OPTIONS = "retryWrites=true&w=majority&appName=Cluster0"

bare = order_type()
drivers = pytest.mark.parametrize("driver", ["pymongo", "motor"])


class Answer(list):
    rrset = None


@pytest.fixture(autouse=True)
def records(monkeypatch):
    """The text of each kind of record, or the error that its lookup ends in."""
    records = {"SRV": dns.resolver.NXDOMAIN(), "TXT": dns.resolver.NoAnswer()}

    def resolve(name, kind, **_):
        if isinstance(records[kind], Exception):
            raise records[kind]
        return Answer([dns.rdata.from_text("IN", kind, records[kind])])

    async def resolve_later(*question, **keywords):
        return resolve(*question, **keywords)

    monkeypatch.setattr(dns.resolver, "resolve", resolve)
    monkeypatch.setattr(dns.asyncresolver, "resolve", resolve_later)
    return records


@pytest.fixture(scope="module")
def server(real_server):
    with Hosted() as server:
        yield server


@pytest.fixture
def url(server, records):
    records.update(SRV=f"0 0 {server.port} {HOST}.", TXT=f'"authSource=admin&replicaSet={server.name}"')
    user = f"ann:{quote(server.password, safe='')}"
    return f"mongodb+srv://{user}@{CLUSTER}/{unique()}?{OPTIONS}&tlsCAFile={server.authority}"


async def serves(plane):
    async with plane:
        await save(plane, "a")
        return ids(await snapshots(plane).list()) == ["a"]


@drivers
async def test_it_connects(url, driver):
    assert await serves(plane_on(url, bare, store={"driver": driver}))


@pytest.mark.parametrize("client_type", [AsyncMongoClient, AsyncIOMotorClient])
async def test_the_applications_client_need_not_have_connected(url, client_type):
    client, plane = client_type(url), plane_on(url, bare)
    plane.container.clients.override({"main": client})
    assert await serves(plane)
    if closing := client.close():
        await closing


@drivers
async def test_the_password_setting_serves_both_urls_as_it_is(server, url, driver):
    url = re.sub("ann:.*@", "ann:<db_password>@", url)
    queries = re.sub(r"/\w+\?", "/?readPreference=secondaryPreferred&", url)
    store = {"driver": driver, "query-url": queries}
    assert await serves(plane_on(url, bare, store={**store, "password": server.password}))
    with pytest.raises(StorageFailed, match="authentication failed") as raised:
        await serves(plane_on(url, bare, store={**store, "password": "hunter"}))
    assert "hunter" not in logged(raised.value)


async def test_the_url_that_is_advised_for_one_with_no_database_connects(server, url, records):
    records["TXT"] = dns.resolver.NoAnswer()
    with pytest.raises(SettingsError, match="names no usable database") as raised:
        plane_on(re.sub(r"/\w+\?", "/?", url), bare).container.stores()
    [advised] = re.findall(r"write (\S+),", str(raised.value))
    options = f"{OPTIONS}&tlsCAFile={server.authority}&authSource=admin"
    assert advised == f"mongodb+srv://ann:***@{CLUSTER}/DATABASE?{options}"
    assert await serves(
        plane_on(advised.replace("DATABASE", unique()), bare, store={"password": server.password})
    )


@pytest.mark.parametrize("rest", ["ann@db/?authSource=staff", "ann@db/?authMechanism=MONGODB-X509", "db"])
async def test_no_auth_source_is_advised_where_the_database_does_not_change_it(rest):
    with pytest.raises(SettingsError, match="db/DATABASE") as raised:
        plane_on(f"mongodb+srv://{rest}", bare).container.stores()
    assert "authSource=admin" not in str(raised.value)


async def test_a_certificate_that_is_not_trusted_is_named(url):
    with pytest.raises(StorageUnavailable, match="certificate verify failed"):
        await serves(plane_on(re.sub("tlsCAFile=.*", "serverSelectionTimeoutMS=1000", url), bare))


@drivers
@pytest.mark.parametrize(
    ("answers", "error", "message"),
    [
        ({}, StorageUnavailable, "DNS.*does not exist"),
        ({"SRV": dns.resolver.LifetimeTimeout(timeout=1, errors=[])}, StorageUnavailable, "DNS.*expired"),
        (
            {"SRV": f"0 0 1 {HOST}.", "TXT": dns.resolver.NoNameservers()},
            StorageUnavailable,
            "DNS.*nameservers",
        ),
        ({"SRV": "0 0 1 localhost."}, SettingsError, "Invalid SRV host"),
    ],
)
async def test_a_lookup_that_fails_says_how(records, driver, answers, error, message):
    records.update(answers)
    with pytest.raises(error, match=rf"wow\.stores\.main\.url.*{message}") as raised:
        await serves(plane_on(f"mongodb+srv://ann:hunter@{CLUSTER}/shop?{OPTIONS}", store={"driver": driver}))
    assert "hunter" not in logged(raised.value)
