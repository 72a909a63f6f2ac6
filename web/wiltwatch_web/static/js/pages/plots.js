/** Searching one plot at a time, for the sweep or for an audit. */
import { newId } from "../api.js";
import { byId, fill, h, svg } from "../dom.js";
import { gettext, ngettext } from "../i18n.js";
import "../keys.js";
import { decide } from "../outbox.js";
import { page } from "../page.js";
import { enqueueOperation, listEntries, withdrawMark } from "../plot-outbox.js";
import { PlotQueue, loadPicture } from "../plot-queue.js";
import { bindOutlineToggle } from "../stage.js";
import { treeTitle } from "../tree-facts.js";

/** @import { Mark } from "../plot-outbox.js" */
/** @import { Plot, PlotTree, TreeState } from "../plot-queue.js" */

const CROWN_RADIUS_M = 2;
const CURSOR_STEP_M = 2;
// A click within this central fraction of a box is on its tree, not on a neighbour.
const CORE_RATIO = 0.6;
const RETRY_MS = 3000;
/** @type {Record<string, number[]>} */
const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const getElement = (/** @type {string} */ id) => /** @type {HTMLElement} */ (byId(id));
const queue = new PlotQueue(renderPage);
const marks = new Set(listEntries().flatMap((entry) => (entry.kind === "add" ? [entry.mark] : [])));
/** @type {(() => void)[]} */
const undoStack = [];
/** @type {number[] | null} Null until an arrow key is pressed in the current plot. */
let cursor = null;
let completedCount = 0;
let retryTimer = 0;

const getTreeState = (/** @type {PlotTree} */ tree) => /** @type {TreeState} */ (queue.trees.get(tree.id));
const getCentre = (/** @type {number[]} */ [x0, y0, x1, y1]) => [(x0 + x1) / 2, (y0 + y1) / 2];
const formatBoxPath = (/** @type {number[]} */ [x0, y0, x1, y1]) => `M${x0},${y0}H${x1}V${y1}H${x0}Z`;

/**
 * @param {number[]} box Scaled about its centre by `ratio`.
 * @param {number[]} point
 */
function containsPoint(box, point, ratio = 1) {
  return getCentre(box).every(
    (centre, axis) => 2 * Math.abs(point[axis] - centre) <= ratio * (box[axis + 2] - box[axis]),
  );
}

/** @returns {Plot | undefined} The current plot, unless its picture has not loaded. */
function getVisiblePlot() {
  const [plot] = queue.plots;
  return plot?.picture?.complete && plot.picture.naturalWidth && plot.picture.isConnected ? plot : undefined;
}

/** @param {Plot} plot */
function listMarks(plot) {
  const savedIds = new Set(plot.trees.map((tree) => tree.verdict_id));
  return [...marks].filter((mark) => mark.imageId === plot.image_id && !savedIds.has(mark.id));
}

/** @param {Plot} plot */
function findUndecidedTree(plot) {
  return plot.trees.find(
    (tree) =>
      ["suspected", "unsure"].includes(getTreeState(tree).status) && containsPoint(plot.box, getCentre(tree.box)),
  );
}

/** @param {() => void} undo */
function recordAction(undo) {
  undoStack.push(undo);
  renderPage();
}

/**
 * @param {Plot} plot
 * @param {PlotTree} tree
 * @param {string | undefined} decision
 */
function decideTree(plot, tree, decision) {
  recordAction(decide(getTreeState(tree), { decision, image_id: tree.has_view ? plot.image_id : undefined }));
}

/**
 * Add a tree at `point`, or confirm the one that is already there.
 * @param {Plot} plot
 * @param {number[]} point
 */
function markCrown(plot, point) {
  const isAtPoint = (/** @type {{ box: number[] }} */ { box }) => containsPoint(box, point, CORE_RATIO);
  const trees = plot.trees.filter(isAtPoint);
  const isMarked = trees.some((tree) => getTreeState(tree).status === "confirmed") || listMarks(plot).some(isAtPoint);
  if (isMarked || !containsPoint([0, 0, ...plot.image_size], point)) return;
  if (trees.length) {
    decideTree(plot, trees[0], "confirmed");
    return;
  }
  const [[x, y], radius] = [point, Math.max(CROWN_RADIUS_M / plot.gsd_m, 2)];
  /** @type {Mark} */
  const mark = { id: newId(), imageId: plot.image_id, point, box: [x - radius, y - radius, x + radius, y + radius] };
  enqueueOperation({ kind: "add", mark });
  marks.add(mark);
  recordAction(() => {
    withdrawMark(mark);
    marks.delete(mark);
  });
}

/** @param {Plot} plot */
function completePlot(plot) {
  enqueueOperation({ kind: "complete", plotId: plot.id });
  queue.removeFirstPlot();
  completedCount++;
  cursor = null;
  recordAction(() => {
    enqueueOperation({ kind: "reopen", plotId: plot.id });
    queue.plots.unshift(plot);
    completedCount--;
    cursor = null;
  });
}

