/** A survey's jobs, each with the state of its files. */
import { get, post } from "./api.js";
import { deleteAfterAsking } from "./deleting.js";
import { button, fill, h } from "./dom.js";
import { formatTime, gettext, ngettext } from "./i18n.js";
import { renderLeftOutFiles } from "./left-out-files.js";
import { page } from "./page.js";
import { isNew } from "./polling.js";
import { formatMessage } from "./server-messages.js";
import { askSurveyName } from "./survey-names.js";

const { progress } = page.words;

export const isUnfinished = (job) => ["queued", "running"].includes(job.status);

export function jobState(job) {
  if (isUnfinished(job)) return `${progress[job.status]} · ${Math.floor(100 * job.progress)}%`;
  if (job.status === "done" && job.waiting_side_files && !job.image_count && !job.failed_images)
    return gettext("Matches no image yet");
  const failed = job.failed_images > 0 && job.status !== "failed";
  return failed
    ? `${progress[job.status]} · ${gettext("%(num)s failed", { num: job.failed_images })}`
    : progress[job.status];
}

export const jobTitle = (job) => gettext("Job %(id)s", { id: job.id });

async function move(job, changed) {
  const text = gettext("Its images, trees and verdicts go with it. A new name starts a new survey.");
  const survey = await askSurveyName(gettext("Move job %(id)s", job), text, gettext("Move"));
  if (survey) await post(`/jobs/${job.id}/move`, { survey }).then(changed);
}

async function remove(job, changed) {
  const text = gettext("Its images, and the trees and verdicts that only they hold, are deleted for good.");
  if (await deleteAfterAsking(`/jobs/${job.id}`, gettext("Delete job %(id)s?", job), text)) await changed();
}

export function jobActions(job, changed) {
  const act = (verb) => () => post(`/jobs/${job.id}/${verb}`).then(changed);
  const retriable = !isUnfinished(job) && (job.failed_images > 0 || job.status !== "done");
  return [
    isUnfinished(job) && button(gettext("Cancel"), act("cancel")),
    retriable && button(gettext("Try again"), act("retry")),
    page.viewer.role === "admin" && [
      button(gettext("Move"), () => move(job, changed), { class: "quiet" }),
      button(gettext("Delete"), () => remove(job, changed), { class: "quiet" }),
    ],
  ];
}

function fileState({ kind, status, error, matched_images }) {
  if (kind === "spectral_band") return gettext("Skipped");
  if (matched_images === 0) return gettext("Matches no image yet");
  return progress[error ? "failed" : status] ?? "";
}

function fileRow(file) {
  const { id, name, status, error, error_info, notes } = file;
  return h(
    "li",
    {},
    id && status === "done" ? h("a", { href: `/ui/images/${id}` }, name) : h("span", {}, name),
    h("span", { class: error ? "problem-text" : "muted" }, fileState(file)),
    error && h("p", { class: "problem-text" }, formatMessage(error_info)),
    notes.length > 0 && h("p", { class: "muted" }, notes.map(formatMessage).join(" ")),
  );
}

class JobRow {
  constructor(job, open, changed) {
    this.changed = changed;
    this.state = h("span", { class: "state" });
    this.actions = h("div", { class: "row" });
    this.bar = h("progress", { "aria-label": jobTitle(job) });
    this.summary = h("summary", { class: "small" });
    this.files = h("ul", { class: "files", tabindex: 0, "aria-label": gettext("Files") });
    this.details = h("details", { open, ontoggle: () => this.#showFiles() }, this.summary, this.files);
    this.leftOut = h("div");
    const sender = h(
      "p",
      { class: "muted small users-text" },
      `${job.submitted_by} · ${formatTime(job.created_at)}`,
    );
    const heading = h("div", {}, h("p", {}, h("strong", {}, jobTitle(job)), " · ", this.state), sender);
    this.element = h(
      "li",
      {},
      h("div", { class: "row spread" }, heading, this.actions),
      this.bar,
      this.details,
      this.leftOut,
    );
  }

  async update(job) {
    if (!isNew(this.element, job)) return;
    if (job.failed_images > (this.job?.failed_images ?? 0)) this.details.open = true;
    this.job = job;
    this.state.textContent = jobState(job);
    this.bar.value = job.progress;
    this.bar.hidden = !isUnfinished(job);
    this.summary.textContent = job.image_count
      ? ngettext("%(num)s image", "%(num)s images", job.image_count)
      : gettext("Files");
    if (isNew(this.actions, [isUnfinished(job), job.finished_at]))
      fill(this.actions, jobActions(job, this.changed));
    await this.#showFiles();
    if (job.left_out_count && !this.leftOut.firstChild)
      fill(this.leftOut, renderLeftOutFiles((await get(`/jobs/${job.id}`)).left_out_files));
  }

  async #showFiles() {
    if (!this.details.open) return;
    const { images, side_files } = await get(`/jobs/${this.job.id}`);
    const files = [...images, ...side_files].sort((a, b) => Boolean(b.error) - Boolean(a.error));
    if (isNew(this.files, files)) fill(this.files, files.map(fileRow));
  }
}

const rows = new Map();

export async function showJobs(list, jobs, changed) {
  jobs.forEach((job, index) => rows.has(job.id) || rows.set(job.id, new JobRow(job, index === 0, changed)));
  if (
    isNew(
      list,
      jobs.map((job) => job.id),
    )
  )
    fill(
      list,
      jobs.map((job) => rows.get(job.id).element),
    );
  await Promise.all(jobs.map((job) => rows.get(job.id).update(job)));
}
