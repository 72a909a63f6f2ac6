/** Checks a chosen photo while the crew is still at the tree, where another can be taken. */
import { gettext } from "../i18n.js";
import { page } from "../page.js";

/** @import {Photo} from "./types.js" */

const ACCEPTED_TYPES = ["image/jpeg", "image/png", "image/webp"];
const REDUCED_SIDE_PX = 3072;
const THUMBNAIL_SIDE_PX = 160;

/**
 * @param {Blob} blob
 * @param {number} maxSidePx
 * @returns {Promise<{canvas: HTMLCanvasElement, originalPixelCount: number}>}
 */
async function drawScaledImage(blob, maxSidePx) {
  const bitmap = await createImageBitmap(blob);
  const scale = Math.min(1, maxSidePx / Math.max(bitmap.width, bitmap.height));
  const canvas = document.createElement("canvas");
  canvas.width = Math.ceil(bitmap.width * scale);
  canvas.height = Math.ceil(bitmap.height * scale);
  canvas.getContext("2d")?.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  const originalPixelCount = bitmap.width * bitmap.height;
  bitmap.close();
  return { canvas, originalPixelCount };
}

/**
 * Keep `file` unchanged, with its EXIF, if the server accepts it. Otherwise convert it to a smaller JPEG.
 * @param {File} file
 * @returns {Promise<Photo>}
 */
export async function readPhoto(file) {
  const throwUnreadable = () => {
    throw new Error(gettext("%(name)s is not a photo that this phone can read.", { name: file.name }));
  };
  const { canvas, originalPixelCount } = await drawScaledImage(file, REDUCED_SIDE_PX).catch(throwUnreadable);
  const { maxBytes, maxPixelCount } = page.photoLimits;
  const isAccepted =
    ACCEPTED_TYPES.includes(file.type) && file.size <= maxBytes && originalPixelCount <= maxPixelCount;
  /** @type {Blob | null} */
  const blob = isAccepted ? file : await new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", 0.85));
  if (!blob) return throwUnreadable();
  return { type: blob.type, bytes: await blob.arrayBuffer() };
}

/** @param {Photo} photo */
export async function createThumbnail({ bytes, type }) {
  return (await drawScaledImage(new Blob([bytes], { type }), THUMBNAIL_SIDE_PX)).canvas;
}
