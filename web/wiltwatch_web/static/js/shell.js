/** Runs on every signed-in page: sends kept verdicts, and shows those that wait or met a conflict. */
import "./click-guard.js";
import "./plot-outbox.js";
import { button, byId, fill, h } from "./dom.js";
import { gettext, ngettext } from "./i18n.js";
import { showProblem, signInLink } from "./messages.js";
import { discard, entries, flush, insist, outbox, trouble } from "./outbox.js";
import { verdictText } from "./tree-facts.js";

function waitingBanner(waiting) {
  const kept = ngettext(
    "%(num)s verdict is kept on this device.",
    "%(num)s verdicts are kept on this device.",
    waiting.length,
  );
  const expired = trouble.status === 401;
  const cause = expired
    ? gettext("Your sign-in has expired. Sign in again to send what is kept.")
    : gettext("The server cannot take verdicts just now. Carry on: sending resumes by itself.");
  const list = waiting.map((entry) => `${entry.number}: ${verdictText(entry.verdict)}`).join(" · ");
  return h(
    "div",
    { class: "banner", id: "unsent" },
    h("p", {}, h("strong", {}, kept), " ", cause),
    h("details", {}, h("summary", {}, gettext("Which trees?")), list),
    expired && signInLink(),
  );
}

function refusalBanner(entry) {
  const { current, message } = entry.refusal;
  const values = { number: entry.number, mine: verdictText(entry.verdict), message };
  const text = current
    ? gettext("Tree %(number)s: you chose “%(mine)s”, but %(name)s had already chosen “%(theirs)s”.", {
        ...values,
        name: current.author,
        theirs: verdictText(current),
      })
    : gettext("Tree %(number)s: “%(mine)s” was not saved. %(message)s", values);
  return h(
    "div",
    { class: "banner problem conflict" },
    h("p", {}, text),
    h("a", { href: `/ui/trees/${entry.treeId}` }, gettext("Open the tree")),
    button(current ? gettext("Keep theirs") : gettext("Discard"), () => discard(entry)),
    button(current ? gettext("Use mine") : gettext("Try again"), () => insist(entry)),
  );
}

let shown = "";
let active = false;

function render() {
  const all = entries();
  const waiting = all.filter((entry) => !entry.refusal);
  const refused = all.filter((entry) => entry.refusal);
  const stuck = trouble && waiting.length > 0;
  active ||= all.length > 0;

  let state = active && !refused.length ? gettext("All saved") : "";
  if (waiting.length) state = stuck ? gettext("Not sent yet") : gettext("Saving…");
  byId("saving").textContent = state;

  // Rebuilding unchanged banners would take the focus off their buttons.
  const key = JSON.stringify([stuck && [trouble.status, waiting.length], refused]);
  if (key !== shown) fill(byId("outbox"), stuck && waitingBanner(waiting), refused.map(refusalBanner));
  shown = key;
}

outbox.addEventListener("change", render);
addEventListener("unhandledrejection", (event) => showProblem(event.reason));
addEventListener("error", (event) => event.error && showProblem(event.error));
flush();
