/** From a drop or a file dialog to batches that can each be sent as one job. */
import { byId } from "./dom.js";
import { page } from "./page.js";

// A broken connection costs one batch, not the whole flight.
const BATCH_FILES = 200;
const BATCH_BYTES = 1e9;

const folderOf = (path) => path.slice(0, path.lastIndexOf("/") + 1);
const stemOf = (path) => path.replace(/\.[^./]*$/, "").toLowerCase();
const endsIn = (path, suffixes) => suffixes.some((suffix) => path.toLowerCase().endsWith(suffix));
const isList = (path) => endsIn(path, page.fileNames.lists);

async function walk(entry) {
  if (entry.isFile)
    return [{ file: await new Promise((...settle) => entry.file(...settle)), path: entry.fullPath.slice(1) }];
  const reader = entry.createReader();
  const found = [];
  // Each call gives only some of a large folder's entries.
  for (let some; (some = await new Promise((...settle) => reader.readEntries(...settle))).length;) {
    found.push(...(await Promise.all(some.map(walk))));
  }
  return found.flat();
}

/** Calls `take` with [{file, path}], and with the form field that they belong in. */
export function onFilesChosen(take) {
  for (const kind of ["folder", "files", "elevation"]) {
    const input = byId(`${kind}-input`);
    byId(`choose-${kind}`).onclick = () => input.click();
    input.onchange = () => {
      const chosen = [...input.files].map((file) => ({ file, path: file.webkitRelativePath || file.name }));
      input.value = "";
      if (chosen.length) take(chosen, kind === "elevation" ? "elevation" : "files");
    };
  }
  addEventListener("dragover", (event) => {
    event.preventDefault();
    document.body.classList.add("dragging");
  });
  addEventListener("dragleave", (event) => event.relatedTarget || document.body.classList.remove("dragging"));
  addEventListener("drop", async (event) => {
    event.preventDefault();
    document.body.classList.remove("dragging");
    const dropped = [...event.dataTransfer.items]
      .filter((item) => item.kind === "file")
      .map((item) => {
        const entry = item.webkitGetAsEntry();
        return entry ? walk(entry) : [{ file: item.getAsFile(), path: item.getAsFile().name }];
      });
    const chosen = (await Promise.all(dropped)).flat();
    if (dropped.length) take(chosen, "files");
  });
}

export const isHidden = ({ path }) => page.fileNames.hidden.some((start) => path.includes(`/${start}`));

/** A card also holds videos, logs and hidden files. A file that was picked by itself is always sent. */
export function isWanted({ path }) {
  if (!folderOf(path)) return true;
  if (isHidden({ path })) return false;
  return isList(path) || endsIn(path, page.fileNames.pictures);
}

/** Names repeat across cards, so each folder goes by itself, with its own position lists and world files. */
export function inBatches(chosen) {
  const sorted = [...chosen].sort((a, b) => a.path.localeCompare(b.path));
  const folders = new Set(sorted.map(({ path }) => folderOf(path)));
  const batches = [...folders].flatMap((folder) =>
    folderBatches(sorted.filter(({ path }) => folderOf(path) === folder)),
  );
  // A list with no images beside it speaks of the whole survey, so it goes last.
  const onlyLists = (batch) => batch.every(({ path }) => isList(path));
  return batches.sort((a, b) => onlyLists(a) - onlyLists(b));
}

function folderBatches(chosen) {
  const pictures = new Map();
  for (const each of chosen.filter(({ path }) => !isList(path))) {
    pictures.set(stemOf(each.path), [...(pictures.get(stemOf(each.path)) ?? []), each]);
  }
  const lists = chosen.filter(({ path }) => isList(path));
  const batches = [[...lists]];
  let bytes = 0;
  for (const together of pictures.values()) {
    if (batches.at(-1).length - lists.length >= BATCH_FILES || bytes >= BATCH_BYTES) {
      batches.push([...lists]);
      bytes = 0;
    }
    batches.at(-1).push(...together);
    bytes += together.reduce((sum, { file }) => sum + file.size, 0);
  }
  return batches;
}
