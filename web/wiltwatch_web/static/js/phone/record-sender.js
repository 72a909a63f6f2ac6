/**
 * Sends stored records and photos. Each is marked as sent only once the server has acknowledged it. A repeat is
 * harmless: the server recognizes a record by its id, and a photo by its hash.
 */
import { post, sendFile } from "../api.js";
import { listOwnRecords, loadPhoto, updateRecord } from "./record-store.js";

/** @import {StoredRecord} from "./types.js" */
/** @typedef {Error & {status?: number, code?: string}} RequestError */

const PHOTO_TIMEOUT_MS = 600_000;
const RETRYABLE_STATUSES = [401, 408, 429];

/**
 * Send the records before any photo, so that a brief signal delivers the findings.
 * Rejects if something remains that a later call may deliver.
 */
export async function sendRecords() {
  /** @type {RequestError[]} */
  const serverErrors = [];

  /**
   * @param {StoredRecord} record
   * @param {() => Promise<unknown>} sendRequest
   * @returns {Promise<boolean>} Whether the server accepted the request.
   */
  async function attemptRequest(record, sendRequest) {
    try {
      await sendRequest();
      return true;
    } catch (caught) {
      const error = /** @type {RequestError} */ (caught);
      // A 500 may be caused by this record alone, and must not block the others.
      if (error.status === 500) serverErrors.push(error);
      else if (isRefusal(error)) await updateRecord(record, { refusal: error.message });
      else throw error;
      return false;
    }
  }

  const delayedTreeIds = new Set();
  const unacceptedRecordIds = new Set();
  for (const record of await listOwnRecords()) {
    if (record.isAccepted) continue;
    const isDelayed = delayedTreeIds.has(record.tree?.id) || unacceptedRecordIds.has(record.body.withdraws);
    const errorCount = serverErrors.length;
    if (!record.refusal && !isDelayed && (await attemptRequest(record, () => postRecord(record)))) {
      await updateRecord(record, { isAccepted: true });
      continue;
    }
    // A tree's records must arrive in order, and a withdrawal after the record that it names.
    unacceptedRecordIds.add(record.body.id);
    if (record.tree && serverErrors.length > errorCount) delayedTreeIds.add(record.tree.id);
  }

  for (const record of await listOwnRecords()) {
    if (!record.isAccepted || record.refusal) continue;
    for (const photoId of record.unsentPhotoIds) {
      const isSent = await attemptRequest(record, () => postPhoto(record, photoId));
      if (isSent) await updateRecord(record, {}, [photoId]);
    }
  }
  if (serverErrors.length > 0) throw serverErrors[0];
}

/** @param {RequestError} error */
function isRefusal({ status = 0, code }) {
  return status >= 400 && status < 500 && !RETRYABLE_STATUSES.includes(status) && code !== "csrf_token_stale";
}

/** @param {StoredRecord} record */
function postRecord({ tree, orderId, body }) {
  return post(tree ? `/trees/${tree.id}/field-records` : `/work-orders/${orderId}/tree-reports`, body);
}

/**
 * @param {StoredRecord} record
 * @param {string} photoId
 */
async function postPhoto({ tree, body }, photoId) {
  const photo = await loadPhoto(photoId);
  const url = `/${tree ? "field-records" : "tree-reports"}/${body.id}/photos`;
  if (photo) await sendFile("POST", url, photo, AbortSignal.timeout(PHOTO_TIMEOUT_MS));
}
