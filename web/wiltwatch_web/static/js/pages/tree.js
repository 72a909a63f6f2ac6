/** One tree: its pictures, its verdict, field work, merging and splitting, and all that happened to it. */
import { get, newId, post, treeByNumber } from "../api.js";
import { bindDecisionButtons } from "../decision-buttons.js";
import { button, byId, fill, h } from "../dom.js";
import { parseEvidence, renderEvidence, uploadPhotos } from "../field-evidence.js";
import { formatTime, gettext } from "../i18n.js";
import { describeDistance } from "../merge-distance.js";
import { ask, onSubmit } from "../messages.js";
import { decide, onEmptied, withUnsent } from "../outbox.js";
import { page } from "../page.js";
import { THUMB_PX, TILE_PX, closeUp } from "../picture.js";
import { Stage } from "../stage.js";
import { editUrl, statusMark, treeFacts, treeTitle, verdictText } from "../tree-facts.js";

const url = `/trees/${page.treeId}`;
const stage = new Stage(describe);
let tree;

function describe() {
  fill(byId("tree-status"), statusMark(tree));
  fill(byId("facts"), treeFacts(tree, stage.view));
  if (stage.view) byId("edit").href = editUrl(tree, stage.view);
  byId("edit").hidden = !stage.view;
  byId("on-map").hidden = tree.lon === null;
  byId("clear").disabled = tree.status === "suspected";
  byId("field").disabled = !["confirmed", "unsure"].includes(tree.status);
  byId("field-hint").hidden = !byId("field").disabled;
  byId("field").querySelector("[value=felled]").disabled = tree.status === "unsure" && tree.ground_check !== "pine_wilt";
  byId("standing").hidden = !tree.felled && tree.follow_up !== "gone";
}

function correctionText({ added, drawn }) {
  if (added) return gettext("Added by hand");
  return drawn ? gettext("Outline redrawn") : gettext("Box corrected");
}

async function withdrawRecord(record) {
  try {
    await post(`${url}/field-records`, { finding: "cleared", withdraws: record.id });
  } finally {
    await load();
  }
}

function recordText(record, records) {
  const withdrawn = records.find((other) => other.id === record.withdraws);
  if (!withdrawn) return page.words.finding[record.finding];
  return gettext("Withdrawn: %(finding)s", { finding: page.words.finding[withdrawn.finding] });
}

function recordActions(record, records) {
  const isActive = record.finding !== "cleared" && !records.some((other) => other.withdraws === record.id);
  const name = gettext("Withdraw “%(finding)s”", { finding: page.words.finding[record.finding] });
  return h(
    "div",
    { class: "row spread small" },
    record.source_tree_id &&
      h("a", { href: `/ui/trees/${record.source_tree_id}` }, gettext("Recorded on this tree in another survey")),
    isActive && button(gettext("Withdraw"), () => withdrawRecord(record), { class: "small", "aria-label": name }),
  );
}

async function loadHistory() {
  const kinds = {
    corrections: correctionText,
    verdicts: verdictText,
    "field-records": recordText,
  };
  const lists = await Promise.all(
    Object.entries(kinds).map(async ([path, describeOne]) => {
      const { items } = await get(`${url}/${path}`);
      return items.map((event) => ({
        ...event,
        text: describeOne(event, items),
        actions: event.finding && [
          event.finding !== "cleared" && renderEvidence(event),
          recordActions(event, items),
        ],
      }));
    }),
  );
  const events = lists.flat().sort((a, b) => Date.parse(a.created_at) - Date.parse(b.created_at));
  const item = ({ text, author, created_at, note, actions }) =>
    h(
      "li",
      {},
      h(
        "div",
        { class: "row spread" },
        h("strong", {}, text),
        h("span", { class: "muted small users-text" }, `${author} · ${formatTime(created_at)}`),
      ),
      note && h("p", { class: "users-text" }, note),
      actions,
    );
  fill(byId("history"), events.reverse().map(item));
  byId("no-history").hidden = events.length > 0;
}

async function load() {
  const [fresh] = await Promise.all([get(url), loadHistory()]);
  const shownId = stage.view?.id;
  tree = withUnsent(fresh);
  byId("split").hidden = tree.views.length < 2;
  byId("stage").hidden = !tree.views.length;
  if (tree.views.length)
    stage.show(
      tree,
      tree.views.find((view) => view.id === shownId),
    );
  else describe();
}

bindDecisionButtons((choice) => {
  if (!tree) return false;
  decide(tree, { ...choice, image_id: stage.view?.image_id });
  describe();
  return true;
});

let recordId = newId();
onSubmit(byId("field-form"), async ({ finding, note, ...fields }) => {
  const record = { finding, note: note || null, image_id: stage.view?.image_id, id: `${recordId}-${finding}` };
  await post(`${url}/field-records`, { ...record, ...parseEvidence(fields) });
  try {
    await uploadPhotos(record.id, byId("field-photos").files);
  } catch (error) {
    await load();
    throw error;
  }
  recordId = newId();
  byId("field-form").reset();
  await load();
});

onSubmit(byId("merge"), async ({ number }) => {
  const other = await get(`/trees/${(await treeByNumber(number)).id}`);
  const pair = [tree, other].map((each) =>
    h(
      "figure",
      {},
      closeUp(each.views[0], TILE_PX).element,
      h("figcaption", {}, treeTitle(each), " ", statusMark(each)),
    ),
  );
  const text = gettext("They become one tree with one number, and keep both histories.");
  if (
    !(await ask(
      gettext("Are these the same tree?"),
      text,
      gettext("Merge"),
      h("div", { class: "pair" }, pair),
      describeDistance(tree, other),
    ))
  )
    return;
  await post(`${url}/merge`, { tree_id: other.id });
  location.reload();
});

byId("split").onclick = async () => {
  const choice = (view) =>
    h(
      "label",
      {},
      closeUp(view, THUMB_PX).element,
      h("span", { class: "row" }, h("input", { type: "checkbox", name: view.id }), view.image_name),
    );
  const text = gettext("Tick the photos that show a different crown. Each crown keeps its own verdicts and records.");
  const choices = h("div", { class: "pick-views", oninput: validate }, tree.views.map(choice));
  function validate() {
    const tickedCount = choices.querySelectorAll(":checked").length;
    const isValid = tickedCount > 0 && tickedCount < tree.views.length;
    choices.querySelector("input").setCustomValidity(isValid ? "" : gettext("Tick at least one photo, but not all."));
  }
  validate();
  const answer = await ask(gettext("Split this tree"), text, gettext("Split"), choices);
  if (!answer) return;
  const result = await post(`${url}/split`, { view_ids: Object.keys(answer).map(Number) });
  const [other] = await Promise.all([get(`/trees/${result.new.id}`), load()]);
  const link = h("a", { href: `/ui/trees/${other.id}` }, treeTitle(other));
  const imageNames = other.views.map((view) => view.image_name).join(", ");
  fill(byId("split-result"), gettext("Split off:"), " ", link, " ", statusMark(other), ` · ${imageNames}`);
  byId("split-result").hidden = false;
  link.focus();
};

onEmptied(load);
await load();
