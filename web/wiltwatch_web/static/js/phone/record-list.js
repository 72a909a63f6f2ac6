/** The dialog that lists this phone's records: refused ones first, then the newest. */
import { button, fill, h } from "../dom.js";
import { formatTime, gettext, ngettext } from "../i18n.js";
import { ask } from "../messages.js";
import { formatSubject, getElement } from "./elements.js";
import { deleteRecords, isFullySent, loadPhoto, retryRecord, updateRecord } from "./record-store.js";

/** @import {StoredRecord} from "./types.js" */

const MAX_SENT_ROW_COUNT = 50;
const OBJECT_URL_LIFETIME_MS = 60_000;

let renderedKey = "";

/**
 * @param {Blob} blob
 * @param {string} fileName
 */
function downloadBlob(blob, fileName) {
  const url = URL.createObjectURL(blob);
  h("a", { href: url, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(url), OBJECT_URL_LIFETIME_MS);
}

/** @param {StoredRecord} record */
async function downloadPhotos(record) {
  for (const [index, photoId] of record.unsentPhotoIds.entries()) {
    const photo = await loadPhoto(photoId);
    const stem = `tree-${record.tree?.number ?? "new"}-${index + 1}`;
    if (photo) downloadBlob(photo, `${stem}.${photo.type.replace("image/", "")}`);
  }
}

/**
 * @param {StoredRecord} record
 * @param {StoredRecord[]} records
 */
async function discardRecord(record, records) {
  const explanation = record.isAccepted
    ? gettext("The office has the record. Its unsent photos will be lost.")
    : gettext("The office does not have this record. It will be lost, with its photos.");
  if (!(await ask(formatSubject(record), explanation, gettext("Discard")))) return;
  if (record.isAccepted) await updateRecord(record, { refusal: null }, record.unsentPhotoIds);
  else await deleteRecords([record, ...records.filter(({ body }) => body.withdraws === record.body.id)]);
}

/** @param {StoredRecord} record */
function formatDelivery(record) {
  if (isFullySent(record)) return gettext("Sent");
  if (!record.isAccepted) return record.refusal ? gettext("Refused by the server") : gettext("Not sent yet");
  const photoCount = record.unsentPhotoIds.length;
  return ngettext("Sent, except for %(num)s photo", "Sent, except for %(num)s photos", photoCount);
}

/**
 * @param {StoredRecord} record
 * @returns {string[]} What was entered, with the form's labels, so that it can be passed on by other means.
 */
function listEnteredValues({ body }) {
  const coordinates = [body.lat, body.lon].map((degrees) => Number(degrees).toFixed(6)).join(", ");
  const lines = body.lon === undefined ? [] : [`${gettext("Latitude, longitude")}: ${coordinates}`];
  for (const label of getElement("record-form").querySelectorAll("label")) {
    const value = body[label.control?.getAttribute("name") ?? ""];
    const option = [...label.querySelectorAll("option")].find((candidate) => candidate.value === value);
    if (value !== undefined) lines.push(`${label.firstChild?.textContent}: ${option?.text ?? value}`);
  }
  return lines;
}

/**
 * @param {StoredRecord} record
 * @param {StoredRecord[]} records
 */
function createRow(record, records) {
  return h(
    "li",
    { class: "stack tight" },
    h("strong", {}, formatSubject(record)),
    h("span", { class: "muted" }, `${formatTime(record.body.observed_at)} · ${formatDelivery(record)}`),
    record.refusal && [
      h("p", { class: "notice problem" }, record.refusal),
      h("p", { class: "users-text small" }, listEnteredValues(record).join("\n")),
      h(
        "div",
        { class: "row" },
        button(gettext("Try again"), () => retryRecord(record)),
        record.unsentPhotoIds.length > 0 && button(gettext("Save the photos"), () => downloadPhotos(record)),
        button(gettext("Discard"), () => discardRecord(record, records), { class: "danger" }),
      ),
    ],
  );
}

/** @param {StoredRecord[]} records Oldest first. */
export function renderRecordList(records) {
  const newestFirst = records.toReversed();
  const visibleRecords = [
    ...newestFirst.filter((record) => record.refusal),
    ...newestFirst.filter((record) => !record.refusal && !isFullySent(record)),
    ...newestFirst.filter(isFullySent).slice(0, MAX_SENT_ROW_COUNT),
  ];
  // Rebuilding unchanged rows would take the focus off their buttons.
  const key = JSON.stringify(visibleRecords);
  if (key !== renderedKey)
    fill(
      getElement("record-list"),
      visibleRecords.map((record) => createRow(record, records)),
    );
  renderedKey = key;
}
