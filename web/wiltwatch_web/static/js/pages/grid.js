/** Many trees at a time: mark the wrong ones, confirm the rest. */
import { button, byId, fill, h } from "../dom.js";
import { HandOut } from "../hand-out.js";
import { gettext } from "../i18n.js";
import "../keys.js";
import { decide } from "../outbox.js";
import { TILE_PX, closeUp } from "../picture.js";
import { bindOutlineToggle } from "../stage.js";
import { treeTitle } from "../tree-facts.js";

const BATCH = 24;
// Long enough to swallow a double press, which would confirm a batch that nobody saw.
const SETTLE_MS = 500;

const grid = byId("crowns");
const tiles = new WeakMap();
const batches = [];
let shown = [];
let settling = null;
const handOut = new HandOut({ onShow: BATCH, stock: 2 * BATCH, onChange: render });

function tileOf(tree) {
  if (!tiles.has(tree) || tiles.get(tree).picture.ready === false) {
    const picture = closeUp(tree.views[0], TILE_PX);
    const tile = { picture, wrong: false };
    const toggle = () => {
      tile.wrong = !tile.wrong;
      tile.element.setAttribute("aria-pressed", tile.wrong);
      describe();
    };
    const parts = [
      picture.element,
      h("span", { class: "label" }, tree.number),
      h("span", { class: "mark" }, h("span", { class: "status rejected" }, gettext("Wrong"))),
    ];
    const name = gettext("%(tree)s is wrong", { tree: treeTitle(tree) });
    tile.element = button(parts, toggle, { "aria-pressed": "false", "aria-label": name });
    picture.loaded.then(describe);
    tiles.set(tree, tile);
  }
  return tiles.get(tree);
}

/** Only a crown whose picture has arrived can be judged. */
const visible = () => shown.filter((tree) => tiles.get(tree).picture.ready);

function describe() {
  const wrong = visible().filter((tree) => tiles.get(tree).wrong).length;
  const values = { right: visible().length - wrong, wrong };
  byId("save-label").textContent = wrong
    ? gettext("Reject %(wrong)s, confirm %(right)s", values)
    : gettext("Confirm all %(right)s", values);
  const loading = shown.some((tree) => tiles.get(tree).picture.ready === null);
  byId("save").disabled = Boolean(settling) || loading || !visible().length;
  byId("undo").disabled = !batches.length;
}

function render() {
  // Trees that arrive later wait for the next batch, so that none slips in just before a confirmation.
  if (!shown.length || shown[0] !== handOut.trees[0]) {
    shown = handOut.trees.slice(0, BATCH);
    clearTimeout(settling);
    settling = setTimeout(() => {
      settling = null;
      describe();
    }, SETTLE_MS);
  }
  const elements = shown.map((tree) => tileOf(tree).element);
  if (
    elements.length !== grid.children.length ||
    elements.some((element, i) => element !== grid.children[i])
  ) {
    const focused = grid.contains(document.activeElement);
    fill(grid, elements);
    if (focused) elements[0]?.focus();
  }
  describe();
  Promise.all(shown.map((tree) => tiles.get(tree).picture.loaded)).then(() =>
    handOut.trees.slice(BATCH).forEach(tileOf),
  );
}

byId("save").onclick = () => {
  const trees = visible();
  const undos = trees.map((tree) =>
    decide(tree, {
      decision: tiles.get(tree).wrong ? "rejected" : "confirmed",
      image_id: tree.views[0].image_id,
    }),
  );
  batches.push({ trees, undo: () => undos.forEach((undo) => undo()) });
  shown = [];
  handOut.done(trees);
};

byId("undo").onclick = () => {
  const { trees, undo } = batches.pop();
  handOut.putBack(trees, undo);
};

addEventListener("keydown", (event) => {
  if (!shown.length || event.target.matches("select")) return;
  const columns = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
  if (!step || event.altKey) return;
  event.preventDefault();
  const index = [...grid.children].indexOf(document.activeElement);
  grid.children[index < 0 ? 0 : index + step]?.focus();
});

bindOutlineToggle(grid);
