/** Keeps the export links in step with their options, and with the page's filter if it has one. */
import { showCrewCounts } from "./crew-counts.js";
import { byId } from "./dom.js";

const WITH_OUTLINES = ["geojson", "gpkg", "shapefile"];
const WITH_CRS = ["gpkg", "shapefile", "csv", "sheet"];
const FOR_THE_CREW = ["sheet", "kml", "gpx"];
const FOR_VISITS = ["confirmed", "unsure"];

let filter = "";

/** A crew is sent to suspected or rejected trees only when confirmed ones are not asked for. */
function buildCrewFilter() {
  const options = new URLSearchParams(filter);
  if (!options.has("status", "confirmed")) return options;
  return new URLSearchParams([...options].filter(([name, value]) => name !== "status" || FOR_VISITS.includes(value)));
}

export function pointDownloadsAt(query = filter) {
  filter = query;
  const crs = byId("export-crs").value.trim();
  for (const link of document.querySelectorAll("[data-export]")) {
    const options = FOR_THE_CREW.includes(link.dataset.export) ? buildCrewFilter() : new URLSearchParams(filter);
    if (byId("export-outlines").checked && WITH_OUTLINES.includes(link.dataset.export))
      options.set("geometry", "outline");
    if (crs && WITH_CRS.includes(link.dataset.export)) options.set("crs", crs);
    link.search = options;
  }
}

export function refreshCrewCounts() {
  const crewFilter = buildCrewFilter();
  return showCrewCounts(crewFilter, crewFilter.size < new URLSearchParams(filter).size);
}

byId("downloads").addEventListener("input", () => pointDownloadsAt());
// After Back, the browser restores the options with no input event.
addEventListener("pageshow", () => pointDownloadsAt());