/** @param {Plot} plot */
function buildOverlay(plot) {
  const [x0, y0, x1, y1] = plot.surroundings;
  const [[x, y], arm] = [cursor ?? getCentre(plot.box), (x1 - x0) / 50];
  const undecidedTree = findUndecidedTree(plot);
  const buildCrown = (/** @type {number[]} */ box, /** @type {string} */ classes) =>
    svg("path", { class: `crown ${classes}`, d: formatBoxPath(box) });
  return svg(
    "svg",
    { viewBox: `${x0} ${y0} ${x1 - x0} ${y1 - y0}`, "aria-hidden": "true" },
    svg("path", { class: "margin", d: formatBoxPath(plot.surroundings) + formatBoxPath(plot.box) }),
    svg("path", { class: "frame", d: formatBoxPath(plot.box) }),
    plot.trees.map((tree) => buildCrown(tree.box, tree === undecidedTree ? "current" : getTreeState(tree).status)),
    listMarks(plot).map((mark) => buildCrown(mark.box, "confirmed")),
    (cursor ? ["halo", "cursor"] : []).map((name) =>
      svg("path", { class: name, d: `M${x - arm},${y}h${2 * arm}M${x},${y - arm}v${2 * arm}` }),
    ),
  );
}

/** @param {Plot} plot */
function renderPlot(plot) {
  const picture = loadPicture(plot);
  const isLoaded = picture.complete && picture.naturalWidth > 0;
  fill(byId("plot"), isLoaded && h("span", { class: "picture", "data-plot": plot.id }, picture, buildOverlay(plot)));
  getElement("waiting").textContent = isLoaded ? "" : gettext("Loading…");
  picture.onload = renderPage;
  picture.onerror = () => {
    getElement("waiting").textContent = gettext("The picture could not be loaded. Trying again…");
    retryTimer = setTimeout(renderPage, RETRY_MS);
  };
  const hasTrees =
    listMarks(plot).some((mark) => containsPoint(plot.box, mark.point)) ||
    plot.trees.some((tree) => getTreeState(tree).status !== "rejected" && containsPoint(plot.box, getCentre(tree.box)));
  getElement("complete-label").textContent = hasTrees ? gettext("Nothing more here") : gettext("Nothing here");
  const undecidedTree = findUndecidedTree(plot);
  getElement("undecided").hidden = !undecidedTree;
  getElement("undecided-title").textContent = undecidedTree ? treeTitle(undecidedTree) : "";
  getElement("image-name").textContent = plot.image_name;
}

function formatEmptyQueueText() {
  if (queue.state === "offline") return gettext("No more plots can be loaded just now.");
  if (queue.state === "loading") return gettext("Choosing plots…");
  if (queue.otherPlotCount) return gettext("Other reviewers have the remaining plots.");
  return page.auditId ? gettext("Every plot of this audit is searched.") : gettext("No unchecked ground is left.");
}

function renderPage() {
  clearTimeout(retryTimer);
  const [plot] = queue.plots;
  getElement("work").hidden = !plot;
  getElement("nothing").hidden = Boolean(plot);
  getElement("nothing-title").textContent = formatEmptyQueueText();
  getElement("undo").toggleAttribute("disabled", !undoStack.length);
  getElement("tally").textContent = page.auditId
    ? ngettext("%(num)s plot left", "%(num)s plots left", queue.plots.length + queue.otherPlotCount)
    : gettext("Plots searched: %(plots)s · Trees added: %(trees)s", { plots: completedCount, trees: marks.size });
  if (plot) renderPlot(plot);
}

/**
 * @param {HTMLElement} element
 * @param {(plot: Plot, event: MouseEvent) => void} action Skipped while the reviewer cannot see the plot.
 */
function bindPlotAction(element, action) {
  element.addEventListener("click", (event) => {
    const plot = getVisiblePlot();
    if (plot) action(plot, event);
  });
}

bindPlotAction(getElement("complete"), completePlot);
bindPlotAction(getElement("add"), (plot) => markCrown(plot, cursor ?? getCentre(plot.box)));
bindPlotAction(getElement("plot"), (plot, { clientX, clientY }) => {
  const { left, top, width } = loadPicture(plot).getBoundingClientRect();
  const [x0, y0, x1] = plot.surroundings;
  const scale = (x1 - x0) / width;
  markCrown(plot, [x0 + (clientX - left) * scale, y0 + (clientY - top) * scale]);
});
for (const element of getElement("undecided").querySelectorAll("button")) {
  bindPlotAction(element, (plot) => {
    const tree = findUndecidedTree(plot);
    if (tree) decideTree(plot, tree, element.dataset.decision);
  });
}
getElement("undo").onclick = () => {
  undoStack.pop()?.();
  renderPage();
};
bindOutlineToggle(byId("stage"));

document.addEventListener("keydown", (event) => {
  const [plot, direction] = [getVisiblePlot(), ARROW_DIRECTIONS[event.key]];
  if (!plot || !direction || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  const step = CURSOR_STEP_M / plot.gsd_m / (event.shiftKey ? 4 : 1);
  cursor = (cursor ?? getCentre(plot.box)).map((value, axis) =>
    Math.min(Math.max(value + step * direction[axis], plot.surroundings[axis]), plot.surroundings[axis + 2]),
  );
  renderPage();
});
