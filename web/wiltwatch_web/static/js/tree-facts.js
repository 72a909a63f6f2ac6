/** A tree and its verdicts in words. */
import { definitions, h } from "./dom.js";
import { formatNumber, gettext } from "./i18n.js";
import { page } from "./page.js";

const { words } = page;

export const treeTitle = (tree) => gettext("Tree %(number)s", { number: tree.number });

export function verdictText({ decision, reason, stage }) {
  const detail = words.reason[reason] ?? words.stage[stage];
  const name = words.status[decision] ?? gettext("Undone");
  return detail ? `${name} · ${detail}` : name;
}

export function statusMark(tree) {
  return h("span", { class: `status ${tree.status}` }, verdictText({ ...tree, decision: tree.status }));
}

export const scoreText = (tree) =>
  tree.score === null ? gettext("Added by hand") : formatNumber(tree.score, 2);

export function positionText(tree) {
  if (tree.lon === null) return gettext("No position");
  return `${tree.lat.toFixed(6)}, ${tree.lon.toFixed(6)} ±\u00a0${formatNumber(tree.accuracy_m, 1)}\u00a0m`;
}

function formatAgreement({ detected_image_count: detected, covering_image_count: covering }) {
  return covering > 1 && detected > 0 && gettext("%(detected)s of %(covering)s photos", { detected, covering });
}

export function treeFacts(tree, view) {
  return definitions([
    [gettext("Score"), scoreText(tree)],
    [gettext("Why suspected"), tree.surfaced && gettext("Looks like trees confirmed in this survey")],
    [gettext("Seen in"), formatAgreement(tree)],
    [gettext("Predicted stage"), words.stage[tree.predicted_stage]],
    [gettext("Crown"), tree.crown_area_m2 && `${formatNumber(tree.crown_area_m2, 1)} m²`],
    [gettext("Position"), positionText(tree)],
    [gettext("Image"), view?.image_name],
    [gettext("On the ground"), fieldText(tree)],
  ]);
}

export const editUrl = (tree, view) => `/ui/images/${view.image_id}?tree=${tree.id}`;

export function fieldText(tree) {
  // A felling supersedes an earlier sighting, and a later sighting cancels the felling.
  const findings = [tree.ground_check, tree.felled ? "felled" : tree.follow_up];
  return findings.map((finding) => words.finding[finding]).filter(Boolean).join(" · ");
}
