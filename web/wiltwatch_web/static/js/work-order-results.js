/** Uploads a work order's results file: a preview first, and the same bytes again once the user agrees. */
import { sendFile } from "./api.js";
import { button, byId, fill, h } from "./dom.js";
import { formatTime, gettext, ngettext } from "./i18n.js";
import { onSubmit } from "./messages.js";
import { page } from "./page.js";
import { formatMessage } from "./server-messages.js";

/**
 * @typedef {object} RowOutcome
 * @property {number} row
 * @property {string | null} sheet
 * @property {"recorded" | "duplicate" | "empty" | "error"} status
 * @property {number | null} number
 * @property {string | null} previous_state
 * @property {string} finding
 * @property {string | null} observed_at
 * @property {Record<string, any>} evidence
 * @property {import("./server-messages.js").Message} error_info
 */

/**
 * @typedef {object} Results
 * @property {boolean} dry_run
 * @property {Record<RowOutcome["status"], number>} counts
 * @property {string[]} unread_columns
 * @property {RowOutcome[]} rows
 */

/** @typedef {{file: File, date_order: string}} Upload */

const form = /** @type {HTMLFormElement} */ (byId("results-form"));
const preview = /** @type {HTMLElement} */ (byId("results-preview"));
const dateOrderField = /** @type {HTMLElement} */ (byId("date-order"));
const dateOrderSelect = /** @type {HTMLSelectElement} */ (dateOrderField.querySelector("select"));
// Incremented whenever the form changes, so that the response to an earlier choice is discarded.
let formVersion = 0;

/**
 * @param {Upload} upload
 * @param {boolean} isDryRun
 */
async function sendResults(upload, isDryRun) {
  const version = formVersion;
  const query = new URLSearchParams({
    dry_run: String(isDryRun),
    time_zone: Intl.DateTimeFormat().resolvedOptions().timeZone,
    ...(upload.date_order && { date_order: upload.date_order }),
  });
  const body = new FormData();
  body.set("file", upload.file);
  const results = await sendFile("POST", `/work-orders/${page.orderId}/results?${query}`, body);
  if (!isDryRun || version === formVersion) renderResults(upload, results);
}

/**
 * @param {Upload} upload
 * @param {Results} results
 */
function renderResults(upload, { dry_run: isDryRun, counts, rows, unread_columns: unreadColumns }) {
  const errorRows = rows.filter((row) => row.status === "error");
  const recordedRows = rows.filter((row) => row.status === "recorded");
  const hasSeveralSheets = new Set(rows.map((row) => row.sheet)).size > 1;
  /** @param {RowOutcome} row */
  const formatLocation = (row) => (hasSeveralSheets ? `${row.sheet} · ${row.row}` : row.row);
  if (errorRows.some((row) => row.error_info.fields?.cause?.code === "cell_ambiguous_date")) dateOrderField.hidden = false;

  fill(
    preview,
    h("h2", { id: "results-title", class: "users-text" }, upload.file.name),
    h("p", { role: "status" }, formatSummary(counts, isDryRun)),
    unreadColumns.length > 0 &&
      h(
        "p",
        { class: "notice users-text" },
        gettext("These columns are not read: %(names)s", { names: unreadColumns.join(", ") }),
      ),
    renderTable(
      gettext("Rows that cannot be used"),
      [gettext("Row"), gettext("Number"), gettext("What is wrong")],
      errorRows.map((row) => [formatLocation(row), row.number ?? "–", formatMessage(row.error_info)]),
    ),
    renderTable(
      isDryRun ? gettext("What will change") : gettext("What changed"),
      [gettext("Row"), gettext("Number"), gettext("Result"), gettext("Done on"), gettext("Other entries")],
      recordedRows.map((row) => [
        formatLocation(row),
        row.number ?? "–",
        formatChange(row),
        formatTime(row.observed_at),
        formatEvidence(row.evidence),
      ]),
    ),
    isDryRun ? renderApplyForm(upload, counts.recorded) : renderReloadButton(),
  );
  preview.hidden = false;
  preview.focus();
}

/**
 * @param {Results["counts"]} counts
 * @param {boolean} isDryRun
 */
function formatSummary(counts, isDryRun) {
  return [
    isDryRun
      ? ngettext("%(num)s result will be recorded.", "%(num)s results will be recorded.", counts.recorded)
      : ngettext("%(num)s result was recorded.", "%(num)s results were recorded.", counts.recorded),
    counts.duplicate && ngettext("%(num)s was recorded before.", "%(num)s were recorded before.", counts.duplicate),
    counts.error && ngettext("%(num)s row cannot be used.", "%(num)s rows cannot be used.", counts.error),
    counts.empty && ngettext("%(num)s row has no result.", "%(num)s rows have no result.", counts.empty),
  ]
    .filter(Boolean)
    .join(" ");
}

/** @param {RowOutcome} row */
function formatChange({ previous_state: previousState, finding }) {
  if (!previousState) return gettext("A new tree, for the office to decide");
  return `${page.words.item_state[previousState]} → ${page.words.finding[finding]}`;
}

/** @param {RowOutcome["evidence"]} evidence */
function formatEvidence(evidence) {
  return [
    "dbh_cm" in evidence && `${gettext("Trunk diameter")} ${evidence.dbh_cm} cm`,
    "stump_height_cm" in evidence && `${gettext("Stump height")} ${evidence.stump_height_cm} cm`,
    page.words.treatment[evidence.treatment],
    evidence.sample_id && `${gettext("Sample label")} ${evidence.sample_id}`,
    page.words.lab_result[evidence.lab_result],
    "lon" in evidence && `${evidence.lat}, ${evidence.lon}`,
    evidence.note,
  ]
    .filter(Boolean)
    .join(" · ");
}

/**
 * @param {string} title
 * @param {string[]} headings
 * @param {(string | number)[][]} rows The last cell of each holds users' text.
 */
function renderTable(title, headings, rows) {
  if (!rows.length) return null;
  /** @param {(string | number)[]} cells */
  const renderRow = (cells) =>
    h("tr", {}, cells.map((cell, index) => h("td", { class: index === cells.length - 1 && "users-text" }, cell)));
  const header = h("tr", {}, headings.map((heading) => h("th", {}, heading)));
  const table = h("table", {}, h("thead", {}, header), h("tbody", {}, rows.map(renderRow)));
  return [
    h("h3", {}, title),
    h("div", { class: "table-scroll", tabindex: 0, role: "group", "aria-label": title }, table),
  ];
}

/**
 * @param {Upload} upload
 * @param {number} recordCount
 */
function renderApplyForm(upload, recordCount) {
  const label = ngettext("Record %(num)s result", "Record %(num)s results", recordCount);
  const applyForm = h(
    "form",
    { class: "row" },
    recordCount > 0 && h("button", { class: "primary" }, label),
    button(gettext("Cancel"), () => form.reset()),
  );
  onSubmit(applyForm, () => sendResults(upload, false));
  return applyForm;
}

function renderReloadButton() {
  const reloadButton = button(gettext("Show the new progress"), () => location.reload(), { class: "primary" });
  return h("div", { class: "row" }, reloadButton);
}

/** @param {Event} event */
function discardPreview({ target }) {
  formVersion += 1;
  preview.hidden = true;
  if (target === dateOrderSelect) return;
  // The order that was chosen for one file says nothing about the next.
  dateOrderSelect.value = "";
  dateOrderField.hidden = true;
}

form.addEventListener("change", discardPreview);
form.addEventListener("reset", discardPreview);
onSubmit(form, (/** @type {Upload} */ upload) => sendResults(upload, true));
