"""URLs as libpq reads them and as hosts hand them out, on a server with TLS."""

import os
import socket
import traceback
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import quote

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from hypothesis import example, given
from hypothesis import strategies as st

from tests.plugins.sql.shop import plane_on
from tests.servers.certificates import certificate
from tests.servers.postgres import PostgresServer, execute
from tests.servers.processes import HOST
from wowquery import SettingsError, StorageFailed, StorageUnavailable
from wowquery_sql.postgresql.urls import BadParameter, parameters

ODD = "xyzzy@/?#[]:&=+ é100%"
PEM = serialization.Encoding.PEM


class TlsServer(PostgresServer):
    """The role `client` needs its certificate. The others have passwords."""

    def prepare(self):
        super().prepare()
        authority = certificate(self.folder / "authority.pem")
        certificate(self.folder / "stranger.pem")
        for name in "server", "client":
            Path(certificate(self.folder / f"{name}.pem", authority)).chmod(0o600)
        locked = serialization.BestAvailableEncryption(b"xyzzy+1")
        key = self._key("client").private_bytes(PEM, serialization.PrivateFormat.PKCS8, locked)
        (self.folder / "locked.key").write_bytes(key)
        self._revoke("server")
        self._revoke("client")
        rules = self.folder / "data/pg_hba.conf"
        rules.write_text(f"hostssl all client {HOST}/32 cert\n{rules.read_text()}")
        own = self.folder / "server.pem"
        self.settings |= {"ssl": "on", "ssl_cert_file": own, "ssl_key_file": own, "ssl_ca_file": authority}

    def _key(self, name):
        return serialization.load_pem_private_key((self.folder / f"{name}.pem").read_bytes(), None)

    def _revoke(self, name):
        revoked = x509.load_pem_x509_certificate((self.folder / f"{name}.pem").read_bytes())
        before = datetime.now(UTC) - timedelta(1)
        entry = x509.RevokedCertificateBuilder(revoked.serial_number, before).build()
        crl = x509.CertificateRevocationListBuilder(
            revoked.issuer, before, before + timedelta(2), [], [entry]
        )
        signed = crl.sign(self._key("authority"), hashes.SHA256())
        (self.folder / f"{name}.crl").write_bytes(signed.public_bytes(PEM))


@pytest.fixture(scope="module")
def server(real_server):
    with TlsServer() as server, socket.socket() as closed:
        closed.bind((HOST, 0))
        server.closed_port = closed.getsockname()[1]
        execute(server.url, "CREATE ROLE client SUPERUSER LOGIN")
        for role in "app", "postgres.project", "app@server":
            execute(server.url, f"""CREATE ROLE "{role}" SUPERUSER LOGIN PASSWORD '{ODD}'""")
        yield server


@pytest.fixture(autouse=True)
def no_libpq_defaults(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)


@pytest.fixture
def public_authority(server, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(server.folder / "authority.pem"))


def filled(server, url):
    url = f"postgresql://app:{{password}}@{{at}}/postgres{url}" if url.startswith("?") else url
    return url.format(
        at=f"{HOST}:{server.port}",
        host=HOST,
        port=server.port,
        closed=server.closed_port,
        files=server.folder,
        socket=quote(str(server.folder), safe=""),
        password=quote(ODD, safe=""),
        pasted=ODD,
    )


async def is_encrypted(server, url):
    async with plane_on(filled(server, url)) as plane:
        database = plane.container.stores()["main"].database
        [(ssl,)] = await database.fetch("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()", (), True)
    return ssl


async def refusal(server, url, kind):
    with pytest.raises(kind) as refused:
        await is_encrypted(server, url)
    assert "xyzzy" not in "".join(traceback.format_exception(refused.value))
    return str(refused.value)


CLIENT = "postgresql://client@{at}/postgres?"
ENCRYPTED = {
    "neon": "?sslmode=require&channel_binding=require",
    "supabase": "postgres://postgres.project:{pasted}@{at}/postgres?sslmode=require&supa=base-pooler.x",
    "rds": "?sslmode=verify-full&sslrootcert={files}/authority.pem",
    "cloud sql": CLIENT + "sslmode=verify-ca&sslrootcert={files}/authority.pem&sslcert={files}/client.pem",
    "azure": "postgresql://app@server:{pasted}@{at}/postgres?sslmode=require",
    "azure's query": "postgresql://{at}/postgres?user=app@server&password={password}&ssl=true",
    "heroku": "postgres://app:{password}@{at}/postgres",
    "node": "?sslmode=no-verify",
    "digitalocean": "?sslmode=require",
    "prisma": "?schema=public&socket_timeout=5&sslaccept=strict&sslcert={files}/authority.pem",
    "system": CLIENT + "sslrootcert=system&sslcert={files}/client.pem&sslkey={files}/client.pem",
    "sslpassword": CLIENT + "sslcert={files}/client.pem&sslkey={files}/locked.key&sslpassword=xyzzy+1",
    "direct": "?sslrootcert=system&sslnegotiation=direct&gssencmode=disable",
    "sslcrl": "?sslmode=verify-full&sslrootcert=system&sslcrl={files}/client.crl",
    "port": "postgresql://app:{password}@{host}:{closed}/other?port={port}&dbname=postgres",
    "sqlalchemy": "postgresql+asyncpg://app:{password}@/postgres?host={host}:{closed}&host={at}",
}


