import pytest

from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.core.file_kinds import FileKind
from wiltwatch_app.geo.camera import Attitude
from wiltwatch_app.geo.position_list import parse_position_list
from wiltwatch_app.imagery.sidecars import read_sidecar_entries

HEADER = "name,longitude,latitude,altitude,yaw,pitch,roll\n"
PLAIN_CSV = HEADER + "IMG_1.JPG,120.512345,-36.251234,1234.5,91.5,2.25,-1.5\n"
CHINESE_CSV = PLAIN_CSV.replace(HEADER, "照片名称,经度,纬度,高程,航向角,俯仰角,横滚角\n")

FILE_VARIANTS = {
    "clean": PLAIN_CSV.encode(),
    "excel utf-8": PLAIN_CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "excel unicode text": PLAIN_CSV.replace(",", "\t").encode("utf-16"),
    "old mac": PLAIN_CSV.replace("\n", "\r").encode(),
    "chinese windows": CHINESE_CSV.encode("gbk"),
    "german": "sep=;\nName;Lon [°];Lat [°];Alt [m];Yaw;Pitch;Roll\n"
    "IMG_1.JPG;120,512345;-36,251234;1.234,5;91,5;2,25;-1,5".encode("cp1252"),
    "titles and blanks": (
        f"Flight 3, west\n,,,\n{HEADER},,,,,,\n{PLAIN_CSV}\nTotal,361.5,-108.7,,,,\n"
    ).encode(),
    "quoted": (HEADER + '"IMG_1.JPG","120,512345","-36,251234","1,234.5",91.5,2.25,"\u22121.5"').encode(),
    "aligned": b"# photo   lat        lon        alt    heading pitch roll\n"
    b"IMG_1.JPG -36.251234 120.512345 1234.5 91.5 2.25 -1.5\n",
    "path and spare columns": b",Image,Time,Lon,Lat,Altitude (ft),Yaw,Pitch,Roll,\n"
    b"1,D:\\DCIM\\img_1.jpeg,10:30,120.512345,-36.251234,4050.19685,91.5,2.25,-1.5,\n",
    "minutes and seconds": (
        HEADER + "IMG_1.JPG,120°30'44.442''E,36°15'4.4424''S,1234.5 m,91.5°,2.25,-1.5"
    ).encode(),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_read_sidecar_entries_parses_all_file_variants(variant, tmp_path):
    (tmp_path / "list").write_bytes(FILE_VARIANTS[variant])
    [(key, metadata)] = read_sidecar_entries(tmp_path / "list", "list.csv", FileKind.POSITIONS, None)
    assert key == "img_1.jpg"
    assert metadata.fix.lonlat == pytest.approx((120.512345, -36.251234), abs=1e-8)
    assert metadata.fix.altitude_m == pytest.approx(1234.5)
    assert metadata.fix.attitude == Attitude(yaw=91.5, pitch=2.25, roll=-1.5, mount="airframe")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "gbk"])
@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("name,lon,lat,alt,yaw,pitch,roll", "北坡_{}.JPG,120.5123,-36.2512,1234.5"),
        ("name,lon,lat,yaw", "IMG_{}.JPG,120°30'44.28''E,36°15'4.32''S,91.5°"),
    ],
)
def test_read_sidecar_entries_detects_encoding_of_mostly_ascii_text(header, row, encoding, tmp_path):
    rows = [row.format(number) for number in range(40)]
    (tmp_path / "list").write_bytes("\n".join([header, *rows, ""]).encode(encoding))
    entries = read_sidecar_entries(tmp_path / "list", "list.csv", FileKind.POSITIONS, None)
    assert [entry.image_key for entry in entries] == [row.partition(",")[0].lower() for row in rows]
    assert entries[0].metadata.fix.lonlat == pytest.approx((120.5123, -36.2512))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("IMG_1.JPG,120.5,36.25,100", "no header row"),
        (HEADER, "no positions"),
        (HEADER + "a,36.251234,120.512345,100", "line 2: .* out of range .* order"),
        (HEADER + "a,120.51234,36.25123,high", "line 2: the altitude 'high' is not a number"),
        (HEADER + "a,120.51234,,100", "line 2: .* both coordinates"),
        (HEADER + "a,120,51234,36,25123,100,5,0,0,0", "line 2: it has more cells"),
        (HEADER + "a,120.51234,36.25123,100,0,-30,0", "gimbal_pitch"),
        ("name,lon,lat,height\na,120.51234,36.25123,100", "from the sea or from the ground"),
        ("name,easting,northing\na,284000,4007000", "Send crs"),
        ("name;lon;lat;altitude\na;120;36;1.200", "decimals or thousands"),
    ],
)
def test_parse_position_list_rejects_invalid_input_with_cause(text, cause):
    with pytest.raises(InvalidInputError, match=f"list.csv.*{cause}"):
        parse_position_list(text, "list.csv", None)


