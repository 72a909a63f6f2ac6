/** The resolution and coordinate system fields. Their values apply to one upload, and never to the next. */
import { byId } from "./dom.js";
import { gettext } from "./i18n.js";

/** @typedef {{gsd: string, crs: string}} UploadOptions The form fields of POST /jobs, with `gsd` in metres. */

/** @param {"gsd" | "crs"} name */
const getInput = (name) => /** @type {HTMLInputElement} */ (byId(`upload-${name}`));

export function clearUploadOptions() {
  getInput("gsd").value = getInput("crs").value = "";
}

/**
 * Read and clear the fields. Throws, and leaves them filled, if the resolution is invalid.
 * @returns {UploadOptions}
 */
export function takeUploadOptions() {
  const { valueAsNumber: gsdCm, validity, min, max } = getInput("gsd");
  if (!validity.valid) {
    const values = { min, max };
    throw new Error(gettext("Centimetres a pixel: enter a number from %(min)s to %(max)s, such as 8.", values));
  }
  const options = { gsd: gsdCm ? String(gsdCm / 100) : "", crs: getInput("crs").value };
  clearUploadOptions();
  return options;
}

/**
 * Put the values of a refused upload back, so that the user can correct them.
 * @param {UploadOptions} options
 */
export function restoreUploadOptions({ gsd, crs }) {
  getInput("gsd").value = gsd && String(Number((100 * Number(gsd)).toPrecision(10)));
  getInput("crs").value = crs;
  if (gsd || crs) getInput("gsd").closest("details")?.setAttribute("open", "");
}
