/** Users, keys, jobs, and the state of the queue. */
import { get, nextPage, post, request } from "../api.js";
import { button, byId, fill, h } from "../dom.js";
import { formatNumber, formatTime, gettext } from "../i18n.js";
import { isUnfinished, jobActions, jobState, jobTitle } from "../job-list.js";
import { ask, onSubmit } from "../messages.js";
import { page } from "../page.js";
import { isNew, poll } from "../polling.js";
import { formatMessage } from "../server-messages.js";

const { role: roles } = page.words;
const PAGE_SIZE = 10;
let jobLimit = PAGE_SIZE;

const row = (name, ...cells) =>
  h(
    "tr",
    {},
    h("th", { scope: "row" }, name),
    cells.map((cell) => h("td", {}, cell)),
  );
const actions = (...buttons) => h("div", { class: "row end" }, buttons);

function show(id, items, rowOf) {
  if (isNew(byId(id), items)) fill(byId(id), items.map(rowOf));
  byId(id).closest(".table-scroll").hidden = !items.length;
}

function userRow(user) {
  const change = (body) => request("PATCH", `/users/${user.id}`, body).then(refresh);
  const options = Object.entries(roles).map(([value, label]) =>
    h("option", { value, selected: value === user.role }, label),
  );
  // An arrow key changes a closed select, so the change alone must not save the role.
  const onchange = () => (saveRole.hidden = roleSelect.value === user.role);
  const roleSelect = h("select", { onchange, "aria-label": gettext("Role of %(name)s", user) }, options);
  const saveRole = button(gettext("Change the role"), () => change({ role: roleSelect.value }), {
    class: "primary",
    hidden: true,
  });
  async function setPassword() {
    const input = h("input", {
      name: "password",
      type: "password",
      required: true,
      minlength: 10,
      autocomplete: "new-password",
    });
    const field = h("label", {}, gettext("Password, at least 10 characters"), input);
    const answer = await ask(
      user.name,
      gettext("A new password signs this user out everywhere."),
      gettext("Set the password"),
      field,
    );
    if (answer) await change(answer);
  }
  let state = user.has_password ? gettext("Can sign in") : gettext("Keys only");
  if (user.disabled) state = gettext("Disabled");
  return row(
    user.name,
    h("div", { class: "row" }, roleSelect, saveRole),
    state,
    actions(
      button(gettext("Set the password"), setPassword, { class: "quiet" }),
      button(
        user.disabled ? gettext("Enable") : gettext("Disable"),
        () => change({ disabled: !user.disabled }),
        { class: "quiet" },
      ),
    ),
  );
}

function keyRow(key) {
  async function revoke() {
    const text = gettext("Whatever uses this key is refused from now on.");
    if (await ask(gettext("Revoke the key of %(name)s?", key), text, gettext("Revoke")))
      await request("DELETE", `/keys/${key.id}`).then(refresh);
  }
  const state = key.revoked_at
    ? h("span", { class: "muted" }, gettext("Revoked"))
    : button(gettext("Revoke"), revoke, { class: "quiet" });
  return row(
    key.name,
    roles[key.role],
    h("code", {}, `${key.prefix}…`),
    formatTime(key.created_at),
    actions(state),
  );
}

function jobRow(job) {
  const survey = h("a", { class: "users-text", href: `/ui/surveys/${job.survey_id}` }, job.survey);
  return row(
    jobTitle(job),
    survey,
    job.submitted_by,
    formatTime(job.created_at),
    jobState(job),
    actions(jobActions(job, refresh)),
  );
}

function workerRow({ name, alive, task, seen_at }) {
  const busy = task ? gettext("Working on “%(kind)s”", task) : gettext("Idle");
  return row(name, alive ? busy : gettext("Not answering"), formatTime(seen_at));
}

function showQueue(queue) {
  for (const name of ["queued", "running", "failed"])
    byId(`tasks-${name}`).textContent = formatNumber(queue[name]);
  byId("oldest").textContent = `${formatNumber(queue.oldest_wait_s)} s`;
  byId("no-workers").hidden = queue.workers.some((worker) => worker.alive);
  show("workers", queue.workers, workerRow);
  show("failures", queue.failures, (task) =>
    row(
      task.job_id ? jobTitle({ id: task.job_id }) : "–",
      task.kind,
      h("span", { class: "users-text" }, task.error_info && formatMessage(task.error_info)),
    ),
  );
}

const refresh = poll(async () => {
  const [queue, users, keys, jobs] = await Promise.all(
    ["/queue", "/users", "/keys", `/jobs?limit=${jobLimit}`].map(get),
  );
  showQueue(queue);
  show("users", users.items, userRow);
  show("keys", keys.items, keyRow);
  show("jobs", jobs.items, jobRow);
  byId("no-jobs").hidden = jobs.items.length > 0;
  byId("more").hidden = !nextPage(jobs);
  return queue.queued + queue.running > 0 || jobs.items.some(isUnfinished);
});

byId("more").onclick = () => {
  jobLimit += PAGE_SIZE;
  refresh();
};

onSubmit(byId("new-user"), async (fields) => {
  await post("/users", fields);
  byId("new-user").reset();
  await refresh();
});

onSubmit(byId("new-key"), async (fields) => {
  byId("secret").textContent = (await post("/keys", fields)).key;
  byId("secret-notice").hidden = false;
  byId("new-key").reset();
  await refresh();
});
