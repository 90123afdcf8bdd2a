"""Keys and certificates for one cluster. The authority's own key is never written down."""

import base64
import datetime
import ipaddress
import json
import ssl
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

LOOPBACK = "127.0.0.1"

_LIFETIME = datetime.timedelta(days=3650)


@dataclass(frozen=True)
class KeyPair:
    certificate: Path
    key: Path


class Pki:
    """A cluster's keys: one identity for all servers, and an administrator's for all clients.

    Finer identities would protect nothing: all parts run as one user, who can read every key.
    """

    def __init__(self, folder: Path) -> None:
        """Create the files in `folder`, which must not exist."""
        folder.mkdir(mode=0o700)
        self.authority = folder / "ca.crt"
        self.server = KeyPair(folder / "server.crt", folder / "server.key")
        self.client = KeyPair(folder / "client.crt", folder / "client.key")
        self.service_account_key = folder / "service-account.key"

        authority = _Authority()
        self.authority.write_bytes(_pem(authority.certificate))
        authority.issue(self.server, _name("gpujob-local"), ExtendedKeyUsageOID.SERVER_AUTH)
        authority.issue(
            self.client, _name("gpujob-admin", "system:masters"), ExtendedKeyUsageOID.CLIENT_AUTH
        )
        _write_key(self.service_account_key, _new_key())

    def client_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.authority)
        context.load_cert_chain(self.client.certificate, self.client.key)
        return context

    def server_context(self) -> ssl.SSLContext:
        return server_context(self.authority.parent)

    def write_kubeconfig(self, path: Path, server: str) -> None:
        """Write a kubeconfig that names no other file, so that a copy works anywhere."""

        def embedded(file: Path) -> str:
            return base64.b64encode(file.read_bytes()).decode()

        name = "gpujob-local"
        cluster = {"server": server, "certificate-authority-data": embedded(self.authority)}
        user = {
            "client-certificate-data": embedded(self.client.certificate),
            "client-key-data": embedded(self.client.key),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "current-context": name,
        }
        write_private(path, json.dumps(config, indent=2).encode() + b"\n")


def server_context(folder: Path) -> ssl.SSLContext:
    """Make a TLS context that accepts only the client certificate of the Pki in `folder`."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=folder / "ca.crt")
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_cert_chain(folder / "server.crt", folder / "server.key")
    return context


def write_private(path: Path, data: bytes) -> None:
    path.touch(mode=0o600)
    path.write_bytes(data)


class _Authority:
    """Issues certificates, with the key identifiers and usages that Python 3.13 insists on."""

    def __init__(self) -> None:
        self._key = _new_key()
        self._name = _name("gpujob-local-ca")
        usage = x509.KeyUsage(
            digital_signature=True,
            key_cert_sign=True,
            crl_sign=False,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            encipher_only=False,
            decipher_only=False,
        )
        self.certificate = (
            self._draft(self._name, self._key)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(usage, critical=True)
            .sign(self._key, hashes.SHA256())
        )

    def issue(self, pair: KeyPair, subject: x509.Name, usage: x509.ObjectIdentifier) -> None:
        key = _new_key()
        names = [x509.IPAddress(ipaddress.ip_address(LOOPBACK)), x509.DNSName("localhost")]
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        certificate = (
            self._draft(subject, key)
            .add_extension(x509.ExtendedKeyUsage([usage]), critical=False)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(issuer, critical=False)
            .sign(self._key, hashes.SHA256())
        )
        pair.certificate.write_bytes(_pem(certificate))
        _write_key(pair.key, key)

    def _draft(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey
    ) -> x509.CertificateBuilder:
        now = datetime.datetime.now(datetime.UTC)
        identifier = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
        return (
            x509.CertificateBuilder()
            .subject_name(subject)
            .issuer_name(self._name)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - datetime.timedelta(days=1))  # The clock may be set back.
            .not_valid_after(now + _LIFETIME)
            .add_extension(identifier, critical=False)
        )


def _name(common_name: str, *groups: str) -> x509.Name:
    return x509.Name(
        [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
        + [x509.NameAttribute(NameOID.COMMON_NAME, common_name)]
    )


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def _pem(certificate: x509.Certificate) -> bytes:
    return certificate.public_bytes(serialization.Encoding.PEM)


def _write_key(path: Path, key: ec.EllipticCurvePrivateKey) -> None:
    pem = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    write_private(path, pem)
