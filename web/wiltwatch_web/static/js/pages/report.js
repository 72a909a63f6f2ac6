/** Printing, submitting and deleting a survey's report. */
import { post, request } from "../api.js";
import { byId } from "../dom.js";
import { gettext } from "../i18n.js";
import { ask } from "../messages.js";
import { page } from "../page.js";

async function submitReport() {
  const title = gettext("Submit the report");
  const text = gettext("This keeps a copy of the report as it stands now, in this language and under your name.");
  if (!(await ask(title, text, title))) return;
  byId("submit")?.setAttribute("disabled", "");
  try {
    // An empty name turns off the default grouping.
    const body = { by: page.groupBy.length ? page.groupBy : [""], language: document.documentElement.lang };
    const report = await post(`/surveys/${page.survey.id}/reports`, body);
    location.assign(`/ui/reports/${report.id}`);
  } finally {
    byId("submit")?.removeAttribute("disabled");
  }
}

async function deleteReport() {
  const number = byId("delete")?.dataset.reportId;
  const title = gettext("Report %(number)s", { number });
  if (!(await ask(title, gettext("The submitted copy is deleted for good."), gettext("Delete")))) return;
  await request("DELETE", `/reports/${number}`);
  location.assign("/ui/reports");
}

// What is printed, downloaded or submitted must be what the selects show.
byId("levels")?.addEventListener("change", () => byId("actions")?.setAttribute("hidden", ""));
byId("print")?.addEventListener("click", () => print());
byId("submit")?.addEventListener("click", submitReport);
byId("delete")?.addEventListener("click", deleteReport);
