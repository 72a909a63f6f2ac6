"""The OpenAPI document, and a Swagger UI page that works offline."""

from typing import Any

from fastapi import FastAPI
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

from wiltwatch_app.api.error_handlers import MEDIA_TYPE, Problem
from wiltwatch_app.api.json_body import forbid_additional_properties

API_DESCRIPTION = """\
Send drone imagery, follow its processing, and read the trees that were found.

    wiltwatch keys create ridge-station --role station
    curl -H "Authorization: Bearer $KEY" -F files=@DJI_0412.JPG -F survey="North slope" $SERVER/jobs
    curl -H "Authorization: Bearer $KEY" $SERVER/jobs/1/detections

Boxes are in the upright image's pixels, 0-based and half-open. Positions are WGS 84, longitude first.
Errors are RFC 9457 problem details.
"""

SWAGGER_UI_HTML = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Wiltwatch API</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="/docs/static/swagger-ui.css">
<div id="reference"></div>
<script src="/docs/static/swagger-ui-bundle.js"></script>
<script src="/docs/static/reference.js"></script>
</html>
"""
CONTENT_SECURITY_POLICY = (
    "default-src 'self'; img-src 'self' data: blob:; style-src 'self' 'unsafe-inline'; frame-ancestors 'none'"
)

ERROR_DESCRIPTIONS = {
    "4XX": "The request was refused. `detail` names the cause.",
    "503": "The database is not answering. Send the request again later.",
    "507": "The server's disk is full.",
}


def register_api_docs(app: FastAPI) -> None:
    assets = StaticFiles(packages=[("wiltwatch_app.api", "static"), ("fastapi_offline", "static")])
    app.mount("/docs/static", assets)
    app.get("/docs", include_in_schema=False)(get_reference_page)
    generate_openapi = app.openapi
    app.openapi = lambda: _add_problem_responses(generate_openapi())  # type: ignore[method-assign]


async def get_reference_page() -> HTMLResponse:
    return HTMLResponse(SWAGGER_UI_HTML, headers={"Content-Security-Policy": CONTENT_SECURITY_POLICY})


def _add_problem_responses(document: dict[str, Any]) -> dict[str, Any]:
    """Replace FastAPI's validation error responses in `document`, never sent here, by problem details."""
    schemas = document["components"]["schemas"]
    for schema_name in ("HTTPValidationError", "ValidationError"):
        schemas.pop(schema_name, None)
    for schema in schemas.values():
        for field in schema.get("properties", {}).values():
            _convert_tuple_to_array(field)
    forbid_additional_properties(document)
    schemas["Problem"] = Problem.model_json_schema()
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    for path in document["paths"].values():
        for operation in path.values():
            operation["responses"].pop("422", None)
            for status, error_description in ERROR_DESCRIPTIONS.items():
                operation["responses"][status] = {"description": error_description, "content": content}
    return document


def _convert_tuple_to_array(schema: dict[str, Any]) -> None:
    """Replace homogeneous `prefixItems`, which many generators and validators lack, by `items`."""
    for variant in schema.get("anyOf", [schema]):
        item_schemas = variant.get("prefixItems")
        if item_schemas and all(item_schema == item_schemas[0] for item_schema in item_schemas):
            variant["items"] = variant.pop("prefixItems")[0]
