"""The crew's phone page. It holds no order data: its script stores that on the phone."""

from fastapi import APIRouter, Request, Response

from wiltwatch_app.api.dependencies import Crew
from wiltwatch_app.fieldwork import photos
from wiltwatch_web import static_files
from wiltwatch_web.rendering import render_page

router = APIRouter()

_ENTRY_MODULE = "js/pages/phone.js"
_STYLE_SHEETS = [
    "leaflet/leaflet.css",
    *(f"css/{name}.css" for name in ("base", "controls", "content", "phone")),
]
_OTHER_ASSETS = ["leaflet/leaflet.js", "phone.webmanifest", "icon.svg", "icon-192.png", "icon-512.png"]


@router.get(static_files.SERVICE_WORKER_SCOPE)
def show_phone_page(_caller: Crew, request: Request) -> Response:
    base_url = static_files.get_base_url()
    asset_paths = [*static_files.list_module_graph(_ENTRY_MODULE), *_STYLE_SHEETS, *_OTHER_ASSETS]
    data = {
        "assetUrls": [f"{base_url}/{path}" for path in asset_paths],
        "serviceWorkerUrl": f"{base_url}/{static_files.SERVICE_WORKER_PATH}",
        "photoLimits": {
            "maxBytes": photos.MAX_PHOTO_BYTES,
            "maxCount": photos.MAX_PHOTOS_PER_RECORD,
            "maxPixelCount": photos.MAX_PHOTO_MEGAPIXELS * 1_000_000,
        },
    }
    return render_page(
        request, "phone.html", data=data, entry_module=_ENTRY_MODULE, style_sheets=_STYLE_SHEETS
    )
