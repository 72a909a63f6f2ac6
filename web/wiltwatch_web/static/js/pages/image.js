/** One image in its own pixels, where the model's mistakes are mended. */
import { get, post } from "../api.js";
import { CheckedAreas } from "../checked-areas.js";
import { CrownDraft } from "../crown-draft.js";
import { byId, fill, h } from "../dom.js";
import { gettext } from "../i18n.js";
import { boxAround, openImage, toBounds, toLatLng, toPixel, toRings, visibleBox } from "../image-frame.js";
import "../keys.js";
import { ask, clearProblem } from "../messages.js";
import { decide, onEmptied, withUnsent } from "../outbox.js";
import { page } from "../page.js";
import { TILE_PX, closeUp } from "../picture.js";
import { DRAFT_STYLE, Sketcher } from "../sketching.js";
import { statusMark, treeTitle } from "../tree-facts.js";
import { statusColour } from "../tree-layer.js";

const MOST_TREES = 1000;
const MOST_LABELS = 80;

const image = await get(`/images/${page.imageId}`);
const map = openImage(image, (pixel) => (sketcher.tool?.tap ?? pick)(pixel));
const sketcher = new Sketcher(map);
const areas = new CheckedAreas(map, image);
const shapes = L.layerGroup().addTo(map);
const firstCorner = L.circleMarker([0, 0], { ...DRAFT_STYLE, radius: 4 });
let trees = [];
let draft = null;
let mode;
let loads = 0;

const TOOLS = {
  move: null,
  add: {
    tap: (point) => (treeAt(point) ? pick(point) : startTree({ point })),
    box: (box) => startTree({ box }),
  },
  area: { tap: placeCorner, box: markChecked },
  outline: { tap: (pixel) => draft.addPoint(pixel), path: finishOutline },
};

function setMode(name) {
  if (mode === "outline") draft?.closeOutline();
  mode = name;
  firstCorner.remove();
  sketcher.use(TOOLS[name]);
  render();
}

function render() {
  for (const control of document.querySelectorAll("[data-mode]"))
    control.setAttribute("aria-pressed", control.dataset.mode === mode);
  for (const help of document.querySelectorAll("[data-help]"))
    help.hidden = help.dataset.help !== (draft && mode === "move" ? "draft" : mode);
  byId("draft").hidden = !draft;
  if (!draft) return;
  const { tree } = draft;
  fill(
    byId("draft-title"),
    tree ? h("a", { href: `/ui/trees/${tree.id}` }, treeTitle(tree)) : gettext("New tree"),
  );
  fill(byId("draft-status"), tree && statusMark(tree));
  byId("undecided").hidden = !["suspected", "unsure"].includes(tree?.status);
  byId("no-outline").hidden = Boolean(draft.mask);
  byId("save-label").textContent = tree ? gettext("Save") : gettext("Add as confirmed");
  byId("save").disabled = Boolean(tree) && !draft.changed && draft.pointCount < 3;
}

function drawTrees() {
  shapes.clearLayers();
  if (byId("outline").getAttribute("aria-pressed") === "false") return;
  for (const tree of trees.filter(({ id }) => id !== draft?.tree?.id)) {
    const [{ box, mask }] = tree.views;
    const style = { color: statusColour(tree.status), weight: 2, fill: false, interactive: false };
    shapes.addLayer(
      L.rectangle(toBounds(box), { ...style, dashArray: tree.status === "confirmed" ? null : "5 4" }),
    );
    if (mask) shapes.addLayer(L.polygon(toRings(mask), { ...style, color: "#fff", weight: 1, opacity: 0.8 }));
    if (trees.length > MOST_LABELS) continue;
    const label = h(
      "span",
      { class: `status ${tree.status}`, title: page.words.status[tree.status] },
      tree.number,
    );
    const options = { permanent: true, direction: "top", className: "tree-label", offset: [0, 4] };
    shapes.addLayer(L.tooltip(toLatLng([(box[0] + box[2]) / 2, box[1]]), options).setContent(label));
  }
}

async function loadTrees() {
  const [x0, y0, x1, y1] = visibleBox(map).map(Math.round);
  const load = ++loads;
  const answer = await get(
    `/images/${image.id}/trees?${new URLSearchParams({ x0, y0, x1, y1, limit: MOST_TREES })}`,
  );
  if (load !== loads) return;
  trees = answer.items.map(withUnsent);
  byId("too-many").hidden = !answer.next;
  drawTrees();
}

/** The smallest box that holds the pixel, so that a crown inside another's box can be reached. */
function treeAt([x, y]) {
  const size = ({ views: [{ box }] }) => (box[2] - box[0]) * (box[3] - box[1]);
  const holds = ({ views: [{ box }] }) => box[0] <= x && x <= box[2] && box[1] <= y && y <= box[3];
  return trees.filter(holds).sort((a, b) => size(a) - size(b))[0];
}

function edit(tree, crown) {
  draft?.remove();
  draft = crown ? new CrownDraft(map, image.id, tree, crown, render) : null;
  setMode("move");
  drawTrees();
}

