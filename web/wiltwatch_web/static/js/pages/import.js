/** Sending a zip of labels, saying what its classes mean, and seeing what came of it. */
import { request, sendFile } from "../api.js";
import { byId, fill, h } from "../dom.js";
import { formatNumber, gettext, ngettext } from "../i18n.js";
import { ask, clearProblem, onSubmit, showProblem } from "../messages.js";
import { page } from "../page.js";

const MEANINGS = {
  diseased: gettext("Diseased: a confirmed tree"),
  lookalike: gettext("Look-alike: a rejected tree"),
  ignore: gettext("Leave out"),
};
const COUNTS = {
  added: gettext("New trees"),
  updated: gettext("Updated"),
  unchanged: gettext("Already there"),
  kept: gettext("Kept as they were"),
  overwritten: gettext("Overwritten"),
  withdrawn: gettext("Taken back"),
};

let held = null;
let wanted = null;

/** Shows one of the page's later steps, or neither. */
function show(step) {
  for (const id of ["choices", "result"]) byId(id).hidden = id !== step;
  if (step) byId(step).querySelector("h2").focus();
}

async function whileShowing(bar, work) {
  byId(bar).hidden = false;
  byId("zip").disabled = true;
  try {
    return await work;
  } finally {
    byId(bar).hidden = true;
    byId("zip").disabled = false;
  }
}

async function discard() {
  const id = held?.id;
  held = null;
  // The server removes it by itself a day later.
  if (id) await request("DELETE", `/imports/${id}`).catch(() => {});
}

function classRow({ name, count }, index) {
  const own = name === "diseased" || name === "lookalike";
  const options = Object.entries(MEANINGS).map(([value, text]) =>
    h("option", { value, selected: own && value === name }, text),
  );
  const choice = h(
    "select",
    { name: `class-${index}`, required: true, "aria-label": name },
    h("option", { value: "" }, gettext("Choose…")),
    options,
  );
  return h(
    "tr",
    {},
    h("th", { scope: "row" }, name),
    h("td", { class: "number" }, formatNumber(count || null)),
    h("td", {}, choice),
  );
}

function disagreementRow({ tree_id, number, image_name, about, status, imported }) {
  const words = page.words.status;
  return h(
    "tr",
    {},
    h("td", {}, h("a", { href: `/ui/trees/${tree_id}`, target: "_blank" }, `#${number}`)),
    h("td", {}, image_name),
    h("td", {}, words[status]),
    h("td", {}, about === "verdict" ? (words[imported] ?? MEANINGS.ignore) : gettext("Another box or outline")),
  );
}

/** Show or hide a fieldset that is needed only for some zips. */
function toggleQuestion(id, isShown) {
  byId(id).hidden = byId(id).disabled = !isShown;
  if (isShown) byId(id).querySelector("input").focus();
}

/** Ask the question that `error` stands for, or else rethrow it. */
function askAboutError(error) {
  if (error.code === "labels_all_empty") return toggleQuestion("background", true);
  if (error.code !== "labels_orientation_ambiguous") throw error;
  for (const image of byId("orientation").querySelectorAll("img")) {
    const query = { label_file: error.fields.entry_label_file, survey: wanted.survey, ...image.dataset };
    image.src = `/imports/${held.id}/preview?${new URLSearchParams(query)}`;
  }
  toggleQuestion("orientation", true);
}

async function apply(overwrite) {
  const body = new Blob([JSON.stringify({ ...wanted, overwrite })], { type: "application/json" });
  // As a file, which has no time limit: thousands of images take minutes.
  const report = await whileShowing("importing", sendFile("POST", `/imports/${held.id}/apply`, body));
  const counts = Object.entries(COUNTS).filter(([key]) => report[key] || key === "added");
  fill(
    byId("counts"),
    counts.map(([key, label]) => h("div", {}, h("dt", {}, label), h("dd", {}, formatNumber(report[key])))),
  );
  fill(byId("rows"), report.disagreements.map(disagreementRow));
  byId("disagreements").hidden = !report.disagreements.length;
  byId("outcome").textContent = overwrite
    ? gettext("These trees now follow their labels. What they were before is in their history.")
    : gettext("These trees disagree with their labels, and were not changed.");
  byId("overwrite").hidden = !report.kept;
  byId("open").href = `/ui/surveys/${report.survey_id}`;
  show("result");
  if (!report.kept) await discard();
}

byId("zip").addEventListener("change", async ({ target }) => {
  const [file] = target.files;
  if (!file) return;
  clearProblem();
  show(null);
  await discard();
  try {
    held = await whileShowing("sending", sendFile("POST", `/imports?name=${encodeURIComponent(file.name)}`, file));
  } catch (error) {
    showProblem(error);
    return;
  } finally {
    // Otherwise choosing the same file again, once it is mended, would do nothing.
    target.value = "";
  }
  const { labelled_images: labelled, unlabelled_images: bare, name } = held;
  byId("contents").textContent = [
    ngettext("%(name)s has labels for %(num)s image.", "%(name)s has labels for %(num)s images.", labelled, { name }),
    bare ? ngettext("%(num)s image has no label file, and is left out.", "%(num)s images have no label file, and are left out.", bare) : "",
    held.side_files ? gettext("Its world files and position lists are left out. Add them to the survey afterwards.") : "",
  ].join(" ");
  byId("choices").reset();
  for (const id of ["orientation", "background"]) toggleQuestion(id, false);
  fill(byId("classes"), held.classes.map(classRow));
  byId("choices").elements.survey.value = name.replace(/\.zip$/i, "").slice(0, 200);
  show("choices");
});

onSubmit(byId("choices"), (fields) => {
  wanted = {
    survey: fields.survey,
    classes: Object.fromEntries(held.classes.map(({ name }, index) => [name, fields[`class-${index}`]])),
    gsd: fields.gsd ? fields.gsd / 100 : null,
    complete: "complete" in fields,
    background: "background" in fields,
    orientation: fields.orientation ?? null,
  };
  return apply(false).catch(askAboutError);
});

// Images that are not claimed to be fully labelled need no such promise.
byId("choices").elements.complete.addEventListener("change", () => toggleQuestion("background", false));

byId("overwrite").addEventListener("click", async () => {
  const text = gettext("The labels replace these trees’ verdicts and shapes. The earlier ones stay in each tree’s history.");
  if (await ask(gettext("Follow the labels instead"), text, gettext("Replace"))) await apply(true);
});
