/** Retraining, comparing the result, activating it, and searching surveys again. */
import { get, post, request, sendFile } from "../api.js";
import { button, byId, fill, h } from "../dom.js";
import { formatNumber, formatTime, gettext, ngettext } from "../i18n.js";
import { isUnfinished } from "../job-list.js";
import { ask, clearProblem, onSubmit } from "../messages.js";
import { comparisonParts } from "../model-comparison.js";
import { page } from "../page.js";
import { isNew, poll } from "../polling.js";
import { formatMessage } from "../server-messages.js";

const PHASES = {
  gathering: gettext("Gathering the labels"),
  learning: gettext("Learning"),
  comparing: gettext("Comparing"),
};
const ORIGINS = {
  built_in: gettext("Built in"),
  retrained: gettext("Retrained"),
  added: gettext("Trained elsewhere"),
};

// The model whose comparison is shown. Until one is chosen, it is the newest that has one.
let chosen = null;
let readiness = null;

async function act(url) {
  clearProblem();
  await post(url);
  await refresh();
}
const quiet = (label, action) => button(label, action, { class: "quiet" });
const actions = (...buttons) => h("td", {}, h("div", { class: "row end" }, buttons));
const activateButton = (version, attributes) =>
  button(gettext("Activate"), () => act(`/models/${version}/activate`), attributes);

function showReadiness(busy) {
  const { training_trees, held_out_trees, more_needed, needs_torch } = readiness;
  byId("readiness").textContent = gettext(
    "Confirmed trees to learn from: %(training)s. Held out: %(held)s.",
    {
      training: formatNumber(training_trees),
      held: formatNumber(held_out_trees),
    },
  );
  const obstacles = [
    more_needed > 0 &&
      ngettext(
        "Confirm %(num)s more tree first. Trees on held-out ground and in the generated sample do not count.",
        "Confirm %(num)s more trees first. Trees on held-out ground and in the generated sample do not count.",
        more_needed,
      ),
    needs_torch &&
      gettext("Training needs torch. In the Wiltwatch folder, run: uv pip install -e '.[torch]' -c constraints.txt"),
  ].filter(Boolean);
  byId("not-ready").textContent = obstacles.join(" ");
  byId("not-ready").hidden = !obstacles.length;
  byId("retrain").querySelector("button").disabled = busy || obstacles.length > 0;
}

function trainingState({ status, phase, progress }) {
  if (status !== "running") return page.words.progress[status];
  if (phase === "learning" && progress === 1) return gettext("Saving the model");
  return `${PHASES[phase ?? "gathering"]} · ${Math.floor(100 * progress)}%`;
}

function trainingRow(training) {
  const { id, minutes, model_version: version, error_info } = training;
  const title = minutes
    ? gettext("Training %(id)s", { id })
    : gettext("Comparison of %(version)s", { version });
  const action = isUnfinished(training)
    ? button(gettext("Cancel"), () => act(`/trainings/${id}/cancel`))
    : button(gettext("Resume"), () => act(`/trainings/${id}/resume`));
  return h(
    "div",
    { class: "stack tight" },
    h(
      "div",
      { class: "row spread" },
      h("p", {}, h("strong", {}, title), " · ", h("span", { class: "state" })),
      action,
    ),
    h("progress", { "aria-label": title, hidden: !isUnfinished(training) }),
    error_info && h("p", { class: "problem-text" }, formatMessage(error_info)),
  );
}

/** Those under way, and the latest if it can be resumed. Progress alone redraws no button. */
function showTrainings(all) {
  const latest = [all[0], all.find((each) => each.minutes)];
  const shown = all.filter((each) => isUnfinished(each) || (latest.includes(each) && each.status !== "done"));
  const list = byId("trainings");
  if (
    isNew(
      list,
      shown.map((each) => [each.id, each.finished_at]),
    )
  )
    fill(list, shown.map(trainingRow));
  shown.forEach((training, index) => {
    list.children[index].querySelector(".state").textContent = trainingState(training);
    list.children[index].querySelector("progress").value = training.progress;
  });
}

function compare(version) {
  chosen = version;
  return act(`/models/${version}/comparison`);
}

