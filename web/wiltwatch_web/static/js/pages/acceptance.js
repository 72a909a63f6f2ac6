/** Crews' totals, the draw of a sample, inspections, and flagged records. */
import { get, post } from "../api.js";
import { button, byId, fill, h } from "../dom.js";
import { formatPosition, renderEvidence } from "../field-evidence.js";
import { formatNumber, formatTime, gettext } from "../i18n.js";
import { ask } from "../messages.js";
import { page } from "../page.js";

/**
 * @typedef {import("../field-evidence.js").Evidence &
 *   { tree_id: number, tree_number: number, finding: string, note: string | null }} FieldRecord
 * @typedef {{ id: number, lon: number | null, lat: number | null, record: FieldRecord, result: string | null,
 *   defect: string | null, note: string | null, inspector: string, inspected_at: string }} Inspection
 * @typedef {{ crew: string, pass_rate: number | null } & Record<`${string}_count`, number>} CrewTotals
 */

const COUNT_COLUMNS = ["assigned", "felled", "pending", "overdue", "sampled", "passed", "failed", "rework"];
const DEFAULT_PERCENT = 10;

const surveyUrl = `/surveys/${page.survey.id}`;

/** @param {CrewTotals} totals */
async function drawSample({ crew, undrawn_count: count }) {
  const attributes = { name: "percent", type: "number", min: 0.1, max: 100, step: "any", required: true };
  const answer = await ask(
    crew,
    gettext("Fellings since the last sample: %(count)s. A draw cannot be undone.", { count: formatNumber(count) }),
    gettext("Draw a sample"),
    h("label", {}, gettext("Share to inspect"), " (%)", h("input", { ...attributes, value: DEFAULT_PERCENT })),
  );
  if (!answer) return;
  await post(`${surveyUrl}/acceptance-samples`, { crew, percent: Number(answer.percent) });
  await loadPage();
}

/** @param {CrewTotals} totals */
function renderTotals(totals) {
  const passRate = totals.pass_rate === null ? "–" : `${formatNumber(100 * totals.pass_rate, 1)}%`;
  const cells = [...COUNT_COLUMNS.map((name) => formatNumber(totals[`${name}_count`])), passRate];
  const drawButton = button(`${gettext("Draw a sample")}…`, () => drawSample(totals), {
    disabled: !totals.undrawn_count,
  });
  return h(
    "tr",
    {},
    h("th", { scope: "row" }, totals.crew),
    [...cells, drawButton].map((cell) => h("td", { class: "number" }, cell)),
  );
}

/**
 * @param {Inspection} inspection
 * @param {"passed" | "failed"} result
 */
async function recordResult(inspection, result) {
  const isFailure = result === "failed";
  const defectOptions = Object.entries(page.words.defect).map(([value, label]) => h("option", { value }, label));
  const defectSelect = h("select", { name: "defect", required: true }, h("option", { value: "" }, "–"), defectOptions);
  const answer = await ask(
    gettext("Tree %(number)s", { number: inspection.record.tree_number }),
    isFailure ? gettext("The result is final, and the tree goes back to the crew.") : gettext("The result is final."),
    page.words.inspection[result],
    isFailure && h("label", {}, gettext("What is wrong"), defectSelect),
    h("label", {}, gettext("Inspector’s note"), h("textarea", { name: "note", rows: 2, maxlength: 2000 })),
  );
  if (!answer) return;
  await post(`/inspections/${inspection.id}/result`, { result, defect: answer.defect, note: answer.note || null });
  await loadPage();
}

/**
 * @param {FieldRecord} record
 * @param {string} subtitle
 * @param {unknown[]} footer
 */
function renderRecord(record, subtitle, ...footer) {
  const title = gettext("Tree %(number)s", { number: record.tree_number });
  return h(
    "li",
    { class: "card stack tight" },
    h(
      "div",
      { class: "row spread" },
      h("a", { href: `/ui/trees/${record.tree_id}` }, h("strong", {}, title)),
      h("span", { class: "muted small" }, subtitle),
    ),
    record.note && h("p", { class: "users-text" }, record.note),
    renderEvidence(record),
    footer,
  );
}

/** @param {Inspection} inspection */
function renderInspection(inspection) {
  const { record, result, defect, note } = inspection;
  if (!result) {
    const buttons = /** @type {const} */ (["passed", "failed"]).map((choice) =>
      button(`${page.words.inspection[choice]}…`, () => recordResult(inspection, choice), { class: "large grow" }),
    );
    return renderRecord(record, formatPosition(inspection), h("div", { class: "row" }, buttons));
  }
  const resultText = [page.words.inspection[result], defect && page.words.defect[defect]].filter(Boolean).join(" · ");
  return renderRecord(
    record,
    formatPosition(inspection),
    h("strong", { class: result === "failed" && "problem-text" }, resultText),
    note && h("p", { class: "users-text" }, note),
    h("p", { class: "muted small users-text" }, `${inspection.inspector} · ${formatTime(inspection.inspected_at)}`),
  );
}

/**
 * @param {string} id
 * @param {unknown[]} cards
 */
function fillSection(id, cards) {
  fill(byId(id), cards);
  byId(`${id}-section`)?.toggleAttribute("hidden", !cards.length);
}

async function loadPage() {
  /** @type {[{ items: CrewTotals[] }, { items: Inspection[] }, { items: FieldRecord[] }]} */
  const [crews, inspections, flagged] = await Promise.all([
    get(`${surveyUrl}/crews`),
    get(`${surveyUrl}/inspections`),
    get(`${surveyUrl}/flagged-records`),
  ]);
  fill(byId("crews"), crews.items.map(renderTotals));
  fillSection("waiting", inspections.items.filter(({ result }) => !result).map(renderInspection));
  fillSection("inspected", inspections.items.filter(({ result }) => result).map(renderInspection));
  fillSection(
    "flagged",
    flagged.items.map((record) => renderRecord(record, page.words.finding[record.finding])),
  );
}

await loadPage();
