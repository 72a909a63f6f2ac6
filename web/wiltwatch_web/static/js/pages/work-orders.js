/** The office's decisions on the trees that crews report. */
import { get, post, treeByNumber } from "../api.js";
import { button, byId, fill, h } from "../dom.js";
import { renderEvidence } from "../field-evidence.js";
import { gettext } from "../i18n.js";
import { ask } from "../messages.js";
import { page } from "../page.js";

/**
 * @typedef {import("../field-evidence.js").Evidence &
 *   { id: string, work_order_id: number, note: string | null, status: string }} TreeReport
 */

const MAP_ZOOM = 20;

/**
 * @param {TreeReport} report
 * @param {object} decision
 */
async function decideReport(report, decision) {
  await post(`/tree-reports/${report.id}/decision`, decision);
  location.reload();
}

/** @param {TreeReport} report */
async function acceptReport(report) {
  const numberInput = h("input", { class: "short", name: "number", type: "number", min: 1 });
  const answer = await ask(
    gettext("Accept this tree"),
    gettext("It is confirmed, and joins the crew’s order if that is open."),
    gettext("Accept"),
    h("label", {}, gettext("Its number, if it is already on the map"), numberInput),
  );
  if (!answer) return;
  const tree = answer.number ? await treeByNumber(answer.number) : null;
  await decideReport(report, { status: "accepted", tree_id: tree?.id });
}

/** @param {TreeReport} report */
function renderReport(report) {
  const isRejected = report.status === "rejected";
  const mapUrl = `/ui/surveys/${page.survey.id}/map#${MAP_ZOOM}/${report.lat}/${report.lon}`;
  return h(
    "li",
    { class: "card stack tight" },
    h(
      "div",
      { class: "row spread" },
      h("strong", {}, gettext("Order %(id)s", { id: report.work_order_id })),
      isRejected && h("span", { class: "tag closed" }, page.words.status.rejected),
      h("a", { href: mapUrl }, gettext("Show on the map")),
    ),
    report.note && h("p", { class: "users-text" }, report.note),
    renderEvidence(report),
    h(
      "div",
      { class: "row" },
      button(`${gettext("Accept")}…`, () => acceptReport(report), { class: !isRejected && "primary" }),
      !isRejected && button(gettext("Reject"), () => decideReport(report, { status: "rejected" })),
    ),
  );
}

/** @type {{ items: TreeReport[] }} */
const { items } = await get(`/surveys/${page.survey.id}/tree-reports`);
const reports = ["pending", "rejected"].flatMap((status) => items.filter((report) => report.status === status));
fill(byId("reports"), reports.map(renderReport));
byId("reports-section")?.toggleAttribute("hidden", !reports.length);
