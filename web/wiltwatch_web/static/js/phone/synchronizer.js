/** Decides when to send records, and when to download orders and imagery. */
import { renewToken } from "../api.js";
import * as offlineCache from "./offline-cache.js";
import { listStoredOrders, refreshOrders } from "./order-store.js";
import { sendRecords } from "./record-sender.js";
import { isFullySent, listOwnRecords, recordEvents } from "./record-store.js";

/** @import {RequestError} from "./record-sender.js" */

const RETRY_INTERVAL_MS = 20_000;
const REFRESH_INTERVAL_MS = 600_000;

/** Fires "status" when `syncStatus` changes, and "orders" when the stored orders do. */
export const syncEvents = new EventTarget();

export const syncStatus = {
  /** @type {RequestError | null} */
  sendError: null,
  /** @type {RequestError | null} */
  downloadError: null,
  isDownloading: true,
  isPageStored: false,
  imageryCount: 0,
  missingImageryCount: 0,
};

let refreshedAtMs = -Infinity;
/** @type {() => number | null} */
let getSelectedOrderId;

/** @param {Partial<typeof syncStatus>} changes */
function updateStatus(changes) {
  Object.assign(syncStatus, changes);
  syncEvents.dispatchEvent(new Event("status"));
}

/**
 * Return a function that runs `task`. Calls during a run are coalesced into one further run.
 * @param {() => Promise<void>} task
 */
function serializeTask(task) {
  let isRunning = false;
  let isRequested = false;
  return async () => {
    isRequested = true;
    if (isRunning) return;
    isRunning = true;
    try {
      while (isRequested) {
        isRequested = false;
        await task();
      }
    } finally {
      isRunning = false;
    }
  };
}

const sendPendingRecords = serializeTask(async () => {
  try {
    if ((await listOwnRecords()).some((record) => !isFullySent(record) && !record.refusal)) {
      // Also verifies that the session belongs to the records' author.
      await renewToken();
      await sendRecords();
    }
    updateStatus({ sendError: null });
  } catch (error) {
    updateStatus({ sendError: /** @type {RequestError} */ (error) });
  }
});

async function updateStorageStatus() {
  if (!offlineCache.isOfflineSupported) return;
  const urls = offlineCache.listImageryUrls(await listStoredOrders());
  updateStatus({
    isPageStored: await offlineCache.isPageStored(),
    imageryCount: urls.length,
    missingImageryCount: (await offlineCache.listMissingImagery(urls)).length,
  });
}

const downloadOrders = serializeTask(async () => {
  updateStatus({ isDownloading: true });
  try {
    await renewToken();
    await refreshOrders(getSelectedOrderId());
    // Before the order is shown, so that a new one never appears as ready.
    await updateStorageStatus();
    syncEvents.dispatchEvent(new Event("orders"));
    if (offlineCache.isOfflineSupported) {
      await offlineCache.storePage();
      await updateStorageStatus();
      const urls = offlineCache.listImageryUrls(await listStoredOrders());
      await offlineCache.storeImagery(urls, (missingImageryCount) => updateStatus({ missingImageryCount }));
    }
    refreshedAtMs = Date.now();
    updateStatus({ isDownloading: false, downloadError: null });
  } catch (error) {
    updateStatus({ isDownloading: false, downloadError: /** @type {RequestError} */ (error) });
  }
});

export function synchronizeNow() {
  return Promise.all([sendPendingRecords(), downloadOrders()]);
}

function synchronizeIfDue() {
  const isIncomplete = syncStatus.downloadError || syncStatus.missingImageryCount > 0;
  const isDue = isIncomplete || Date.now() - refreshedAtMs > REFRESH_INTERVAL_MS;
  void sendPendingRecords();
  if (isDue && !syncStatus.isDownloading && !document.hidden) void downloadOrders();
}

/** @param {() => number | null} getOrderId Returns the id of the selected order. */
export async function startSynchronization(getOrderId) {
  getSelectedOrderId = getOrderId;
  recordEvents.addEventListener("add", sendPendingRecords);
  addEventListener("online", synchronizeNow);
  document.addEventListener("visibilitychange", synchronizeIfDue);
  // A weak signal returns with no "online" event.
  setInterval(synchronizeIfDue, RETRY_INTERVAL_MS);
  await updateStorageStatus();
  await synchronizeNow();
}
