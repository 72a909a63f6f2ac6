/** Thumbnails of the photos that cover a tree's position and have no box on it. */
import { get } from "./api.js";
import { afterPaint, byId, fill, h } from "./dom.js";
import { THUMB_PX, closeUp } from "./picture.js";

/** @typedef {{ image_id: number, image_name: string, box: number[], surroundings: number[] }} MissedView */
/** @typedef {{ id: number, covering_image_count: number | null, view_count: number }} Tree */

/** @type {Tree | null} */
let currentTree = null;

/** @param {MissedView} view */
function buildLink(view) {
  const [x0, y0, x1, y1] = view.box;
  const href = `/ui/images/${view.image_id}?x=${Math.round((x0 + x1) / 2)}&y=${Math.round((y0 + y1) / 2)}`;
  const { element } = closeUp(view, THUMB_PX, { alt: view.image_name });
  return h("a", { href, title: view.image_name }, element);
}

/**
 * Load the thumbnails of `tree` after its own crop is painted. While offline, none are shown.
 * @param {Tree} tree
 */
export function showMissedViews(tree) {
  const section = /** @type {HTMLElement} */ (byId("missed-section"));
  currentTree = tree;
  section.hidden = true;
  if ((tree.covering_image_count ?? 0) <= tree.view_count) return;
  afterPaint(async () => {
    if (tree !== currentTree) return;
    const { items } = await get(`/trees/${tree.id}/missed-views`).catch(() => ({ items: [] }));
    if (tree !== currentTree) return;
    fill(byId("missed-views"), items.map(buildLink));
    section.hidden = !items.length;
  });
}
