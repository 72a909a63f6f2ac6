/** The page's IndexedDB database. It holds unsent records, so a new version must carry every store over. */

/** @typedef {"records" | "photos" | "drafts" | "orders"} StoreName */

/** @type {Promise<IDBDatabase> | null} */
let connection = null;

/**
 * @template T
 * @param {IDBRequest<T>} request
 * @returns {Promise<T>}
 */
export function waitForResult(request) {
  return new Promise((resolve, reject) => {
    request.addEventListener("success", () => resolve(request.result));
    request.addEventListener("error", () => reject(request.error));
  });
}

async function openDatabase() {
  const request = indexedDB.open("wiltwatch-phone", 1);
  request.addEventListener("upgradeneeded", () => {
    request.result.createObjectStore("records", { keyPath: "sequence", autoIncrement: true });
    for (const name of ["photos", "drafts", "orders"]) request.result.createObjectStore(name);
  });
  const database = await waitForResult(request);
  // A phone may close the connection of a page in the background.
  database.addEventListener("close", () => (connection = null));
  return database;
}

/**
 * @param {StoreName} storeName
 * @param {(store: IDBObjectStore) => IDBRequest} createRequest
 * @returns {Promise<any>}
 */
export async function readStore(storeName, createRequest) {
  const database = await (connection ??= openDatabase());
  return waitForResult(createRequest(database.transaction(storeName).objectStore(storeName)));
}

/**
 * Run `operation` in one transaction, and resolve once that is flushed to the disk.
 * @param {StoreName[]} storeNames
 * @param {(...stores: IDBObjectStore[]) => unknown} operation May await only requests of this transaction.
 * @returns {Promise<void>}
 */
export async function writeStores(storeNames, operation) {
  const database = await (connection ??= openDatabase());
  const transaction = database.transaction(storeNames, "readwrite", { durability: "strict" });
  const completion = new Promise((resolve, reject) => {
    transaction.addEventListener("complete", resolve);
    transaction.addEventListener("abort", () => reject(transaction.error));
  });
  const runOperation = async () => {
    try {
      await operation(...storeNames.map((name) => transaction.objectStore(name)));
    } catch (error) {
      if (!transaction.error) transaction.abort();
      throw error;
    }
  };
  await Promise.all([runOperation(), completion]);
}

/**
 * @param {string} viewerKey
 * @returns {IDBKeyRange} Every key of the form `[viewerKey, number or string]`.
 */
export function buildViewerRange(viewerKey) {
  return IDBKeyRange.bound([viewerKey], [viewerKey, []]);
}