def parse_single_fix(text, crs=None):
    [position] = parse_position_list(text, "list.csv", crs)
    return position.fix


def test_parse_position_list_transforms_eastings_from_crs():
    assert parse_single_fix("name,x,y\na,500000,0", "EPSG:32651").lonlat == pytest.approx((123, 0))


def test_parse_position_list_infers_gimbal_from_pitch_minus_90():
    assert parse_single_fix(HEADER + "a,120.51234,36.25123,100,10,-89.9,0").attitude.mount == "gimbal"


def test_parse_position_list_prefers_gimbal_columns():
    fix = parse_single_fix(
        "name,lon,lat,yaw,pitch,roll,GimbalYawDegree,GimbalPitchDegree\na,1.5,2.5,7,8,9,30,-40"
    )
    assert fix.attitude == Attitude(yaw=30, pitch=-40, roll=0)


def test_parse_position_list_skips_rows_without_fix():
    assert parse_single_fix(HEADER + "a,0,0,0\nb,,,\nc,120.51234,36.25123,100").lonlat == (
        120.51234,
        36.25123,
    )


def test_parse_position_list_increases_gps_error_for_rounded_degrees():
    assert parse_single_fix(HEADER + "a,120.51,36.25,100").gps_error_m > 1000


def test_parse_position_list_rejects_ambiguous_thousands_in_eastings():
    with pytest.raises(InvalidInputError, match="decimals or thousands"):
        parse_single_fix("name;easting;northing\na;284.000;4007000", "EPSG:32651")


REFERENCE_HEADER = "name;lon;lat;agl;yaw;pitch;roll"
REFERENCE_ROW = "a.jpg;-8.62;40.18;100;90;2;1"


def replace_columns(headings=None, cells=None):
    """Return the reference list with the given columns replaced, by index."""
    header, row = REFERENCE_HEADER.split(";"), REFERENCE_ROW.split(";")
    return "\n".join(
        ";".join((replacements or {}).get(index, text) for index, text in enumerate(line))
        for line, replacements in ((header, headings), (row, cells))
    )


