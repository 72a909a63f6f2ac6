import re


def test_docs_page_loads_only_same_origin_assets(anonymous_client):
    response = anonymous_client.get("/docs")
    asset_urls = re.findall(r'(?:src|href)="(?!data:)(.*?)"', response.text)
    assert len(asset_urls) == 3
    assert all(
        asset_url.startswith("/") and anonymous_client.get(asset_url).is_success for asset_url in asset_urls
    )
    assert "default-src 'self'" in response.headers["Content-Security-Policy"]


def test_openapi_document_has_examples_and_problem_details(anonymous_client):
    document = anonymous_client.get("/openapi.json").json()
    assert document["components"]["schemas"]["DetectionOut"]["properties"]["box"]["examples"]
    submit_operation = document["paths"]["/jobs"]["post"]
    assert submit_operation["security"] == [{"key": []}]
    assert list(submit_operation["responses"]["4XX"]["content"]) == ["application/problem+json"]
    assert "HTTPValidationError" not in str(document)
