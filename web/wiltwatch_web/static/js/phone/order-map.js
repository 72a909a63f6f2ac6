/** The map of an order: its stored imagery, its trees and the phone's position. */
import { createMap, retryFailedTiles } from "../leaflet-map.js";
import { buildTileUrl } from "./offline-cache.js";

/** @import {Order, OrderTree, Position} from "./types.js" */

const MAX_ZOOM = 22;
/** @type {L.FitBoundsOptions} The padding keeps points clear of the map's buttons. */
const FIT_OPTIONS = { maxZoom: 20, paddingTopLeft: [55, 65], paddingBottomRight: [25, 25], animate: false };
const PENDING_STYLE = { radius: 9, color: "#ffe14d", weight: 3, fillOpacity: 0 };
const DONE_STYLE = { radius: 5, color: "#fff", weight: 2, fillColor: "#1d5c49", fillOpacity: 1 };
const SELECTED_STYLE = { radius: 18, color: "#fff", weight: 4, fillOpacity: 0 };
const POSITION_STYLE = { radius: 8, color: "#fff", weight: 3, fillColor: "#1667d9", fillOpacity: 1 };

class OrderTileLayer extends L.TileLayer {
  /** @param {Order} order */
  constructor(order) {
    const zooms = [...new Set(order.tiles.map(([zoom]) => zoom))];
    const [minNativeZoom, maxNativeZoom] = [Math.min(...zooms), Math.max(...zooms)];
    super("", { minNativeZoom, maxNativeZoom, minZoom: minNativeZoom - 2, maxZoom: MAX_ZOOM });
    this.order = order;
    this.tileUrls = new Set(order.tiles.map((tile) => buildTileUrl(order, tile)));
  }

  /** @param {L.Coords} coords */
  getTileUrl({ z, x, y }) {
    const url = buildTileUrl(this.order, [z, x, y]);
    return this.tileUrls.has(url) ? url : L.Util.emptyImageUrl;
  }
}

/** @param {{lon: number | null, lat: number | null}} point */
function toLatLngs({ lon, lat }) {
  return lon === null || lat === null ? [] : [L.latLng(lat, lon)];
}

export class OrderMap {
  /** @type {L.Map} */
  #map = createMap({ maxZoom: MAX_ZOOM, renderer: L.canvas({ tolerance: 10 }) }, () => {}).setView([0, 0], 1);
  #treeLayer = L.layerGroup().addTo(this.#map);
  #positionLayer = L.layerGroup().addTo(this.#map);
  /** @type {OrderTileLayer | null} */
  #tileLayer = null;
  #renderedKey = "";
  #onSelect;

  /** @param {(treeId: number) => void} onSelect */
  constructor(onSelect) {
    this.#onSelect = onSelect;
  }

  /** @param {Order} order */
  showImagery(order) {
    const previousOrder = this.#tileLayer?.order;
    if (previousOrder?.id === order.id && String(previousOrder.tiles) === String(order.tiles)) return;
    this.#tileLayer?.remove();
    this.#tileLayer =
      order.tiles.length > 0 ? retryFailedTiles(new OrderTileLayer(order)).addTo(this.#map) : null;
  }

  /**
   * @param {OrderTree[]} trees
   * @param {number | null} selectedTreeId
   */
  showTrees(trees, selectedTreeId) {
    // Sending a backlog calls this for every record and photo, with unchanged trees.
    const key = String([selectedTreeId, trees.map(({ id, state, lon, lat }) => [id, state, lon, lat])]);
    if (key === this.#renderedKey) return;
    this.#renderedKey = key;
    this.#treeLayer.clearLayers();
    for (const tree of trees) {
      const style = tree.state === "pending" ? PENDING_STYLE : DONE_STYLE;
      for (const latLng of toLatLngs(tree)) {
        const marker = L.circleMarker(latLng, tree.id === selectedTreeId ? SELECTED_STYLE : style);
        marker.on("click", () => this.#onSelect(tree.id)).addTo(this.#treeLayer);
      }
    }
  }

  /** @param {Position | null} position */
  showPosition(position) {
    this.#positionLayer.clearLayers();
    if (!position) return;
    const [latLng] = toLatLngs(position);
    const accuracyStyle = { radius: position.accuracy_m, weight: 1, color: "#1667d9", interactive: false };
    L.circle(latLng, accuracyStyle).addTo(this.#positionLayer);
    L.circleMarker(latLng, { ...POSITION_STYLE, interactive: false }).addTo(this.#positionLayer);
  }

  /** @param {{lon: number | null, lat: number | null}[]} points */
  fitPoints(points) {
    const latLngs = points.flatMap(toLatLngs);
    if (latLngs.length === 0) return;
    this.#map.invalidateSize();
    this.#map.fitBounds(L.latLngBounds(latLngs), FIT_OPTIONS);
  }
}