const unsaved = () => Boolean(draft && (draft.changed || draft.pointCount || !draft.tree));

async function mayLeaveDraft() {
  return (
    !unsaved() ||
    ask(gettext("Discard the change?"), gettext("The box and outline are not saved."), gettext("Discard"))
  );
}

/** Ending the outline mode discards fewer than three points. */
async function mayEndOutline() {
  if (!draft?.pointCount || draft.pointCount >= 3) return true;
  const text = gettext("An outline needs at least three points.");
  return ask(gettext("Discard the unfinished outline?"), text, gettext("Discard"));
}

async function pick(pixel) {
  const tree = treeAt(pixel);
  if (tree?.id === draft?.tree?.id || (!tree && unsaved())) return;
  if (await mayLeaveDraft()) edit(tree, tree?.views[0]);
}

async function startTree(hint) {
  clearProblem();
  byId("working").hidden = false;
  edit(
    null,
    await post(`/images/${image.id}/proposals`, hint).finally(() => (byId("working").hidden = true)),
  );
}

function finishOutline(pixels) {
  draft.closeOutline(pixels);
  setMode("move");
}

function placeCorner(pixel) {
  if (map.hasLayer(firstCorner)) markChecked(boxAround([toPixel(firstCorner.getLatLng()), pixel]));
  else firstCorner.setLatLng(toLatLng(pixel)).addTo(map);
}

function markChecked(box) {
  setMode("move");
  return areas.add(box);
}

for (const control of document.querySelectorAll("[data-mode]")) {
  control.onclick = async () => {
    const wanted = control.dataset.mode === mode ? "move" : control.dataset.mode;
    if (["add", "area"].includes(wanted)) {
      if (!(await mayLeaveDraft())) return;
      edit(null, null);
    } else if (!(await mayEndOutline())) return;
    setMode(wanted);
    byId("map").focus();
  };
}

/** Show the correction that somebody else made meanwhile, and resolve to whether the draft replaces it. */
async function mayReplaceCorrection(error) {
  const requested = await get(`/trees/${draft.tree.id}`);
  const tree = requested.merged_into_id ? await get(`/trees/${requested.merged_into_id}`) : requested;
  const theirs = tree.views.find((view) => view.image_id === image.id);
  const figures = [
    [gettext("Theirs"), theirs],
    [gettext("Mine"), { ...theirs, box: draft.box, mask: draft.mask }],
  ].map(([caption, view]) => h("figure", {}, closeUp(view, TILE_PX).element, h("figcaption", {}, caption)));
  const pair = h("div", { class: "pair" }, figures);
  if (!(await ask(gettext("Replace their change?"), error.message, gettext("Use mine"), pair))) return false;
  draft.correctionId = theirs.correction_id;
  return true;
}

/** Save any change, then record `decision` if one is given. */
async function saveDraft(decision) {
  if (!(await mayEndOutline())) return;
  setMode("move");
  clearProblem();
  const { tree } = draft;
  try {
    if (unsaved()) await draft.save();
  } catch (error) {
    if (error.code !== "correction_changed" || !tree) throw error;
    return (await mayReplaceCorrection(error)) ? saveDraft(decision) : loadTrees();
  }
  if (decision) decide(tree, { decision, image_id: image.id });
  edit(null, null);
  await loadTrees();
}

byId("save").onclick = () => saveDraft();
for (const control of document.querySelectorAll("[data-decision]")) {
  control.onclick = () => saveDraft(control.dataset.decision);
}

byId("outline").onclick = () => {
  byId("outline").setAttribute("aria-pressed", byId("outline").getAttribute("aria-pressed") === "false");
  drawTrees();
};

byId("cancel").onclick = async () => {
  if (!(draft.changed || draft.pointCount) || (await mayLeaveDraft())) edit(null, null);
};
byId("propose").onclick = () => draft.propose();
byId("check-view").onclick = () => markChecked(visibleBox(map));
addEventListener("beforeunload", (event) => (unsaved() || areas.hasUnsent) && event.preventDefault());

const wanted = new URLSearchParams(location.search);
setMode("move");
if (wanted.has("tree")) {
  const tree = withUnsent(await get(`/trees/${Number(wanted.get("tree"))}`));
  const view = tree.views.find((each) => each.image_id === image.id);
  if (view) {
    map.fitBounds(toBounds(view.surroundings), { animate: false });
    edit(tree, view);
  }
} else if (wanted.has("x")) {
  map.setView(toLatLng([Number(wanted.get("x")), Number(wanted.get("y"))]), image.max_zoom + 1, {
    animate: false,
  });
}
// A tool has already dealt with the tap that Leaflet goes on to report as a click.
let toolTapped = false;
byId("map").addEventListener("pointerdown", () => (toolTapped = Boolean(sketcher.tool)));
map.on("click", ({ latlng }) => toolTapped || pick(toPixel(latlng)));
map.on("moveend", loadTrees);
onEmptied(loadTrees);
await loadTrees();
