/** Entering the name of a survey, where a typing mistake would create a new one. */
import { getAll } from "./api.js";
import { h } from "./dom.js";
import { gettext } from "./i18n.js";
import { ask } from "./messages.js";

/**
 * Ask for a survey's name, suggesting the existing ones. A new name must be confirmed.
 * @param {string} title
 * @param {string} text
 * @param {string} action The label of the submit button.
 * @returns {Promise<string | null>} Null if the user cancels.
 */
export async function askSurveyName(title, text, action) {
  const names = (await getAll("/surveys")).map((survey) => survey.name);
  const input = h("input", { name: "survey", required: true, maxlength: 200, list: "survey-names" });
  const options = names.map((value) => h("option", { value }));
  const fields = [h("label", {}, gettext("Survey name"), input), h("datalist", { id: "survey-names" }, options)];
  for (let answer; (answer = await ask(title, text, action, fields)); ) {
    const name = answer.survey.normalize().trim().replaceAll(/\s+/g, " ");
    if (names.includes(name)) return name;
    const warning = gettext("No survey is named “%(name)s”. Check the spelling.", { name });
    if (await ask(gettext("Start a new survey?"), warning, gettext("Start a new survey"))) return name;
  }
  return null;
}
