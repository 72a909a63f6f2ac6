"""Every operation in the OpenAPI document rejects an unknown JSON field, at every depth."""

import re

UNKNOWN_FIELD = "misspelled"


def iter_invalid_bodies(schema, components, ancestors=()):
    """Yield a body for each object schema reachable from `schema`, with `UNKNOWN_FIELD` in that object."""
    if reference := schema.get("$ref"):
        if reference not in ancestors:
            target = components[reference.rpartition("/")[2]]
            yield from iter_invalid_bodies(target, components, (*ancestors, reference))
        return
    for variant in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
        yield from iter_invalid_bodies(variant, components, ancestors)
    if "items" in schema:
        yield from ([body] for body in iter_invalid_bodies(schema["items"], components, ancestors))
    if isinstance(value_schema := schema.get("additionalProperties"), dict):
        yield from ({"key": body} for body in iter_invalid_bodies(value_schema, components, ancestors))
    if "properties" in schema:
        assert schema.get("additionalProperties") is False, schema["title"]
        # A discriminated union selects its variant by a constant field.
        constants = {name: field["const"] for name, field in schema["properties"].items() if "const" in field}
        yield constants | {UNKNOWN_FIELD: True}
        for name, field in schema["properties"].items():
            yield from (
                constants | {name: body} for body in iter_invalid_bodies(field, components, ancestors)
            )


def test_every_operation_rejects_unknown_json_field(admin_client):
    document = admin_client.get("/openapi.json").json()
    checked_bodies = []
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            content = operation.get("requestBody", {}).get("content")
            if content is None:
                bodies = [{UNKNOWN_FIELD: True}] if method in ("post", "put", "patch", "delete") else []
            else:
                schema = content.get("application/json", {}).get("schema", {})
                bodies = iter_invalid_bodies(schema, document["components"]["schemas"])
            for body in bodies:
                response = admin_client.request(method, re.sub(r"{\w+}", "1", path), json=body)
                assert response.status_code == 422, (method, path, body, response.text)
                assert f"{UNKNOWN_FIELD}: Extra inputs" in response.json()["detail"], (method, path, body)
                checked_bodies.append((path, body))
    assert ("/files/jobs", {"files": [{UNKNOWN_FIELD: True}]}) in checked_bodies
    assert ("/jobs/{job_id}/cancel", {UNKNOWN_FIELD: True}) in checked_bodies


def test_update_user_with_misspelled_field_changes_nothing(admin_client, station_client):
    url = f"/users/{station_client.get('/me').json()['id']}"
    response = admin_client.patch(url, json={"disable": True, "role": "reviewer"})
    assert (response.status_code, station_client.get("/me").json()["role"]) == (422, "station")
    assert "body.disable" in response.json()["detail"]
    assert admin_client.patch(url, json={"disabled": True}).json()["disabled"]
