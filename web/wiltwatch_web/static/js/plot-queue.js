/** The plots that are leased to this reviewer, refilled and preloaded so that work can continue offline. */
import { ApiError, newId, post } from "./api.js";
import { showProblem } from "./messages.js";
import { withUnsent } from "./outbox.js";
import { page } from "./page.js";
import { listEntries } from "./plot-outbox.js";

/**
 * @typedef {{ id: number, number: number, status: string, verdict_id: string | null }} TreeState
 * @typedef {TreeState & { box: number[], has_view: boolean }} PlotTree
 * @typedef {object} Plot
 * @property {number} id
 * @property {number} image_id
 * @property {string} image_name
 * @property {number[]} image_size
 * @property {number} gsd_m
 * @property {number[]} box
 * @property {number[]} surroundings
 * @property {PlotTree[]} trees
 * @property {HTMLImageElement} [picture]
 */

const QUEUE_SIZE = 30;
const REFILL_SIZE = 20;
const RENEW_MS = 60_000;
const POLL_MS = 1500;
const PICTURE_PX = 1400;

const surveyUrl = `/surveys/${page.survey.id}`;
const device = (localStorage["wiltwatch.device"] ??= newId());

export class PlotQueue {
  /** @type {Plot[]} */
  plots = [];
  /** @type {Map<number, TreeState>} One state for each tree, shared by the plots that show it. */
  trees = new Map();
  /** @type {"loading" | "offline" | "exhausted"} Why `plots` is empty, if it is. */
  state = "loading";
  /** The incomplete plots that this page does not hold. */
  otherPlotCount = 0;
  /** @type {"due" | "pending" | "fresh" | "used"} The state of the sweep's plan. */
  #plan = page.auditId ? "fresh" : "due";
  #isRefilling = false;
  #timer = 0;
  #onChange;

  /** @param {() => void} onChange */
  constructor(onChange) {
    this.#onChange = onChange;
    addEventListener("online", () => this.#refill());
    this.#refill();
  }

  removeFirstPlot() {
    this.plots.shift();
    if (this.plots.length <= REFILL_SIZE) this.#refill();
  }

  async #refill() {
    if (this.#isRefilling) return;
    this.#isRefilling = true;
    clearTimeout(this.#timer);
    try {
      const delayMs = await this.#fetchPlots();
      this.#timer = setTimeout(() => this.#refill(), delayMs);
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      if ("status" in error && error.status !== 0) showProblem(error);
      this.state = "offline";
      if (error.passing) this.#timer = setTimeout(() => this.#refill(), 2 * POLL_MS);
    } finally {
      this.#isRefilling = false;
    }
    this.#onChange();
    await this.#preloadPictures();
  }

  /** @returns {Promise<number>} The delay before the next request, in milliseconds. */
  async #fetchPlots() {
    if (this.#plan === "due") {
      await post(`${surveyUrl}/sweep`);
      this.#plan = "pending";
    }
    const unsentIds = listEntries().flatMap((entry) => ("plotId" in entry ? [entry.plotId] : []));
    const keep = [...new Set([...this.plots.map((plot) => plot.id), ...unsentIds])];
    const limit = this.#plan === "pending" ? 0 : Math.max(QUEUE_SIZE - this.plots.length, 0);
    const response = await post(`${surveyUrl}/plot-hand-outs`, { audit_id: page.auditId, limit, keep, device });
    /** @type {Plot[]} */
    const newPlots = response.items;
    this.plots.push(...newPlots.filter(({ id }) => !this.plots.some((plot) => plot.id === id)));
    for (const tree of newPlots.flatMap((plot) => plot.trees)) {
      if (!this.trees.has(tree.id)) this.trees.set(tree.id, withUnsent({ ...tree }));
    }
    this.otherPlotCount = response.other_plot_count;
    this.state = "loading";
    if (this.#plan === "pending") {
      if (!response.updating) this.#plan = "fresh";
      return response.updating ? POLL_MS : 0;
    }
    if (newPlots.length && !page.auditId) this.#plan = "used";
    if (newPlots.length === limit) return this.plots.length <= REFILL_SIZE ? 0 : RENEW_MS;
    if (this.#plan === "used") {
      this.#plan = "due";
      return 0;
    }
    this.state = "exhausted";
    return RENEW_MS;
  }

  /** Load the pictures one after another, which leaves connections free for saving. */
  async #preloadPictures() {
    try {
      for (const plot of [...this.plots]) await loadPicture(plot).decode();
    } catch {
      // The page retries a picture when its plot is shown.
    }
  }
}

/**
 * @param {Plot} plot
 * @returns {HTMLImageElement} The plot's picture, which is requested unless it has loaded or is loading.
 */
export function loadPicture(plot) {
  if (!plot.picture || (plot.picture.complete && !plot.picture.naturalWidth)) {
    const [x0, y0, x1, y1] = plot.surroundings;
    plot.picture = Object.assign(new Image(), {
      alt: plot.image_name,
      draggable: false,
      src: `/images/${plot.image_id}/crop?x0=${x0}&y0=${y0}&x1=${x1}&y1=${y1}&size=${PICTURE_PX}`,
    });
  }
  return plot.picture;
}
