/** The trees that the server has set aside for this reviewer, topped up before they run out. */
import { get, newId, post } from "./api.js";
import { afterPaint, byId } from "./dom.js";
import { gettext, ngettext } from "./i18n.js";
import { clearProblem, showProblem } from "./messages.js";
import { entries, onEmptied, unsent } from "./outbox.js";
import { page } from "./page.js";
import { showRemainingEstimate } from "./remaining-estimate.js";
import { formatUnsearchedWarning, reviewedShare, reviewedText } from "./survey-facts.js";

const RENEW_MS = 60_000;
const IDLE_RETRY_MS = 5000;
const MAX_SKIPPED = 500;
// In the learned order, the trees after the next few are exchanged after this many verdicts.
const REORDER_INTERVAL = 5;
const FIXED_AHEAD_COUNT = 3;

// Names this browser, so that two tablets that share a sign-in still get different trees.
const device = (localStorage["wiltwatch.device"] ??= newId());

export class HandOut {
  /** Undecided trees, in the order to show them. */
  trees = [];
  #skipped = [];
  #recent = [];
  #summary = null;
  #isSummaryStale = false;
  #busy = false;
  #exhausted = false;
  #unreachable = false;
  #generation = 0;
  #timer;

  /** The first `onShow` trees are on the screen; `stock` are held in all. `onChange` redraws the page. */
  constructor({ onShow, stock, onChange }) {
    Object.assign(this, { onShow, stock, onChange });
    const form = byId("hand-out");
    for (const [name, value] of new URLSearchParams(location.search)) {
      if (form.elements[name]) form.elements[name].value = value;
    }
    form.onsubmit = (event) => event.preventDefault();
    form.onchange = (event) => {
      if (!form.reportValidity()) return;
      history.replaceState(null, "", `?${new URLSearchParams(this.#options)}`);
      event.target.blur();
      this.#restart();
    };
    byId("again").onclick = () => this.#restart();
    addEventListener("online", () => this.#refill());
    onEmptied(() => this.#isSummaryStale && this.#refill());
    this.#refill();
  }

  get #options() {
    return Object.fromEntries([...new FormData(byId("hand-out"))].filter(([, value]) => value));
  }

  get #isReorderDue() {
    return this.#options.order === "learned" && this.#recent.length >= REORDER_INTERVAL;
  }

  /** Take decided trees out of the queue. */
  done(trees) {
    this.#count(trees, this.#options.status, (tree) => tree.status);
    // A request under way may have been answered before these verdicts arrived.
    this.#recent.push(...trees.map((tree) => tree.id));
    this.#drop(trees);
    this.#skipped.push(
      ...trees.filter((tree) => tree.status === this.#options.status).map((tree) => tree.id),
    );
  }

  skip(trees) {
    this.#skipped.push(...trees.map((tree) => tree.id));
    this.#drop(trees);
  }

  /** Undo verdicts with `undo`, and show their trees again. */
  putBack(trees, undo) {
    const was = new Map(trees.map((tree) => [tree, tree.status]));
    undo();
    for (const tree of trees) this.#count([tree], was.get(tree), () => tree.status);
    const ids = new Set(trees.map((tree) => tree.id));
    this.#skipped = this.#skipped.filter((id) => !ids.has(id));
    this.trees = [...trees, ...this.trees.filter((tree) => !ids.has(tree.id))];
    this.#changed();
  }

