/** Element lookup and labels that the parts of the crew's page share. */
import { fill, h } from "../dom.js";
import { formatNumber, gettext } from "../i18n.js";
import { page } from "../page.js";
import { computeCourse } from "./geodesy.js";

/** @import {OrderTree, Position, RecordSubject} from "./types.js" */

/**
 * @template {HTMLElement} [T=HTMLElement]
 * @param {string} id
 * @param {new () => T} [type]
 * @returns {T}
 */
export function getElement(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof (type ?? HTMLElement)))
    throw new TypeError(`#${id} is missing or has another type.`);
  return /** @type {T} */ (element);
}

/**
 * Leaves an unchanged text alone, so that a live region does not announce it again.
 * @param {string} id
 * @param {string} text The element is hidden if this is empty.
 */
export function setText(id, text) {
  const element = getElement(id);
  if (element.textContent !== text) element.textContent = text;
  element.hidden = !text;
}

/** @param {string} state A finding, or a tree's state. */
export function formatState(state) {
  return state === "new_tree"
    ? gettext("New tree")
    : (page.words.finding[state] ?? page.words.item_state[state]);
}

/** @param {OrderTree} tree */
export function formatTreeStatus({ state, task }) {
  return state === "pending" ? `${formatState(state)} · ${page.words.task[task]}` : formatState(state);
}

/** @param {RecordSubject} subject */
export function formatSubject({ tree, finding }) {
  const label = formatState(finding);
  return tree ? `${gettext("Tree %(number)s", { number: tree.number })} · ${label}` : label;
}

/** @param {number} distanceM */
export function formatDistance(distanceM) {
  return distanceM < 1000
    ? gettext("%(distance)s m", { distance: formatNumber(distanceM) })
    : gettext("%(distance)s km", { distance: formatNumber(distanceM / 1000, 1) });
}

/**
 * @param {Position | null} position
 * @param {OrderTree} tree
 */
export function computeTreeCourse(position, { lon, lat }) {
  return position && lon !== null && lat !== null ? computeCourse(position, { lon, lat }) : null;
}

/**
 * Show the distance and the bearing, with an arrow that is oriented like the map: north is up.
 * @param {Element} element
 * @param {ReturnType<typeof computeTreeCourse>} course
 */
export function renderCourse(element, course) {
  if (!course) return fill(element);
  const compassPoints = gettext("N,NE,E,SE,S,SW,W,NW").split(",");
  const arrow = h("span", { class: "arrow", "aria-hidden": "true" });
  arrow.style.rotate = `${course.bearingDegrees}deg`;
  const compassPoint = compassPoints[Math.round(course.bearingDegrees / 45) % 8];
  const bearing = `${compassPoint} ${Math.round(course.bearingDegrees) % 360}°`;
  fill(element, arrow, h("strong", {}, formatDistance(course.distanceM)), " ", h("span", {}, bearing));
}
