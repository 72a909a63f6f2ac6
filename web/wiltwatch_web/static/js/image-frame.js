/** An image on a Leaflet map whose units are the image's own pixels: x is `lng` and y is `lat`. */
import { createMap, retryFailedTiles } from "./leaflet-map.js";
import { polygonsOf } from "./picture.js";

export const toLatLng = ([x, y]) => L.latLng(y, x);
export const toPixel = ({ lat, lng }) => [lng, lat];
export const toBounds = ([x0, y0, x1, y1]) => L.latLngBounds([y0, x0], [y1, x1]);
export const toRings = (mask) => polygonsOf(mask).map((polygon) => polygon.map((ring) => ring.map(toLatLng)));

export function boxAround(points) {
  const [xs, ys] = [points.map(([x]) => x), points.map(([, y]) => y)];
  return [Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys)];
}

export function visibleBox(map) {
  const bounds = map.getBounds();
  return [bounds.getWest(), bounds.getSouth(), bounds.getEast(), bounds.getNorth()];
}

export function openImage(image, onEnter) {
  const unit = 2 ** -image.max_zoom;
  const crs = L.extend({}, L.CRS.Simple, {
    transformation: new L.Transformation(unit, 0, unit, 0),
    distance: (a, b) => L.CRS.Simple.distance(a, b) * image.gsd_m,
  });
  const bounds = toBounds([0, 0, image.width, image.height]);
  const maxZoom = image.max_zoom + 4;
  const hasScale = image.gsd_source !== "assumed";
  const options = { crs, maxZoom, hasScale, doubleClickZoom: false, maxBounds: bounds.pad(2) };
  const map = createMap(options, (middle) => onEnter(toPixel(middle)));
  const tiles = L.tileLayer(`/images/${image.id}/tiles/{z}/{x}/{y}`, {
    bounds,
    maxZoom,
    maxNativeZoom: image.max_zoom,
  });
  retryFailedTiles(tiles).addTo(map);
  return map.fitBounds(bounds, { animate: false });
}
