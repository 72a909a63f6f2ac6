/** Plain sentences for a request that failed schema validation, whose own text is written for programmers. */
import { gettext } from "./i18n.js";
import { page } from "./page.js";
import { formatMessage } from "./server-messages.js";

/** @typedef {{location: string, code: string, fields: Record<string, any>, text: string}} Cause */

/**
 * @param {string} location Such as `body.note`.
 * @returns {string | undefined} The label of the form control that has the field's name or id.
 */
function findFieldLabel(location) {
  const name = CSS.escape(location.split(".")[1] ?? "");
  const label = name ? document.querySelector(`[name=${name}], #${name}`)?.closest("label") : null;
  return label?.firstChild?.firstChild?.textContent?.trim() || label?.firstChild?.textContent?.trim();
}

/**
 * @param {Cause} cause
 * @returns {string}
 */
function describeCause(cause) {
  if (Object.hasOwn(page.serverMessages, cause.code)) return formatMessage(cause);
  if (/^missing$|too_short$/.test(cause.code)) return gettext("Something is missing or too short.");
  if (cause.code.endsWith("too_long")) return gettext("Something is too long.");
  if (/^(greater|less)_than/.test(cause.code)) return gettext("A number is out of range.");
  return gettext("A value cannot be used.");
}

/**
 * @param {Cause[]} causes
 * @returns {string}
 */
export function formatValidationCauses(causes) {
  const sentences = causes.map((cause) => {
    const label = findFieldLabel(cause.location);
    return label ? `${describeCause(cause)} ${gettext("Check “%(label)s”.", { label })}` : describeCause(cause);
  });
  return [...new Set(sentences)].join(" ");
}
