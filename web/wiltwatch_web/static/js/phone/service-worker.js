/// <reference lib="webworker" />
/** Serves the crew's page with no connection, from the caches that offline-cache.js fills. */

const worker = /** @type {ServiceWorkerGlobalScope} */ (/** @type {unknown} */ (self));
const NAVIGATION_TIMEOUT_MS = 4000;

/**
 * Prefer the server's page. The stored one is also used when the sign-in has expired, so that work can continue.
 * @param {Request} request
 */
async function loadPage(request) {
  const storedPage = await caches.match(request, { ignoreSearch: true });
  if (!storedPage) return fetch(request);
  /** @type {Response | null} */
  const response = await Promise.race([
    fetch(request).catch(() => null),
    new Promise((resolve) => setTimeout(resolve, NAVIGATION_TIMEOUT_MS, null)),
  ]);
  return response?.ok ? response : storedPage;
}

/** @param {Request} request */
async function loadFile(request) {
  return (await caches.match(request, { ignoreVary: true })) ?? fetch(request);
}

worker.addEventListener("install", () => worker.skipWaiting());
worker.addEventListener("activate", (event) => event.waitUntil(worker.clients.claim()));
worker.addEventListener("fetch", (event) => {
  const { request } = event;
  // `destination` is empty for the page's own fetch() calls, which must reach the server.
  if (request.method !== "GET" || !request.destination) return;
  event.respondWith(request.mode === "navigate" ? loadPage(request) : loadFile(request));
});
