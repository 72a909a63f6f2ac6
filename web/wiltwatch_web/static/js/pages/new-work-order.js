/** Selects the trees of a new work order, by filter and on the map. */
import { get, post } from "../api.js";
import { byId, fill } from "../dom.js";
import { formatNumber, gettext } from "../i18n.js";
import { createMap, retryFailedTiles } from "../leaflet-map.js";
import { onSubmit } from "../messages.js";
import { page } from "../page.js";
import { bindTreeFilter, compartments } from "../tree-filter.js";

/** @typedef {{ id: number, lon: number | null, lat: number | null }} Candidate */

const MAX_ZOOM = 23;
const PICK_RADIUS_PX = 22;

const surveyUrl = `/surveys/${page.survey.id}`;
const map = createMap({ maxZoom: MAX_ZOOM, minZoom: 1 }, toggleNearestTree).fitWorld();
const markerLayer = L.layerGroup().addTo(map);
/** @type {Map<number, L.CircleMarker>} */
const markersById = new Map();
/** @type {number[]} */
let candidateIds = [];
/** @type {Set<number>} */
let selectedIds = new Set();
let requestCount = 0;

/** @param {Iterable<number>} treeIds */
function selectTrees(treeIds) {
  selectedIds = new Set(treeIds);
  for (const [id, marker] of markersById) marker.setStyle({ fillOpacity: Number(selectedIds.has(id)) });
  const counts = { count: formatNumber(selectedIds.size), total: formatNumber(candidateIds.length) };
  fill(byId("selection"), gettext("Trees chosen: %(count)s of %(total)s", counts));
}

/** @param {L.LatLng} position */
function toggleNearestTree(position) {
  const point = map.project(position);
  let nearestId = null;
  let nearestDistancePx = PICK_RADIUS_PX;
  for (const [id, marker] of markersById) {
    const distancePx = map.project(marker.getLatLng()).distanceTo(point);
    if (distancePx < nearestDistancePx) [nearestId, nearestDistancePx] = [id, distancePx];
  }
  if (nearestId) selectTrees(selectedIds.symmetricDifference(new Set([nearestId])));
}

/** @param {URLSearchParams} query */
async function loadCandidates(query) {
  const requestNumber = ++requestCount;
  // An order must not be given with the previous filter's trees.
  selectTrees([]);
  /** @type {{ items: Candidate[] }} */
  const { items } = await get(`${surveyUrl}/unassigned-trees?${query}`);
  if (requestNumber !== requestCount) return;
  markerLayer.clearLayers();
  markersById.clear();
  const style = { radius: 7, color: "#fff", weight: 2, fillColor: "#d9381e", interactive: false };
  for (const { id, lon, lat } of items)
    if (lon !== null && lat !== null) markersById.set(id, L.circleMarker([lat, lon], style).addTo(markerLayer));
  const positions = [...markersById.values()].map((marker) => marker.getLatLng());
  if (positions.length) map.fitBounds(L.latLngBounds(positions), { maxZoom: 20, padding: [30, 30], animate: false });
  candidateIds = items.map((tree) => tree.id);
  selectTrees(candidateIds);
}

map.on("click", (event) => toggleNearestTree(event.latlng));
byId("select-all")?.addEventListener("click", () => selectTrees(candidateIds));
byId("select-none")?.addEventListener("click", () => selectTrees([]));
byId("select-visible")?.addEventListener("click", () => {
  const bounds = map.getBounds();
  selectTrees([...markersById].filter(([, marker]) => bounds.contains(marker.getLatLng())).map(([id]) => id));
});

if (byId("order"))
  onSubmit(byId("order"), async (/** @type {Record<string, string>} */ { crew, due_on: dueOn, note }) => {
    if (!selectedIds.size) throw new Error(gettext("Choose at least one tree."));
    const body = { crew, tree_ids: [...selectedIds], due_on: dueOn || null, note: note || null };
    const order = await post(`${surveyUrl}/work-orders`, body);
    location.assign(`/ui/work-orders/${order.id}`);
  });

bindTreeFilter(loadCandidates);
const { bounds: surveyBounds } = await get(`${surveyUrl}/summary`);
if (surveyBounds) {
  const [west, south, east, north] = surveyBounds;
  const bounds = L.latLngBounds([south, west], [north, east]);
  if (!markersById.size) map.fitBounds(bounds, { maxZoom: 20, animate: false });
  retryFailedTiles(L.tileLayer(`${surveyUrl}/tiles/{z}/{x}/{y}`, { bounds, maxZoom: MAX_ZOOM })).addTo(map);
}
L.geoJSON(await compartments, { style: { color: "#e9c8ff", weight: 2, fill: false }, interactive: false }).addTo(map);
