/** A box and outline that are being changed on the image, and are not saved yet. */
import { newId, post } from "./api.js";
import { gettext } from "./i18n.js";
import { boxAround, toBounds, toLatLng, toPixel, toRings } from "./image-frame.js";
import { DRAFT_STYLE } from "./sketching.js";

// Which of a box's x0, y0, x1, y1 each handle moves.
const CORNERS = [
  [0, 1],
  [2, 1],
  [2, 3],
  [0, 3],
];
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export class CrownDraft {
  changed = false;
  drawn = false;
  #id = newId();
  #layers = L.layerGroup();
  #points = [];
  #asked = 0;

  /** `tree` is null for a tree that is being added. `onChange` is called after every change. */
  constructor(map, imageId, tree, { box, mask, correction_id: correctionId }, onChange) {
    Object.assign(this, { imageId, tree, box: [...box], mask, correctionId, onChange });
    this.rectangle = L.rectangle(toBounds(box), { ...DRAFT_STYLE, color: "#fff" });
    this.outline = L.polygon(toRings(mask), DRAFT_STYLE);
    this.handles = CORNERS.map((corner, index) => this.#handle(corner, index));
    [this.rectangle, this.outline, ...this.handles].forEach((layer) => this.#layers.addLayer(layer));
    this.#layers.addTo(map);
  }

  remove() {
    this.#layers.remove();
    this.onChange = () => {};
  }

  /** How many points of a new outline have been placed one by one. */
  get pointCount() {
    return this.#points.length;
  }

  addPoint(pixel) {
    this.#points.push(pixel);
    this.outline.setLatLngs(this.#points.map(toLatLng));
    this.#layers.addLayer(L.circleMarker(toLatLng(pixel), { ...DRAFT_STYLE, radius: 2, point: true }));
    this.onChange();
  }

  /** Close a line into the outline. With fewer than three points, the old outline stays. */
  closeOutline(pixels = this.#points) {
    this.#points = [];
    this.#layers.eachLayer((layer) => layer.options.point && this.#layers.removeLayer(layer));
    if (pixels.length < 3) return this.#update({}, this.changed);
    this.#asked += 1;
    const mask = { type: "Polygon", coordinates: [[...pixels, pixels[0]]] };
    this.#update({ mask, box: boxAround(pixels), drawn: true });
  }

  async propose() {
    const asked = ++this.#asked;
    const { mask } = await post(`/images/${this.imageId}/proposals`, { box: this.box });
    if (asked === this.#asked) this.#update({ mask, drawn: false });
  }

  async save() {
    const crown = { box: this.box, mask: this.mask, drawn: this.drawn };
    if (this.tree) {
      const correction = { ...crown, image_id: this.imageId, supersedes: this.correctionId };
      return post(`/trees/${this.tree.id}/corrections`, correction);
    }
    try {
      return await post(`/images/${this.imageId}/trees`, { ...crown, id: this.#id });
    } catch (error) {
      if (error.code !== "verdict_id_taken") throw error;
      // An attempt whose reply was lost added a tree, and the draft has since moved to another crown.
      this.#id = newId();
      return this.save();
    }
  }

  #update(values, changed = true) {
    Object.assign(this, values, { changed });
    this.rectangle.setBounds(toBounds(this.box));
    this.outline.setLatLngs(toRings(this.mask));
    CORNERS.forEach(([x, y], index) => this.handles[index].setLatLng(toLatLng([this.box[x], this.box[y]])));
    this.onChange();
  }

  #moveCorner([x, y], pixel) {
    const box = [...this.box];
    // A corner stops short of the opposite one, so the box never turns inside out.
    const limit = (side, value) =>
      side < 2 ? Math.min(value, box[side + 2] - 2) : Math.max(value, box[side - 2] + 2);
    [box[x], box[y]] = [limit(x, pixel[0]), limit(y, pixel[1])];
    this.#update({ box });
  }

  #handle([x, y], index) {
    const handle = L.marker(toLatLng([this.box[x], this.box[y]]), {
      icon: L.divIcon({ className: "handle", iconSize: [32, 32] }),
      draggable: true,
      title: gettext("Corner %(number)s of the box", { number: index + 1 }),
    });
    handle.on("drag", () => this.#moveCorner([x, y], toPixel(handle.getLatLng())));
    handle.on("keydown", ({ originalEvent: event }) => {
      const step = ARROWS[event.key];
      if (!step) return;
      L.DomEvent.stop(event);
      const size = event.shiftKey ? 10 : 1;
      this.#moveCorner([x, y], [this.box[x] + size * step[0], this.box[y] + size * step[1]]);
    });
    return handle;
  }
}
