/** The list of the nearest trees that are still to do, or of those that match a typed number. */
import { button, fill, h } from "../dom.js";
import { gettext } from "../i18n.js";
import { computeTreeCourse, formatTreeStatus, getElement, renderCourse, setText } from "./elements.js";
import { buildCropUrl } from "./offline-cache.js";

/** @import {Order, OrderTree, Position} from "./types.js" */

const MAX_ROW_COUNT = 20;

let renderedKey = "";

/**
 * @param {Order} order
 * @param {OrderTree} tree
 * @param {(treeId: number) => void} onSelect
 */
function createRow(order, tree, onSelect) {
  const content = [
    h("img", { src: buildCropUrl(order, tree.id), alt: "" }),
    h(
      "span",
      { class: "grow" },
      h("strong", {}, gettext("Tree %(number)s", { number: tree.number })),
      h("span", { class: "muted" }, formatTreeStatus(tree)),
    ),
    h("span", { class: "course" }),
  ];
  return h(
    "li",
    {},
    button(content, () => onSelect(tree.id), { id: `tree-${tree.id}` }),
  );
}

/**
 * @param {Order} order
 * @param {OrderTree[]} trees By number.
 * @param {Position | null} position
 * @param {(treeId: number) => void} onSelect
 */
export function renderTreeList(order, trees, position, onSelect) {
  const query = getElement("tree-search", HTMLInputElement).value.normalize("NFKC").trim();
  const rows = trees
    .filter((tree) => (query ? String(tree.number).startsWith(query) : tree.state === "pending"))
    .map((tree) => ({ tree, course: computeTreeCourse(position, tree) }));
  const getDistanceM = (/** @type {typeof rows[0]} */ row) => row.course?.distanceM ?? Number.MAX_VALUE;
  if (!query) rows.sort((first, second) => getDistanceM(first) - getDistanceM(second));
  const visibleRows = rows.slice(0, MAX_ROW_COUNT);

  const list = getElement("tree-list");
  // Rebuilding the rows for every fix would cancel a tap in progress.
  const key = JSON.stringify([order.id, visibleRows.map(({ tree }) => [tree.id, tree.state, tree.task])]);
  if (key !== renderedKey) {
    const focusedId = list.contains(document.activeElement) ? document.activeElement?.id : null;
    fill(
      list,
      visibleRows.map(({ tree }) => createRow(order, tree, onSelect)),
    );
    if (focusedId) document.getElementById(focusedId)?.focus({ preventScroll: true });
    renderedKey = key;
  }
  list
    .querySelectorAll(".course")
    .forEach((element, index) => renderCourse(element, visibleRows[index].course));
  const emptyText = query
    ? gettext("This order has no tree with that number.")
    : gettext("Every tree is done.");
  setText("tree-list-empty", rows.length > 0 ? "" : emptyText);
}
