/** What the survey's map and the single image have in common. */
import { byId } from "./dom.js";
import { gettext } from "./i18n.js";

/** `onEnter` gets the place under the cross, which is the keyboard's click. */
export function createMap({ hasScale = true, ...options }, onEnter) {
  const map = L.map("map", {
    zoomControl: false,
    preferCanvas: true,
    fadeAnimation: false,
    keyboardPanDelta: 40,
    ...options,
  });
  L.control.zoom({ zoomInTitle: gettext("Zoom in"), zoomOutTitle: gettext("Zoom out") }).addTo(map);
  if (hasScale) L.control.scale({ imperial: false, maxWidth: 140 }).addTo(map);
  map.attributionControl.setPrefix(false);
  byId("map").addEventListener("keydown", (event) => {
    if (event.key === "Enter" && event.target === byId("map")) onEnter(map.getCenter());
  });
  new ResizeObserver(() => map.invalidateSize()).observe(byId("map"));
  return map;
}

/** Tiles of a large mosaic may not be made yet when they are first asked for. */
export function retryFailedTiles(layer) {
  layer.on("tileerror", ({ tile }) => {
    const { src } = tile;
    setTimeout(() => tile.isConnected && (tile.src = src), 10_000);
  });
  return layer;
}
