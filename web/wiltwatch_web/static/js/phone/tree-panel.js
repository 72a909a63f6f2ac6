/** One tree: its picture, the course to it, and the buttons that record a finding. */
import { formatNumber, gettext } from "../i18n.js";
import { page } from "../page.js";
import {
  computeTreeCourse,
  formatState,
  formatTreeStatus,
  getElement,
  renderCourse,
  setText,
} from "./elements.js";
import { buildCropUrl } from "./offline-cache.js";

/** @import {Order, OrderTree, Position, StoredRecord} from "./types.js" */

const REWORK_FINDINGS = ["felled", "not_found"];

/**
 * @param {Order} order
 * @param {OrderTree} tree
 * @param {Position | null} position
 * @param {StoredRecord | undefined} undoableRecord
 */
export function renderTreePanel(order, tree, position, undoableRecord) {
  const crop = getElement("tree-crop", HTMLImageElement);
  const cropUrl = buildCropUrl(order, tree.id);
  if (crop.getAttribute("src") !== cropUrl) crop.src = cropUrl;
  setText("tree-title", gettext("Tree %(number)s", { number: tree.number }));
  setText("tree-state", formatTreeStatus(tree));
  renderCourse(getElement("tree-course"), computeTreeCourse(position, tree));
  const facts = [
    tree.stage && page.words.stage[tree.stage],
    tree.compartment,
    tree.lon === null && gettext("No position"),
    tree.accuracy_m && gettext("Within %(metres)s m", { metres: formatNumber(Math.ceil(tree.accuracy_m)) }),
  ];
  setText("tree-facts", facts.filter(Boolean).join(" · "));
  const reworkReason = tree.rework_reason && page.words.defect[tree.rework_reason];
  setText("tree-rework", [reworkReason, tree.rework_note].filter(Boolean).join(" · "));

  const needsCheck = tree.task === "check" && !["pine_wilt", "felled"].includes(tree.state);
  getElement("check-hint").hidden = !needsCheck;
  for (const findingButton of getElement("findings").querySelectorAll("button")) {
    const finding = findingButton.value;
    findingButton.disabled =
      [finding, "felled", "cancelled"].includes(tree.state) ||
      (finding === "felled" && needsCheck) ||
      (tree.task === "rework" && !REWORK_FINDINGS.includes(finding));
  }
  setText(
    "undo",
    undoableRecord ? gettext("Undo “%(finding)s”", { finding: formatState(undoableRecord.finding) }) : "",
  );
}
