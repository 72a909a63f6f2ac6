/** Adding and removing the office's elevation models. The server renders their list. */
import { ApiError, request, sendFile } from "../api.js";
import { byId } from "../dom.js";
import { formatNumber, gettext } from "../i18n.js";
import { ask, onSubmit } from "../messages.js";

const removeButtons = /** @type {HTMLButtonElement[]} */ ([...document.querySelectorAll("[data-remove]")]);

/** @param {string} name */
const getModelUrl = (name) => `/elevation-models/${encodeURIComponent(name)}`;

/**
 * @param {string} id
 * @param {string} text The element is hidden if this is empty.
 */
function setNotice(id, text) {
  Object.assign(/** @type {HTMLElement} */ (byId(id)), { textContent: text, hidden: !text });
}

/** @param {{ file: File, vertical_datum: string }} fields */
async function uploadModel({ file, vertical_datum }) {
  const isReplacement = removeButtons.some((button) => button.dataset.remove === file.name);
  const warning = gettext("It replaces the earlier elevation model of this name.");
  if (isReplacement && !(await ask(file.name, warning, gettext("Replace")))) return;
  const progress = /** @type {HTMLElement} */ (byId("progress"));
  const query = vertical_datum ? `?${new URLSearchParams({ vertical_datum })}` : "";
  setNotice("refusal", "");
  progress.hidden = false;
  try {
    const model = await sendFile("PUT", getModelUrl(file.name) + query, file);
    location.assign(`${location.pathname}?queued=${model.queued_photos}`);
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    setNotice("refusal", error.message);
  } finally {
    progress.hidden = true;
  }
}

/** @param {string} name */
async function removeModel(name) {
  const warning = gettext("The photos that use it are placed again without it, in every survey.");
  if (!(await ask(name, warning, gettext("Remove")))) return;
  await request("DELETE", getModelUrl(name), undefined);
  location.assign(location.pathname);
}

onSubmit(byId("upload"), uploadModel);
for (const button of removeButtons) {
  button.addEventListener("click", () => removeModel(button.dataset.remove ?? ""));
}

const queuedText = new URLSearchParams(location.search).get("queued");
if (queuedText !== null) {
  const count = formatNumber(Number(queuedText) || 0);
  setNotice("result", gettext("The model was added. Photos that are being placed again: %(count)s", { count }));
}
