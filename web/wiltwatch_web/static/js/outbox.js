/**
 * Verdicts on their way to the server.
 *
 * Each is written to localStorage before the page moves on, and removed only when the server has
 * acknowledged it. It carries its own id, so sending it twice, or from two tabs, records it once.
 * One key for each verdict keeps tabs from overwriting one another.
 */
import { get, newId, post } from "./api.js";
import { afterPaint } from "./dom.js";
import { page } from "./page.js";

const PREFIX = `wiltwatch.outbox.${page.viewer.key}.`;
const RETRY_MS = 3000;

/** Fires "change" when the entries or `trouble` change. */
export const outbox = new EventTarget();

/** The error that stopped the last attempt, or null. */
export let trouble = null;

let sending = false;
let retry;

const changed = () => outbox.dispatchEvent(new Event("change"));

function read() {
  const keys = Object.keys(localStorage).filter((key) => key.startsWith(PREFIX));
  return keys.map((key) => JSON.parse(localStorage.getItem(key))).filter(Boolean);
}

// A copy of the store, since after an hour offline it is too long to read at every key press.
let kept;

/** All kept verdicts, oldest first. One with a `refusal` waits for the reviewer, the rest for the server. */
export const entries = () => (kept ??= read().sort((a, b) => a.position - b.position));

const without = (entry) => entries().filter((other) => other.verdict.id !== entry.verdict.id);

function store(entry) {
  localStorage.setItem(PREFIX + entry.verdict.id, JSON.stringify(entry));
  kept = [...without(entry), entry].sort((a, b) => a.position - b.position);
}

function remove(entry) {
  localStorage.removeItem(PREFIX + entry.verdict.id);
  kept = without(entry);
}

export const unsent = () => entries().filter((entry) => !entry.refusal);

/** Call `listener` each time that the last waiting verdict has been answered. */
export function onEmptied(listener) {
  let waiting = unsent().length > 0;
  outbox.addEventListener("change", () => {
    const was = waiting;
    waiting = unsent().length > 0;
    if (was && !waiting) listener();
  });
}

function apply(tree, verdict) {
  tree.status = verdict.decision === "cleared" ? "suspected" : verdict.decision;
  tree.reason = verdict.reason ?? null;
  tree.stage = verdict.stage ?? null;
  tree.verdict_id = verdict.id;
}

/** Bring a tree from the server up to date with the verdicts that have not reached it. */
export function withUnsent(tree) {
  for (const entry of unsent()) if (entry.treeId === tree.id) apply(tree, entry.verdict);
  return tree;
}

/** Keep a verdict, show it on `tree`, and start sending. Returns a function that undoes it. */
export function decide(tree, choice) {
  const before = { decision: tree.status === "suspected" ? "cleared" : tree.status };
  Object.assign(before, { reason: tree.reason, stage: tree.stage, image_id: choice.image_id });
  const verdict = { ...choice, id: newId(), supersedes: tree.verdict_id, view_count: tree.view_count };
  store({ treeId: tree.id, number: tree.number, verdict, position: (entries().at(-1)?.position ?? 0) + 1 });
  apply(tree, verdict);
  changed();
  afterPaint(flush);
  return () => decide(tree, before);
}

export function discard(entry) {
  remove(entry);
  changed();
}

/** Send a verdict that met a conflict again, now knowingly in place of the other person's. */
export function insist(entry) {
  const seen = entry.refusal.seen ?? { supersedes: entry.refusal.current?.id ?? entry.verdict.supersedes };
  store({ ...entry, refusal: undefined, verdict: { ...entry.verdict, ...seen } });
  changed();
  flush();
}

/** The tree's version now, and the verdict that somebody else made in the meantime, if there is one. */
async function loadConflict(entry) {
  const requested = await get(`/trees/${entry.treeId}`);
  const tree = requested.merged_into_id ? await get(`/trees/${requested.merged_into_id}`) : requested;
  const seen = { supersedes: tree.verdict_id, view_count: tree.view_count };
  if (tree.verdict_id === entry.verdict.supersedes) return { seen };
  const { items } = await get(`/trees/${tree.id}/verdicts`);
  return { seen, current: items.find((verdict) => verdict.id === tree.verdict_id) };
}

function refuse(entry, refusal) {
  // Only the reviewer's last word on a tree needs settling, and none if that word was an undo.
  const earlier = entries().filter((other) => other.refusal && other.treeId === entry.treeId);
  earlier.forEach(remove);
  if (earlier.length && entry.verdict.decision === "cleared") remove(entry);
  else store({ ...entry, refusal });
}

async function send(entry) {
  try {
    await post(`/trees/${entry.treeId}/verdicts`, entry.verdict);
    remove(entry);
  } catch (error) {
    if (error.passing) throw error;
    refuse(entry, { message: error.message, ...(error.status === 409 && (await loadConflict(entry))) });
  }
}

export async function flush() {
  if (sending) return;
  sending = true;
  clearTimeout(retry);
  try {
    for (let entry; (entry = unsent()[0]); changed()) {
      await send(entry);
      trouble = null;
    }
  } catch (error) {
    trouble = error;
    retry = setTimeout(flush, RETRY_MS);
  }
  sending = false;
  changed();
}

addEventListener("online", flush);
addEventListener("storage", (event) => {
  if (!event.key?.startsWith(PREFIX)) return;
  kept = undefined;
  changed();
  // The tab that made a verdict may be closed before it could send it.
  clearTimeout(retry);
  retry = setTimeout(flush, RETRY_MS);
});
