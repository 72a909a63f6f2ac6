/** A crop of one view of a tree, with its box and outline drawn over it. */
import { h, svg } from "./dom.js";

const STAGE_PX = 1200;
export const TILE_PX = 320;
export const THUMB_PX = 128;

/** The view's surroundings as [x0, y0, width, height] in image pixels: `zoom` times closer, and widened to `aspect`. */
function cropWindow(view, zoom, aspect) {
  const [x0, y0, x1, y1] = view.surroundings;
  const side = Math.max(8, (x1 - x0) / zoom);
  const [width, height] = [side * Math.max(1, aspect), side * Math.max(1, 1 / aspect)];
  return [(x0 + x1 - width) / 2, (y0 + y1 - height) / 2, width, height].map(Math.round);
}

/** The zoom at which the crown fills about half of a small picture. */
function closeZoom({ box: [x0, y0, x1, y1], surroundings }) {
  return Math.max(1, Math.min(2.5, (surroundings[2] - surroundings[0]) / (2.4 * Math.max(x1 - x0, y1 - y0))));
}

export function polygonsOf(mask) {
  if (!mask) return [];
  return mask.type === "Polygon" ? [mask.coordinates] : mask.coordinates;
}

/** Only the corners of the box, a little way out, so that they hide nothing of the crown. */
function cornerPath(box, side) {
  const gap = side / 80;
  const [x0, y0, x1, y1] = [box[0] - gap, box[1] - gap, box[2] + gap, box[3] + gap];
  const arm = Math.min(x1 - x0, y1 - y0) / 4;
  return (
    `M${x0},${y0 + arm}V${y0}h${arm}M${x1 - arm},${y0}H${x1}v${arm}` +
    `M${x1},${y1 - arm}V${y1}h${-arm}M${x0 + arm},${y1}H${x0}v${-arm}`
  );
}

/** Starts loading at once. `loaded` resolves to whether the crop arrived, and `ready` then says the same. */
export function picture(view, { zoom = 1, aspect = 1, size = STAGE_PX, alt = "", loading } = {}) {
  const [x0, y0, width, height] = cropWindow(view, zoom, aspect);
  const query = new URLSearchParams({ x0, y0, x1: x0 + width, y1: y0 + height, size });
  const image = h("img", { alt, loading, draggable: "false", src: `/images/${view.image_id}/crop?${query}` });
  const corners = cornerPath(view.box, Math.min(width, height));
  const outline = polygonsOf(view.mask)
    .flat()
    .map((ring) => `M${ring.join("L")}Z`)
    .join("");
  const overlay = svg(
    "svg",
    {
      viewBox: `${x0} ${y0} ${width} ${height}`,
      preserveAspectRatio: "xMidYMid slice",
      "aria-hidden": "true",
    },
    svg("path", { class: "halo", d: corners + outline }),
    svg("path", { class: "box", d: corners }),
    outline && svg("path", { class: "outline", d: outline }),
  );
  const result = {
    element: h("span", { class: "picture" }, image, overlay),
    image,
    width,
    height,
    ready: null,
  };
  result.loaded = new Promise((resolve) => {
    image.onload = () => resolve((result.ready = true));
    image.onerror = () => resolve((result.ready = false));
  });
  return result;
}

export const closeUp = (view, size, options) => picture(view, { zoom: closeZoom(view), size, ...options });