@pytest.mark.parametrize(
    "text",
    [
        *(
            replace_columns(cells={1: lon})
            for lon in (
                "8°37'12\" West",
                "8°37'12\" O",
                "8º37'12\u2033W",
                "8.62 Oeste",
                "W 8,62°",
                "8 deg 37' 12.00\" W",
                "8d37m12sW",
                "-8:37:12",
                "8 37.2 ouest",
                "西经8°37\u203212\u2033",
                "西經8度37分12秒",
                "-8.62º",
                "-8.62E+00",
            )
        ),
        replace_columns({1: "Longitude (°W)", 2: "Latitude N"}, {1: "8.62"}),
        replace_columns({1: "西经", 2: "北纬"}, {1: "8.62"}),
        replace_columns({1: "lon;E/W", 2: "lat;N/S"}, {1: "8.62;W", 2: "40.18;N"}),
        replace_columns({1: "lon;", 2: "lat;"}, {1: "8.62;West", 2: "40.18;North"}),
        replace_columns({1: "GPSLongitudeRef;GPSLongitude"}, {1: "W;8.62"}),
        replace_columns({1: "X/Longitude", 2: "Y/Latitude (WGS 84)"}),
        replace_columns({1: "L", 2: "B(°)"}),
        replace_columns({3: "AGL (US ft)"}, {3: "328.083"}),
        replace_columns({3: "agl_feet"}, {3: "328.084"}),
        replace_columns({3: "相对高度\uff08厘米\uff09"}, {3: "10000"}),
        replace_columns(cells={3: "328.084 ft"}),
        replace_columns({3: "Height (AGL)"}),
        replace_columns({3: "Height (m a.g.l.)", 4: "Heading (°T)"}),
        replace_columns({3: "Altura acima do solo (pés)"}, {1: "8.62 Western", 3: "328.084"}),
        replace_columns({3: "Altitude above take-off point [m]"}),
        replace_columns({4: "Yaw (gon)"}, {4: "100"}),
        replace_columns(cells={4: "1.570796 rad"}),
        replace_columns({0: "Image ID;Image width;File name"}, {0: "7;4000;a.jpg"}),
        replace_columns({6: "roll;Roll rate;Latitude std (m);Ground elevation"}, {6: "1;5;0.02;55"}),
        f"檔案名稱;經度;緯度;相對高度;航向角;俯仰角;橫滾角\n{REFERENCE_ROW}",
        f"{REFERENCE_HEADER}\n-;deg W;deg;ft;deg;deg;deg\na.jpg;8.62;40.18;328.084;90;2;1",
        f"{REFERENCE_HEADER}\na.jpg;-8.620;40.180;100.000;90.000;2.000;1.000",
        f"{REFERENCE_HEADER}\na.jpg;-8,620;40,180;100,000;90,000;2,000;1,000",
        "name lon lat agl (m) yaw pitch roll\na.jpg -8.62 40.18 100 90 2 1",
        "Image name lon lat Height above ground [US ft] yaw pitch roll \na.jpg -8.62 40.18 328.083 90 2 1 ",
        "name lon lat agl yaw pitch roll\na.jpg 8.62 W 40.18 N 100 m 90 2 1",
        "name lon LonRef lat LatRef agl yaw pitch roll\na.jpg 8.62 W 40.18 N 100 90 2 1",
    ],
)
def test_parse_position_list_understands_words_units_and_hemispheres(text):
    [(_, photo_name, fix)] = parse_position_list(text, "list.csv", None)
    assert (photo_name, fix.altitude_m) == ("a.jpg", None)
    assert fix.lonlat == pytest.approx((-8.62, 40.18), abs=1e-8)
    assert (fix.height_m, fix.attitude.yaw, fix.attitude.pitch, fix.attitude.roll) == pytest.approx(
        (100, 90, 2, 1), abs=0.001
    )


@pytest.mark.parametrize(
    ("text", "expected_lonlat"),
    [
        ("Bild;Länge;Breite\na;8°37'12\" O;40°10'48\" N", (8.62, 40.18)),
        ("name;lon;lat\na;8.62º;40d10m48s", (8.62, 40.18)),
        ("name;lon;lat\na;东经8°37'12\";40 10 48 S", (8.62, -40.18)),
        ("name;lon;lat\na;8.62 Leste;40.18 Sul", (8.62, -40.18)),
    ],
)
def test_parse_position_list_distinguishes_hemisphere_letters_from_unit_marks(text, expected_lonlat):
    assert parse_single_fix(text).lonlat == pytest.approx(expected_lonlat)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (replace_columns({3: "agl (fathoms)"}), "line 1: .*'fathoms'.*'agl \\(fathoms\\)'"),
        (replace_columns({1: "Longitude (GCJ-02)"}), "line 1: .*'GCJ'"),
        (replace_columns({4: "yaw (m)"}), "line 1: .*'m'"),
        (replace_columns({4: "Magnetic heading"}), "line 1: .*'Magnetic'"),
        (replace_columns({3: "agl;unit"}, {3: "328;ft"}), "column 'unit' holds units"),
        (replace_columns(cells={1: "8°37'12\" Zapad"}), "line 2: the lon .* contains Zapad"),
        (replace_columns(cells={1: "8.62 S"}), "line 2: the lon .* does not fit"),
        (replace_columns(cells={1: "-8.62 E"}), "line 2: the lon .* two hemispheres"),
        (replace_columns(cells={3: "100 m Above Sea Level"}), "line 2: the agl .* does not fit"),
        (replace_columns(cells={3: "100 fathoms"}), "line 2: the agl .* contains fathoms"),
        (replace_columns(cells={4: "90 W"}), "line 2: the yaw .* does not fit"),
        (replace_columns({3: "altitude;height"}, {3: "198.6;170.6"}), "from the sea or from the ground"),
        ("name lon lat agl yaw pitch roll\na.jpg -8.62 40.18 90 2 1", "line 2: it has fewer cells"),
        ("number,status,lon,lat,image_name\n1,confirmed,-8.62,40.18,a.jpg", "'status' .* lists trees"),
        ("image,col,row,lon,lat,z\na.jpg,10,20,-8.62,40.18,55", "'col' .* points on the ground"),
    ],
)
def test_parse_position_list_rejects_unknown_or_ambiguous_input_by_line_and_column(text, cause):
    with pytest.raises(InvalidInputError, match=f"list.csv.*{cause}"):
        parse_position_list(text, "list.csv", None)


