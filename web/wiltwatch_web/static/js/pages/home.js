/** The list of surveys, and the way to start one. */
import { get, nextPage, post } from "../api.js";
import { onFilesChosen } from "../choosing-files.js";
import { byId, fill, h } from "../dom.js";
import { formatNumber, formatTime, gettext } from "../i18n.js";
import { ask, onSubmit } from "../messages.js";
import { page } from "../page.js";
import { isNew, poll } from "../polling.js";
import { areaText, imagesText, reviewedShare, reviewedText } from "../survey-facts.js";
import { upload, uploading } from "../upload.js";

const PAGE_SIZE = 20;
const cards = new Map();
let limit = PAGE_SIZE;

function cardContent(survey, summary, area) {
  const url = `/ui/surveys/${survey.id}`;
  const count = ([status, label]) =>
    h(
      "span",
      { class: `status ${status}` },
      label,
      " ",
      h("strong", {}, formatNumber(summary.counts[status])),
    );
  const facts = [formatTime(survey.created_at), imagesText(summary.images), area && areaText(area)];
  return [
    h(
      "div",
      { class: "row spread" },
      h(
        "div",
        {},
        h(
          "h2",
          {},
          h("a", { href: url }, survey.name),
          survey.sample && [" ", h("span", { class: "tag" }, gettext("Generated"))],
        ),
        h("p", { class: "muted small" }, facts.filter(Boolean).join(" · ")),
      ),
      h(
        "div",
        { class: "row" },
        h("a", { class: "button", href: url }, gettext("Open")),
        summary.counts.suspected > 0 &&
          h("a", { class: "button primary", href: `${url}/review` }, gettext("Review")),
      ),
    ),
    h("progress", { value: reviewedShare(summary), "aria-label": reviewedText(summary) }),
    h(
      "div",
      { class: "row spread" },
      h("div", { class: "row counts" }, Object.entries(page.words.status).map(count)),
      h("span", { class: "muted small" }, reviewedText(summary)),
    ),
  ];
}

/** Resolves to whether the survey's images are still being searched. */
async function update(survey) {
  const summary = await get(`/surveys/${survey.id}/summary`);
  const card = cards.get(survey.id);
  const busy = summary.images.waiting > 0;
  if (isNew(card, [survey, summary])) {
    fill(card, cardContent(survey, summary));
    if (!busy) fill(card, cardContent(survey, summary, await get(`/surveys/${survey.id}/coverage`)));
  }
  return busy;
}

const refresh = poll(async () => {
  const answer = await get(`/surveys?limit=${limit}`);
  const surveys = answer.items;
  byId("welcome").hidden = surveys.length > 0;
  byId("surveys").hidden = !surveys.length;
  byId("more").hidden = !nextPage(answer);
  for (const { id } of surveys) if (!cards.has(id)) cards.set(id, h("li", { class: "card stack tight" }));
  if (isNew(byId("surveys"), surveys))
    fill(
      byId("surveys"),
      surveys.map(({ id }) => cards.get(id)),
    );
  return (await Promise.all(surveys.map(update))).includes(true);
});

byId("more").onclick = () => {
  limit += PAGE_SIZE;
  refresh();
};

onSubmit(byId("sample"), async () => {
  location.assign(`/ui/surveys/${(await post("/sample-survey")).id}`);
});

onFilesChosen(async (chosen, field) => {
  const [folder, inside] = chosen[0]?.path.split("/") ?? [];
  const name = h("input", { name: "survey", required: true, maxlength: 200, value: inside ? folder : "" });
  const text = gettext("A survey is one area at one time. Use an existing name to add to that survey.");
  const answer = await ask(
    gettext("Name the survey"),
    text,
    gettext("Send"),
    h("label", {}, gettext("Survey name"), name),
  );
  if (!answer) return;
  upload(chosen, field, answer.survey, {
    onJob: refresh,
    onDone: (job) => uploading() || location.assign(`/ui/surveys/${job.survey_id}`),
  });
});
