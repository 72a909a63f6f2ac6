/** States which trees the crew's downloads hold. */
import { get } from "./api.js";
import { byId } from "./dom.js";
import { formatNumber, gettext, ngettext } from "./i18n.js";
import { page } from "./page.js";

let requestCount = 0;

/**
 * @param {URLSearchParams} crewFilter The filter of the crew's downloads.
 * @param {boolean} omitsStatuses Whether the page's own filter has statuses that `crewFilter` lacks.
 */
export async function showCrewCounts(crewFilter, omitsStatuses) {
  const requestNumber = ++requestCount;
  /** @type {{ counts: Record<string, number>, unplaced: number }} */
  const { counts, unplaced } = await get(`/surveys/${page.survey.id}/exports/crew-counts?${crewFilter}`);
  if (requestNumber !== requestCount) return;
  const countTexts = Object.entries(counts)
    .filter(([, count]) => count)
    .map(([status, count]) => `${page.words.status[status]} ${formatNumber(count)}`);
  const includesClosedTrees =
    crewFilter.has("felled", "true") ||
    crewFilter.has("follow_up", "gone") ||
    crewFilter.has("ground_check", "other_cause");
  const sentences = [
    countTexts.length
      ? gettext("These downloads hold: %(counts)s.", { counts: countTexts.join(" · ") })
      : gettext("These downloads hold no tree."),
    omitsStatuses && gettext("Suspected and rejected trees are left out while Confirmed is ticked."),
    !includesClosedTrees && gettext("Trees that are felled, gone or have another cause are left out."),
    unplaced &&
      ngettext(
        "%(num)s has no position, so the GPX has no point for it.",
        "%(num)s have no position, so the GPX has no point for them.",
        unplaced,
      ),
  ];
  /** @type {HTMLElement} */ (byId("crew-counts")).textContent = sentences.filter(Boolean).join(" ");
}
