/** Fills the caches from which service-worker.js serves the page, its files and the orders' imagery. */
import { ApiError } from "../api.js";
import { page } from "../page.js";

/** @import {Order} from "./types.js" */

const PAGE_URL = "/ui/phone";
const PAGE_CACHE = "wiltwatch-page";
// The viewer's key separates accounts, and installations that share an origin and reuse order ids.
const IMAGERY_CACHE = `wiltwatch-imagery-${page.viewer.key}`;
const DOWNLOAD_CONCURRENCY = 4;
const DOWNLOAD_TIMEOUT_MS = 60_000;
const PROGRESS_STEP = 25;

/** False over plain HTTP, and in some in-app browsers. */
export const isOfflineSupported = "serviceWorker" in navigator && "caches" in globalThis;

/**
 * @param {Order} order
 * @param {number} treeId
 */
export const buildCropUrl = (order, treeId) => `/work-orders/${order.id}/trees/${treeId}/crop`;

/**
 * @param {Order} order
 * @param {number[]} tile As z, x, y.
 */
export const buildTileUrl = (order, tile) => `/work-orders/${order.id}/tiles/${tile.join("/")}`;

/** @param {Order[]} orders */
export function listImageryUrls(orders) {
  return [
    ...orders.flatMap((order) => order.trees.map((tree) => buildCropUrl(order, tree.id))),
    ...orders.flatMap((order) => order.tiles.map((tile) => buildTileUrl(order, tile))),
  ];
}

/** @param {Cache} cache */
async function listCachedPaths(cache) {
  return new Set((await cache.keys()).map((request) => new URL(request.url).pathname));
}

/**
 * @param {Cache} cache
 * @param {string[]} retainedPaths
 */
async function pruneCache(cache, retainedPaths) {
  const stalePaths = await listCachedPaths(cache);
  for (const path of retainedPaths) stalePaths.delete(path);
  await Promise.all([...stalePaths].map((path) => cache.delete(path)));
}

/** @param {string} url */
function fetchWithTimeout(url) {
  return fetch(url, { signal: AbortSignal.timeout(DOWNLOAD_TIMEOUT_MS) }).catch(() => {
    throw new ApiError(0);
  });
}

/** Store the page after its files, so that an interrupted upgrade leaves the previous version whole. */
export async function storePage() {
  const response = await fetchWithTimeout(PAGE_URL);
  if (response.redirected || !response.ok) throw new ApiError(response.redirected ? 401 : response.status);
  // The server's version may be newer than the one that is running here.
  const html = new DOMParser().parseFromString(await response.clone().text(), "text/html");
  const { assetUrls, serviceWorkerUrl } = JSON.parse(html.getElementById("page-data")?.textContent ?? "");
  const cache = await caches.open(PAGE_CACHE);
  const cachedPaths = await listCachedPaths(cache);
  await cache.addAll(assetUrls.filter((/** @type {string} */ url) => !cachedPaths.has(url)));
  await cache.put(PAGE_URL, response);
  await pruneCache(cache, [PAGE_URL, ...assetUrls]);
  await navigator.serviceWorker.register(serviceWorkerUrl, { scope: PAGE_URL });
  await navigator.serviceWorker.ready;
  // Asks the browser not to evict the records when the disk is nearly full.
  void navigator.storage.persist();
}

export async function isPageStored() {
  const registration = await navigator.serviceWorker.getRegistration(PAGE_URL);
  return Boolean(registration?.active && (await caches.match(PAGE_URL)));
}

/** @param {string[]} urls */
export async function listMissingImagery(urls) {
  const cachedPaths = await listCachedPaths(await caches.open(IMAGERY_CACHE));
  return urls.filter((url) => !cachedPaths.has(url));
}

/**
 * Download those of `urls` that are not stored, and delete all other imagery.
 * @param {string[]} urls
 * @param {(missingCount: number) => void} onProgress
 */
export async function storeImagery(urls, onProgress) {
  const otherCaches = (await caches.keys()).filter((name) => ![PAGE_CACHE, IMAGERY_CACHE].includes(name));
  await Promise.all(otherCaches.map((name) => caches.delete(name)));
  const cache = await caches.open(IMAGERY_CACHE);
  await pruneCache(cache, urls);
  const missingUrls = await listMissingImagery(urls);
  let missingCount = missingUrls.length;
  const urlIterator = missingUrls.values();

  async function downloadRemainingUrls() {
    for (const url of urlIterator) {
      const response = await fetchWithTimeout(url);
      if (response.status === 401) throw new ApiError(401);
      // A 404 is final: there is no such picture. Other failures stay missing until the next call.
      if (!response.ok && response.status !== 404) continue;
      // The server sends a tile without an ETag while some of its imagery is still being prepared.
      if (response.ok && url.includes("/tiles/") && !response.headers.has("ETag")) continue;
      await cache.put(url, response);
      if (--missingCount % PROGRESS_STEP === 0) onProgress(missingCount);
    }
  }

  const results = await Promise.allSettled(
    Array.from({ length: DOWNLOAD_CONCURRENCY }, downloadRemainingUrls),
  );
  onProgress(missingCount);
  for (const result of results) if (result.status === "rejected") throw result.reason;
}

export async function deleteCaches() {
  await Promise.all((await caches.keys()).map((name) => caches.delete(name)));
}
