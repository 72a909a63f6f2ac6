/** Distance and bearing on the WGS 84 ellipsoid, for points within walking or driving distance. */

/** @import {Point} from "./types.js" */

const SEMI_MAJOR_AXIS_M = 6_378_137;
const ECCENTRICITY_SQUARED = 0.00669437999014;
const RADIANS_PER_DEGREE = Math.PI / 180;

/**
 * Uses the radii of curvature at the mean latitude.
 * @param {Point} origin
 * @param {Point} target
 * @returns {{distanceM: number, bearingDegrees: number}} The bearing is clockwise from true north, in [0, 360).
 */
export function computeCourse(origin, target) {
  const latitude = ((origin.lat + target.lat) / 2) * RADIANS_PER_DEGREE;
  const curvatureTerm = 1 - ECCENTRICITY_SQUARED * Math.sin(latitude) ** 2;
  const normalRadiusM = SEMI_MAJOR_AXIS_M / Math.sqrt(curvatureTerm);
  const meridianRadiusM = (normalRadiusM * (1 - ECCENTRICITY_SQUARED)) / curvatureTerm;
  const longitudeDelta = ((target.lon - origin.lon + 540) % 360) - 180;
  const eastM = longitudeDelta * RADIANS_PER_DEGREE * normalRadiusM * Math.cos(latitude);
  const northM = (target.lat - origin.lat) * RADIANS_PER_DEGREE * meridianRadiusM;
  const bearingDegrees = (Math.atan2(eastM, northM) / RADIANS_PER_DEGREE + 360) % 360;
  return { distanceM: Math.hypot(eastM, northM), bearingDegrees };
}
