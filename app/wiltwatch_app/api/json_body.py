"""Rejection of unknown JSON fields on every route, since a misspelled field would be silently ignored."""

from functools import cache
from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel, TypeAdapter, ValidationError

JSON_MEDIA_TYPE = "application/json"


class _NoFields(BaseModel):
    """The body of a route that takes none."""


async def reject_unknown_fields(request: Request) -> None:
    """Validate the body with `extra="forbid"` at every depth, whatever its model's own configuration.

    A dependency of the whole application. A body with no unknown field is left to FastAPI's validation.
    """
    route: APIRoute = request.scope["route"]
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    streams_body = "requestBody" in (route.openapi_extra or {})
    if streams_body or not media_type.endswith(("/json", "+json")):
        return
    try:
        body = await request.json()
    except ValueError, RecursionError:
        return
    body_type: Any = route.body_field.field_info.annotation if route.body_field else _NoFields
    try:
        _get_type_adapter(body_type).validate_python(body, extra="forbid")
    except ValidationError as error:
        if any(field_error["type"] == "extra_forbidden" for field_error in error.errors()):
            raise RequestValidationError(
                [field_error | {"loc": ("body", *field_error["loc"])} for field_error in error.errors()]
            ) from None


@cache
def _get_type_adapter(body_type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(body_type)


def forbid_additional_properties(document: dict[str, Any]) -> None:
    """Set `additionalProperties: false` on each object schema in the JSON request bodies of `document`."""
    pending_nodes = [
        operation.get("requestBody", {}).get("content", {}).get(JSON_MEDIA_TYPE)
        for path in document["paths"].values()
        for operation in path.values()
    ]
    unvisited_schemas = {
        f"#/components/schemas/{name}": schema for name, schema in document["components"]["schemas"].items()
    }
    while pending_nodes:
        match pending_nodes.pop():
            case {"$ref": str(reference)} if schema := unvisited_schemas.pop(reference, None):
                if "properties" in schema:
                    schema["additionalProperties"] = False
                pending_nodes.append(schema)
            case dict(node):
                pending_nodes += node.values()
            case list(nodes):
                pending_nodes += nodes
