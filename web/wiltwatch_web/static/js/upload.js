/** Sending chosen files as jobs, with progress for each file, cancel and retry. */
import { ApiError, csrfHeader, newId, renewToken, request as sendRequest } from "./api.js";
import { inBatches, isWanted } from "./choosing-files.js";
import { button, byId, h } from "./dom.js";
import { formatNumber, gettext } from "./i18n.js";
import { describeLeftOutFiles, findLeftOutFiles } from "./left-out-files.js";
import { clearUploadOptions, restoreUploadOptions, takeUploadOptions } from "./upload-options.js";

let unfinished = 0;
addEventListener("beforeunload", (event) => unfinished && event.preventDefault());

export const uploading = () => unfinished > 0;

class Upload {
  #request = null;
  #fields = null;
  #sent = new Set();

  constructor(chosen, leftOut, field, survey, { onJob, onDone }) {
    Object.assign(this, { leftOut, field, survey, onJob, onDone, total: chosen.length });
    for (const each of chosen) each.bar = h("progress", { value: 0, "aria-label": each.path });
    this.batches = inBatches(chosen).map((files) => ({ files, key: newId() }));
    this.heading = h("strong");
    this.problem = h("p", { class: "notice problem", role: "alert", hidden: true });
    this.retry = button(gettext("Try again"), () => this.#retry(), { class: "primary", hidden: true });
    const rows = [...new Set(this.batches.flatMap(({ files }) => files))].map(({ path, bar }) =>
      h("li", {}, h("span", {}, path), bar),
    );
    this.element = h(
      "div",
      { class: "stack tight upload" },
      h(
        "div",
        { class: "row spread" },
        this.heading,
        h(
          "div",
          { class: "row" },
          this.retry,
          button(gettext("Cancel"), () => this.#end()),
        ),
      ),
      this.problem,
      leftOut && h("p", { class: "muted small" }, describeLeftOutFiles(leftOut)),
      h("ul", { class: "files", tabindex: 0, "aria-label": gettext("Files") }, rows),
    );
    byId("uploads").append(this.element);
    unfinished += 1;
  }

  async run() {
    this.problem.hidden = this.retry.hidden = true;
    try {
      let job;
      for (; this.batches.length; this.batches.shift()) {
        job = await this.#send(this.batches[0]);
        // The first job gets the record, which therefore survives if the rest is cancelled.
        if (this.leftOut) await sendRequest("PUT", `/jobs/${job.id}/left-out-files`, this.leftOut);
        this.leftOut = null;
        this.onJob?.(job);
      }
      this.#end();
      this.onDone?.(job);
    } catch (error) {
      this.#fail(error);
    }
  }

  #fail(error) {
    // A refusal stores nothing, so the next try may carry a corrected resolution or coordinate system.
    if (error.status === 422 && this.field === "files") {
      restoreUploadOptions(this.#fields);
      this.#fields = null;
    }
    this.problem.textContent =
      error.status === 401
        ? gettext("Your sign-in has expired. Sign in again in another tab, then try again.")
        : error.message;
    this.problem.hidden = this.retry.hidden = false;
  }

  #retry() {
    renewToken().then(
      () => this.run(),
      (error) => this.#fail(error),
    );
  }

  #end() {
    // The form still holds the values of an upload that is cancelled after a refusal.
    if (!this.#fields) clearUploadOptions();
    this.#request?.abort();
    this.element.remove();
    unfinished -= 1;
  }

  /** Files go out in order, so the bytes sent tell how far each one is. */
  #showProgress(files, share) {
    let bytes = share * files.reduce((sum, { file }) => sum + file.size, 0);
    for (const { file, bar } of files) {
      bar.value = Math.max(0, Math.min(1, bytes / (file.size || 1)));
      bytes -= file.size;
      this.#sent[bar.value === 1 ? "add" : "delete"](file);
    }
    const values = { done: formatNumber(this.#sent.size), total: formatNumber(this.total) };
    this.heading.textContent = gettext("Sending: %(done)s of %(total)s", values);
  }

  #send({ files, key }) {
    const form = new FormData();
    this.#showProgress(files, 0);
    this.#fields ??= { survey: this.survey, ...(this.field === "files" && takeUploadOptions()) };
    for (const [name, value] of Object.entries(this.#fields)) form.append(name, value);
    for (const { file } of files) form.append(this.field, file, file.name);
    // Unlike fetch, this reports how much has been sent.
    const request = (this.#request = new XMLHttpRequest());
    return new Promise((resolve, reject) => {
      request.open("POST", "/jobs");
      request.responseType = "json";
      for (const header of Object.entries({ ...csrfHeader(), "Idempotency-Key": key }))
        request.setRequestHeader(...header);
      request.upload.onprogress = ({ loaded, total }) => this.#showProgress(files, loaded / total);
      request.onerror = () => reject(new ApiError(0));
      request.onload = () =>
        request.status === 202
          ? resolve(request.response)
          : reject(new ApiError(request.status, request.response ?? {}));
      request.send(form);
    });
  }
}

/** `listeners` may have `onJob`, for each accepted job, and `onDone`, for the last. */
export function upload(chosen, field, survey, listeners) {
  const wanted = chosen.filter(isWanted);
  const leftOut = findLeftOutFiles(chosen);
  if (!wanted.length) {
    const cause = gettext("That folder holds no JPEG, PNG or GeoTIFF images.");
    throw new Error(leftOut ? `${cause} ${describeLeftOutFiles(leftOut)}` : cause);
  }
  new Upload(wanted, leftOut, field, survey, listeners).run();
}
