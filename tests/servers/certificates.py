"""Certificates for servers on loopback, and for their clients."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.servers.processes import HOST


def certificate(file, authority=None, *, host=HOST, days=1):
    """Writes one with its key, signed by the `authority` in another such file, and gives the file's name.

    With none it is an authority itself, and has no keyUsage, like the one that Elasticsearch 8 makes.
    """
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string(f"CN={file.stem}")
    issuer, signer = (name, key) if authority is None else _read(authority)
    life = now - timedelta(2), now + timedelta(days)
    signed = (
        x509.CertificateBuilder(issuer, name, key.public_key(), x509.random_serial_number(), *life)
        .add_extension(x509.BasicConstraints(ca=authority is None, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address(host))]), critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False
        )
        .sign(signer, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(signed.public_bytes(pem) + private)
    return str(file)


def _read(authority):
    pem = Path(authority).read_bytes()
    return x509.load_pem_x509_certificate(pem).subject, serialization.load_pem_private_key(pem, None)
