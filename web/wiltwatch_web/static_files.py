"""Static scripts and styles. Their URL contains a content digest, so browsers cache them until an upgrade."""

import hashlib
import mimetypes
import posixpath
import re
from functools import cache
from pathlib import Path

from fastapi import FastAPI, Response
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope
from xstatic.pkg import leaflet

STATIC_DIRECTORY = Path(__file__).parent / "static"
SERVICE_WORKER_PATH = "js/phone/service-worker.js"
SERVICE_WORKER_SCOPE = "/ui/phone"

_MODULE_SPECIFIER = re.compile(r'(?:\bfrom|^import) "(\.[^"]+)";$', re.MULTILINE)


class _ImmutableStaticFiles(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers["Cache-Control"] = "max-age=31536000, immutable"
        if Path(path) == Path(SERVICE_WORKER_PATH):
            response.headers["Service-Worker-Allowed"] = SERVICE_WORKER_SCOPE
        return response


def mount_static_files(app: FastAPI) -> None:
    # Windows may map .js to text/plain, which browsers refuse to run as a module.
    mimetypes.add_type("text/javascript", ".js")
    app.mount("/ui/static/{digest}/leaflet", _ImmutableStaticFiles(directory=leaflet.BASE_DIR))
    app.mount("/ui/static/{digest}", _ImmutableStaticFiles(directory=STATIC_DIRECTORY))


@cache
def get_base_url() -> str:
    digest = hashlib.sha256(leaflet.VERSION.encode())
    for path in sorted(STATIC_DIRECTORY.rglob("*.*")):
        digest.update(path.read_bytes())
    return f"/ui/static/{digest.hexdigest()[:12]}"


@cache
def list_module_graph(entry_path: str) -> list[str]:
    """Return `entry_path` and every module that it imports statically, relative to `STATIC_DIRECTORY`."""
    paths = [entry_path]
    for path in paths:
        for specifier in _MODULE_SPECIFIER.findall((STATIC_DIRECTORY / path).read_text("utf-8")):
            imported_path = posixpath.normpath(posixpath.join(posixpath.dirname(path), specifier))
            if imported_path not in paths:
                paths.append(imported_path)
    return paths
