/** A survey's trees as a table, and downloads of the same choice. */
import { get, nextPage } from "../api.js";
import { byId, fill, h } from "../dom.js";
import { pointDownloadsAt, refreshCrewCounts } from "../downloads.js";
import { formatNumber, gettext } from "../i18n.js";
import { withUnsent } from "../outbox.js";
import { page } from "../page.js";
import { THUMB_PX, closeUp } from "../picture.js";
import { fieldText, positionText, scoreText, statusMark, treeTitle } from "../tree-facts.js";
import { bindTreeFilter } from "../tree-filter.js";

const PAGE_SIZE = 50;
let latest;

function row(tree) {
  const href = `/ui/trees/${tree.id}`;
  const thumbnail = closeUp(tree.views[0], THUMB_PX, { loading: "lazy", alt: treeTitle(tree) }).element;
  const stage = page.words.stage[tree.predicted_stage];
  const details = [stage && `${gettext("Predicted stage")}: ${stage}`, fieldText(tree)].map((text) =>
    h("p", { class: "muted small" }, text),
  );
  return h(
    "tr",
    {},
    h("td", {}, h("a", { class: "thumb", href, tabindex: -1 }, thumbnail)),
    h("th", { scope: "row" }, h("a", { href }, tree.number)),
    h("td", {}, statusMark(tree), details),
    h("td", { class: "number" }, scoreText(tree)),
    h("td", { class: "number" }, formatNumber(tree.crown_area_m2, 1)),
    h("td", { class: "number muted small" }, positionText(tree)),
  );
}

async function load(url, keep) {
  latest = url;
  byId("more").disabled = true;
  const answer = await get(url).finally(() => (byId("more").disabled = false));
  if (url !== latest) return;
  if (!keep) fill(byId("rows"));
  byId("rows").append(...answer.items.map(withUnsent).map(row));
  const none = !byId("rows").children.length;
  byId("none").textContent = none
    ? gettext("No tree matches. Widen the filter, or add images on the overview.")
    : "";
  byId("more").hidden = !answer.next;
  byId("more").onclick = () => load(nextPage(answer), true);
}

bindTreeFilter((query) => {
  pointDownloadsAt(query);
  refreshCrewCounts();
  load(`/surveys/${page.survey.id}/tree-cards?limit=${PAGE_SIZE}&${query}`, false);
});
