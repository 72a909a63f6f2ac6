import { showProblem } from "./messages.js";
import { onEmptied } from "./outbox.js";

const BUSY_MS = 1500;
const QUIET_MS = 15_000;

/**
 * Keep a page current by calling `refresh`, which resolves to whether things are still moving.
 * Returns a function that refreshes at once.
 */
export function poll(refresh) {
  let timer;
  let queue = Promise.resolve();
  async function once() {
    clearTimeout(timer);
    let busy = true;
    try {
      if (!document.hidden) busy = await refresh();
    } catch (error) {
      if (error.status !== 0) showProblem(error);
      busy = error.status === 0;
    }
    timer = setTimeout(now, busy ? BUSY_MS : QUIET_MS);
  }
  const now = () => (queue = queue.then(once));
  onEmptied(now);
  now();
  return now;
}

const drawn = new WeakMap();

/** Whether `data` differs from what `element` last showed. Redrawing for nothing would drop the focus. */
export function isNew(element, data) {
  const text = JSON.stringify(data);
  return drawn.get(element) !== text && Boolean(drawn.set(element, text));
}