  #count(trees, from, statusOf) {
    for (const tree of trees) {
      this.#summary.counts[from] -= 1;
      this.#summary.counts[statusOf(tree)] += 1;
    }
  }

  #drop(trees) {
    this.trees = this.trees.filter((tree) => !trees.includes(tree));
    const low = this.trees.length <= (this.stock + this.onShow) / 2;
    if ((low && !this.#exhausted) || !this.trees.length || this.#isReorderDue) afterPaint(() => this.#refill());
    this.#changed();
  }

  #restart() {
    this.#generation += 1;
    this.trees = [];
    this.#skipped = [];
    this.#exhausted = this.#busy = false;
    this.#changed();
    this.#refill();
  }

  async #refill() {
    if (this.#busy) return;
    this.#busy = true;
    clearTimeout(this.#timer);
    const generation = this.#generation;
    const waiting = entries().map((entry) => entry.treeId);
    const kept = this.#isReorderDue ? this.trees.slice(0, this.onShow + FIXED_AHEAD_COUNT) : this.trees;
    const released = this.trees.slice(kept.length).map((tree) => tree.id);
    const ids = [...kept.map((tree) => tree.id), ...waiting, ...this.#skipped.slice(-MAX_SKIPPED)];
    const limit = Math.max(0, this.stock - kept.length);
    const hadUnsent = unsent().length > 0;
    this.#recent = [];
    try {
      const url = `/surveys/${page.survey.id}`;
      const [answer, summary, ranking] = await Promise.all([
        post(`${url}/hand-outs`, { ...this.#options, device, limit, keep: [...new Set(ids)] }),
        get(`${url}/summary`),
        get(`${url}/ranking`),
      ]);
      if (generation !== this.#generation) return;
      this.#accept({ items: answer.items, lost: [...answer.lost, ...released] }, limit);
      showRemainingEstimate(this.#options.status === "suspected" ? ranking.expected_diseased_count : null);
      // While verdicts are on their way, the page's own count is the newer one.
      const isCurrent = !(hadUnsent || unsent().length || this.#recent.length);
      if (!this.#summary) this.#isSummaryStale = true;
      if (!this.#summary || isCurrent) this.#summary = summary;
      if (isCurrent) this.#isSummaryStale = false;
      if (this.#unreachable) clearProblem();
      this.#unreachable = false;
    } catch (error) {
      if (generation !== this.#generation) return;
      if (!error.passing || (error.status === 401 && !unsent().length)) showProblem(error);
      this.#unreachable = true;
    }
    this.#busy = false;
    this.#changed();
    // The first summary lacks the verdicts that an earlier page left unsent.
    if (this.#isSummaryStale && !this.#unreachable && !unsent().length) this.#refill();
    else this.#schedule();
  }

  #accept({ items, lost }, limit) {
    const moving = new Set([...entries().map((entry) => entry.treeId), ...this.#recent]);
    const stays = (tree, index) => index < this.onShow || moving.has(tree.id) || !lost.includes(tree.id);
    const staying = this.trees.filter(stays);
    const known = new Set([...staying.map((tree) => tree.id), ...moving, ...this.#skipped]);
    this.trees = [...staying, ...items.filter((tree) => !known.has(tree.id))];
    this.#exhausted = items.length < limit;
  }

  #schedule() {
    const delay = this.trees.length && !this.#unreachable ? RENEW_MS : IDLE_RETRY_MS;
    // A hidden tab stops renewing, so that its trees go back to the others.
    this.#timer = setTimeout(() => (document.hidden ? this.#schedule() : this.#refill()), delay);
  }

  #changed() {
    if (this.#summary) {
      byId("tally").textContent = reviewedText(this.#summary);
      byId("tally-bar").value = reviewedShare(this.#summary);
    }
    byId("remaining").hidden = !this.trees.length;
    byId("work").hidden = !this.trees.length;
    byId("nothing").hidden = this.trees.length > 0;
    if (!this.trees.length) this.#explainEmpty();
    this.onChange();
  }

  #explainEmpty() {
    const [title, text] = this.#whyEmpty();
    byId("nothing-title").textContent = title;
    byId("nothing-text").textContent = text;
    byId("nothing-actions").hidden = !this.#exhausted;
    byId("again").hidden = !this.#skipped.length;
  }

  #whyEmpty() {
    if (this.#unreachable) {
      return [
        gettext("Waiting for the server"),
        gettext("More trees appear as soon as the connection is back."),
      ];
    }
    if (!this.#exhausted) return [gettext("Loading…"), ""];
    const left = this.#summary.counts[this.#options.status];
    if (this.#skipped.length) {
      const count = this.#skipped.length;
      return [
        gettext("That was the last one"),
        ngettext("%(num)s tree was left open.", "%(num)s trees were left open.", count),
      ];
    }
    if (left > 0 && Object.keys(this.#options).some((name) => /^(min|max)_/.test(name))) {
      return [gettext("No more trees match the filter"), gettext("Clear the filter to see the others.")];
    }
    if (left > 0 && !unsent().length) {
      const text = ngettext(
        "%(num)s tree is with another reviewer.",
        "%(num)s trees are with other reviewers.",
        left,
      );
      return [gettext("Your share is done"), text];
    }
    if (this.#summary.images.waiting) {
      return [
        gettext("Images are still being searched"),
        gettext("New trees appear here as they are found."),
      ];
    }
    const unsearched = formatUnsearchedWarning(this.#summary.images);
    if (unsearched) return [gettext("Nothing left to review"), unsearched];
    if (!this.#summary.trees) {
      return [
        gettext("No trees to review"),
        gettext("Add images on the overview, or open an image to add a tree by hand."),
      ];
    }
    return [
      gettext("Nothing left to review"),
      gettext("See the trees on the map, or download the list from the overview."),
    ];
  }
}
