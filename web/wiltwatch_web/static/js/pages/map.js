/** A survey's trees over its own imagery. */
import { get, nextPage, treeByNumber } from "../api.js";
import { bindDecisionButtons } from "../decision-buttons.js";
import { byId, fill, h } from "../dom.js";
import { gettext, ngettext } from "../i18n.js";
import { createMap, retryFailedTiles } from "../leaflet-map.js";
import { onSubmit } from "../messages.js";
import { decide, onEmptied, withUnsent } from "../outbox.js";
import { page } from "../page.js";
import { TILE_PX, picture } from "../picture.js";
import { editUrl, statusMark, treeFacts, treeTitle } from "../tree-facts.js";
import { bindTreeFilter, compartments } from "../tree-filter.js";
import { TreeLayer } from "../tree-layer.js";

const MAX_ZOOM = 23;
const TREE_ZOOM = 20;
const REACH_PX = 22;

const url = `/surveys/${page.survey.id}`;
const summary = get(`${url}/summary`);
const map = createMap({ maxZoom: MAX_ZOOM, minZoom: 1 }, pick);
const trees = new TreeLayer();
const ring = L.circleMarker([0, 0], {
  radius: 20,
  color: "#fff",
  weight: 3,
  fill: false,
  interactive: false,
});
let chosen = null;
let undo = null;
let latestQuery;

function describe() {
  byId("tree-link").textContent = treeTitle(chosen);
  byId("tree-link").href = `/ui/trees/${chosen.id}`;
  byId("edit").href = editUrl(chosen, chosen.views[0]);
  byId("undo").disabled = !undo;
  fill(byId("tree-status"), statusMark(chosen));
  fill(byId("facts"), treeFacts(chosen));
  trees.setStatus(chosen.id, chosen.status);
}

async function choose(id) {
  chosen = withUnsent(await get(`/trees/${id}`));
  undo = null;
  byId("chosen")
    .querySelector(".picture")
    .replaceWith(picture(chosen.views[0], { size: 2 * TILE_PX }).element);
  byId("chosen").hidden = false;
  byId("choices").hidden = true;
  describe();
  if (chosen.lon !== null) ring.setLatLng([chosen.lat, chosen.lon]).addTo(map);
}

function close() {
  chosen = null;
  ring.remove();
  byId("chosen").hidden = true;
  byId("choices").hidden = false;
}

async function goTo(id) {
  await choose(id);
  if (chosen.lon !== null) map.setView([chosen.lat, chosen.lon], TREE_ZOOM, { animate: false });
}

async function pick(latlng) {
  const id = trees.nearest(latlng, REACH_PX);
  if (id) return choose(id);
  close();
  const { lat, lng } = latlng.wrap();
  const spot = await get(`${url}/spot?lon=${lng}&lat=${lat}`).catch((error) =>
    error.status === 404 ? null : Promise.reject(error),
  );
  if (!spot) return;
  const href = `/ui/images/${spot.image_id}?x=${Math.round(spot.x)}&y=${Math.round(spot.y)}`;
  const link = h("a", { href }, gettext("Add a tree or mark a checked area here"));
  L.popup({ closeButton: false }).setLatLng(latlng).setContent(link).openOn(map);
  link.focus();
}

async function showTrees(query) {
  latestQuery = query;
  const { points, unplaced } = await get(`${url}/tree-points?${query}`);
  if (query !== latestQuery) return;
  trees.setPoints(points);
  byId("shown").textContent = [
    ngettext("%(num)s tree on the map.", "%(num)s trees on the map.", trees.ids.length),
    unplaced ? ngettext("%(num)s has no position.", "%(num)s have no position.", unplaced) : "",
  ].join(" ");
}

/** A layer behind a checkbox, made when it is first switched on. */
function optional(id, make) {
  let layer;
  const toggle = async () => {
    const made = await (layer ??= make());
    if (byId(id).checked) made.addTo(map);
    else made.remove();
  };
  byId(id).onchange = toggle;
  if (byId(id).checked) toggle();
}

function compartmentLayer(collection) {
  const onEachFeature = ({ properties }, layer) =>
    layer.bindTooltip(h("span", {}, properties.name), { sticky: true });
  return L.geoJSON(collection, { style: { color: "#e9c8ff", weight: 2, fillOpacity: 0 }, onEachFeature });
}

async function listUnplaced(address) {
  const answer = await get(address);
  byId("unplaced").hidden = !answer.items.length;
  byId("unplaced-images").append(
    ...answer.items.map(({ id, name }) => h("li", {}, h("a", { href: `/ui/images/${id}` }, name))),
  );
  byId("more").hidden = !answer.next;
  byId("more").onclick = () => listUnplaced(nextPage(answer));
}

function openMap([west, south, east, north]) {
  const bounds = L.latLngBounds([south, west], [north, east]);
  const [zoom, lat, lon] = location.hash.slice(1).split("/").map(Number);
  if (Number.isFinite(lon)) map.setView([lat, lon], zoom);
  else map.fitBounds(bounds, { maxZoom: 21 });
  trees.addTo(map);
  map.on("click", (event) => pick(event.latlng));
  map.on("moveend", () => {
    const { lat, lng } = map.getCenter();
    history.replaceState(null, "", `#${map.getZoom()}/${lat.toFixed(6)}/${lng.toFixed(6)}`);
  });
  optional("show-imagery", () =>
    retryFailedTiles(L.tileLayer(`${url}/tiles/{z}/{x}/{y}`, { bounds, maxZoom: MAX_ZOOM, zIndex: 2 })),
  );
  optional("show-compartments", async () => compartmentLayer(await compartments));
  optional("show-footprints", async () =>
    L.geoJSON(await get(`${url}/footprints`), {
      interactive: false,
      style: { color: "#fff", weight: 1, fill: false },
    }),
  );
  if (page.basemap) {
    const attribution = h("span", {}, page.basemap.credit).innerHTML;
    optional("show-basemap", () =>
      L.tileLayer(page.basemap.url, { maxZoom: MAX_ZOOM, maxNativeZoom: 18, attribution }),
    );
  }
}

bindDecisionButtons((choice) => {
  undo = decide(chosen, { ...choice, image_id: chosen.views[0].image_id });
  describe();
});

byId("undo").onclick = () => {
  undo();
  undo = null;
  describe();
};

byId("close").onclick = close;

onEmptied(async () => {
  const tree = chosen;
  if (tree) Object.assign(tree, withUnsent(await get(`/trees/${tree.id}`)));
  if (chosen) describe();
});

onSubmit(byId("find"), async ({ number }) => {
  await goTo((await treeByNumber(number)).id);
  byId("map").focus();
});

bindTreeFilter(showTrees);
listUnplaced(`${url}/unplaced-images?limit=50`);
const { bounds } = await summary;
byId("no-map").hidden = Boolean(bounds);
byId("map").hidden = byId("placed").hidden = !bounds;
if (bounds) openMap(bounds);
const wanted = new URLSearchParams(location.search).get("tree");
if (wanted && bounds) await goTo(Number(wanted));
