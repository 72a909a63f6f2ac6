/** The dialog in which a finding or a new tree gets its photos and evidence. */
import { button, fill, h } from "../dom.js";
import { gettext } from "../i18n.js";
import { ask } from "../messages.js";
import { page } from "../page.js";
import { computeTreeCourse, formatDistance, formatSubject, getElement, setText } from "./elements.js";
import { createThumbnail, readPhoto } from "./photos.js";
import { getCurrentPosition, positionEvents } from "./position.js";
import { addRecord, deleteDraft, loadDraft, saveDraft } from "./record-store.js";
import { formatError } from "./status.js";

/** @import {Draft} from "./record-store.js" */
/** @import {Photo, RecordSubject} from "./types.js" */

const DISTANCE_WARNING_M = 30;
const NUMBER_FIELDS = ["dbh_cm", "stump_height_cm"];

const dialog = getElement("record-dialog", HTMLDialogElement);
const form = getElement("record-form", HTMLFormElement);

/** Fires "save", with the record's subject as its `detail`. */
export const formEvents = new EventTarget();

/** @type {Draft} */
let draft;
/** @type {Photo[]} */
let photos = [];

/**
 * Run `action` with the form's buttons disabled, and show its error in the dialog.
 * @param {() => Promise<void>} action
 */
async function runFormAction(action) {
  const actionGroups = [
    getElement("photo-actions", HTMLFieldSetElement),
    getElement("form-actions", HTMLFieldSetElement),
  ];
  setText("form-error", "");
  for (const group of actionGroups) group.disabled = true;
  try {
    await action();
  } catch (error) {
    setText("form-error", formatError(/** @type {Error} */ (error)));
    getElement("form-error").scrollIntoView({ block: "nearest" });
  } finally {
    for (const group of actionGroups) group.disabled = false;
  }
}

/** @returns {Record<string, string>} The fields that are shown and filled in. */
function readValues() {
  const entries = [...new FormData(form)].map(([name, value]) => [name, String(value).trim()]);
  return Object.fromEntries(entries.filter(([, value]) => value));
}

/** @param {Photo} photo */
async function appendThumbnail(photo) {
  const removePhoto = () =>
    runFormAction(async () => {
      photos = photos.filter((other) => other !== photo);
      item.remove();
      await saveDraft(draft, photos);
    });
  const removeButton = button("×", removePhoto, { "aria-label": gettext("Remove the photo") });
  const item = h("li", {}, await createThumbnail(photo), removeButton);
  getElement("photo-list").append(item);
}

/** @param {File[]} files */
async function addPhotos(files) {
  const { maxCount } = page.photoLimits;
  for (const file of files) {
    if (photos.length >= maxCount)
      throw new Error(gettext("A record takes at most %(count)s photos.", { count: maxCount }));
    const photo = await readPhoto(file);
    await saveDraft(draft, [...photos, photo]);
    photos.push(photo);
    await appendThumbnail(photo);
  }
}

const getRecordPosition = () => getCurrentPosition() ?? draft.position;

function renderPositionWarning() {
  const position = getRecordPosition();
  const { tree } = draft.subject;
  const course = tree && computeTreeCourse(position, tree);
  const toleranceM = DISTANCE_WARNING_M + (position?.accuracy_m ?? 0) + (tree?.accuracy_m ?? 0);
  let warning = "";
  if (!position) {
    warning = tree
      ? gettext("The phone has no position, so this record will have none.")
      : getPositionRequiredText();
  } else if (course && course.distanceM > toleranceM) {
    const distance = formatDistance(course.distanceM);
    warning = gettext("You are %(distance)s from this tree. Is it the right one?", { distance });
  }
  setText("position-warning", warning);
}

const getPositionRequiredText = () =>
  gettext("A new tree needs the phone's position. Stand at the tree and wait for it.");

/**
 * @param {Draft} newDraft
 * @param {Photo[]} newPhotos
 */
async function showForm(newDraft, newPhotos) {
  [draft, photos] = [newDraft, newPhotos];
  form.reset();
  for (const group of form.querySelectorAll("fieldset")) {
    const { findings } = group.dataset;
    if (findings) group.hidden = group.disabled = !findings.split(" ").includes(draft.subject.finding);
  }
  for (const [name, value] of Object.entries(draft.values)) form[name].value = value;
  setText("form-title", formatSubject(draft.subject));
  fill(getElement("photo-list"));
  renderPositionWarning();
  dialog.showModal();
  await runFormAction(async () => {
    await saveDraft(draft, photos);
    for (const photo of photos) await appendThumbnail(photo);
  });
}

/** @param {RecordSubject} subject */
export function openRecordForm(subject) {
  return showForm({ subject, values: {}, position: getCurrentPosition() }, []);
}

export async function restoreDraft() {
  const [storedDraft, storedPhotos = []] = await loadDraft();
  if (storedDraft) await showForm(storedDraft, storedPhotos);
}

async function saveRecord() {
  const position = getRecordPosition();
  if (!position && !draft.subject.tree) throw new Error(getPositionRequiredText());
  /** @type {Record<string, unknown>} */
  const fields = { ...readValues(), ...position };
  for (const name of NUMBER_FIELDS) if (name in fields) fields[name] = Number(fields[name]);
  await addRecord(draft.subject, fields, photos);
  dialog.close();
  formEvents.dispatchEvent(new CustomEvent("save", { detail: draft.subject }));
}

async function cancelForm() {
  const hasInput = photos.length > 0 || Object.keys(readValues()).length > 0;
  const explanation = gettext("Its photos and what you typed will be lost.");
  if (hasInput && !(await ask(gettext("Discard this record?"), explanation, gettext("Discard")))) return;
  await deleteDraft();
  dialog.close();
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  void runFormAction(saveRecord);
});
form.addEventListener("input", (event) => {
  if (event.target instanceof HTMLInputElement && event.target.type === "file") return;
  draft.values = readValues();
  void saveDraft(draft);
});
dialog.addEventListener("cancel", (event) => {
  // A file input's "cancel" bubbles when the camera is closed with no photo.
  if (event.target !== dialog) return;
  event.preventDefault();
  void cancelForm();
});
getElement("form-cancel").addEventListener("click", cancelForm);
positionEvents.addEventListener("change", () => dialog.open && renderPositionWarning());
for (const source of ["camera", "gallery"]) {
  const input = getElement(`${source}-input`, HTMLInputElement);
  getElement(`${source}-button`).addEventListener("click", () => input.click());
  input.addEventListener("change", async () => {
    await runFormAction(() => addPhotos([...(input.files ?? [])]));
    input.value = "";
  });
}
