"""A GIS export is either whole or refused with 507, wherever its temporary file is cut off."""

import io
import tempfile

import pyogrio.raw
import pytest

resource = pytest.importorskip("resource")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("export_format", ["gpkg", "shapefile"])
def test_export_returns_507_if_temporary_file_cannot_be_written(
    row_factory, reviewer_client, tmp_path, monkeypatch, export_format
):
    image = row_factory.create_image()
    for index in range(30):
        row_factory.create_tree(image, lon=120 + index / 1000, lat=36, field_note="last column")
    (temporary_directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    url, original_limits = (
        f"/surveys/{image.survey_id}/exports/{export_format}",
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    statuses = set()
    for max_file_bytes in (0, *(int(1000 * 1.3**exponent) for exponent in range(21))):
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, original_limits[1]))
        try:
            response = reviewer_client.get(url)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
        statuses.add(response.status_code)
        assert list(temporary_directory.iterdir()) == []
        if response.is_success:
            _, _, geometries, columns = pyogrio.raw.read(io.BytesIO(response.content))
            assert len(geometries) == 30, max_file_bytes
            assert ["last column"] * 30 in [column.tolist() for column in columns], max_file_bytes
    assert statuses == {200, 507}
