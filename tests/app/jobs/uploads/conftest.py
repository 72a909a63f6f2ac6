import base64
import hashlib

import pytest

TUS_HEADERS = {"Tus-Resumable": "1.0.0"}


class TusTestClient:
    """A minimal client that sends individual tus requests."""

    def __init__(self, client):
        self.client = client

    def post_upload(self, length, **metadata):
        pairs = {"filename": "mosaic.tif"} | metadata
        encoded = ",".join(f"{key} {base64.b64encode(text.encode()).decode()}" for key, text in pairs.items())
        return self.client.post(
            "/uploads", headers=TUS_HEADERS | {"Upload-Length": str(length), "Upload-Metadata": encoded}
        )

    def start_upload(self, length, **metadata):
        return self.post_upload(length, **metadata).raise_for_status().headers["Location"]

    def patch_upload(self, url, offset, content, **headers):
        chunk_headers = {"Upload-Offset": str(offset), "Content-Type": "application/offset+octet-stream"}
        return self.client.patch(url, content=content, headers=TUS_HEADERS | chunk_headers | headers)

    def head_upload(self, url):
        return self.client.head(url, headers=TUS_HEADERS)

    def delete_upload(self, url):
        return self.client.delete(url, headers=TUS_HEADERS)

    def upload_held_file(self, name, content):
        sha256 = hashlib.sha256(content).hexdigest()
        self.patch_upload(
            self.start_upload(len(content), sha256=sha256, hold=""), 0, content
        ).raise_for_status()
        return {"name": name, "sha256": sha256}


@pytest.fixture
def tus_client(station_client):
    return TusTestClient(station_client)


@pytest.fixture
def other_tus_client(create_role_client):
    return TusTestClient(create_role_client("station", "other"))
