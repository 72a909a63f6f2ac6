import { page } from "./page.js";

const { lang } = document.documentElement;
// The browser knows whether its English writes the day or the month first.
const language = navigator.language.startsWith(`${lang}-`) ? navigator.language : lang;
const numberFormats = new Map();
const timeFormat = new Intl.DateTimeFormat(language, { dateStyle: "medium", timeStyle: "short" });

function fill(text, values) {
  return text.replace(/%\((\w+)\)s/g, (_match, name) => values[name]);
}

export function gettext(message, values = {}) {
  return fill(page.messages[message] ?? message, values);
}

/** A catalogue holds one form for every count, which suits Chinese. */
export function ngettext(one, many, count, values = {}) {
  return fill(page.messages[one] ?? (count === 1 ? one : many), { num: formatNumber(count), ...values });
}

export function formatNumber(value, digits = 0) {
  if (value === null || value === undefined) return "–";
  if (!numberFormats.has(digits)) {
    const options = { minimumFractionDigits: digits, maximumFractionDigits: digits };
    numberFormats.set(digits, new Intl.NumberFormat(language, options));
  }
  return numberFormats.get(digits).format(value);
}

export function formatTime(iso) {
  return iso ? timeFormat.format(new Date(iso)) : "–";
}
