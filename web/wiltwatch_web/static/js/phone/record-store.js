/** Records, their photos and the form's draft, as stored on the phone. */
import { newId } from "../api.js";
import { page } from "../page.js";
import { buildViewerRange, readStore, waitForResult, writeStores } from "./database.js";

/** @import {Photo, Position, RecordSubject, StoredRecord} from "./types.js" */
/** @typedef {{subject: RecordSubject, values: Record<string, string>, position: Position | null}} Draft */

/** Fires "add" for a record that is new or to be sent again, and "change" after every write. */
export const recordEvents = new EventTarget();

/** @param {("add" | "change")[]} types */
function dispatchEvents(...types) {
  for (const type of types) recordEvents.dispatchEvent(new Event(type));
}

/** @returns {Promise<StoredRecord[]>} The records of every account that used this phone, oldest first. */
export function listAllRecords() {
  return readStore("records", (store) => store.getAll());
}

/** @param {StoredRecord} record */
export const isOwnRecord = (record) => record.viewerKey === page.viewer.key;

/** @param {StoredRecord} record */
export const isFullySent = (record) => record.isAccepted && record.unsentPhotoIds.length === 0;

export async function listOwnRecords() {
  return (await listAllRecords()).filter(isOwnRecord);
}

/**
 * Store a record with its photos, and delete the draft, in one transaction.
 * @param {RecordSubject} subject
 * @param {Record<string, unknown>} fields Of the request body.
 * @param {Photo[]} photos
 */
export async function addRecord(subject, fields, photos = []) {
  const finding = subject.finding === "new_tree" ? undefined : subject.finding;
  const body = { ...fields, finding, id: newId(), observed_at: new Date().toISOString() };
  const unsentPhotoIds = photos.map(() => newId());
  const { key: viewerKey, name: author } = page.viewer;
  await writeStores(["records", "photos", "drafts"], (recordStore, photoStore, draftStore) => {
    recordStore.add({
      ...subject,
      viewerKey,
      author,
      body,
      unsentPhotoIds,
      isAccepted: false,
      refusal: null,
    });
    photos.forEach((photo, index) => photoStore.add(photo, unsentPhotoIds[index]));
    draftStore.delete(buildViewerRange(viewerKey));
  });
  dispatchEvents("change", "add");
}

/**
 * Change the stored version of `record`, unless another tab has deleted it.
 * @param {StoredRecord} record
 * @param {Partial<StoredRecord>} changes
 * @param {string[]} deletedPhotoIds
 */
export async function updateRecord(record, changes, deletedPhotoIds = []) {
  await writeStores(["records", "photos"], async (recordStore, photoStore) => {
    /** @type {StoredRecord | undefined} */
    const storedRecord = await waitForResult(recordStore.get(record.sequence));
    if (!storedRecord) return;
    const unsentPhotoIds = storedRecord.unsentPhotoIds.filter((id) => !deletedPhotoIds.includes(id));
    recordStore.put({ ...storedRecord, ...changes, unsentPhotoIds });
    for (const photoId of deletedPhotoIds) photoStore.delete(photoId);
  });
  dispatchEvents("change");
}

/** @param {StoredRecord} record */
export async function retryRecord(record) {
  await updateRecord(record, { refusal: null });
  dispatchEvents("add");
}

/** @param {StoredRecord[]} records */
export async function deleteRecords(records) {
  await writeStores(["records", "photos"], (recordStore, photoStore) => {
    for (const record of records) {
      recordStore.delete(record.sequence);
      for (const photoId of record.unsentPhotoIds) photoStore.delete(photoId);
    }
  });
  dispatchEvents("change");
}

/**
 * @param {string} photoId
 * @returns {Promise<Blob | null>} Null if another tab has sent it.
 */
export async function loadPhoto(photoId) {
  /** @type {Photo | undefined} */
  const photo = await readStore("photos", (store) => store.get(photoId));
  return photo ? new Blob([photo.bytes], { type: photo.type }) : null;
}

/**
 * A phone that is short of memory unloads the page while its camera is open, so the open form is stored too.
 * @param {Draft} draft
 * @param {Photo[]} [photos] Omitted if they have not changed.
 */
export function saveDraft(draft, photos) {
  return writeStores(["drafts"], (store) => {
    store.put(draft, [page.viewer.key, "form"]);
    if (photos) store.put(photos, [page.viewer.key, "photos"]);
  });
}

/** @returns {Promise<[Draft?, Photo[]?]>} */
export function loadDraft() {
  return readStore("drafts", (store) => store.getAll(buildViewerRange(page.viewer.key)));
}

export function deleteDraft() {
  return writeStores(["drafts"], (store) => store.delete(buildViewerRange(page.viewer.key)));
}
