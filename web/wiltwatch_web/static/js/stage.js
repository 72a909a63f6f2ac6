/** The large picture of one tree: zoom, outline, scale bar, and its other photos. */
import { button, byId, fill } from "./dom.js";
import { gettext } from "./i18n.js";
import { showMissedViews } from "./missed-views.js";
import { THUMB_PX, closeUp, picture } from "./picture.js";
import { treeTitle } from "./tree-facts.js";

const ZOOMS = [0.25, 0.5, 1, 1.6, 2.5];
const SCALES_M = [0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500];
const KEPT_PICTURES = 80;
const RETRY_MS = 3000;

export class Stage {
  #zoom = ZOOMS.indexOf(1);
  #pictures = new Map();
  #aspect;
  #shown = null;
  #retry;

  tree = null;
  view = null;

  /** `onChange` is called when another tree, photo or zoom is on show. */
  constructor(onChange) {
    this.onChange = onChange;
    byId("zoom-in").onclick = () => this.#zoomBy(1);
    byId("zoom-out").onclick = () => this.#zoomBy(-1);
    byId("next-view").onclick = () => {
      const { views } = this.tree;
      this.#showView(views[(views.indexOf(this.view) + 1) % views.length]);
    };
    bindOutlineToggle(byId("stage"));
  }

  /** Whether the reviewer can see what a verdict would be about. */
  get ready() {
    return Boolean(this.#shown?.ready);
  }

  show(tree, view = tree.views[0]) {
    this.tree = tree;
    // Measured once: a banner that says "offline" changes the stage, and must not void the loaded crops.
    this.#aspect ??= Math.round((4 * byId("stage").clientWidth) / byId("stage").clientHeight) / 4 || 1;
    const several = tree.views.length > 1;
    byId("other-views").hidden = !several;
    const thumbnail = (view) =>
      button(closeUp(view, THUMB_PX, { loading: "lazy" }).element, () => this.#showView(view), {
        "aria-label": view.image_name,
        title: view.image_name,
      });
    fill(byId("views"), several && tree.views.map(thumbnail));
    showMissedViews(tree);
    this.#showView(view);
  }

  /** Fetch the coming trees one after another, which leaves connections free for verdicts. */
  async preload(trees) {
    for (const [index, tree] of trees.entries()) {
      const coming = this.#picture(tree, tree.views[0]);
      if (!(await coming.loaded)) return;
      if (index < 2) coming.image.decode().catch(() => {});
    }
  }

  #picture(tree, view) {
    const key = `${view.id} ${view.box} ${this.#zoom} ${this.#aspect}`;
    let found = this.#pictures.get(key);
    if (!found || found.ready === false) {
      found = picture(view, { zoom: ZOOMS[this.#zoom], aspect: this.#aspect, alt: treeTitle(tree) });
    }
    this.#pictures.delete(key);
    this.#pictures.set(key, found);
    if (this.#pictures.size > KEPT_PICTURES) this.#pictures.delete(this.#pictures.keys().next().value);
    return found;
  }

  #zoomBy(step) {
    this.#zoom = Math.max(0, Math.min(ZOOMS.length - 1, this.#zoom + step));
    this.#showView(this.view);
  }

  async #showView(view) {
    clearTimeout(this.#retry);
    this.view = view;
    const shown = (this.#shown = this.#picture(this.tree, view));
    [...byId("views").children].forEach((thumbnail, index) => {
      thumbnail.setAttribute("aria-pressed", this.tree.views[index] === view);
    });
    this.#paint();
    this.onChange();
    if (shown.ready) return;
    await shown.loaded;
    if (shown !== this.#shown) return;
    this.#paint();
    if (!shown.ready) this.#retry = setTimeout(() => this.#showView(view), RETRY_MS);
  }

  #paint() {
    const { element, ready, width, height } = this.#shown;
    fill(byId("crown"), ready && element);
    byId("waiting").hidden = Boolean(ready);
    byId("waiting").textContent =
      ready === false ? gettext("The picture could not be loaded. Trying again…") : gettext("Loading…");
    const sideM = Math.min(width, height) * this.view.gsd_m;
    const lengthM = SCALES_M.findLast((length) => length <= sideM / 3.5) ?? SCALES_M[0];
    const scale = byId("scale");
    scale.hidden = !ready || this.view.gsd_assumed;
    scale.style.width = `calc(max(100cqw / ${width}, 100cqh / ${height}) * ${lengthM / this.view.gsd_m})`;
    scale.textContent = `${lengthM} m`;
  }
}

export function bindOutlineToggle(container) {
  byId("outline").onclick = () => {
    byId("outline").setAttribute("aria-pressed", !container.classList.toggle("bare"));
  };
}
