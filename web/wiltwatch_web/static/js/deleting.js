import { request } from "./api.js";
import { gettext } from "./i18n.js";
import { ask } from "./messages.js";

/** Delete a job or a survey, asking a second time if verdicts would be lost. Resolves to whether it is gone. */
export async function deleteAfterAsking(url, title, text) {
  if (!(await ask(title, text, gettext("Delete")))) return false;
  try {
    await request("DELETE", url);
  } catch (error) {
    if (error.status !== 409) throw error;
    const warning = gettext("People have already worked here. Their verdicts, corrections, checked areas and field records cannot be brought back.");
    if (!(await ask(title, warning, gettext("Delete the verdicts too")))) return false;
    await request("DELETE", `${url}?discard_verdicts=true`);
  }
  return true;
}
