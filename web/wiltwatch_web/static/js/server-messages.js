/** The server's errors and notes in the reader's language. `translate_message` in i18n.py is the counterpart. */
import { page } from "./page.js";

/** @typedef {{code?: string | null, fields?: Record<string, any>, text: string}} Message */

const PLACEHOLDER = /%\((\w+)\)s/g;

/**
 * @param {string} name The field's name, whose last word selects the display labels of an enum value.
 * @param {any} value
 * @returns {string}
 */
function formatField(name, value) {
  if (Array.isArray(value)) return value.map((item) => formatField(name, item)).join(", ");
  if (typeof value === "object") return formatMessage(value);
  const labels = page.words[name.slice(name.lastIndexOf("_") + 1)] ?? {};
  return Object.hasOwn(labels, value) ? labels[value] : String(value);
}

/**
 * Translate a message. Falls back to its English text if it has no translation, or was stored with other fields.
 * @param {Message} message
 * @returns {string}
 */
export function formatMessage({ code, fields = {}, text }) {
  if (code === "sequence") return fields.messages.map(formatMessage).join(" ");
  /** @type {string | undefined} */
  const translation = code && page.serverMessages[code];
  if (!translation || [...translation.matchAll(PLACEHOLDER)].some(([, name]) => !(name in fields))) return text;
  return translation.replace(PLACEHOLDER, (_match, name) => formatField(name, fields[name]));
}
