/** A survey's overview: figures, jobs, uploads and downloads. */
import { get, nextPage, request } from "../api.js";
import { onFilesChosen } from "../choosing-files.js";
import { deleteAfterAsking } from "../deleting.js";
import { byId, h } from "../dom.js";
import { refreshCrewCounts } from "../downloads.js";
import { formatNumber, gettext } from "../i18n.js";
import { isUnfinished, showJobs } from "../job-list.js";
import { ask } from "../messages.js";
import { page } from "../page.js";
import { poll } from "../polling.js";
import { showRegistrationNotice } from "../registration-notice.js";
import {
  areaText,
  formatConfirmedArea,
  formatUnsearchedWarning,
  imagesText,
  reviewedShare,
  reviewedText,
} from "../survey-facts.js";
import { upload } from "../upload.js";

const PAGE_SIZE = 10;
const url = `/surveys/${page.survey.id}`;
let limit = PAGE_SIZE;

function nextStep(summary, busy) {
  if (summary.counts.suspected) return reviewedText(summary);
  if (busy) return gettext("Trees appear here as the images are searched.");
  if (formatUnsearchedWarning(summary.images))
    return gettext("The survey is incomplete. Try its jobs again, or send the files again.");
  if (summary.trees) return gettext("Every tree is reviewed. The downloads are ready.");
  if (summary.images.done)
    return gettext("No suspected tree was found. Look over the map, and add any that were missed.");
  return gettext("No image has been searched yet. Add images below.");
}

function showSummary(summary, busy) {
  for (const [status, count] of Object.entries(summary.counts))
    byId(`count-${status}`).textContent = formatNumber(count);
  byId("crown-area").textContent = formatConfirmedArea(summary);
  byId("images").textContent = imagesText(summary.images);
  byId("unsearched").textContent = formatUnsearchedWarning(summary.images);
  byId("unsearched").hidden = !byId("unsearched").textContent;
  byId("reviewed").value = reviewedShare(summary);
  byId("next-step").textContent = nextStep(summary, busy);
  byId("start").hidden = !summary.counts.suspected;
}

const refresh = poll(async () => {
  const jobs = await get(`/jobs?survey_id=${page.survey.id}&limit=${limit}`);
  // Moving or deleting a survey's last job removes the survey.
  const summary = await get(`${url}/summary`).catch((error) =>
    error.status === 404 ? location.assign("/ui") : Promise.reject(error),
  );
  if (!summary) return false;
  const busy = summary.images.waiting > 0 || jobs.items.some(isUnfinished);
  showSummary(summary, busy);
  byId("job-section").hidden = !jobs.items.length;
  byId("more").hidden = !nextPage(jobs);
  await showJobs(byId("jobs"), jobs.items, refresh);
  await refreshCrewCounts();
  if (!busy) await showRegistrationNotice(byId("registration"), url, refresh);
  if (!busy) byId("area").textContent = areaText(await get(`${url}/coverage`));
  return busy;
});

byId("more").onclick = () => {
  limit += PAGE_SIZE;
  refresh();
};

if (byId("uploads")) {
  // Somebody may have renamed the survey, and the old name would start a new one.
  onFilesChosen(async (chosen, field) => upload(chosen, field, (await get(url)).name, { onJob: refresh }));
}

byId("rename").onclick = async () => {
  const name = h("input", { name: "name", required: true, maxlength: 200, value: page.survey.name });
  const text = gettext("A folder that a ground station has begun to send follows the new name. Other files sent to the old name start a new survey.");
  const answer = await ask(
    gettext("Rename the survey"),
    text,
    gettext("Rename"),
    h("label", {}, gettext("Survey name"), name),
  );
  if (answer) await request("PATCH", url, answer).then(() => location.reload());
};

byId("delete")?.addEventListener("click", async () => {
  const text = gettext("All its images, trees and verdicts are deleted for good.");
  if (await deleteAfterAsking(url, gettext("Delete “%(name)s”?", page.survey), text)) location.assign("/ui");
});
