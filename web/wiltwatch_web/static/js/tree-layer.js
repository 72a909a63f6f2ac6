/** Trees on the map, painted into canvas tiles: panning and zooming then cost the same for any number. */
import { h } from "./dom.js";

const TILE_PX = 256;
const TURN = 2 * Math.PI;
const UNITS_PER_TURN = 360e7;
// Later ones are painted over earlier ones.
const STATUSES = ["rejected", "suspected", "unsure", "confirmed"];

const SHAPES = {
  suspected: (r) => new Path2D(`M${-r},0a${r},${r} 0 1 0 ${2 * r},0a${r},${r} 0 1 0 ${-2 * r},0`),
  confirmed: (r) => new Path2D(`M${-r},${-r}H${r}V${r}H${-r}Z`),
  unsure: (r) => new Path2D(`M0,${-1.25 * r}L${1.25 * r},0L0,${1.25 * r}L${-1.25 * r},0Z`),
  rejected: (r) => new Path2D(`M${-r},${-r}L${r},${r}M${-r},${r}L${r},${-r}`),
};

export const statusColour = (status) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${status}`);

const radiusAt = (zoom) => Math.max(2, Math.min(11, Math.round(1.5 * (zoom - 13))));

const sprites = new Map();

function sprite(status, radius) {
  const key = `${status} ${radius}`;
  if (!sprites.has(key)) {
    const side = Math.ceil((3 * radius + 6) * devicePixelRatio);
    const context = h("canvas", { width: side, height: side }).getContext("2d", { willReadFrequently: true });
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, side / 2, side / 2);
    const shape = SHAPES[status](radius);
    const width = radius < 4 ? 1.5 : 2.5;
    const colour = statusColour(status);
    Object.assign(context, {
      strokeStyle: status === "confirmed" ? "#fff" : "#000b",
      lineWidth: width + 1.5,
    }).stroke(shape);
    Object.assign(context, { strokeStyle: colour, lineWidth: width }).stroke(shape);
    // Close up, marks are hollow so that the crown shows through.
    if (radius < 9 && ["confirmed", "unsure"].includes(status))
      Object.assign(context, { fillStyle: colour }).fill(shape);
    sprites.set(key, context.canvas);
  }
  return sprites.get(key);
}

export const TreeLayer = L.GridLayer.extend({
  options: { maxZoom: 24, zIndex: 5, className: "tree-layer", updateWhenZooming: false },
  ids: [],

  /** `points` is as the API's tree-points gives it. Places are kept as shares of the Mercator square. */
  setPoints(points) {
    const lists = STATUSES.map((status) => JSON.parse(`[${points[status] ?? ""}]`));
    const count = lists.reduce((sum, list) => sum + list.length / 3, 0);
    const [ids, kinds, xs, ys] = [Int32Array, Uint8Array, Float64Array, Float64Array].map(
      (Kind) => new Kind(count),
    );
    let index = 0;
    lists.forEach((list, kind) => {
      for (let at = 0; at < list.length; at += 3, index++) {
        ids[index] = list[at];
        kinds[index] = kind;
        xs[index] = 0.5 + list[at + 1] / UNITS_PER_TURN;
        ys[index] = 0.5 - Math.atanh(Math.sin((TURN * list[at + 2]) / UNITS_PER_TURN)) / TURN;
      }
    });
    Object.assign(this, { ids, kinds, xs, ys }).redraw();
  },

  setStatus(id, status) {
    const index = this.ids.indexOf(id);
    if (index < 0 || STATUSES[this.kinds[index]] === status) return;
    this.kinds[index] = STATUSES.indexOf(status);
    this.redraw();
  },

  /** The id of the nearest tree within `reach` screen pixels. */
  nearest(latlng, reach) {
    const { x, y } = this._map.project(latlng);
    const world = TILE_PX * 2 ** this._map.getZoom();
    let best = null;
    this.ids.forEach((id, index) => {
      const distance = Math.hypot(this.xs[index] * world - x, this.ys[index] * world - y);
      if (distance < reach) [best, reach] = [id, distance];
    });
    return best;
  },

  createTile({ x, y, z }) {
    const radius = radiusAt(z);
    const marks = this._marksIn(x, y, z, radius);
    if (marks.every(({ size }) => !size)) return h("div");
    const side = TILE_PX * devicePixelRatio;
    const canvas = h("canvas", { width: side, height: side });
    // Thousands of tiny copies are quicker painted at once in memory than recorded and replayed.
    const context = canvas.getContext("2d", { willReadFrequently: true });
    STATUSES.forEach((status, kind) => {
      const mark = sprite(status, radius);
      const corner = (middle) => Math.round(middle * devicePixelRatio - mark.width / 2);
      for (const [left, top] of marks[kind].values()) context.drawImage(mark, corner(left), corner(top));
    });
    return canvas;
  },

  /** For each status, the places in a tile to mark. Of marks that would cover each other, one is enough. */
  _marksIn(column, row, zoom, radius) {
    const { xs, ys, kinds, ids } = this;
    const world = TILE_PX * 2 ** zoom;
    const margin = 2 * radius + 4;
    const cell = Math.max(radius, 7);
    const marks = STATUSES.map(() => new Map());
    for (let index = 0; index < ids.length; index++) {
      const left = xs[index] * world - column * TILE_PX;
      if (left < -margin || left > TILE_PX + margin) continue;
      const top = ys[index] * world - row * TILE_PX;
      if (top < -margin || top > TILE_PX + margin) continue;
      // Cells are counted across the world, so that neighbouring tiles keep the same marks.
      const key =
        (Math.floor((xs[index] * world) / cell) & 1023) * 1024 +
        (Math.floor((ys[index] * world) / cell) & 1023);
      if (!marks[kinds[index]].has(key)) marks[kinds[index]].set(key, [left, top]);
    }
    return marks;
  },
});
