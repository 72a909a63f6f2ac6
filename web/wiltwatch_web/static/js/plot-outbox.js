/**
 * Added trees and plot completions, stored in localStorage until the server acknowledges them.
 *
 * They are idempotent and sent in order. A refused one blocks the rest, so that a plot is never recorded as
 * complete without its trees.
 */
import { ApiError, getAll, newId, post, request } from "./api.js";
import { button, byId, fill, h } from "./dom.js";
import { gettext, ngettext } from "./i18n.js";
import { signInLink } from "./messages.js";
import { page } from "./page.js";

/**
 * @typedef {{ id: string, imageId: number, point: number[], box: number[] }} Mark
 *   A click. Its `id` becomes the id of the tree's verdict, and `box` is used if no outline is found.
 * @typedef {ApiError & { status: number }} RequestError
 * @typedef {{ kind: "add" | "withdraw", mark: Mark, crown?: object }} TreeOperation
 * @typedef {{ kind: "complete" | "reopen", plotId: number }} PlotOperation
 * @typedef {(TreeOperation | PlotOperation) & { id: string, sequence: number }} Entry
 */

const PREFIX = `wiltwatch.plot-outbox.${page.viewer.key}.`;
const RETRY_MS = 3000;

const banner = h("div", { id: "plot-outbox" });
byId("outbox")?.after(banner);
let bannerText = "";
let isSending = false;
let retryTimer = 0;

/** @returns {Entry[]} The unsent entries, oldest first. */
export function listEntries() {
  return Object.entries(localStorage)
    .filter(([key]) => key.startsWith(PREFIX))
    .map(([, value]) => JSON.parse(value))
    .sort((first, second) => first.sequence - second.sequence);
}

/** @param {Entry} entry */
const storeEntry = (entry) => localStorage.setItem(PREFIX + entry.id, JSON.stringify(entry));

/** @param {Entry} entry */
const removeEntry = (entry) => localStorage.removeItem(PREFIX + entry.id);

/** @param {TreeOperation | PlotOperation} operation */
export function enqueueOperation(operation) {
  storeEntry({ ...operation, id: newId(), sequence: (listEntries().at(-1)?.sequence ?? 0) + 1 });
  flushEntries();
}

/** @param {Mark} mark Dropped if its tree was never sent. Otherwise the tree is rejected. */
export function withdrawMark(mark) {
  const entry = listEntries().find((item) => item.kind === "add" && item.mark.id === mark.id && !item.crown);
  if (entry) removeEntry(entry);
  else enqueueOperation({ kind: "withdraw", mark });
}

/**
 * @param {Mark} mark
 * @returns {Promise<object>} The segmenter's crown if it contains the click, and otherwise the mark's box.
 */
async function proposeCrown({ imageId, point: [x, y], box }) {
  const proposal = await post(`/images/${imageId}/proposals`, { point: [x, y] }).catch((error) => {
    if (error.status === 0) throw error;
  });
  if (!proposal?.mask) return { box };
  const [x0, y0, x1, y1] = proposal.box;
  const isUsable = x0 <= x && x <= x1 && y0 <= y && y <= y1 && Math.min(x1 - x0, y1 - y0) >= 2;
  return isUsable ? { ...proposal, drawn: false } : { box };
}

/** @param {Mark} mark */
async function rejectAddedTree({ id, imageId, point: [x, y] }) {
  const trees = await getAll(`/images/${imageId}/trees?x0=${x - 1}&y0=${y - 1}&x1=${x + 1}&y1=${y + 1}`);
  const tree = trees.find((item) => item.verdict_id === id);
  // A duplicate is no negative example for training, and a withdrawn click may have been on a diseased crown.
  if (tree) await post(`/trees/${tree.id}/verdicts`, { decision: "rejected", reason: "duplicate" });
}

/** @param {Entry} entry */
async function sendEntry(entry) {
  if ("plotId" in entry) {
    await request(entry.kind === "complete" ? "POST" : "DELETE", `/audit-plots/${entry.plotId}/completion`);
  } else if (entry.kind === "withdraw") {
    await rejectAddedTree(entry.mark);
  } else {
    entry.crown ??= await proposeCrown(entry.mark);
    // The mark may have been withdrawn during the proposal.
    if (!localStorage.getItem(PREFIX + entry.id)) return;
    storeEntry(entry);
    await post(`/images/${entry.mark.imageId}/trees`, { ...entry.crown, id: entry.mark.id });
  }
}

/** @param {RequestError} error */
function showFailure(error) {
  const entries = listEntries();
  const countText = ngettext(
    "%(num)s change to plots is kept on this device.",
    "%(num)s changes to plots are kept on this device.",
    entries.length,
  );
  const text = `${countText} ${error.passing ? gettext("Sending resumes by itself.") : error.message}`;
  // Rebuilding an unchanged banner would take the focus off its button.
  if (text + error.status === bannerText) return;
  bannerText = text + error.status;
  const discardFirstEntry = () => {
    removeEntry(entries[0]);
    flushEntries();
  };
  fill(
    banner,
    h(
      "div",
      { class: error.passing ? "banner" : "banner problem" },
      h("p", {}, text),
      error.status === 401 && signInLink(),
      !error.passing && button(gettext("Discard the refused change"), discardFirstEntry),
    ),
  );
}

async function flushEntries() {
  if (isSending) return;
  isSending = true;
  clearTimeout(retryTimer);
  try {
    for (let entry; (entry = listEntries()[0]); removeEntry(entry)) await sendEntry(entry);
    bannerText = "";
    fill(banner);
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    showFailure(/** @type {RequestError} */ (error));
    retryTimer = setTimeout(flushEntries, RETRY_MS);
  } finally {
    isSending = false;
  }
}

addEventListener("online", flushEntries);
flushEntries();