@pytest.mark.parametrize("shape", ENCRYPTED)
async def test_a_url_opens_with_tls(server, public_authority, shape):
    assert await is_encrypted(server, ENCRYPTED[shape])


@pytest.mark.parametrize(
    "url",
    [
        "?sslmode=disable",
        "postgresql://app:{password}@{host}:{closed}/postgres?host={files}&port={port}",
        "postgresql://app:{password}@{socket}:{port}/postgres?sslmode=verify-full",
        "postgresql+pg8000://app:{password}@/postgres?unix_sock={files}/.s.PGSQL.{port}",
    ],
)
async def test_a_url_opens_without_tls(server, url):
    assert not await is_encrypted(server, url)


@pytest.mark.parametrize(
    ("url", "named"),
    [
        ("?sslmode=require&channel_binding=require", "channel_binding=require against sslrootcert=system"),
        ("?sslaccept=strict", "sslaccept=strict"),
        ("?sslmode=require&sslrootcert=system", "sslrootcert=system"),
        ("?sslmode=require&sslrootcert={files}/stranger.pem", "stranger.pem"),
        ("?sslmode=verify-ca&sslrootcert={files}/authority.pem&sslcrl={files}/server.crl", "revoked"),
        ("?host=localhost&channel_binding=require&sslrootcert={files}/authority.pem", "Hostname mismatch"),
    ],
)
async def test_a_server_that_is_not_proven_is_refused(server, url, named):
    assert named in await refusal(server, url, StorageUnavailable)


@pytest.mark.parametrize(
    ("url", "named"),
    [
        ("?sslmode=verify-full", "sslrootcert=system"),
        ("?sslmode=require&sslrootcert={files}/none.pem", "none.pem cannot be read"),
        ("?sslmode=require&sslrootcert={files}/password", "password cannot be used"),
        ("?sslcert={files}/client.pem&sslkey={files}/none.key", "sslkey="),
        ("?sslcert={files}/client.pem&sslkey={files}/locked.key&sslpassword=xyzzy", "sslpassword"),
        ("?sslmode=require&sslcrl={files}/server.crl", "sslcrl needs"),
        ("?sslmod=verify-full", "sslmod is not"),
        ("?sslmode=disable&channel_binding=require", "channel_binding=require needs TLS"),
        ("?host={files}&channel_binding=require", "channel_binding=require needs TLS"),
        ("?channel_binding=required", "channel_binding must be"),
        ("?gssencmode=require", "gssencmode"),
        ("?require_auth=scram-sha-256", "require_auth"),
        ("?sslnegotiation=direct", "sslnegotiation"),
        ("?port=xyzzy", "port must"),
        ("?connect_timeout=soon", "connect_timeout"),
        ("?pwd=xyzzy", '"pwd"'),
        ("?password=a&xyzzy", "%26"),
        ("postgresql://app:xyzzy/xyzzy@{at}", "%-encoded"),
        ("?shop.user=xyzzy@{at}/postgres", "%-encoded"),
    ],
)
async def test_a_parameter_that_cannot_be_met_is_named(server, url, named):
    message = await refusal(server, url, SettingsError)
    assert "wow.stores.main.url" in message
    assert named in message


async def test_a_wrong_password_is_not_shown(server):
    url = "postgresql://app:xyzzy@xyzzy/xyzzy?xyzzy@{at}/postgres"
    assert "password authentication failed" in await refusal(server, url, StorageFailed)


async def test_demands_in_the_environment_and_in_a_service_hold(server, monkeypatch, tmp_path):
    (tmp_path / ".pg_service.conf").write_text("[shop]\nsslmode=verify-full\nsslrootcert=system\n")
    assert "sslrootcert=system" in await refusal(server, "?service=shop", StorageUnavailable)
    monkeypatch.setenv("PGCHANNELBINDING", "require")
    assert "channel_binding" in await refusal(server, "?sslmode=require", StorageUnavailable)
    (tmp_path / ".postgresql").mkdir()
    (tmp_path / ".postgresql/root.crt").symlink_to(server.folder / "authority.pem")
    assert await is_encrypted(server, "?sslmode=require")


@given(st.text(min_size=1))
def test_any_encoded_password_is_read(password):
    assert parameters(f"postgresql://app:{quote(password, safe='')}@db/shop")["password"] == password


@given(st.text("ab1@/?#:&=+[],", min_size=1, max_size=8), st.sampled_from(["", "?sslmode=require"]))
@example("1/a", "")
@example("a@b?a=1", "")
def test_a_pasted_password_is_read_or_refused_but_never_taken_for_the_host(password, query):
    try:
        found = parameters(f"postgresql://app:{password}@db:6543/shop{query}")
    except BadParameter:
        return
    assert [found[name] for name in ("password", "host", "port", "dbname")] == [
        password,
        "db",
        "6543",
        "shop",
    ]
