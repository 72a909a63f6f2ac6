import pytest

from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.geo.crs import estimate_datum_error_m, parse_crs
from wiltwatch_app.geo.world_file import parse_world_file


@pytest.mark.parametrize("code", ["EPSG:4527", "epsg:4527", " 4527 ", "EPSG 4527"])
def test_parse_crs_accepts_code_variants(code):
    assert parse_crs(code).to_epsg() == 4527


@pytest.mark.parametrize("code", ["", "EPSG:99999", "EPSG:5703", "+proj=utm +zone=51 +nadgrids=shift.gsb"])
def test_parse_crs_rejects_all_but_horizontal_crs_codes(code):
    with pytest.raises(InvalidInputError, match="crs"):
        parse_crs(code)


def test_estimate_datum_error_is_large_without_wgs84_transformation():
    cgcs2000, xian_1980 = (
        estimate_datum_error_m(crs, 39_612_000, 3_335_000) for crs in ("EPSG:4527", "EPSG:2363")
    )
    assert cgcs2000 == 0
    assert xian_1980 >= 100


@pytest.mark.parametrize(
    "text", ["0.5\n0\n0\n-0.5\n100.25\n199.75", " 0,5\r\n0\r\n0\r\n-5E-1\r\n100,25\r\n199,75\r\n\r\n"]
)
def test_parse_world_file_converts_pixel_centre_to_corner(text):
    assert parse_world_file(text, "a.tfw") == (0.5, 0, 100, 0, -0.5, 200)


@pytest.mark.parametrize("text", ["", "1 0 0 -1 5", "1 0 0 -1 5 six", "0 0 0 0 5 6", "1 0 0 -1 5 nan"])
def test_parse_world_file_error_includes_file_name(text):
    with pytest.raises(InvalidInputError, match=r"a\.tfw"):
        parse_world_file(text, "a.tfw")
