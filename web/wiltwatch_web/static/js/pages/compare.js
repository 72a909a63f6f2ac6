/** Two surveys side by side: the new trees, and each earlier one for a person to mark as gone or standing. */
import { get, newId, nextPage, post } from "../api.js";
import { button, byId, fill, h } from "../dom.js";
import { gettext, ngettext } from "../i18n.js";
import { clearProblem } from "../messages.js";
import { page } from "../page.js";
import { picture, TILE_PX } from "../picture.js";
import { statusMark, treeTitle } from "../tree-facts.js";

const PAGE_SIZE = 24;
const form = byId("choice");
let next = null;
let latest = 0;

const treeLink = (tree) => h("a", { href: `/ui/trees/${tree.id}` }, treeTitle(tree));

function figure(caption, sight) {
  const shown = sight
    ? picture(sight, { size: TILE_PX, alt: caption, loading: "lazy" }).element
    : h("span", { class: "picture absent" }, gettext("No image shows this place"));
  return h("figure", {}, shown, h("figcaption", { class: "muted small" }, caption));
}

function beforeAndAfter(before, after) {
  return h("div", { class: "pair" }, figure(gettext("Before"), before), figure(gettext("After"), after));
}

function heading(tree, aside) {
  const felled = tree.felled && h("span", { class: "tag" }, page.words.finding.felled);
  return h("div", { class: "row spread" }, h("h2", {}, treeLink(tree), " ", felled), h("span", { class: "small" }, aside));
}

function marks(pair, onChange) {
  const element = h("div", { class: "row", role: "group", "aria-label": treeTitle(pair.tree) });
  let saving = false;
  let recordId = newId();

  async function save(finding) {
    if (saving || finding === pair.marks.at(-1)?.finding) return;
    saving = true;
    clearProblem();
    const withdraws = finding === "cleared" ? pair.marks.at(-1).id : undefined;
    const record = { id: `${recordId}-${finding}`, finding, withdraws, seen_in_survey_id: page.survey.id };
    try {
      await post(`/trees/${pair.tree.id}/field-records`, record);
      pair.tree = await get(`/trees/${pair.tree.id}`);
    } finally {
      saving = false;
    }
    recordId = newId();
    if (withdraws) pair.marks.pop();
    else pair.marks.push(record);
    update();
    onChange();
  }

  const findings = ["standing", "gone"];
  const choices = findings.map((finding) => button(page.words.finding[finding], () => save(finding)));
  const undo = button(gettext("Undo"), () => save("cleared"), { class: "quiet" });

  function update() {
    choices.forEach((choice, i) => choice.setAttribute("aria-pressed", findings[i] === pair.marks.at(-1)?.finding));
    if (!pair.marks.length && document.activeElement === undo) choices[0].focus();
    undo.hidden = !pair.marks.length;
  }

  fill(element, choices, undo);
  update();
  return element;
}

function earlierTree(pair) {
  let found = pair.other_sight ? gettext("Not detected now") : gettext("Not flown now");
  if (pair.match) found = [treeLink(pair.match), " ", statusMark(pair.match)];
  if (pair.tree.lon === null) found = gettext("No position");
  const header = h("div", { class: "stack tight" });
  function describe() {
    const text = gettext("Recorded as felled, but the later flight still shows a crown here. If it is the same tree, choose “Still standing” to return it to the crew.");
    const isFlagged = pair.detected_after_felling && !pair.marks.length;
    fill(header, heading(pair.tree, found), isFlagged && h("p", { class: "notice problem small" }, text));
  }
  describe();
  return [header, beforeAndAfter(pair.own_sight, pair.other_sight), marks(pair, describe)];
}

function newTree(pair) {
  return [heading(pair.tree, statusMark(pair.tree)), beforeAndAfter(pair.other_sight, pair.own_sight)];
}

function summary(show, { total, not_flown_before: unflown, detected_after_felling: flagged }) {
  const flaggedText = ngettext("%(num)s tree is recorded as felled but still detected.", "%(num)s trees are recorded as felled but still detected.", flagged);
  if (show === "felled") return flaggedText;
  if (show === "new") {
    const caution = ngettext("%(num)s stands on ground that was not searched before.", "%(num)s stand on ground that was not searched before.", unflown);
    return `${ngettext("%(num)s tree is new.", "%(num)s trees are new.", total)} ${unflown ? caution : ""}`;
  }
  const count = ngettext("%(num)s tree was confirmed earlier.", "%(num)s trees were confirmed earlier.", total);
  return `${count} ${flagged ? flaggedText : ""} ${gettext("A tree that is not detected now may still be standing, so look before you mark it.")}`;
}

async function load(url) {
  const asked = ++latest;
  const show = form.elements.show.value;
  const answer = await get(url);
  if (asked !== latest) return;
  const card = show === "new" ? newTree : earlierTree;
  byId("changes").append(...answer.items.map((pair) => h("li", { class: "card stack tight" }, card(pair))));
  byId("summary").textContent = summary(show, answer);
  next = nextPage(answer);
  byId("more").hidden = !next;
}

async function start() {
  const { earlier, show } = form.elements;
  latest += 1;
  clearProblem();
  fill(byId("changes"));
  byId("more").hidden = true;
  if (!earlier.value) return;
  fill(byId("summary"));
  history.replaceState(null, "", `?${new URLSearchParams(new FormData(form))}`);
  const path = show.value === "felled" ? "earlier?detected_after_felling=true&" : `${show.value}?`;
  await load(`/surveys/${page.survey.id}/comparison/${earlier.value}/${path}limit=${PAGE_SIZE}`);
}

const given = new URLSearchParams(location.search);
for (const field of form.elements) if (given.has(field.name)) field.value = given.get(field.name);
form.addEventListener("change", start);
byId("more").addEventListener("click", () => load(next));
start();
