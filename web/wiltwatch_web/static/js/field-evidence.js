/** Shows the evidence of a field record or a tree report, and reads it from a form. */
import { sendFile } from "./api.js";
import { definitions, h } from "./dom.js";
import { formatNumber, formatTime, gettext } from "./i18n.js";
import { page } from "./page.js";

/**
 * @typedef {object} Evidence
 * @property {string} observed_at
 * @property {string | null} crew
 * @property {number | null} lon
 * @property {number | null} lat
 * @property {number | null} accuracy_m
 * @property {number | null} dbh_cm
 * @property {{ id: number }[]} photos
 * @property {number | null} [distance_m]
 * @property {number | null} [stump_height_cm]
 * @property {string | null} [treatment]
 * @property {string | null} [sample_id]
 * @property {string | null} [lab_result]
 * @property {string[]} [flags]
 */

/** @param {{ lon: number | null, lat: number | null }} position */
export function formatPosition({ lon, lat }) {
  return lon === null || lat === null ? "" : `${lat.toFixed(6)}, ${lon.toFixed(6)}`;
}

/**
 * @param {number | null | undefined} value
 * @param {string} unit
 */
function formatLength(value, unit) {
  return typeof value === "number" ? `${formatNumber(value, Number.isInteger(value) ? 0 : 1)} ${unit}` : "";
}

/** @param {Evidence} record */
export function renderEvidence(record) {
  const facts = definitions([
    [gettext("Crew"), record.crew],
    [gettext("Done on"), formatTime(record.observed_at)],
    [gettext("Recorded at"), formatPosition(record)],
    [gettext("GPS accuracy"), formatLength(record.accuracy_m, "m")],
    [gettext("From the tree"), formatLength(record.distance_m, "m")],
    [gettext("Trunk diameter"), formatLength(record.dbh_cm, "cm")],
    [gettext("Stump height"), formatLength(record.stump_height_cm, "cm")],
    [gettext("Treatment"), record.treatment && page.words.treatment[record.treatment]],
    [gettext("Sample label"), record.sample_id],
    [gettext("Laboratory result"), record.lab_result && page.words.lab_result[record.lab_result]],
  ]);
  const flags = (record.flags ?? []).map((flag) => h("span", { class: "tag alert" }, page.words.flag[flag]));
  const photos = record.photos.map(({ id }, index) => {
    const alt = gettext("Photo %(number)s", { number: index + 1 });
    return h("a", { href: `/photos/${id}` }, h("img", { src: `/photos/${id}`, alt, loading: "lazy" }));
  });
  return [
    flags.length > 0 && h("div", { class: "row" }, flags),
    h("dl", { class: "facts" }, facts),
    photos.length > 0 && h("div", { class: "row field-photos" }, photos),
  ];
}

/**
 * Return the API fields for the inputs of evidence_fields.html that have a value.
 * @param {Record<string, string>} fields
 */
export function parseEvidence(fields) {
  const { observed_at: observedAt, dbh_cm: diameter, stump_height_cm: stumpHeight } = fields;
  return {
    observed_at: observedAt ? new Date(observedAt).toISOString() : null,
    dbh_cm: diameter ? Number(diameter) : null,
    stump_height_cm: stumpHeight ? Number(stumpHeight) : null,
    treatment: fields.treatment || null,
    sample_id: fields.sample_id || null,
    lab_result: fields.lab_result || null,
  };
}

/**
 * @param {string} recordId
 * @param {Iterable<File>} files
 */
export async function uploadPhotos(recordId, files) {
  for (const file of files) await sendFile("POST", `/field-records/${recordId}/photos`, file);
}
