"""Template rendering, with localization and a strict Content Security Policy."""

from dataclasses import asdict, dataclass
from typing import Any
from urllib.parse import urlsplit

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context

from wiltwatch_app.db.jobs import Survey
from wiltwatch_app.imagery.georeferencing import MAX_GSD_M, MIN_GSD_M
from wiltwatch_models.core.messages import Message
from wiltwatch_web import i18n, static_files
from wiltwatch_web.display_names import get_display_labels

YEAR_S = 365 * 24 * 3600

templates = Environment(
    loader=PackageLoader("wiltwatch_web"),
    autoescape=True,
    undefined=StrictUndefined,
    extensions=["jinja2.ext.i18n"],
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.install_gettext_callables(i18n.gettext, i18n.ngettext, newstyle=True)  # type: ignore[attr-defined]
templates.policies["json.dumps_kwargs"] = {"ensure_ascii": False}
templates.globals["gsd_range_cm"] = [f"{100 * gsd_m:g}" for gsd_m in (MIN_GSD_M, MAX_GSD_M)]


@pass_context
def _translate_message(template_context: Context, message: Message) -> str:
    return i18n.translate_message(message.to_data(), template_context["language"], template_context["words"])


templates.filters["translate"] = _translate_message


@dataclass(frozen=True)
class Viewer:
    name: str
    role: str
    csrf: str | None
    # Key of the browser's store of unsent verdicts. Account ids alone repeat across installations at one
    # origin.
    key: str


def get_viewer(request: Request) -> Viewer | None:
    if (account := request.state.account) is None:
        return None
    key = f"{account.id}-{account.created_at.timestamp():.0f}"
    return Viewer(account.name, account.role, request.state.csrf_token, key)


def render_page(
    request: Request,
    template: str,
    *,
    survey: Survey | None = None,
    data: dict[str, Any] | None = None,
    status: int = 200,
    **template_context: Any,
) -> HTMLResponse:
    """Render `template` with `template_context`, and pass `data` to its script. `survey` adds survey tabs."""
    language_code, viewer = i18n.get_request_language(request), get_viewer(request)
    page_data = {
        "viewer": viewer and asdict(viewer),
        "survey": survey and {"id": survey.id, "name": survey.name},
        "messages": i18n.load_catalog(language_code),
        "serverMessages": i18n.load_server_messages(language_code),
        "words": get_display_labels(language_code),
    }
    html = templates.get_template(template).render(
        request=request,
        static=static_files.get_base_url(),
        viewer=viewer,
        survey=survey,
        language=language_code,
        languages=i18n.LANGUAGES,
        words=get_display_labels(language_code),
        page_data=page_data | (data or {}),
        **template_context,
    )
    response = HTMLResponse(
        html, status, _build_security_headers(request.app.state.context.settings.basemap_url)
    )
    if "language" in request.query_params:
        response.set_cookie(i18n.LANGUAGE_COOKIE, language_code, max_age=YEAR_S, samesite="lax")
    return response


def _build_security_headers(basemap_url: str | None) -> dict[str, str]:
    # Leaflet cancels a tile request by setting its source to a data: URL.
    image_sources = ["'self'", "data:"]
    if basemap_url:
        url_parts = urlsplit(basemap_url)
        image_sources.append(f"{url_parts.scheme}://{url_parts.netloc.replace('{s}', '*')}")
    policy = (
        f"default-src 'none'; script-src 'self'; style-src 'self'; img-src {' '.join(image_sources)}; "
        "connect-src 'self'; manifest-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    )
    return {
        "Content-Security-Policy": policy,
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "strict-origin",
        "Cache-Control": "no-store",
    }
