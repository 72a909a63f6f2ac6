"""Parsing of position lists: tables with one row per photo, from fixed-wing aircraft and PPK software."""

import math
import re
import statistics
from typing import NamedTuple

from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.geo.camera import GPS_ERROR_M, Attitude
from wiltwatch_app.geo.camera_fix import CameraFix
from wiltwatch_app.geo.crs import (
    are_degrees_in_projected_crs,
    estimate_datum_error_m,
    get_grid_unit_m,
    get_wgs84_transformer,
    is_in_area_of_use,
    is_north_first,
)
from wiltwatch_app.geo.local_frame import LocalFrame
from wiltwatch_app.geo.position_cells import CellReader, get_cell
from wiltwatch_app.geo.position_columns import (
    Column,
    find_axis_roles,
    parse_heading,
    select_angle_roles,
    select_columns,
)
from wiltwatch_app.geo.position_table import read_position_table
from wiltwatch_app.geo.spreadsheet import Row, Table
from wiltwatch_app.geo.vocabulary import get_metres_per_unit, parse_terms
from wiltwatch_models.core.messages import Message

MAX_CITED_ITEMS = 10

_SUMMARY_ROW_PATTERN = re.compile(
    r"((grand |sub)?totals?|sum|average|mean|[合总總小][计計]|平均值?):?", re.IGNORECASE
)
_METRES_PER_DEGREE = 111_000
_MAX_GEOID_HEIGHT_M = 110
_HEIGHT_ROLES = ("altitude", "agl", "height")


class Position(NamedTuple):
    line: int
    photo_name: str
    fix: CameraFix


def parse_position_list(
    text: str, name: str, crs: str | None, notes: list[Message] | None = None
) -> list[Position]:
    """Parse `text`, and append to `notes` which columns and rows were not used.

    `crs` applies to easting and northing columns, unless the file states its own.
    """
    table, stated_crs = read_position_table(text, name)
    parser = _PositionListParser(name, table, stated_crs or crs)
    positions = parser.parse_positions()
    if not positions:
        raise InvalidInputError("position_list_empty", t"{name} holds no positions below its header.")
    if notes is not None:
        notes += parser.describe_unused_input(positions)
    return positions


