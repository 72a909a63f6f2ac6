/** Drawing on the image with a mouse, a finger or a pen. */
import { boxAround, toBounds, toLatLng, toPixel } from "./image-frame.js";

const TAP_PX = 6;
const STEP_PX = 3;
export const DRAFT_STYLE = { color: "#5ee6ff", weight: 2, fill: false, interactive: false };

export class Sketcher {
  #tool = null;
  #stroke = null;
  #preview = null;

  constructor(map) {
    this.map = map;
    const surface = map.getContainer();
    surface.addEventListener("pointerdown", (event) => this.#start(event));
    surface.addEventListener("pointermove", (event) => this.#extend(event));
    surface.addEventListener("pointerup", (event) => this.#finish(event));
    surface.addEventListener("pointercancel", () => this.#drop());
  }

  /** A tool has `tap(pixel)`, and `box(box)` or `path(pixels)` for a drag. With null, dragging pans. */
  use(tool) {
    this.#drop();
    this.#tool = tool;
    this.map.dragging[tool ? "disable" : "enable"]();
    this.map.getContainer().classList.toggle("drawing", Boolean(tool));
  }

  get tool() {
    return this.#tool;
  }

  #pixel(event) {
    return toPixel(this.map.mouseEventToLatLng(event));
  }

  #start(event) {
    // A second finger means a pinch, not a line.
    if (!event.isPrimary) return this.#drop();
    if (!this.#tool || event.button || event.target.closest(".leaflet-control, .handle")) return;
    this.map.getContainer().setPointerCapture(event.pointerId);
    this.#stroke = { pixels: [this.#pixel(event)], last: event };
  }

  #extend(event) {
    if (!this.#stroke) return;
    const { pixels, last } = this.#stroke;
    const moved = Math.hypot(event.clientX - last.clientX, event.clientY - last.clientY);
    if (moved < (pixels.length > 1 ? STEP_PX : TAP_PX)) return;
    pixels.push(this.#pixel(event));
    this.#stroke.last = event;
    this.#preview?.remove();
    this.#preview = this.#tool.path
      ? L.polyline(pixels.map(toLatLng), DRAFT_STYLE)
      : L.rectangle(toBounds(boxAround([pixels[0], pixels.at(-1)])), DRAFT_STYLE);
    this.#preview.addTo(this.map);
  }

  #finish(event) {
    if (!this.#stroke) return;
    const { pixels } = this.#stroke;
    this.#drop();
    if (pixels.length === 1) this.#tool.tap(pixels[0]);
    else if (this.#tool.path) this.#tool.path(pixels);
    else this.#tool.box(boxAround([pixels[0], this.#pixel(event)]));
  }

  #drop() {
    this.#preview?.remove();
    this.#stroke = this.#preview = null;
  }
}
