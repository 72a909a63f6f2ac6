/** Importing and removing boundary files. The report itself comes with the page. */
import { request, sendFile } from "../api.js";
import { byId } from "../dom.js";
import { formatNumber, gettext } from "../i18n.js";
import { ask, onSubmit } from "../messages.js";
import { page } from "../page.js";

const fileUrl = (name) => `/compartment-files/${encodeURIComponent(name)}`;

function show(id, text) {
  byId(id).textContent = text;
  byId(id).hidden = false;
}

function upload({ file, name_column: columns, ...options }) {
  const query = new URLSearchParams(Object.entries(options).filter(([, value]) => value));
  for (const column of columns.split(/[,，、]/)) if (column.trim()) query.append("name_column", column.trim());
  return sendFile("PUT", `${fileUrl(file.name)}?${query}`, file);
}

onSubmit(byId("import"), async (fields) => {
  const { name } = fields.file;
  const warning = gettext("It replaces the compartments that came from the earlier file of this name.");
  if (page.fileNames.includes(name) && !(await ask(name, warning, gettext("Replace")))) return;
  try {
    const imported = await upload(fields);
    const notices = { datum_error_m: imported.datum_error_m, skipped: imported.skipped_features?.length };
    const query = new URLSearchParams(Object.entries(notices).filter(([, value]) => value));
    location.assign(location.pathname + (query.size ? `?${query}` : ""));
  } catch (error) {
    if (error.status !== 422) throw error;
    show("refusal", error.message);
    byId("options").open = true;
  }
});

for (const button of document.querySelectorAll("[data-remove]")) {
  button.addEventListener("click", async () => {
    const name = button.dataset.remove;
    if (!(await ask(name, gettext("Its compartments leave every survey’s report. No tree is changed."), gettext("Remove")))) return;
    await request("DELETE", fileUrl(name));
    location.assign(location.pathname);
  });
}

const datumError = Number(new URLSearchParams(location.search).get("datum_error_m"));
if (datumError) {
  const metres = formatNumber(datumError);
  show("datum", gettext("This file’s datum has no exact tie to GPS, so its boundaries may lie %(metres)s m off. Import a CGCS2000 or WGS 84 copy if you have one.", { metres }));
}

const skippedCount = Number(new URLSearchParams(location.search).get("skipped"));
if (skippedCount) {
  show("skipped", gettext("Entries in the file that have no boundary, and were skipped: %(count)s", { count: skippedCount }));
}
