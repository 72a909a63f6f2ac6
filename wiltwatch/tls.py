"""A local certificate authority, and the TLS contexts that it signs for this machine's private addresses."""

import re
import socket
import ssl
import tempfile
from datetime import UTC, date, datetime, timedelta
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path

import psutil
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.core.permissions import create_private_directory, restrict_to_owner
from wiltwatch_models.core.atomic_write import write_atomically

AUTHORITY_FILE = "authority.pem"
# The authority's name constraints. Whoever obtains its key cannot impersonate a public site to a phone.
PERMITTED_NETWORKS = [
    IPv4Network(network)
    for network in ("192.168.0.0/16", "10.0.0.0/8", "172.16.0.0/12", "100.64.0.0/10", "127.0.0.0/8")
]
PERMITTED_DOMAINS = ["localhost", "local"]
AUTHORITY_LIFETIME = timedelta(days=20 * 365)
SERVER_LIFETIME = timedelta(days=30)
CLOCK_SKEW = timedelta(days=2)


def list_private_addresses() -> list[IPv4Address]:
    """Return this machine's addresses in `PERMITTED_NETWORKS`, in the order of those networks."""
    addresses = {
        IPv4Address(entry.address)
        for entries in psutil.net_if_addrs().values()
        for entry in entries
        if entry.family == socket.AF_INET
    }
    return [address for network in PERMITTED_NETWORKS for address in sorted(addresses) if address in network]


class LocalAuthority:
    """The authority stored in `directory`. It is created on first use."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._contexts: dict[tuple[date, tuple[IPv4Address, ...]], ssl.SSLContext] = {}
        path = directory / AUTHORITY_FILE
        create_private_directory(directory)
        if not path.exists():
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(_generate_authority_pem())
                restrict_to_owner(temporary_path)
        pem = path.read_bytes()
        try:
            self.certificate = x509.load_pem_x509_certificate(pem)
            key = serialization.load_pem_private_key(pem, password=None)
        except ValueError, TypeError:
            key = None
        if not isinstance(key, ec.EllipticCurvePrivateKey):
            raise InvalidInputError(
                f"{path} is not a certificate with its EC key. Restore it, or delete it and install the new "
                "certificate on every phone."
            )
        self._key = key

    @property
    def fingerprint(self) -> str:
        return self.certificate.fingerprint(hashes.SHA256()).hex(" ").upper()

    def create_server_context(self) -> ssl.SSLContext:
        """Return a context whose certificate is reissued daily, and when this machine's addresses change."""

        def select_context(connection: ssl.SSLSocket | ssl.SSLObject, *_arguments: object) -> None:
            connection.context = self._get_current_context()

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # OpenSSL calls this in every handshake, also when the client sends no server name.
        context.sni_callback = select_context
        return context

    def _get_current_context(self) -> ssl.SSLContext:
        addresses = list_private_addresses()
        cache_key = (datetime.now(UTC).date(), tuple(addresses))
        if cache_key not in self._contexts:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            # `load_cert_chain` reads only from files.
            with tempfile.TemporaryDirectory(dir=self._directory) as temporary_directory:
                path = Path(temporary_directory, "server.pem")
                names = [*map(x509.DNSName, _list_host_names()), *map(x509.IPAddress, addresses)]
                path.write_bytes(self.issue_server_pem(names))
                context.load_cert_chain(path)
            self._contexts = {cache_key: context}
        return self._contexts[cache_key]

    def issue_server_pem(self, names: list[x509.GeneralName]) -> bytes:
        """Return a new private key and its server certificate for `names`."""
        key = ec.generate_private_key(ec.SECP256R1())
        certificate = (
            _create_certificate_builder(_build_name("Wiltwatch server"), key, SERVER_LIFETIME)
            .issuer_name(self.certificate.subject)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(
                x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), critical=False
            )
            .sign(self._key, hashes.SHA256())
        )
        return _serialize_pem(key, certificate)


def _list_host_names() -> list[str]:
    label = socket.gethostname().partition(".")[0].lower()
    # A Windows computer name may contain characters that a certificate cannot.
    return ["localhost", f"{label}.local"] if re.fullmatch(r"[a-z0-9-]+", label) else ["localhost"]


def _generate_authority_pem() -> bytes:
    key = ec.generate_private_key(ec.SECP256R1())
    # The suffix distinguishes the authorities of several installations on one phone.
    suffix = x509.SubjectKeyIdentifier.from_public_key(key.public_key()).digest[:4].hex()
    name = _build_name(f"Wiltwatch {suffix}")
    key_usage = x509.KeyUsage(
        digital_signature=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=True,
        crl_sign=True,
        encipher_only=False,
        decipher_only=False,
    )
    permitted_names = [*map(x509.DNSName, PERMITTED_DOMAINS), *map(x509.IPAddress, PERMITTED_NETWORKS)]
    certificate = (
        _create_certificate_builder(name, key, AUTHORITY_LIFETIME)
        .issuer_name(name)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(key_usage, critical=True)
        .add_extension(x509.NameConstraints(permitted_names, excluded_subtrees=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    return _serialize_pem(key, certificate)


def _build_name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _create_certificate_builder(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, lifetime: timedelta
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - CLOCK_SKEW)
        .not_valid_after(now + lifetime)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    )


def _serialize_pem(key: ec.EllipticCurvePrivateKey, certificate: x509.Certificate) -> bytes:
    encoding = serialization.Encoding.PEM
    key_pem = key.private_bytes(encoding, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return key_pem + certificate.public_bytes(encoding)
