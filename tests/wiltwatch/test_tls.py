"""`wiltwatch serve --https-port` and its certificate authority. OpenSSL verifies the certificates."""

import hashlib
import os
import signal
import ssl
import sys
from contextlib import suppress
from datetime import datetime, timedelta
from html import unescape
from ipaddress import IPv4Address, ip_address

import httpx2
import pytest
import segno
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from testing.deployment import Deployment
from testing.services import find_free_port
from wiltwatch import tls
from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_web.certificate import LocalHttps


@pytest.fixture
def authority(tmp_path):
    return tls.LocalAuthority(tmp_path / "tls")


def perform_handshake(authority, server_context, host):
    """Connect through memory buffers, with no socket, and return the verified server certificate."""
    client_context = ssl.create_default_context(cadata=authority.certificate.public_bytes(Encoding.DER))
    to_client, to_server = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = client_context.wrap_bio(to_client, to_server, server_hostname=host)
    server = server_context.wrap_bio(to_server, to_client, server_side=True)
    for peer in (client, server):
        with suppress(ssl.SSLWantReadError):
            peer.do_handshake()
    client.do_handshake()
    return client.getpeercert()


def test_serve_offers_https_with_downloadable_certificate_and_stops_on_sigterm(tmp_path):
    https_port = find_free_port()
    with Deployment(tmp_path, serve_options=["--https-port", str(https_port)]) as deployment:
        response = httpx2.get(f"{deployment.url}/ui/wiltwatch.crt", trust_env=False)
        assert response.headers["content-type"] == "application/x-x509-ca-cert"
        assert x509.load_der_x509_certificate(response.content).subject.rfc4514_string().startswith("CN=Wilt")
        fingerprint = hashlib.sha256(response.content).digest().hex(" ").upper()
        html = httpx2.get(f"{deployment.url}/ui/certificate", trust_env=False).text
        assert fingerprint in html
        assert f'href="https://127.0.0.1:{https_port}/ui/phone"' in html
        assert "Phones cannot reach this server" in html
        with httpx2.Client(
            verify=ssl.create_default_context(cadata=response.content),
            headers={"Authorization": f"Bearer {deployment.create_api_key('reviewer', 'Mei')}"},
            trust_env=False,
        ) as client:
            assert client.get(f"https://127.0.0.1:{https_port}/me").json()["name"] == "Mei"
        os.kill(deployment.server.process.pid, signal.SIGTERM)
        assert deployment.server.process.wait(60) == 0
        log = deployment.server.log_path.read_text()
        assert fingerprint in log
        assert "Traceback" not in log


def test_certificate_page_names_the_option_when_https_is_disabled(anonymous_client):
    assert "--https-port 8443" in anonymous_client.get("/ui/certificate").text
    assert anonymous_client.get("/ui/wiltwatch.crt").status_code == 404


def test_certificate_page_shows_network_address_when_opened_on_the_server(app, anonymous_client, monkeypatch):
    monkeypatch.setattr(app.state, "local_https", LocalHttps(8443, b"", "", lambda: ["192.168.1.20"]))
    html = anonymous_client.get("/ui/certificate", headers={"Host": "localhost:8000"}).text
    page_url = "http://192.168.1.20:8000/ui/certificate"
    assert f"<code>{page_url}</code>" in html
    assert segno.make_qr(page_url).svg_data_uri(scale=5) in unescape(html)


def test_authority_is_reused_and_private(authority, tmp_path):
    assert tls.LocalAuthority(tmp_path / "tls").certificate == authority.certificate
    if sys.platform != "win32":
        assert (tmp_path / "tls" / "authority.pem").stat().st_mode & 0o077 == 0


def test_corrupt_authority_is_reported_and_not_replaced(tmp_path):
    (path := tmp_path / "authority.pem").write_text("truncated")
    with pytest.raises(InvalidInputError, match=r"authority\.pem is not a certificate"):
        tls.LocalAuthority(tmp_path)
    assert path.read_text() == "truncated"


def test_server_certificate_follows_address_changes(authority, monkeypatch):
    monkeypatch.setattr(tls.socket, "gethostname", lambda: "林业站-PC")
    context = authority.create_server_context()
    for address in ("192.168.1.20", "10.4.0.7"):
        monkeypatch.setattr(tls, "list_private_addresses", lambda value=address: [IPv4Address(value)])
        certificate = perform_handshake(authority, context, address)
        assert certificate["subjectAltName"] == (("DNS", "localhost"), ("IP Address", address))


def test_server_certificate_is_renewed_daily(authority, monkeypatch):
    class NextDay(datetime):
        @classmethod
        def now(cls, tz):
            return datetime.now(tz) + timedelta(days=1)

    def read_expiry_s():
        return ssl.cert_time_to_seconds(perform_handshake(authority, context, "localhost")["notAfter"])

    context = authority.create_server_context()
    first_expiry_s = read_expiry_s()
    monkeypatch.setattr(tls, "datetime", NextDay)
    assert read_expiry_s() - first_expiry_s >= 24 * 3600


@pytest.mark.parametrize(
    "name",
    [
        x509.DNSName("bank.example"),
        x509.IPAddress(ip_address("203.0.113.5")),
        x509.IPAddress(ip_address("2001:db8::1")),
    ],
)
def test_authority_cannot_sign_for_public_names(authority, tmp_path, name):
    (path := tmp_path / "server.pem").write_bytes(authority.issue_server_pem([name]))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    with pytest.raises(ssl.SSLCertVerificationError, match="permitted subtree violation"):
        perform_handshake(authority, context, str(name.value))
