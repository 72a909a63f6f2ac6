/** The files of a dropped directory that are not sent, because Wiltwatch cannot read their kind. */
import { isHidden, isWanted } from "./choosing-files.js";
import { h } from "./dom.js";
import { gettext, ngettext } from "./i18n.js";

/** @typedef {{count: number, names: string[]}} LeftOutFiles */

// The API's limit.
const MAX_NAMES = 1000;

/**
 * @param {{path: string}[]} files
 * @returns {LeftOutFiles | null} Null if there is none. Hidden system files do not count.
 */
export function findLeftOutFiles(files) {
  const paths = files.filter((file) => !isHidden(file) && !isWanted(file)).map(({ path }) => path);
  return paths.length ? { count: paths.length, names: paths.sort().slice(0, MAX_NAMES) } : null;
}

/**
 * @param {LeftOutFiles} leftOutFiles
 * @returns {string} The count, and the file name extensions.
 */
export function describeLeftOutFiles({ count, names }) {
  const extensions = new Set(names.flatMap((name) => name.toUpperCase().match(/(?<=\.)[^./]+$/) ?? []));
  const sentence = ngettext(
    "%(num)s file of another kind is left out.",
    "%(num)s files of other kinds are left out.",
    count,
  );
  return extensions.size ? `${sentence} (${[...extensions].join(", ")})` : sentence;
}

/**
 * @param {LeftOutFiles} leftOutFiles
 * @returns {HTMLElement}
 */
export function renderLeftOutFiles(leftOutFiles) {
  const rows = leftOutFiles.names.map((name) => h("li", {}, h("span", {}, name)));
  return h(
    "details",
    { class: "left-out" },
    h("summary", { class: "small" }, describeLeftOutFiles(leftOutFiles)),
    h("ul", { class: "files", tabindex: 0, "aria-label": gettext("Files") }, rows),
  );
}