def test_parse_position_list_does_not_take_ellipsoidal_height_for_height_above_ground():
    fix = parse_single_fix("name,lon,lat,Altitude,Height (ellipsoid)\na,-91.994176,46.842865,198.6,170.6")
    assert (fix.altitude_m, fix.height_m) == (198.6, None)
    assert parse_single_fix("name,lon,lat,altitude,height\na,1.5,2.5,900,100").height_m == 100


def test_parse_position_list_reads_exiftool_output():
    fix = parse_single_fix(
        "SourceFile,FileSize,ImageHeight,XResolution,GPSLatitude,GPSLongitude,GPSAltitude,GPSAltitudeRef,"
        "RelativeAltitude,GimbalYawDegree,GimbalPitchDegree,GimbalRollDegree,FlightYawDegree,FlightPitchDegree\n"
        './a.jpg,8 MB,3000,72,"36 deg 11\' 21.24"" N","120 deg 37\' 16.84"" E",30 m Below Sea Level,'
        "Below Sea Level,+71.00,+10.00,-90.00,+0.00,+35.00,-4.00"
    )
    assert fix.lonlat == pytest.approx((120.6213444, 36.1892333))
    assert (fix.altitude_m, fix.height_m) == (-30, 71)
    assert fix.attitude == Attitude(yaw=10, pitch=-90, yaw_error_deg=25)


@pytest.mark.parametrize(
    ("text", "expected_attitude"),
    [
        ("EPSG:4326\na.jpg 123.0 0.0000001 300.0 10 0 0", Attitude(yaw=10, pitch=0, mount="airframe")),
        ("WGS84 UTM 51N\na.jpg\t500000\t0.01\t300", None),
        ("+proj=utm +zone=51 +south +datum=WGS84 +units=m\na.jpg 500000 10000000 300 0 0 0 0.1 0.2", None),
    ],
)
def test_parse_position_list_reads_opendronemap_format(text, expected_attitude):
    fix = parse_single_fix(text, "EPSG:4549")
    assert fix.lonlat == pytest.approx((123, 0), abs=1e-6)
    assert (fix.altitude_m, fix.attitude) == (300, expected_attitude)


@pytest.mark.parametrize(
    "text",
    [
        "照片名,北坐标X,东坐标Y\na,4007902,553962",
        "name,X,Y\na,4007902,553962",
        "name,X,Y\na,553962,4007902",
        "name,Easting (km),Northing (km)\na,553.962,4007.902",
    ],
)
def test_parse_position_list_orders_axes_of_gauss_kruger_grid(text):
    assert parse_single_fix(text, "EPSG:4549").lonlat == pytest.approx((120.6, 36.2), abs=1e-5)


def test_parse_position_list_rejects_degrees_in_projected_crs():
    with pytest.raises(InvalidInputError, match=r"line 2: .* outside the area of use of EPSG:32635"):
        parse_single_fix("name,x,y\na,26.6986245,58.4924489", "EPSG:32635")


def test_parse_position_list_notes_unused_columns_and_rows():
    notes = []
    parse_position_list(
        "name,lon,lat,yaw,battery\na,0,0,5,90\nb,1.5,2.5,5,89\nc,,,,", "list.csv", None, notes
    )
    assert notes == ["Columns not used (2): yaw, battery.", "Lines without a position (2): 2, 4."]
