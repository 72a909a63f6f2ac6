/** Telling the user that something failed, and asking before something is destroyed. */
import { requestEvents } from "./api.js";
import { button, byId, fill, h } from "./dom.js";
import { gettext } from "./i18n.js";

export function signInLink() {
  const next = encodeURIComponent(location.pathname + location.search);
  return h("a", { class: "button primary", href: `/ui/sign-in?next=${next}` }, gettext("Sign in"));
}

let shownError = null;
let hasUserActed = false;

export function clearProblem() {
  shownError = null;
  fill(byId("problem"));
}

// A banner is stale once its request succeeds, or any request does after the user's next action. Background
// polling alone must not remove a banner before it is read.
for (const type of ["click", "keydown", "change", "drop"])
  addEventListener(type, () => (hasUserActed = true), { capture: true });
requestEvents.addEventListener("success", ({ detail: endpoint }) => {
  // A restored connection does not repeat a failed write, so its banner stays.
  const wasUnreachable = shownError?.status === 0 && (shownError.endpoint?.startsWith("GET ") ?? true);
  if (shownError && (hasUserActed || wasUnreachable || shownError.endpoint === endpoint))
    clearProblem();
});

export function showProblem(error) {
  shownError = error;
  hasUserActed = false;
  const expired = error.status === 401;
  fill(
    byId("problem"),
    h(
      "div",
      { class: "banner problem" },
      h("p", {}, expired ? gettext("Sign in again to go on.") : error.message),
      expired ? signInLink() : button(gettext("Close"), clearProblem),
    ),
  );
  byId("problem").scrollIntoView({ block: "nearest" });
}

/** Run `action` with a form's fields on submit, with the form disabled meanwhile. */
export function onSubmit(form, action) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const { submitter } = event;
    const fields = Object.fromEntries(new FormData(form, submitter));
    clearProblem();
    if (submitter) submitter.disabled = true;
    try {
      await action(fields);
    } finally {
      if (submitter) submitter.disabled = false;
    }
  });
}

/** Ask in a dialog. Resolves to the values of `fields`, or to null if the user backs out. */
export function ask(title, text, action, ...fields) {
  const form = h(
    "form",
    { method: "dialog", class: "stack" },
    h("h2", { class: "users-text" }, title),
    h("p", { class: "muted" }, text),
    fields,
    h(
      "div",
      { class: "row" },
      button(gettext("Cancel"), () => dialog.close()),
      h("button", { class: "primary", value: "yes" }, action),
    ),
  );
  const dialog = h("dialog", { "aria-label": title }, form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      resolve(dialog.returnValue === "yes" ? Object.fromEntries(new FormData(form)) : null);
      dialog.remove();
    });
  });
}
