/** One tree at a time. */
import { bindDecisionButtons } from "../decision-buttons.js";
import { afterPaint, byId, fill } from "../dom.js";
import { HandOut } from "../hand-out.js";
import { decide } from "../outbox.js";
import { Stage } from "../stage.js";
import { editUrl, statusMark, treeFacts, treeTitle } from "../tree-facts.js";

const decided = [];
const stage = new Stage(describe);
const handOut = new HandOut({ onShow: 1, stock: 32, onChange: render });

function describe() {
  const { tree, view } = stage;
  byId("tree-link").textContent = treeTitle(tree);
  byId("tree-link").href = `/ui/trees/${tree.id}`;
  byId("edit").href = editUrl(tree, view);
  fill(byId("tree-status"), statusMark(tree));
  fill(byId("facts"), treeFacts(tree, view));
  afterPaint(preload);
}

function preload() {
  stage.preload(handOut.trees.slice(1));
}

function render() {
  const [tree] = handOut.trees;
  // A note that was typed for one tree must not be saved with the next.
  if (tree !== stage.tree) byId("note").value = "";
  if (!tree) stage.tree = null;
  else if (tree !== stage.tree) stage.show(tree);
  else afterPaint(preload);
  const last = decided.at(-1);
  byId("undo").disabled = !last;
  if (last) fill(byId("last"), `${treeTitle(last.tree)} `, statusMark(last.tree));
  else fill(byId("last"));
}

bindDecisionButtons((choice) => {
  if (!stage.ready) return false;
  const { tree, view } = stage;
  decided.push({ tree, undo: decide(tree, { ...choice, image_id: view.image_id }) });
  handOut.done([tree]);
  return true;
});

byId("skip").onclick = () => handOut.skip([stage.tree]);

byId("undo").onclick = () => {
  const { tree, undo } = decided.pop();
  handOut.putBack([tree], undo);
};