class _PositionListParser:
    def __init__(self, name: str, table: Table, crs: str | None) -> None:
        self.name, self.header = name, table.header
        self.all_columns = [parse_heading(index, heading) for index, heading in enumerate(table.header.cells)]
        candidates = select_columns(self.all_columns)
        axis_roles = find_axis_roles(candidates) or ("lon", "lat")
        if not {"name", *axis_roles} <= candidates.keys():
            raise self._make_heading_error(" ".join(table.header.cells), ())
        self.axes = [candidates[role] for role in axis_roles]
        self.crs = (None if axis_roles[0] == "lon" else crs) or "EPSG:4326"
        self.is_crs_assumed = axis_roles[0] != "lon" and crs is None
        self.grid_unit_m = get_grid_unit_m(self.crs)
        self.angle_roles = select_angle_roles(candidates)
        length_roles = [role for role in (*_HEIGHT_ROLES, "accuracy") if role in candidates]
        if "agl" in candidates and "height" in length_roles:
            length_roles.remove("height")
        self.columns = {
            role: candidates[role] for role in ("name", *axis_roles, *self.angle_roles, *length_roles)
        }
        self.named_rows = [
            row for row in table.rows if not _SUMMARY_ROW_PATTERN.fullmatch(self._get_name(row))
        ]
        self.rows = [row for row in self.named_rows if any(get_cell(row, axis) for axis in self.axes)]
        lengths, angles = (
            [self.columns[role] for role in roles] for roles in (length_roles, self.angle_roles)
        )
        (lengths if self.grid_unit_m else angles).extend(self.axes)
        self.cells = CellReader(name, table._replace(rows=self.rows), self.all_columns, lengths, angles)
        self._validate_layout(table.delimiter)

    def _validate_layout(self, delimiter: str) -> None:
        for column in self.columns.values():
            if column.unknown_words:
                raise self._make_heading_error(column.heading, column.unknown_words)
        cell_count = len(self.all_columns)
        for row in self.rows:
            if any(row.cells[cell_count:]):
                cause = Message(
                    "row_extra_cells", t"it has more cells than the header. Put numbers with commas in quotes"
                )
                raise self.cells.make_row_error(row, cause)
            # Without delimiters, a missing cell shifts the cells after it.
            if delimiter == " " and len(row.cells) < cell_count:
                cause = Message(
                    "row_missing_cells", t"it has fewer cells than the header. Separate the cells with commas"
                )
                raise self.cells.make_row_error(row, cause)
        for column in self._find_unused_columns():
            terms, unknown_words = parse_terms(get_cell(self.rows[0], column))
            if not unknown_words and (
                terms in ({"south"}, {"west"}) or (get_metres_per_unit(terms) or 1) != 1
            ):
                heading = column.heading
                raise InvalidInputError(
                    "position_list_detached_unit",
                    t"{self.name}: the column {heading[:40]!r} holds units or hemispheres, and does not "
                    t"say of what. Put them in the heading or the cells that they belong to.",
                )
        if "height" in self.columns and not self._is_height_above_ground():
            heading = self.columns["height"].heading
            raise InvalidInputError(
                "position_list_ambiguous_height",
                t"{self.name}: the column {heading[:40]!r} could count from the sea or from the ground. "
                t"Head it altitude for the first, or agl for the second.",
            )

    def _make_heading_error(self, heading: str, unknown_words: tuple[str, ...]) -> InvalidInputError:
        words = [word[:40] for word in unknown_words[:MAX_CITED_ITEMS] or [heading]]
        return InvalidInputError(
            "position_list_unknown_heading",
            t"{self.name}, line {self.header.line}: the meaning of {words!r} in the heading "
            t"{heading[:60]!r} is unknown. Rename the column, as in: name, longitude, latitude, altitude "
            t"(m), agl (ft), yaw (deg).",
        )

    def _is_height_above_ground(self) -> bool:
        """Return whether the plain height column is too far below the altitudes to be the other datum's."""
        for row in self.rows:
            altitude_m, height_m = (
                self.cells.read_length(row, self.columns.get(role)) for role in ("altitude", "height")
            )
            if (
                altitude_m is not None
                and height_m is not None
                and altitude_m - height_m > _MAX_GEOID_HEIGHT_M
            ):
                return True
        return not any(get_cell(row, self.columns["height"]) for row in self.rows)

    def parse_positions(self) -> list[Position]:
        points = [(row, point) for row in self.rows if any(point := self._read_coordinates(row))]
        if points and are_degrees_in_projected_crs(self.crs, [point for _, point in points]):
            east, north = points[0][1]
            raise self.cells.make_row_error(
                points[0][0],
                Message(
                    "row_degrees_in_grid",
                    t"{east:.10g}, {north:.10g} is outside the area of use of {self.crs}. If these are "
                    t"degrees, head the columns longitude and latitude",
                ),
            )
        # On a Gauss-Kruger grid, surveyors' X is the northing, and GIS programs' X is the easting.
        if points and self.axes[0].role == "x" and is_north_first(self.crs):
            east, north = points[0][1]
            if not self._transform_point(east, north) and self._transform_point(north, east):
                points = [(row, (point[1], point[0])) for row, point in points]
        is_gimbal = "gimbal_pitch" in self.columns or self._is_gimbal_pitch()
        rounding_error_m = self._estimate_rounding_error_m()
        return [
            Position(row.line, self._get_name(row), self._parse_fix(row, *point, is_gimbal, rounding_error_m))
            for row, point in points
        ]

    def describe_unused_input(self, positions: list[Position]) -> list[Message]:
        notes, used_lines = [], {position.line for position in positions}
        if headings := [column.heading[:40] for column in self._find_unused_columns() if column.heading]:
            column_count = len(headings)
            notes.append(
                Message(
                    "position_list_unused_columns",
                    t"Columns not used ({column_count}): {headings[:MAX_CITED_ITEMS]}.",
                )
            )
        if lines := [
            row.line for row in self.named_rows if row.line not in used_lines and self._get_name(row)
        ]:
            line_count = len(lines)
            notes.append(
                Message(
                    "position_list_skipped_rows",
                    t"Lines without a position ({line_count}): {lines[:MAX_CITED_ITEMS]}.",
                )
            )
        return notes

    def _find_unused_columns(self) -> list[Column]:
        used_columns = [
            *self.columns.values(),
            *self.cells.hemisphere_columns.values(),
            self.cells.altitude_reference,
        ]
        return [
            column
            for column in self.all_columns
            if column not in used_columns and any(get_cell(row, column) for row in self.rows)
        ]

    def _get_name(self, row: Row) -> str:
        return get_cell(row, self.columns["name"])

    def _read_coordinates(self, row: Row) -> tuple[float, float]:
        if self.grid_unit_m:
            east, north = (self.cells.read_length(row, axis, self.grid_unit_m) for axis in self.axes)
        else:
            east, north = (
                self.cells.read_angle(row, column, axis)
                for column, axis in zip(self.axes, ("lon", "lat"), strict=True)
            )
        if east is None or north is None or not self._get_name(row):
            raise self.cells.make_row_error(
                row, Message("row_incomplete", t"it needs a photo's name and both coordinates")
            )
        return east, north

    def _transform_point(self, east: float, north: float) -> tuple[float, float] | None:
        lon, lat = get_wgs84_transformer(self.crs).transform(east, north)
        return (lon, lat) if abs(lon) <= 180 and is_in_area_of_use(self.crs, lon, lat) else None

    def _parse_fix(
        self, row: Row, east: float, north: float, is_gimbal: bool, rounding_error_m: float
    ) -> CameraFix:
        if (lonlat := self._transform_point(east, north)) is None:
            remedy = (
                Message("remedy_send_crs", t"Send crs with the list")
                if self.is_crs_assumed
                else Message("remedy_check_column_order", t"Check crs and the columns' order")
            )
            cause = Message(
                "row_out_of_range", t"{east:.10g}, {north:.10g} is out of range for {self.crs}. {remedy}"
            )
            raise self.cells.make_row_error(row, cause)
        stated_accuracy_m = self.cells.read_length(row, self.columns.get("accuracy"))
        gps_error_m = max(2.5 * stated_accuracy_m, 0.5) if stated_accuracy_m else GPS_ERROR_M
        grid_north_vector = LocalFrame(*lonlat).convert_to_metres(
            get_wgs84_transformer(self.crs).transform(east, north + 1e-3)
        )[0]
        altitude_column = self.columns.get("altitude")
        altitude_datum = altitude_column.vertical_datum if altitude_column else None
        return CameraFix(
            lonlat=lonlat,
            altitude_m=self.cells.read_length(row, altitude_column),
            altitude_datum=altitude_datum,
            # Lists of ellipsoidal heights come from PPK software.
            is_rtk_altitude=altitude_datum == "ellipsoid" and not stated_accuracy_m,
            height_m=self.cells.read_length(row, self.columns.get("agl") or self.columns.get("height")),
            attitude=self._parse_attitude(row, is_gimbal, math.degrees(math.atan2(*grid_north_vector))),
            gps_error_m=max(gps_error_m, rounding_error_m, estimate_datum_error_m(self.crs, east, north)),
        )

    def _parse_attitude(self, row: Row, is_gimbal: bool, grid_north: float) -> Attitude | None:
        angles = {
            role.removeprefix("gimbal_"): self.cells.read_angle(row, self.columns[role])
            for role in self.angle_roles
        }
        yaw, pitch, omega, phi, kappa = map(angles.get, ("yaw", "pitch", "omega", "phi", "kappa"))
        if yaw is not None and pitch is not None:
            attitude = Attitude(
                yaw=yaw,
                pitch=pitch,
                roll=angles.get("roll") or 0,
                mount="gimbal" if is_gimbal else "airframe",
            )
            return attitude.compare_with_airframe(angles.get("flight_yaw"))
        if omega is None or phi is None or kappa is None:
            return None
        return Attitude.from_omega_phi_kappa(omega, phi, kappa, grid_north)

    def _is_gimbal_pitch(self) -> bool:
        """Infer the mount from the median pitch: nadir is about 0 for an airframe and -90 for a gimbal."""
        pitches = [self.cells.read_angle(row, self.columns.get("pitch")) for row in self.rows]
        median_pitch = statistics.median([pitch for pitch in pitches if pitch is not None] or [0])
        if not (abs(median_pitch) <= 20 or -135 <= median_pitch <= -45):
            raise InvalidInputError(
                "position_list_ambiguous_pitch",
                t"{self.name}: a pitch of {median_pitch:g} degrees is neither level flight (0) nor a "
                t"camera that looks down (-90). If it counts from the horizon, head the column "
                t"gimbal_pitch.",
            )
        return median_pitch < -20

    def _estimate_rounding_error_m(self) -> float:
        """Return the precision of degrees in metres. Spreadsheets save only the displayed decimals."""
        matches = [
            re.fullmatch(r"\D*\d+[.,](\d+)\D*", get_cell(row, axis))
            for row in self.rows
            for axis in self.axes
        ]
        if self.grid_unit_m or not matches or not all(matches):
            return 0.0
        return float(_METRES_PER_DEGREE / 10 ** min(max(len(match[1]) for match in matches if match), 12))