async function showComparison({ items, active }) {
  const compared = items.filter((each) => each.compared);
  const model = compared.find((each) => each.version === chosen) ?? compared[0];
  const section = byId("comparison");
  section.hidden = !model;
  if (!model) return;
  const comparison = await get(`/models/${model.version}/comparison`);
  if (!isNew(section, [comparison, active, readiness.places_to_check])) return;
  const buttons = [
    button(gettext("Compare again"), () => compare(model.version)),
    model.version !== active && activateButton(model.version, { class: "primary" }),
  ];
  fill(
    section,
    h(
      "div",
      { class: "row spread" },
      h("h2", {}, gettext("Comparison of %(version)s", model)),
      h("div", { class: "row" }, buttons),
    ),
    comparisonParts(comparison, model, active, readiness.places_to_check),
  );
}

function modelRow({ version, origin, created_at, compared }, active) {
  async function showFigures() {
    chosen = version;
    await refresh();
    byId("comparison").focus();
  }
  async function remove() {
    const text = gettext("Its files are deleted for good. What it found stays.");
    if (await ask(gettext("Delete model %(version)s?", { version }), text, gettext("Delete")))
      await request("DELETE", `/models/${version}`).then(refresh);
  }
  const stored = origin !== "built_in";
  return h(
    "tr",
    {},
    h(
      "th",
      { scope: "row" },
      h("code", {}, version),
      version === active && [" ", h("span", { class: "tag" }, gettext("Active"))],
    ),
    h("td", {}, ORIGINS[origin]),
    h("td", {}, formatTime(created_at)),
    actions(
      compared
        ? quiet(gettext("Show figures"), showFigures)
        : stored && quiet(gettext("Compare"), () => compare(version)),
      version !== active && activateButton(version, { class: "quiet" }),
      h("a", { class: "button quiet", href: `/models/${version}/files` }, gettext("Download")),
      stored && version !== active && quiet(gettext("Delete"), remove),
    ),
  );
}

function showModels(models) {
  const { items, active, previous } = models;
  if (!isNew(byId("models"), models)) return;
  fill(
    byId("models"),
    items.map((model) => modelRow(model, active)),
  );
  byId("active").textContent = gettext("New images are searched with model %(version)s.", {
    version: active,
  });
  byId("rollback").hidden = !previous;
  byId("rollback").textContent = gettext("Roll back to %(version)s", { version: previous });
  byId("rollback").onclick = () => act(`/models/${active}/rollback`);
}

function surveyRow({ id, name, images, waiting }) {
  const count = ngettext("%(num)s image", "%(num)s images", images);
  return h(
    "tr",
    {},
    h("th", { scope: "row" }, h("a", { class: "users-text", href: `/ui/surveys/${id}` }, name)),
    h("td", {}, waiting ? `${count} · ${page.words.progress.running}` : count),
    actions(waiting < images && button(gettext("Search again"), () => act(`/surveys/${id}/rerun`))),
  );
}

let wasBusy = false;
const refresh = poll(async () => {
  // Trainings first: one that is seen to be done has its model in the list that follows.
  const { items: trainings } = await get("/trainings?limit=20");
  const [models, { items: surveys }] = await Promise.all(["/models", "/outdated-surveys"].map(get));
  const busy = trainings.some(isUnfinished) || surveys.some((survey) => survey.waiting);
  // It reads every tree, so it is not asked for at each step of a training.
  if (!(busy && wasBusy)) readiness = await get("/training-readiness");
  wasBusy = busy;
  showReadiness(trainings.some((each) => each.minutes && isUnfinished(each)));
  showTrainings(trainings);
  showModels(models);
  byId("outdated").hidden = !surveys.length;
  if (isNew(byId("surveys"), surveys)) fill(byId("surveys"), surveys.map(surveyRow));
  await showComparison(models);
  return busy;
});

onSubmit(byId("retrain"), async ({ minutes }) => {
  await post("/trainings", { minutes: Number(minutes) });
  chosen = null;
  // Not awaited: the form enables its button when this returns, and the refresh must come after that.
  refresh();
});

onSubmit(byId("add-model"), async ({ file }) => {
  chosen = (await sendFile("POST", "/models", file)).model_version;
  byId("add-model").reset();
  await refresh();
});
