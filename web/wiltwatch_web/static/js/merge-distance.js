/** The distance between two trees, for the merge dialog. */
import { h } from "./dom.js";
import { formatNumber, gettext } from "./i18n.js";

/** @typedef {{ lon: number | null, lat: number | null, accuracy_m: number | null }} Position */

/**
 * Return a paragraph with the distance, as a warning if it exceeds the sum of the two accuracies.
 *
 * @param {Position} first
 * @param {Position} second
 * @returns {HTMLElement}
 */
export function describeDistance(first, second) {
  if (first.lon === null || first.lat === null || second.lon === null || second.lat === null) {
    return h("p", { class: "notice" }, gettext("The distance is unknown, because a position is missing."));
  }
  // The lengths of a degree on the WGS 84 ellipsoid, as truncated series.
  const latitude = (first.lat * Math.PI) / 180;
  const eastM = (first.lon - second.lon) * (111_412.8 * Math.cos(latitude) - 93.5 * Math.cos(3 * latitude));
  const northM = (first.lat - second.lat) * (111_132.9 - 559.8 * Math.cos(2 * latitude));
  const distanceM = Math.hypot(eastM, northM);
  const text = gettext("They stand %(metres)s m apart.", { metres: formatNumber(distanceM, distanceM < 10 ? 1 : 0) });
  if (distanceM <= (first.accuracy_m ?? 0) + (second.accuracy_m ?? 0)) return h("p", {}, text);
  const warning = gettext("That is more than their positions can be off, so they are probably two trees.");
  return h("p", { class: "notice problem" }, text, " ", warning);
}
