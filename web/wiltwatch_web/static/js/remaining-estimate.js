/** The estimate of how many diseased trees the review queue still holds. */
import { byId } from "./dom.js";
import { gettext, ngettext } from "./i18n.js";

/** @param {number} expectedCount */
function formatEstimate(expectedCount) {
  if (expectedCount < 1) return gettext("Probably less than one diseased tree is left in the queue");
  return ngettext(
    "About %(num)s diseased tree is left in the queue",
    "About %(num)s diseased trees are left in the queue",
    Math.round(expectedCount),
  );
}

/** @param {number | null} expectedCount Null while there are too few verdicts for an estimate. */
export function showRemainingEstimate(expectedCount) {
  const element = /** @type {HTMLElement} */ (byId("remaining"));
  element.textContent = expectedCount === null ? "" : formatEstimate(expectedCount);
}
