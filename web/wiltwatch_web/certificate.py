"""The public page from which a phone installs the local certificate authority's certificate."""

from collections.abc import Callable
from dataclasses import dataclass

import segno
from fastapi import APIRouter, Request, Response

from wiltwatch_app.api.authentication import CERTIFICATE_FILE_PATH, CERTIFICATE_PATH
from wiltwatch_app.core.errors import NotFoundError
from wiltwatch_web.rendering import render_page

router = APIRouter()


@dataclass(frozen=True)
class LocalHttps:
    """The HTTPS listener of `wiltwatch serve --https-port`, as `app.state.local_https`."""

    port: int
    certificate_der: bytes
    fingerprint: str
    # Returns the addresses at which other devices can reach the server now.
    list_addresses: Callable[[], list[str]]


@router.get(CERTIFICATE_PATH)
def show_certificate_page(request: Request) -> Response:
    https: LocalHttps | None = request.app.state.local_https
    page_url = request.url.replace(query="")
    is_loopback = page_url.hostname in ("localhost", "127.0.0.1", "::1")
    page_urls = (
        [page_url.replace(hostname=address) for address in https.list_addresses()]
        if https and is_loopback
        else [page_url]
    )
    phone_url = page_url.replace(path="/ui/phone")
    return render_page(
        request,
        "certificate.html",
        https=https,
        phone_url=phone_url.replace(scheme="https", port=https.port) if https else phone_url,
        qr_codes={url: segno.make_qr(url).svg_data_uri(scale=5) for url in map(str, page_urls)},
    )


@router.get(CERTIFICATE_FILE_PATH)
def download_certificate(request: Request) -> Response:
    https: LocalHttps | None = request.app.state.local_https
    if https is None:
        raise NotFoundError("https_not_enabled", t"The server was started without --https-port.")
    # iOS offers to install a certificate only with this media type.
    return Response(
        https.certificate_der, media_type="application/x-x509-ca-cert", headers={"Cache-Control": "no-store"}
    )
