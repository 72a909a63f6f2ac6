/** Tells the crew what is stored on the phone, and what the office does not have yet. */
import { formatNumber, gettext, ngettext } from "../i18n.js";
import { getElement, setText } from "./elements.js";
import { isOfflineSupported } from "./offline-cache.js";
import { isFullySent, isOwnRecord } from "./record-store.js";
import { syncStatus } from "./synchronizer.js";

/** @import {StoredRecord} from "./types.js" */

/** @param {Error} error */
export function formatError(error) {
  return error.name === "QuotaExceededError"
    ? gettext("The phone's storage is full. Free some space, then try again.")
    : error.message;
}

/** @param {boolean} hasOrders */
function renderStorageStatus(hasOrders) {
  const { isDownloading, isPageStored, imageryCount, missingImageryCount } = syncStatus;
  const isReady = isPageStored && missingImageryCount === 0;
  const counts = {
    stored: formatNumber(imageryCount - missingImageryCount),
    total: formatNumber(imageryCount),
  };
  let text = gettext("Not ready for no signal");
  if (isReady) text = gettext("Ready for no signal");
  else if (isPageStored) text = gettext("Pictures stored: %(stored)s of %(total)s", counts);
  else if (isOfflineSupported && isDownloading) text = gettext("Loading…");
  setText("storage-status", hasOrders ? text : "");
  getElement("storage-status").classList.toggle("ready", isReady);
}

function renderConnectionStatus() {
  const errors = [syncStatus.sendError, syncStatus.downloadError].filter((error) => error !== null);
  getElement("sign-in-notice").hidden = !errors.some((error) => error.status === 401);
  // Having no signal is normal, and is no error.
  const error = errors.find(({ status }) => status !== 0 && status !== 401);
  setText("sync-error", error ? formatError(error) : "");
  getElement("no-connection").hidden = !errors.some(({ status }) => status === 0);
}

/** @param {StoredRecord[]} allRecords */
function renderRecordStatus(allRecords) {
  const unsentRecords = allRecords.filter((record) => !isFullySent(record));
  const ownRecords = unsentRecords.filter(isOwnRecord);
  const unsentText = ngettext("%(num)s record not sent", "%(num)s records not sent", ownRecords.length);
  setText("open-records", ownRecords.length > 0 ? unsentText : gettext("All records sent"));
  getElement("open-records").classList.toggle("unsent", ownRecords.length > 0);

  const refusedCount = ownRecords.filter((record) => record.refusal).length;
  getElement("refusal-notice").hidden = refusedCount === 0;
  setText(
    "refusal-text",
    ngettext("The server refused %(num)s record.", "The server refused %(num)s records.", refusedCount),
  );

  const otherAuthors = new Set(
    unsentRecords.filter((record) => !isOwnRecord(record)).map(({ author }) => author),
  );
  const otherText = gettext(
    "This phone has unsent records of %(names)s. They are sent when that account signs in here.",
    {
      names: [...otherAuthors].join(", "),
    },
  );
  setText("other-records", otherAuthors.size > 0 ? otherText : "");
}

/**
 * @param {boolean} hasOrders
 * @param {StoredRecord[]} allRecords Of every account.
 */
export function renderStatus(hasOrders, allRecords) {
  getElement("https-notice").hidden = isSecureContext;
  getElement("browser-notice").hidden = !isSecureContext || isOfflineSupported;
  renderStorageStatus(hasOrders);
  renderConnectionStatus();
  renderRecordStatus(allRecords);
}
